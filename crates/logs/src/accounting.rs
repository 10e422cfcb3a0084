//! The output of Slurm's `sacct`: its table, or what `--parsable` and `--parsable2` give.

use std::ops::Range;
use std::sync::Arc;

use wavetrap_catalogue::Status;
use wavetrap_model::{Event, Kind, Signal, Stamp, Stop, Witness};

use crate::launchers::stopped;
use crate::{Line, Speaker, host_list, time};

/// A prompt and its command may have been saved above the table.
const MOST_LINES_ABOVE: usize = 4;
/// The headings of `--format ALL` end within it.
const LONGEST_HEAD: usize = 4096;
const DATES: &str = "its times are not as sacct prints them by default; save it again without SLURM_TIME_FORMAT or a spreadsheet";
const CUT: &str = "sacct has cut some ids or node lists short; save it again with --parsable2";

#[derive(Debug, Default)]
pub struct Accounting {
    pub jobs: Vec<Record>,
    pub problem: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub id: String,
    pub hosts: Vec<String>,
    /// Its end, or failing that its start.
    pub time: Option<Stamp>,
    /// `None` for a job that went well or is still running.
    pub failure: Option<Event>,
}

enum Columns {
    /// As `sacct` writes it, with no quoting.
    Parsable,
    /// As a spreadsheet has saved it.
    Csv(u8),
    /// By the dashes under the headings.
    Fixed(Vec<Range<usize>>),
}

impl Columns {
    fn cells(&self, line: &str) -> Vec<String> {
        let trimmed = |cell: &str| cell.trim().to_owned();
        match self {
            Self::Parsable => line.split('|').map(trimmed).collect(),
            Self::Csv(between) => {
                let mut csv = csv::ReaderBuilder::new();
                csv.delimiter(*between).has_headers(false).buffer_capacity(line.len() + 1);
                let row = csv.from_reader(line.as_bytes()).into_records().flatten().next();
                row.iter().flatten().map(trimmed).collect()
            }
            Self::Fixed(ranges) => {
                let line = line.as_bytes();
                let cell =
                    |it: &Range<usize>| &line[it.start.min(line.len())..it.end.min(line.len())];
                ranges.iter().map(|it| trimmed(&String::from_utf8_lossy(cell(it)))).collect()
            }
        }
    }
}

/// Without the colours of a terminal, or the spaces of a web page that it was pasted from.
fn plain(bytes: &[u8]) -> String {
    let mut text = crate::unwrapped(bytes).replace('\u{a0}', " ").into_bytes();
    let length = crate::text::strip_escapes(&mut text);
    String::from_utf8_lossy(&text[..length]).into_owned()
}

/// The index of the line with the headings.
fn headings(text: &str) -> Option<usize> {
    text.lines().take(MOST_LINES_ABOVE + 1).position(|line| {
        let has = |name: &str| {
            line.split([' ', '|', ',', ';', '"', '\t']).any(|it| it.eq_ignore_ascii_case(name))
        };
        (has("JobID") || has("JobIDRaw"))
            && (has("State") || has("NodeList"))
            && !line.contains("sacct")
    })
}

/// Whether a file that starts so is for [`read`].
pub fn is_accounting(head: &[u8]) -> bool {
    headings(&plain(&head[..head.len().min(LONGEST_HEAD)])).is_some()
}

