//! Python tracebacks. Programs also log the exceptions that they catch, so what follows counts.

use wavetrap_logs::memchr::memrchr;
use wavetrap_logs::{
    Grammar, Level, Line, MOST_FRAMES, Records, Speaker, around, leading, number, pattern,
};
use wavetrap_model::{Event, Facts, Frame, HOST, Kind, Source, Witness, note};

use super::exceptions::{chain, classify, is_exception};

const HEADER: &str = "Traceback (most recent call last)";
/// A syntax error has no header, and the tail of a log may have lost it.
const FRAME: &str = ".py\", line ";
/// People also keep just a traceback's last line.
const LAST_LINES: [&str; 15] = [
    "RuntimeError: ",
    "ValueError: ",
    "TypeError: ",
    "KeyError: ",
    "IndexError: ",
    "AttributeError: ",
    "AssertionError: ",
    "NotFoundError: ",
    "ImportError: ",
    "NameError: ",
    "PermissionError: ",
    "TimeoutError: ",
    "NotImplementedError: ",
    "OutOfMemoryError: ",
    "DistBackendError: ",
];
/// How much progress shows that a process outlived an exception that reached its outermost frame.
/// Less may be the last drawing of a bar, or the job script's own goodbye.
const MUCH_PROGRESS: u32 = 4;
/// Lines of a message.
const MOST_WORDS: usize = 8;
/// These come just before a traceback that does not end the process.
const HARMLESS: [&str; 4] = [
    "Exception ignored ",
    "Exception in thread ",
    "--- Logging error ---",
    "exception was never retrieved",
];

pub struct Tracebacks {
    open: Records<Traceback>,
    /// A logger labels only the first line of a traceback. The writer of the last such line.
    headed: Option<Speaker>,
    /// The script of the last traceback that nothing caught.
    script: Option<String>,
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
    raised: Option<Box<Event>>,
    /// The earlier exception of a chain, and whether it is the cause of the next.
    chained: Option<(Box<Event>, bool)>,
    /// The next traceback is that of the worker in which the exception first arose.
    expects_original: bool,
    /// That worker's number on its node.
    worker: Option<u32>,
    /// No header came before the frames, so they may be any printed stack.
    is_headless: bool,
    /// A frame that Rich has broken over the lines of its box.
    boxed: String,
    /// The line of the header.
    start: u64,
    /// The source line of the last frame.
    source: String,
    /// The exception's message may go on in the next line.
    has_open_message: bool,
    /// The next line is NCCL's own account of the exception.
    expects_reason: bool,
    /// How much has followed the exception that looks like work.
    progress: u32,
}

impl Default for Tracebacks {
    fn default() -> Self {
        Self { open: Records::new(100), headed: None, script: None }
    }
}

impl Grammar for Tracebacks {
    fn triggers(&self) -> Vec<&'static str> {
        [HEADER, FRAME].into_iter().chain(HARMLESS).chain(LAST_LINES).collect()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.take(line, true, facts);
    }

    fn read_on(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.take(line, false, facts);
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn is_selective(&self) -> bool {
        self.headed.as_ref().is_none_or(|writer| !self.open.has(writer))
    }

    fn follows(&self, speaker: &Speaker) -> bool {
        self.open.has(speaker)
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.open.drain().into_iter().for_each(|mut traceback| traceback.report(facts));
    }
}

