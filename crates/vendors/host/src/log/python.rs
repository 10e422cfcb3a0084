//! Python tracebacks. Programs also log the exceptions that they catch, so what follows counts.

use wavetrap_logs::{Grammar, Line, MOST_FRAMES, Records, number, pattern};
use wavetrap_model::{
    Event, Facts, Fields, Frame, HOST, Kind, ProcessId, RelatedStack, Signal, Witness,
};

const HEADER: &str = "Traceback (most recent call last):";
/// These come just before a traceback that does not end the process.
const HARMLESS: [&str; 4] = [
    "Exception ignored ",
    "Exception in thread ",
    "--- Logging error ---",
    "exception was never retrieved",
];

pub struct Tracebacks {
    open: Records<Traceback>,
}

#[derive(Default)]
struct Traceback {
    /// Outermost first, as printed.
    frames: Vec<Frame>,
    /// Headers whose exception line has not come yet. More than one: processes are interleaved.
    unfinished: u32,
    is_mixed: bool,
    /// The width of a prefix that the line reader did not know, such as a logger's.
    margin: usize,
    is_harmless: bool,
    /// The exception that was read last, while the lines after it are watched.
    raised: Option<Event>,
    /// The earlier exception of a chain, and whether it is the cause of the next.
    chained: Option<(Event, bool)>,
    /// The next traceback is that of the worker in which the exception first arose.
    expects_original: bool,
}

impl Default for Tracebacks {
    fn default() -> Self {
        Self { open: Records::new(100) }
    }
}

impl Grammar for Tracebacks {
    fn triggers(&self) -> Vec<&'static str> {
        [HEADER].into_iter().chain(HARMLESS).collect()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.open.expire(line).into_iter().for_each(|mut traceback| traceback.report(facts));
        let is_harmless = HARMLESS.iter().any(|words| line.text.contains(words));
        let header = line.text.find(HEADER);
        if is_harmless || header.is_some() {
            self.open.extend_or_start(line.speaker, line, Traceback::default);
        }
        let Some(traceback) = self.open.get(line.speaker) else { return };
        let is_taken = match header {
            Some(at) => traceback.begin(&line.text[..at], facts),
            None if is_harmless => {
                traceback.report(facts);
                traceback.is_harmless = true;
                true
            }
            None if traceback.unfinished > 0 => traceback.body(line, facts),
            None => traceback.afterwards(line.text),
        };
        if is_taken {
            self.open.extend(line.speaker, line);
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|mut traceback| traceback.report(facts));
    }
}

impl Traceback {
    fn begin(&mut self, lead: &str, facts: &mut Facts) -> bool {
        self.expects_original |= lead.ends_with("Original ");
        if self.expects_original {
            self.raised = None;
        }
        self.report(facts);
        self.unfinished += 1;
        if self.unfinished == 1 {
            (self.is_mixed, self.margin) = (false, lead.trim_end_matches("Original ").len());
            self.frames.clear();
        } else {
            self.is_mixed = true;
        }
        self.expects_original = false;
        true
    }

