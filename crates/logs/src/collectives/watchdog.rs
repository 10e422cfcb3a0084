//! PyTorch's watchdog, which prints the same for NCCL, RCCL and HCCL.

use wavetrap_model::{Collective, Event, Facts, Frame, Kind, RankSet, Source, Witness};

use crate::grammar::KeptLine;
use crate::{Grammar, Line, Records, Speaker, around, leading, number, pattern};

pub struct Watchdog {
    /// A timeout, while a desync report or a stack trace may still follow it.
    open: Records<Timeout>,
    /// Who last wrote a line with PyTorch's prefix.
    last: Speaker,
}

struct Timeout {
    line: KeptLine,
    /// Such as `NCCL`.
    library: [u8; 4],
    is_watchdog_stuck: bool,
    collective: Collective,
    frames: Vec<Frame>,
}

impl Default for Watchdog {
    fn default() -> Self {
        Self { open: Records::new(24), last: Speaker::default() }
    }
}

impl Grammar for Watchdog {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            "Watchdog caught collective",
            "ast enqueued ",
            "but didn't join collective",
            "watchdog got stuck for",
            "Detected mismatch between collectives",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.pass(line, facts);
        if let Some(timeout) = timeout(line).or_else(|| stuck(line)) {
            if let Some(earlier) = self.open.start(line.speaker, line, timeout) {
                earlier.report(facts);
            }
        } else if let Some(event) = counters(line).or_else(|| mismatch(line)) {
            facts.add(event);
        } else {
            self.appendix(line);
        }
    }

    fn read_on(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.pass(line, facts);
        if line.text.starts_with('#') {
            self.appendix(line);
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|timeout| timeout.report(facts));
    }
}

impl Watchdog {
    fn pass(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.open.expire(line).into_iter().for_each(|timeout| timeout.report(facts));
        if line.speaker.rank.is_some() && *line.speaker != self.last {
            self.last.clone_from(line.speaker);
        }
    }

    /// The desync report and the stack trace. Their later lines have no prefix of PyTorch's.
    fn appendix(&mut self, line: &Line<'_>) -> Option<()> {
        if line.text.starts_with('#') {
            let found = pattern!(r"^#[0-9]+ (\S+) from (\S+):([0-9]+)$").captures(line.text)?;
            let frames = &mut self.timeout_of(line).frames;
            if frames.len() < 256 {
                frames.push(Frame::at(Some(&found[1]), &found[2], number(&found, 3)?));
            }
        } else if line.text.contains("but didn't join") {
            let late = pattern!(r"\[([0-9, ]+)\] finished collective #[0-9]+, but didn't join");
            let absent = RankSet::parse(&late.captures(line.text)?[1])?;
            self.timeout_of(line).collective.absent |= &absent;
        }
        Some(())
    }

    fn timeout_of(&mut self, line: &Line<'_>) -> &mut Timeout {
        let goes_on = line.speaker.rank.is_none() && !line.speaker.contradicts(&self.last);
        let writer =
            if goes_on && self.open.get(&self.last).is_some() { &self.last } else { line.speaker };
        self.open.extend_or_start(writer, line, || Timeout::new(line, *b"NCCL"))
    }
}

impl Timeout {
    fn new(line: &Line<'_>, library: [u8; 4]) -> Self {
        let (line, collective) = (KeptLine::of(line), group_of(line.text));
        Self { line, library, is_watchdog_stuck: false, collective, frames: Vec::new() }
    }

    fn report(self, facts: &mut Facts) {
        let Self { line, library, is_watchdog_stuck, collective, frames } = self;
        let line = line.with("");
        let source = Source::of((line.speaker, library, is_watchdog_stuck, &collective, &frames));
        facts.add_from(source, line.number, |_| {
            let mut event = Event {
                detail: Some(String::from_utf8_lossy(&library).into_owned()),
                collective: Some(Box::new(collective)),
                frames: frames.into(),
                ..line.event(Kind::CollectiveTimeout, Witness::Waited, None)
            };
            if is_watchdog_stuck {
                event.note("The watchdog itself was blocked, in a device call or on the GIL.");
            }
            Some(event)
        });
    }
}

/// `[PG ID 4 PG GUID 21(name) Rank 1]`, formerly `[PG 0 Rank 1]`, or just `[Rank 1]`.
fn group_of(text: &str) -> Collective {
    if let Some((rank, rest)) = text.strip_prefix("[Rank ").and_then(leading)
        && rest.starts_with(']')
    {
        let group_rank = Some(rank).filter(|rank| *rank <= RankSet::MAX_RANK);
        return Collective { group_rank, ..Collective::default() };
    }
    let prefix =
        pattern!(r"\[(?:PG (?:ID [0-9]+ PG GUID )?([0-9a-f]+) ?(?:\(([^)]*)\))? )?Rank ([0-9]+)\]");
    let Some(found) = prefix.captures(text) else { return Collective::default() };
    let group = found.get(1).map(|name| name.as_str());
    Collective {
        whole_job: group == Some("0")
            || found.get(2).is_some_and(|name| name.as_str() == "default_pg"),
        group: group.map(str::to_owned),
        group_rank: number(&found, 3).filter(|rank| *rank <= RankSet::MAX_RANK),
        ..Collective::default()
    }
}