impl Tracebacks {
    fn take(&mut self, line: &Line<'_>, has_trigger: bool, facts: &mut Facts) {
        for mut traceback in self.open.expire(line) {
            traceback.move_on(facts);
        }
        let header = has_trigger.then(|| around!(line.text, HEADER)).flatten().map(|it| it.0.len());
        let writer = self.writer(line, header);
        let line = &Line { speaker: writer.as_ref().unwrap_or(line.speaker), ..*line };
        let is_harmless = has_trigger && pattern!(&HARMLESS.join("|")).is_match(line.text);
        // A syntax error has no header, and its frame no function.
        if header.is_none()
            && line.text.starts_with("  File ")
            && line.text.ends_with(|it: char| it.is_ascii_digit())
            && self.open.get(line.speaker).is_some_and(|it| it.unfinished == 0)
            && pattern!(r#"^  File "[^"]+", line [0-9]+$"#).is_match(line.text)
        {
            self.open.end(line.speaker).into_iter().for_each(|mut it| it.move_on(facts));
        }
        let traceback = match self.open.get(line.speaker) {
            Some(traceback) => traceback,
            None if is_harmless || header.is_some() => {
                self.open.extend_or_start(line.speaker, line, Traceback::default)
            }
            None if has_trigger && can_start_headless(line.text) => {
                let new = || Traceback { unfinished: 1, is_headless: true, ..Traceback::default() };
                self.open.extend_or_start(line.speaker, line, new)
            }
            None => return,
        };
        let is_taken = match header {
            Some(at) => traceback.begin(line, &line.text[..at], facts),
            None if is_harmless => {
                traceback.move_on(facts);
                traceback.is_harmless = true;
                true
            }
            None if traceback.unfinished > 0 => traceback.body(line, facts),
            None => {
                let is_error = matches!(line.level, Level::Error | Level::Fatal)
                    || (has_trigger && exception(line.text).is_some());
                traceback.afterwards(line.text, is_error)
            }
        };
        if let [Frame { function: Some(function), file, .. }] = &traceback.frames[..]
            && line.speaker.rank.or(line.speaker.task).or(line.speaker.pid).is_none()
            && line.text.ends_with(", in <module>")
            && function == "<module>"
            && !(traceback.is_mixed || traceback.is_headless || traceback.chained.is_some())
            && std::mem::replace(&mut self.script, file.clone()) == *file
        {
            facts.may_rerun_at(traceback.start);
        }
        if is_taken {
            self.open.extend(line.speaker, line);
        } else if traceback.is_headless && traceback.unfinished > 0 {
            self.open.end(line.speaker);
        } else if traceback.progress >= MUCH_PROGRESS && traceback.unfinished == 0 {
            traceback.move_on(facts);
            self.open.end(line.speaker);
        }
    }

    /// Whose an unlabelled line is, where only the header had a label.
    fn writer(&mut self, line: &Line<'_>, header: Option<usize>) -> Option<Speaker> {
        let is_logged = line.speaker.name.is_some() && line.speaker.pid.is_none();
        if is_logged || line.time.is_some() {
            self.headed = header.filter(|_| is_logged).map(|_| line.speaker.clone());
            return None;
        }
        let writer = self.headed.as_ref().filter(|it| !it.contradicts(line.speaker))?;
        self.open.get(writer).map(|_| writer.clone())
    }
}

/// Processes that write at once can double each part of a line: `KeyErrorKeyError: : 'a''a'`.
fn single(text: &str, copies: usize) -> &str {
    let (bytes, length) = (text.as_bytes(), text.len() / copies);
    let is_repeated =
        length * copies == text.len() && bytes[length..] == bytes[..text.len() - length];
    text.get(..length).filter(|_| is_repeated).unwrap_or(text)
}

/// `File "fit.py", line 41, in step`
fn plain_frame(text: &str) -> Option<Frame> {
    let (before, rest) = around!(text, "\", line ")?;
    let (lead, file) = before.split_at(memrchr(b'"', before.as_bytes())? + 1);
    let (line, rest) =
        leading::<u64>(rest).filter(|_| lead.ends_with("File \"") && !file.is_empty())?;
    let function = rest.strip_prefix(", in ").and_then(|it| it.split_ascii_whitespace().next());
    Some(Frame::at(function, file, line.try_into().unwrap_or(0)))
}

/// The class and the words of `a.b.KeyError: 'c'`.
fn exception(text: &str) -> Option<(&str, Option<&str>)> {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let length = text.find(|it| !is_letter(it) && !matches!(it, '.' | '<' | '>'));
    let (name, rest) = text.split_at(length.unwrap_or(text.len()));
    let words = rest.strip_prefix(": ");
    (words.is_some() || rest.is_empty() || rest == ":").then_some(())?;
    let mut parts = name.as_bytes().rsplit(|byte| *byte == b'.');
    let class = parts.next()?;
    let is_name = class.first()?.is_ascii_alphabetic()
        && !class.iter().any(|byte| matches!(byte, b'<' | b'>'))
        && parts.all(|part| matches!(part.first(), Some(b'a'..=b'z' | b'A'..=b'Z' | b'_')));
    (is_name && is_exception(name)).then_some((name, words))
}

fn first_characters(text: &str, most: usize) -> &str {
    let end = (text.len() > most).then(|| text.char_indices().nth(most)).flatten();
    &text[..end.map_or(text.len(), |(at, _)| at)]
}

fn can_start_headless(text: &str) -> bool {
    pattern!(r#"^ *File "[^"]+", line [0-9]+(?:, in \S+)?$|^(?:[a-z_.]+\.)?[A-Za-z]+Error: "#)
        .is_match(text)
        && !text.starts_with("CommandNotFoundError")
        && (text.contains(FRAME) || LAST_LINES.iter().any(|words| text.contains(words)))
}

impl Traceback {
    fn begin(&mut self, line: &Line<'_>, lead: &str, facts: &mut Facts) -> bool {
        self.expects_original |= lead.ends_with("Original ");
        if self.expects_original {
            self.raised = None;
        }
        self.move_on(facts);
        if std::mem::take(&mut self.is_headless) {
            self.unfinished = 0;
        }
        self.is_harmless |= line.is_warning()
            || (!lead.is_empty() && pattern!(r"(?-u)\b(?:WARNING|DEBUG)\b").is_match(lead));
        self.unfinished += 1;
        if self.unfinished == 1 {
            (self.is_mixed, self.margin) =
                (false, lead.strip_suffix("Original ").unwrap_or(lead).len());
            self.frames.clear();
            self.start = line.number;
        } else {
            self.is_mixed = true;
        }
        self.expects_original = false;
        true
    }

    fn body(&mut self, line: &Line<'_>, facts: &mut Facts) -> bool {
        if let Some(frame) = self.frame(line.text) {
            if self.frames.len() >= MOST_FRAMES {
                self.frames.remove(MOST_FRAMES / 2);
            }
            // Interleaved processes usually print the same stack.
            if !(self.is_mixed && self.frames.contains(&frame)) {
                self.frames.push(frame);
            }
            self.source.clear();
            return true;
        }
        let texts = [Some(line.text), line.text.get(self.margin..).filter(|_| self.margin > 0)];
        let found = texts.into_iter().flatten().find_map(exception);
        let Some((class, words)) = found.filter(|_| !self.frames.is_empty() || self.is_headless)
        else {
            if self.source.is_empty() && line.text.starts_with("    ") {
                self.source.push_str(first_characters(line.text.trim(), 300));
            }
            return line.text.starts_with("  ") || line.text.starts_with('│');
        };

        self.report(facts);
        // Each copy starts with the same letter.
        let most = class.bytes().filter(|byte| Some(*byte) == class.bytes().next()).count();
        let copies = (2..=most.min(64)).rev().find(|it| single(class, *it).len() < class.len());
        let copies = copies.unwrap_or(1);
        self.unfinished = self.unfinished.saturating_sub(copies as u32);
        let mut event = Box::new(line.event(Kind::Exception, Witness::Fault, Some(HOST)));
        event.detail = Some(single(class, copies).to_owned());
        let is_doubled = |words: &str| words.starts_with(": ");
        let words = words.map(|it| if is_doubled(it) { it.trim_start_matches(": ") } else { it });
        let words = words.map(|it| single(it, copies));
        event.message = words.map(|words| first_characters(words, 1000).to_owned());
        event.repeats = copies as u64;
        if words.is_none() && self.source.starts_with("assert ") && !self.is_mixed {
            event.words = Some(self.source.clone());
        }
        self.has_open_message = words.is_some() || line.text.ends_with(':');
        event.frames = self.frames.iter().rev().cloned().collect();
        event.went_on = std::mem::take(&mut self.is_harmless);
        event.process.local_rank = self.worker.take().or(event.process.local_rank);
        // A group only holds the exceptions that are printed next.
        self.expects_original = class.ends_with("ExceptionGroup");
        self.progress = 0;
        if self.is_mixed {
            event.infer("frames");
            event.note("Several processes printed at once, so which frames are whose is a guess.");
        }
        if let Some((earlier, is_cause)) = self.chained.take() {
            *event = chain(*earlier, *event, is_cause);
        }
        self.raised = Some(event);
        true
    }

    /// As Python, IPython or Rich prints it.
    fn frame(&mut self, text: &str) -> Option<Frame> {
        let (found, whole);
        if let Some(row) = text.strip_prefix("│ ") {
            let row = row.trim_end_matches('│').trim_end();
            if row.is_empty() || row.starts_with([' ', '❱']) || self.boxed.len() > 4096 {
                self.boxed.clear();
                return None;
            }
            self.boxed.push_str(row);
            whole = self.boxed.clone();
            found = pattern!(r"^(\S+):([0-9]+) ?in ?(\S+)$").captures(&whole)?;
            self.boxed.clear();
        } else if let Some(frame) = plain_frame(text) {
            return Some(frame);
        } else {
            text.starts_with(['F', 'C']).then_some(())?;
            let forms = [
                pattern!(r"^File (\S+):([0-9]+)(?:, in ([^\s(]+))?"),
                pattern!(r"^(Cell In ?\[[0-9]+\]), line ([0-9]+)(?:, in ([^\s(]+))?"),
            ];
            found = forms.into_iter().find_map(|form| form.captures(text))?;
        }
        let function = found.get(3).map(|name| name.as_str());
        Some(Frame::at(function, &found[1], number(&found, 2).unwrap_or(0)))
    }

    /// Returns whether the line was still part of the report.
    fn afterwards(&mut self, text: &str, is_error: bool) -> bool {
        // One search rules out all three sentences.
        let may_link = around!(text, " the ").is_some();
        let says = |words| may_link && text.contains(words);
        let is_cause = says("was the direct cause of the following exception");
        if is_cause || says("During handling of the above exception") {
            self.chained = self.raised.take().map(|earlier| (earlier, is_cause));
            return true;
        }
        if self.nccl_reason(text) || self.more_words(text) {
            return true;
        }
        if says("terminated with the following error:") {
            self.expects_original = true;
            self.worker =
                pattern!(r"Process ([0-9]+) ").captures(text).and_then(|it| number(&it, 1));
        }
        if let Some(raised) = self.raised.as_mut().filter(|raised| !raised.went_on) {
            self.progress += progress(text, is_error);
            // A traceback starts where it was caught.
            let outermost = raised.frames.last().map(|frame| frame.function.as_deref());
            let reached_top =
                matches!(outermost, Some(None | Some("<module>" | "_run_module_as_main")));
            raised.went_on = self.progress >= if reached_top { MUCH_PROGRESS } else { 1 };
        }
        false
    }

    /// A message goes on where it has only announced something, or where its lines are indented.
    fn more_words(&mut self, text: &str) -> bool {
        let is_open = std::mem::take(&mut self.has_open_message);
        let Some(raised) = self.raised.as_mut().filter(|_| is_open) else { return false };
        let so_far = raised.words.as_deref().or(raised.message.as_deref()).unwrap_or_default();
        // Keras indents a whole traceback under this, and its last line has the reason.
        if so_far.starts_with("in user code") && (text.is_empty() || text.starts_with(' ')) {
            let inner = pattern!(r"^ {4}\w+Error: (.+)").captures(text);
            raised.words = inner.map(|found| first_characters(&found[1], 1000).to_owned());
            self.has_open_message = true;
            return true;
        }
        let announces = so_far.is_empty()
            || so_far.ends_with([':', ';', ',', '(', '['])
            || (so_far.contains(" validation error") && so_far.lines().count() < 3);
        let is_other = pattern!(
            r#"^\s*(?:File "|Traceback |frame #|\^|[0-9]+%\|)|terminated with the following|^-- Process|^\W*(?:INFO|DEBUG|WARNING)\b"#
        );
        let belongs = announces || text.starts_with([' ', '\t']) || text.starts_with("Make sure");
        if !belongs || is_other.is_match(text) || so_far.lines().count() >= MOST_WORDS {
            return false;
        }
        if text.contains(char::is_alphanumeric) {
            let line = first_characters(text.trim(), 300);
            raised.words = Some(format!("{so_far}\n{line}").trim_start().to_owned());
        }
        self.has_open_message = true;
        true
    }

    /// PyTorch's message names only a class of error. What NCCL said is two lines further down.
    fn nccl_reason(&mut self, text: &str) -> bool {
        let was_expected = std::mem::replace(&mut self.expects_reason, text == "Last error:");
        let is_nccls = |it: &&mut Box<Event>| {
            was_expected && it.message.as_ref().is_some_and(|it| it.contains("NCCL"))
        };
        let Some(raised) = self.raised.as_mut().filter(is_nccls) else { return false };
        // NCCL may have said nothing, and another process may have printed first.
        let is_other = pattern!(r"^(?:\s|$|Exception raised from|Last error:|nccl\w+: )|Error: ");
        let is_reason = !is_other.is_match(text);
        if is_reason {
            let reason = first_characters(text, 300);
            raised.words = Some(format!("NCCL error: {reason}"));
            raised.note(note!("nccl.last-error", "NCCL's last error: {why}", why = quote(reason)));
        }
        is_reason
    }

    /// The log goes on to something else. An exception with no stack counts only at the log's end.
    fn move_on(&mut self, facts: &mut Facts) {
        self.raised.take_if(|raised| raised.frames.is_empty());
        self.report(facts);
    }

    fn report(&mut self, facts: &mut Facts) {
        let Some(it) = &self.raised else { return };
        let source = Source::of((
            (&it.process, &it.detail, &it.message, &it.words, &it.frames, it.went_on),
            (&it.related, &it.notes, &it.inferred, it.repeats, it.evidence.len()),
        ));
        let line = it.evidence.first().and_then(|place| place.line).unwrap_or(0);
        facts.add_from(source, line, |facts| classify(*self.raised.take()?, facts));
        self.raised = None;
    }
}

/// How strongly a line shows that its process is still at work. An error may name the step that
/// it struck in, which is no sign of that.
fn progress(text: &str, is_error: bool) -> u32 {
    // Trackers print the run's last figures as it dies, and messages can run over lines.
    if text.starts_with("wandb:") || text.starts_with([' ', '\t']) {
        return 0;
    }
    // The pattern would take several times as long over each line as these pieces of it.
    let may_recover = pattern!(
        "etryi|esum|ecove|alling |ontinui|uccessf|ETRYI|ESUM|ECOVE|ALLING |ONTINUI|UCCESSF"
    );
    let recovery = pattern!(
        r"(?i)\b(?:retrying|resum(?:ed|ing)|recovered|falling back|continuing|(?:completed?|finished) successfully)\b"
    );
    let work = pattern!(
        r"(?i)HTTP/1\.[01]. 200\b|\b(?:step|epoch|iter|iteration|batch)\b\W{0,3}[0-9]|\bloss\b\W{1,3}[0-9]|\b(?:completed?|finished|done|succeeded|passed)\b(?: successfully| in [0-9]|[.!]?$)"
    );
    let progress = match () {
        () if may_recover.is_match(text) && recovery.is_match(text) => MUCH_PROGRESS,
        () if is_error || around!(text, " Assertion `").is_some() || !work.is_match(text) => {
            return 0;
        }
        () if text.contains("%|") => 1,
        () => 2,
    };
    // A command's options name steps and epochs too.
    if text.contains(" --") || text.contains("'--") { 0 } else { progress }
}
