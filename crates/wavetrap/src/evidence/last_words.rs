//! A process that gives up leaves no report. `run` has where it did so, and what it last printed.

use std::path::{Path, PathBuf};

use wavetrap_analysis::{Knowledge, NO_REPORT, signature_of};
use wavetrap_logs::{number, pattern, speaker_of_file, strip_escapes};
use wavetrap_model::{
    Event, Evidence, Finding, Frame, Frames, Kind, Note, ProcessId, RankSet, Report, Role, Witness,
};

use crate::run_folder::{Exit, MOST_EXITS, Processes, read_text};
use crate::vendors::AllVendors;

const MOST_LINES: usize = 3;
const LONGEST_LINE: usize = 200;
const TALLEST_BOX: usize = 40;
const SIGNAL_FRAME: &str = "<signal handler called>";

#[derive(Default)]
pub struct LastWords {
    logs: Vec<PathBuf>,
    /// The earliest first.
    exits: Vec<Seen>,
}

struct Seen {
    process: ProcessId,
    time: f64,
    status: u8,
    is_mpi_abort: bool,
    frames: Frames,
    evidence: Evidence,
}

impl Seen {
    fn event(&self) -> Event {
        let mut event = Event {
            process: self.process.clone(),
            detail: Some(format!("exit status {}", self.status)),
            evidence: vec![self.evidence.clone()],
            ..Event::new(Kind::ExitStatus, Witness::Exit)
        };
        event.details.set("exit_code", u32::from(self.status));
        event
    }

    /// Not an abort, nor what a handler does when the job is told to end.
    fn is_own_exit(&self) -> bool {
        !self.is_mpi_abort && !self.frames.iter().any(|it| name(it) == SIGNAL_FRAME)
    }

    /// After a return from `main`, or from Python, nothing of the program is left on the stack.
    fn source(&self) -> Option<&Frame> {
        AllVendors.source(&self.frames).filter(|frame| !AllVendors.is_runtime_frame(frame))
    }

    fn first_own_frame(&self) -> Option<usize> {
        self.frames.iter().position(|it| it.is_known() && !AllVendors.is_runtime_frame(it))
    }

    /// From the call that the program made, outwards.
    fn shown_frames(&self) -> &[Frame] {
        &self.frames[self.first_own_frame().unwrap_or(0).saturating_sub(1)..]
    }

    /// The place counts, with or without a line. The launcher's words may come late, or never.
    fn signature(&self, event: &Event) -> String {
        let mut event = event.clone();
        if self.first_own_frame().is_some() {
            event.frames = self.shown_frames().into();
        }
        signature_of(&event, &AllVendors)
    }

    /// The call in which Open MPI's own error handler ended the job.
    fn failed_call(&self) -> Option<&str> {
        self.frames.iter().find(|it| name(it).starts_with("ompi_mpi_errors_are_fatal"))?;
        let mut names = self.frames.iter().map(|it| name(it).trim_start_matches('P'));
        names.rfind(|name| name.starts_with("MPI_"))
    }

    fn places(&self) -> impl Iterator<Item = Option<String>> {
        self.frames.iter().filter(|it| !AllVendors.is_runtime_frame(it)).map(Frame::short_place)
    }
}