pub fn read(path: &str, bytes: &[u8]) -> Option<Accounting> {
    let text = plain(bytes);
    let mut lines = (1..).zip(text.lines()).skip(headings(&text)?);
    let (_, names) = lines.next()?;
    let columns = match b"|,;\t".iter().find(|it| names.as_bytes().contains(it)) {
        Some(b'|') if !names.contains('"') => Columns::Parsable,
        Some(between) => Columns::Csv(*between),
        None => {
            let dashes = crate::pattern!("-+").find_iter(lines.next()?.1);
            Columns::Fixed(dashes.map(|it| it.range()).collect())
        }
    };
    let (names, path) = (columns.cells(names), Arc::from(path));
    let mut accounting = Accounting::default();
    for (number, line) in lines {
        let mut cells = columns.cells(line);
        // Slurm does not quote a name that holds the separator.
        if let Some(name) = names.iter().position(|it| it.eq_ignore_ascii_case("JobName")) {
            let extra = cells.len().saturating_sub(names.len());
            cells.drain(name.min(cells.len())..(name + extra).min(cells.len()));
        }
        let cell = |name: &str| {
            let cell = cells.get(names.iter().position(|it| it.eq_ignore_ascii_case(name))?)?;
            Some(cell.as_str()).filter(|it| !it.is_empty())
        };
        let Some(id) = cell("JobID").or(cell("JobIDRaw")) else { continue };
        let (state, is_step) = (cell("State").unwrap_or_default(), id.contains('.'));
        // `7+1` is a component of a heterogeneous job, and `7.0` a step.
        let whole_job = id.split(['.', '+']).next().unwrap_or(id);
        let is_cut = |text: &str| text.ends_with('+');
        if !is_step && (is_cut(id) || cell("NodeList").is_some_and(is_cut)) {
            accounting.problem = Some(CUT);
        }
        let nobody = Speaker::default();
        let line = Line::plain(line, &nobody, &path, number);
        let failure = failure(state, cell("ExitCode"), &line);
        if is_step {
            // The job's row has only its script's exit status. A step's row may show the OOM kill.
            let job = accounting.jobs.last_mut().filter(|job| job.id == whole_job);
            let job =
                job.filter(|it| it.failure.as_ref().is_some_and(|it| it.witness == Witness::Exit));
            if let Some(job) = job.filter(|_| state.starts_with("OUT_OF_ME")) {
                job.failure = failure;
            }
        } else if crate::pattern!(r"^[0-9]+(?:[_+][0-9]+)?$").is_match(id)
            && !state.starts_with("PENDING")
            && cell("NodeList") != Some("None assigned")
        {
            let hosts = cell("NodeList").and_then(host_list::expand).unwrap_or_default();
            let mut failure = failure;
            if let Some(event) = failure.as_mut().filter(|it| it.hardware) {
                event.process.host = cell("FailedNode").and_then(|it| host_list::expand(it)?.pop());
            }
            let time = ["End", "Start"].into_iter().find_map(|name| time::iso(cell(name)?));
            if time.is_none() && cell("End").is_some_and(|it| it.contains(char::is_numeric)) {
                accounting.problem = Some(DATES);
            }
            let is_later_component = id != whole_job && !id.ends_with("+0");
            match accounting.jobs.last_mut().filter(|it| is_later_component && it.id == whole_job) {
                Some(job) => {
                    job.hosts.extend(hosts);
                    job.failure = job.failure.take().or(failure);
                }
                None => {
                    accounting.jobs.push(Record { id: whole_job.to_owned(), hosts, time, failure });
                }
            }
        }
    }
    Some(accounting)
}

/// In the words of Slurm's own messages in a log, so that the two have one signature.
fn failure(state: &str, exit: Option<&str>, line: &Line<'_>) -> Option<Event> {
    let is = |name: &str| state.starts_with(name);
    Some(match () {
        _ if is("TIMEOUT") || is("DEADLINE") => {
            stopped(line, Stop::TimeLimit, "Slurm's time limit")
        }
        _ if is("NODE_FAIL") || is("BOOT_FAIL") => {
            stopped(line, Stop::NodeFailure, "Slurm reported a node failure")
        }
        _ if is("PREEMPTED") => stopped(line, Stop::Preempted, "cancelled in Slurm: preemption"),
        _ if is("CANCELLED") => stopped(line, Stop::Cancelled, "cancelled in Slurm"),
        _ if is("OUT_OF_ME") => Event {
            kind: Kind::OutOfMemory,
            witness: Witness::Fault,
            vendor: Some(wavetrap_model::HOST),
            ..stopped(line, Stop::MemoryLimit, "Slurm's memory limit")
        },
        _ if is("FAILED") => {
            let numbers = exit.and_then(|it| it.split_once(':'));
            let status = match numbers.map(|(code, signal)| (code.parse(), signal.parse())) {
                Some((_, Ok(signal @ 1..))) => Status::Signal(Signal(signal)),
                Some((Ok(code @ 1..), _)) => Status::Code(code),
                _ => Status::Unknown,
            };
            let mut event = line.event(Kind::ExitStatus, Witness::Exit, None);
            status.tell(&mut event);
            event
        }
        _ => return None,
    })
}