/// `WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, ...) ran for 600 milliseconds`.
/// Every rank prints it, and a pattern with so many groups would take most of the time.
fn timeout(line: &Line<'_>) -> Option<Timeout> {
    let (_, work) = around!(around!(line.text, "Watchdog caught")?.1, "Work")?;
    let (library, rest) = (*work.as_bytes().first_chunk()?, work.get(1..)?.strip_prefix("CCL(")?);
    fn field<'a>(text: &'a str, name: &str) -> (Option<u64>, &'a str) {
        let found = next_field(text).strip_prefix(name).and_then(leading);
        found.map_or((None, text), |(number, rest)| (Some(number), rest))
    }
    let (sequence, rest) = field(rest, "SeqNum=");
    let rest = next_field(rest).strip_prefix("OpType=")?;
    let length = rest.bytes().take_while(|it| it.is_ascii_alphabetic() || *it == b'_').count();
    let (operation, rest) = Some(rest.split_at(length)).filter(|_| length > 0)?;
    let (input, rest) = field(rest, "NumelIn=");
    let waited = around!(rest, "ran for ")
        .and_then(|it| leading(it.1))
        .filter(|it| it.1.starts_with(" milli"));
    let mut timeout = Timeout::new(line, library);
    timeout.collective.sequence = sequence;
    timeout.collective.operation = Some(operation.to_owned());
    timeout.collective.sizes = input.zip(field(rest, "NumelOut=").0);
    timeout.collective.waited_ms = waited.map(|it| it.0);
    Some(timeout)
}

fn next_field(text: &str) -> &str {
    text.strip_prefix(',').unwrap_or(text).trim_ascii_start()
}

fn stuck(line: &Line<'_>) -> Option<Timeout> {
    let seconds = line.text.split_once("watchdog got stuck for ")?.1.split(' ').next()?;
    let mut timeout = Timeout::new(line, *b"NCCL");
    timeout.collective.waited_ms = Some(seconds.parse::<u64>().ok()?.saturating_mul(1000));
    timeout.is_watchdog_stuck = true;
    Some(timeout)
}

/// A rank's counters. It prints them when it times out, and also when it hears that another did.
fn counters(line: &Line<'_>) -> Option<Event> {
    if !line.text.contains("ast enqueued ") {
        return None;
    }
    let found = pattern!(
        r"ast enqueued (?:([A-Z]CCL) )?work: (-?[0-9]+), last completed (?:[A-Z]CCL )?work: (-?[0-9]+)"
    )
    .captures(line.text)?;
    let waited_in =
        pattern!(r"at (?:[A-Z]CCL )?work(?: sequence id)?: ([0-9]+)").captures(line.text);
    let sequence = waited_in.and_then(|work| number(&work, 1));
    let witness = if sequence.is_some() { Witness::Waited } else { Witness::Context };
    let collective = Collective {
        sequence,
        // -1 before the first.
        last_enqueued: Some(number(&found, 2).unwrap_or(0)),
        last_completed: Some(number(&found, 3).unwrap_or(0)),
        ..group_of(line.text)
    };
    Some(Event {
        detail: Some(found.get(1).map_or("NCCL", |library| library.as_str()).to_owned()),
        collective: Some(Box::new(collective)),
        ..line.event(Kind::CollectiveTimeout, witness, None)
    })
}

/// From `TORCH_DISTRIBUTED_DEBUG=DETAIL`. Every rank raises it, each with its own call first.
fn mismatch(line: &Line<'_>) -> Option<Event> {
    let own = line.text.split_once("Detected mismatch between collectives on ranks. ")?.1;
    let found = pattern!(
        r"^Rank ([0-9]+) is running collective: CollectiveFingerPrint\((?:SequenceNumber=([0-9]+),? ?)?OpType=([A-Z_]+)(?:, TensorShape=\[([0-9, ]*)\])?"
    )
    .captures(own)?;
    let sizes = found.get(4).map(|shape| {
        let dimensions = shape.as_str().split(',').filter_map(|size| size.trim().parse().ok());
        let elements = dimensions.fold(1, u64::saturating_mul);
        (elements, elements)
    });
    let collective = Collective {
        group_rank: number(&found, 1).filter(|rank| *rank <= RankSet::MAX_RANK),
        sequence: number(&found, 2),
        operation: Some(found[3].to_owned()),
        sizes,
        ..Collective::default()
    };
    let event = line.event(Kind::CollectiveMismatch, Witness::Waited, None);
    Some(Event { collective: Some(Box::new(collective)), ..event })
}