fn name(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

/// Takes out what [`LastWords::complete`] quoted, which may be anything that the job printed.
pub fn remove_quotes(findings: &mut [Finding]) {
    let quote = pattern!(r"^(?:Its|From any rank, the|The) last [^ :]*: ");
    findings
        .iter_mut()
        .for_each(|it| it.event.notes.retain(|note| !quote.is_match(&note.to_string())));
}

impl LastWords {
    pub fn add_logs(&mut self, logs: Vec<PathBuf>) {
        self.logs.extend(logs);
    }

    pub fn add_exit(&mut self, exit: Exit, processes: &Processes, path: &str) {
        let Exit { host, pid, time, status, is_mpi_abort, frames } = exit;
        let own = ProcessId { host: Some(host), pid: Some(pid), ..ProcessId::default() };
        let listed = processes.ranks().find(|it| it.pid == own.pid && it.host == own.host);
        let (process, evidence) = (listed.cloned().unwrap_or(own), Evidence::file(path));
        let frames = frames.into_iter().map(|frame| frame.0).collect();
        let at = self.exits.partition_point(|other| other.time <= time);
        self.exits.insert(at, Seen { process, time, status, is_mpi_abort, frames, evidence });
    }

    /// For a job whose launcher does not say.
    pub fn first_exit(&self) -> Option<Event> {
        self.exits.iter().find(|exit| exit.status != 0 && exit.is_own_exit()).map(Seen::event)
    }

    /// A rank that left as if all were well, while most of the job stayed. Some programs never
    /// call `MPI_Finalize`, and their ranks all leave like that.
    pub fn deserter(&self, job_size: Option<u32>) -> Option<Event> {
        let count = u32::try_from(self.exits.len()).ok()?;
        let is_few = count < MOST_EXITS && 2 * count <= job_size?;
        self.exits
            .first()
            .filter(|it| is_few && it.status == 0 && it.is_own_exit())
            .map(Seen::event)
    }

    pub fn complete(&self, report: &mut Report) {
        let gave_up = |finding: &&mut Finding| {
            finding.role == Role::Cause
                && matches!(finding.event.kind, Kind::ExitStatus | Kind::MpiAbort)
        };
        for finding in report.findings.iter_mut().filter(gave_up) {
            self.add_place(finding);
            if finding.source.is_some() {
                let is_open = |step: &Note| !step.is(Event::SEE_CALLER);
                finding.event.next_steps.retain(is_open);
                report.next_steps.retain(is_open);
            }
            if finding.event.kind == Kind::ExitStatus || finding.event.message.is_none() {
                self.add_output(finding);
            }
        }
    }

    fn add_place(&self, finding: &mut Finding) {
        let is_its = |exit: &&Seen| match exit.process.rank {
            Some(rank) => finding.ranks.contains(rank),
            None => exit.process.pid == finding.event.process.pid,
        };
        let Some(exit) = self.exits.iter().find(is_its) else { return };
        let event = &mut finding.event;
        if exit.status == 0 && !exit.is_mpi_abort && event.kind == Kind::ExitStatus {
            // The status that the job ended with is the launcher's own.
            let who = match exit.process.rank {
                Some(_) => finding.ranks.describe("rank"),
                None => "a process".to_owned(),
            };
            finding.summary = format!("{who} exited without calling MPI_Finalize").into();
            event.detail = Some("exit status 0".to_owned());
            event.details.set("exit_code", 0_u32);
            event.notes.retain(|note| !note.is(NO_REPORT));
            if exit.source().is_none() {
                event.note("None of your code was on its stack, as after a return from main.");
            }
        }
        // The launcher may have lost MPI's own report.
        if let Some(call) = exit.failed_call().filter(|_| event.headline.is_none()) {
            event.note(format!("The program did not call MPI_Abort: {call} had a fatal error."));
        }
        if finding.source.is_none() {
            finding.signature = exit.signature(event);
            finding.source = exit.source().cloned();
            if finding.source.is_some() {
                event.frames = exit.shown_frames().into();
                event.notes.retain(|note| !note.is(NO_REPORT));
                if !event.evidence.contains(&exit.evidence) {
                    event.evidence.insert(0, exit.evidence.clone());
                }
            }
        }
        self.add_others(finding, exit);
    }

    /// A launcher names one of many that fail alike, or names together some that do not.
    fn add_others(&self, finding: &mut Finding, first: &Seen) {
        let (mut alike, mut elsewhere) = (RankSet::new(), Vec::new());
        for exit in &self.exits {
            let Some(rank) = exit.process.rank else { continue };
            let is_alike = exit.places().eq(first.places());
            if is_alike && exit.status == first.status && !finding.ranks.contains(rank) {
                alike.extend([rank]);
            } else if !is_alike && finding.ranks.contains(rank) {
                let place = exit.source().and_then(Frame::short_place);
                elsewhere.extend(place.map(|place| format!("rank {rank} at {place}")));
            }
        }
        if !alike.is_empty() {
            let more = if self.exits.len() < MOST_EXITS as usize { "" } else { ", and maybe more" };
            finding.event.note(format!("The same goes for {}{more}.", alike.describe("rank")));
        }
        if let Some(rank) = first.process.rank.filter(|_| !elsewhere.is_empty()) {
            elsewhere.truncate(MOST_LINES);
            let others = elsewhere.join(", ");
            finding
                .event
                .note(format!("This is the stack of rank {rank}, the first. Then came {others}."));
        }
    }

    fn add_output(&self, finding: &mut Finding) {
        let process = finding.event.process.clone();
        let task = process.task.or(process.rank).or(finding.ranks.first());
        for log in &self.logs {
            let name = log.file_name().unwrap_or_default().to_string_lossy();
            let owner = speaker_of_file(&name).task;
            if owner.is_some() && owner != task {
                continue;
            }
            let (lines, is_labelled) = last_lines(log, process.rank.filter(|_| owner.is_none()));
            let whose = match task {
                _ if owner.is_some() || is_labelled => "Its",
                Some(_) => "From any rank, the",
                None => "The",
            };
            let stream = name.rsplit('.').nth(1).unwrap_or("output");
            if !lines.is_empty() {
                finding.event.notes.retain(|note| !note.is(NO_REPORT));
                finding.event.note(format!("{whose} last {stream}: {}", lines.join(" | ")));
            }
        }
    }
}

/// Without what launchers and runtimes add, or what is labelled as another rank's. Also whether
/// all of them are labelled as this one's.
fn last_lines(log: &Path, rank: Option<u32>) -> (Vec<String>, bool) {
    let mut bytes = read_text(log).unwrap_or_default().into_bytes();
    let length = strip_escapes(&mut bytes);
    let text = String::from_utf8_lossy(&bytes[..length]);
    let label = pattern!(r"^(?: *([0-9]+): |\[(?:rank|[0-9]+,)?([0-9]+)\](?:<std...>)?[: ])");
    let added = pattern!(
        r"^(?:srun: |slurmstepd|flux-job: |=+$|=   |==[0-9]+==|\[[^ ]+:[0-9]+\] |\[[^ ]+\]\[\[[0-9]+,[0-9]+\],[0-9]+\]|#[0-9]+ +0x|\tat |Error termination\. Backtrace|[WE][0-9]{4} .*torch/distributed/)"
    );
    let (mut lines, mut is_in_box) = (Vec::new(), false);
    // Open MPI's messages stand between two such rules.
    let is_rule = |line: &str| line.len() == 74 && line.bytes().all(|byte| byte == b'-');
    let mut rest = text.lines();
    while let Some(line) = rest.next() {
        // From here on it is torchrun's own report.
        if line.contains("torch/distributed/elastic") && line.contains("failed (exitcode") {
            break;
        }
        if is_rule(line) {
            is_in_box = !is_in_box && rest.clone().take(TALLEST_BOX).any(is_rule);
            continue;
        }
        let found = label.captures(line);
        let speaker = found.as_ref().and_then(|it| number::<u32>(it, 1).or(number(it, 2)));
        let body = &line[found.map_or(0, |it| it[0].len())..];
        let is_anothers = speaker.zip(rank).is_some_and(|(speaker, rank)| speaker != rank);
        if !(is_in_box || is_anothers || body.trim().is_empty() || added.is_match(body)) {
            lines.push((line, speaker.is_some() && speaker == rank));
        }
    }
    lines.dedup();
    let last = &lines[lines.len().saturating_sub(MOST_LINES)..];
    // A progress bar overwrites its line.
    let shown = |line: &str| {
        let line = line.trim().rsplit('\r').next().unwrap_or_default();
        line.chars().take(LONGEST_LINE).collect()
    };
    (last.iter().map(|(line, _)| shown(line)).collect(), last.iter().all(|(_, is_its)| *is_its))
}
