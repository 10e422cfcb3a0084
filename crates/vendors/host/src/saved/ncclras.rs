//! What `ncclras` says of a job's communicators, as JSON or as text.
//!
//! Counts differ in a healthy job too. Ranks are behind only if a second query shows the same.

use std::collections::BTreeSet;

use serde_json::Value;
use wavetrap_logs::{Block, Line, Step, number, pattern};
use wavetrap_model::{Event, Evidence, Facts, Kind, ProcessId, Witness, note};

/// The ranks of one communicator that have launched the fewest collectives.
#[derive(Default)]
struct Lag {
    communicator: String,
    behind: Vec<ProcessId>,
    counts: (u64, u64),
    /// When it was asked, where the answer says.
    time: Option<String>,
}

impl Lag {
    fn report(self, evidence: Evidence, facts: &mut Facts) {
        let Self { communicator, behind, counts: (fewest, most), time } = self;
        let state = format!("{communicator} {fewest} {most}");
        let text = |event: &Event, name| {
            event.details.get(name).and_then(|it| it.text()).map(str::to_owned)
        };
        let is_repeat = facts.events().iter().any(|event| {
            text(event, "ras_state").as_ref() == Some(&state)
                && (time.is_none() || text(event, "ras_time") != time)
        });
        let (witness, template) = match is_repeat {
            true => (
                Witness::Fault,
                "{who} stopped at {fewest} collectives, where other ranks have launched {most}",
            ),
            false => {
                (Witness::Remark, "{who} had launched {fewest} collectives, and other ranks {most}")
            }
        };
        for process in behind {
            let mut event = Event {
                process,
                evidence: vec![evidence.clone()],
                ..Event::new(Kind::Hang, witness)
            };
            event.headline =
                Some(note!("ras.behind", template, fewest = own(fewest), most = own(most)));
            event.infer("ranks");
            if is_repeat {
                event.note("Two of NCCL's status queries show the same counts.");
            } else {
                event.details.set("ras_state", state.as_str());
                time.iter().for_each(|time| event.details.set("ras_time", time.as_str()));
                event.next_steps.push("run `ncclras` again and give both answers: counts that do not change show a hang".into());
            }
            facts.add(event);
        }
    }
}

pub fn read(path: &str, content: &[u8], facts: &mut Facts) -> Result<(), String> {
    let mut answers = serde_json::Deserializer::from_slice(content).into_iter::<Value>();
    answers.try_for_each(|answer| answer.map(|it| read_answer(&it, path, facts))).map_err(|cause| {
        format!("an answer of `ncclras -f json` that cannot be read: {cause}; ask again")
    })
}

fn rows<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[name].as_array().into_iter().flatten()
}

fn read_answer(answer: &Value, path: &str, facts: &mut Facts) {
    let members = |it| rows(it, "ranks").chain(rows(it, "missing_ranks"));
    let device = |row: &Value| format!("{} {} {}", row["host"], row["pid"], row["cuda_dev"]);
    let job: BTreeSet<String> =
        rows(answer, "communicators").flat_map(members).map(device).collect();
    let mut communicators: Vec<&Value> = rows(answer, "communicators").collect();
    communicators.sort_by_key(|it| std::cmp::Reverse(it["size"].as_u64()));
    let mut told = BTreeSet::new();
    for communicator in &communicators {
        // Only in a communicator of the whole job is a rank's number the job's.
        let is_whole_job = communicator["size"].as_u64() == Some(job.len() as u64);
        let small = |value: &Value| value.as_u64().and_then(|it| u32::try_from(it).ok());
        let process = |row: &Value| ProcessId {
            rank: small(&row["rank"]).filter(|rank| is_whole_job && (*rank as usize) < job.len()),
            pid: small(&row["pid"]),
            host: row["host"].as_str().map(str::to_owned),
            ..ProcessId::default()
        };
        for row in rows(communicator, "missing_ranks") {
            let words = match &row["status"] {
                status if status["considered_dead"] == true => {
                    "{who} is dead or unreachable: it has not answered NCCL's status query for a minute"
                }
                status if status["unresponsive"] == true => {
                    "{who} did not answer NCCL's status query"
                }
                _ => continue,
            };
            if told.insert(device(row)) {
                let mut event = Event::new(Kind::CommunicationError, Witness::Fault);
                (event.process, event.headline) = (process(row), Some(note!("ras.silent", words)));
                event.next_steps.push("look at that node, and at that process's own output".into());
                facts.add(Event { evidence: vec![Evidence::file(path)], ..event });
            }
        }
        let launched = |row: &Value| {
            let counts =
                row["collective_counts"].as_object().into_iter().flat_map(|it| it.values());
            counts.filter_map(Value::as_u64).fold(0, u64::saturating_add)
        };
        let all = || rows(communicator, "ranks").map(launched);
        if let Some(counts) = all().min().zip(all().max()).filter(|(fewest, most)| fewest < most) {
            let behind = rows(communicator, "ranks").filter(|row| launched(row) == counts.0);
            let lag = Lag {
                communicator: communicator["hash"].to_string(),
                behind: behind.map(process).collect(),
                counts,
                time: answer["timestamp"].as_str().map(str::to_owned),
            };
            lag.report(Evidence::file(path), facts);
        }
    }
}

/// The text names only the ranks that are few.
pub struct Mismatch {
    communicator: String,
    /// The first that is listed is the largest.
    is_largest: bool,
    classes: Vec<(u64, Vec<ProcessId>)>,
    evidence: Evidence,
}

impl Block for Mismatch {
    const TRIGGERS: &'static [&'static str] = &[") MISMATCH"];
    const PATIENCE: u64 = 2;

    fn open(line: &Line<'_>) -> Option<Self> {
        let found =
            pattern!(r"^#([0-9]+-[0-9]+) \(([0-9a-f]+)\) MISMATCH$").captures(line.text.trim())?;
        let (communicator, is_largest) = (found[2].to_owned(), &found[1] == "0-0");
        Some(Self { communicator, is_largest, classes: Vec::new(), evidence: line.evidence() })
    }

    fn extend(&mut self, line: &Line<'_>) -> Step {
        let text = line.text.trim();
        if text.starts_with("Communicator ranks have different") {
            return if self.classes.is_empty() { Step::Taken } else { Step::Last };
        }
        let launched = pattern!(
            r" ha(?:s|ve) (?:launched up to operation ([0-9]+)|not launched any operations)"
        )
        .captures(text);
        let member =
            pattern!(r"^Rank ([0-9]+) .*managed by process ([0-9]+) on node (\S+)$").captures(text);
        self.classes.extend(launched.as_ref().map(|it| (number(it, 1).unwrap_or(0), Vec::new())));
        if let Some((found, (_, members))) = member.as_ref().zip(self.classes.last_mut()) {
            let rank = number(found, 1)
                .filter(|it| self.is_largest && *it <= wavetrap_model::RankSet::MAX_RANK);
            let host = Some(found[3].to_owned());
            members.push(ProcessId { rank, pid: number(found, 2), host, ..ProcessId::default() });
        }
        if launched.is_some() || member.is_some() { Step::Taken } else { Step::Foreign }
    }

    fn report(mut self, facts: &mut Facts) {
        self.classes.sort_by_key(|(count, _)| *count);
        if let [(fewest, behind), .., (most, _)] = &mut self.classes[..] {
            let (behind, counts) = (std::mem::take(behind), (*fewest, *most));
            Lag { communicator: self.communicator, behind, counts, time: None }
                .report(self.evidence, facts);
        }
    }
}