    fn body(&mut self, line: &Line<'_>, facts: &mut Facts) -> bool {
        if let Some(found) =
            pattern!(r#"File "([^"]+)", line ([0-9]+)(?:, in (\S+))?"#).captures(line.text)
        {
            if self.frames.len() >= MOST_FRAMES {
                self.frames.remove(MOST_FRAMES / 2);
            }
            self.frames.push(Frame::at(
                found.get(3).map(|name| name.as_str()),
                &found[1],
                number(&found, 2).unwrap_or(0),
            ));
            return true;
        }
        let exception = pattern!(r"^((?:[A-Za-z_][\w<>]*\.)*[A-Z]\w*)(?::(?: (.*))?)?$");
        let texts = [Some(line.text), line.text.get(self.margin..)];
        let found = texts
            .into_iter()
            .flatten()
            .find_map(|text| exception.captures(text).filter(|found| is_exception(&found[1])));
        let Some(found) = found.filter(|_| !self.frames.is_empty()) else {
            return line.text.starts_with("  ");
        };

        self.report(facts);
        self.unfinished -= 1;
        let mut event = line.event(Kind::Exception, Witness::Fault, Some(HOST));
        event.detail = Some(found[1].to_owned());
        event.message = found.get(2).map(|words| words.as_str().chars().take(1000).collect());
        event.frames = self
            .frames
            .iter()
            .rev()
            .take(if self.is_mixed { 1 } else { MOST_FRAMES })
            .cloned()
            .collect();
        event.went_on = std::mem::take(&mut self.is_harmless);
        if self.is_mixed {
            event.infer("frames");
            event.note("Several processes printed at once, so only the innermost frame is given.");
        }
        self.raised = Some(match self.chained.take() {
            Some((earlier, is_cause)) => chain(earlier, event, is_cause),
            None => event,
        });
        true
    }

    /// Returns whether the line was still part of the report.
    fn afterwards(&mut self, text: &str) -> bool {
        let is_cause = text.contains("was the direct cause of the following exception");
        if is_cause || text.contains("During handling of the above exception") {
            self.chained = self.raised.take().map(|earlier| (earlier, is_cause));
            return true;
        }
        self.expects_original |= text.contains("terminated with the following error:");
        let shows_progress = pattern!(
            r"(?i)\b(?:step|epoch|iter|iteration|batch)\b\W{0,3}[0-9]|\bloss\b\W{1,3}[0-9]|\bretrying\b|\bresum(?:ed|ing)\b|\brecovered\b|\bfalling back\b|\bcontinuing\b|\b(?:completed?|finished|done|succeeded)\b(?: successfully| in [0-9]|[.!]?$)"
        );
        if let Some(raised) = self.raised.as_mut().filter(|raised| !raised.went_on) {
            // Trackers print the run's last figures as it dies, and messages can run over lines.
            raised.went_on = !text.starts_with("wandb:")
                && !text.starts_with([' ', '\t'])
                && shows_progress.is_match(text);
        }
        false
    }

    fn report(&mut self, facts: &mut Facts) {
        if let Some(event) = self.raised.take().and_then(|event| classify(event, facts)) {
            facts.add(event);
        }
    }
}

/// Other output can come between a traceback's lines, and `INFO: text` has the same shape.
fn is_exception(name: &str) -> bool {
    let class = name.rsplit('.').next().unwrap_or(name);
    let is_level = class.chars().all(|letter| !letter.is_lowercase())
        || ["Warning", "Note", "Info"].contains(&class);
    let has_humps = class.chars().skip(1).any(char::is_uppercase);
    !is_level && (has_humps || name.contains('.') || class == "Exception")
}

/// An exception raised `from` another only passes it on. One raised in a handler is new.
fn chain(earlier: Event, later: Event, is_cause: bool) -> Event {
    let (mut main, other, label, words) = match is_cause {
        true => (earlier, later, "raised_again_at", "It was passed on as"),
        false => (later, earlier, "first_raised_at", "It was raised while handling"),
    };
    let message = other.message.as_deref().map_or(String::new(), |message| format!(": {message}"));
    main.note(format!("{words} {}{message}", other.detail.as_deref().unwrap_or_default()));
    main.related.retain(|related| related.label != label);
    main.related.push(RelatedStack { label, frames: other.frames });
    main.notes.truncate(4);
    main.went_on |= other.went_on;
    main.evidence.extend(other.evidence.into_iter().take(3));
    main.evidence.truncate(8);
    main
}

/// Some exceptions are not this process's failure: they report a child's end, or a signal.
fn classify(mut event: Event, facts: &mut Facts) -> Option<Event> {
    let class = event.detail.as_deref()?.rsplit('.').next()?.to_owned();
    let message = event.message.clone().unwrap_or_default();
    let child_died = pattern!(
        r"DataLoader worker \(pid ([0-9]+)\) is killed by signal: ([A-Za-z ]+)|process ([0-9]+) terminated with signal (SIG[A-Z]+)|died with <Signals\.(SIG[A-Z]+)"
    );
    let ended_by = |event: Event, signal: Signal, witness| Event {
        kind: signal.kind(),
        witness,
        signal: Some(signal),
        detail: Some(signal.to_string()),
        message: None,
        went_on: false,
        ..event
    };
    if let Some(found) = child_died.captures(&message) {
        let signal = Signal::from_text(found.get(2).or(found.get(4)).or(found.get(5))?.as_str())?;
        if let Some(worker) = number(&found, 1) {
            event.process = ProcessId { pid: Some(worker), ..event.process };
            event.note(format!("The process was a data loader's worker, pid {worker}."));
            facts.identify(&event.process, &Fields::new());
        }
        event.process.local_rank = number(&found, 3).or(event.process.local_rank);
        let witness = if signal == Signal::TERMINATE { Witness::Killed } else { Witness::Exit };
        return Some(Event { frames: [].into(), ..ended_by(event, signal, witness) });
    }
    match &*class {
        "ChildFailedError" | "SystemExit" => return None,
        "KeyboardInterrupt" => return Some(ended_by(event, Signal(2), Witness::Killed)),
        "SignalException" => {
            return Some(Event {
                frames: [].into(),
                ..ended_by(event, Signal::TERMINATE, Witness::Killed)
            });
        }
        "MemoryError" | "_ArrayMemoryError" => event.kind = Kind::OutOfMemory,
        "CalledProcessError"
            if event.frames.iter().any(|frame| {
                frame.file.as_deref().is_some_and(|file| file.ends_with("launch.py"))
            }) =>
        {
            return Some(Event {
                kind: Kind::ExitStatus,
                witness: Witness::Exit,
                message: None,
                detail: None,
                frames: [].into(),
                ..event
            });
        }
        _ => {}
    }
    Some(event)
}
