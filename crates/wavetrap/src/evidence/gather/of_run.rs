//! Reading the folder that `run` left.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use wavetrap_analysis::Dump;
use wavetrap_collect::Recording;
use wavetrap_model::{
    Action, Ending, Event, Evidence, Facts, Frame, Kind, ProcessId, RankSet, Signal, Stamp,
    Witness, counted, note,
};

use super::folder::{Entry, is_named_like_a_log};
use super::{Found, Gathering, UNKNOWN, shown};
use crate::files;
use crate::run_folder::*;
use crate::vendors::is_runtime_frame;

pub const RUN: &str = "run";

/// The folder of the run that a path names: the folder itself, or its manifest.
pub fn named(path: &Path) -> Option<Folder> {
    let folder = if path.ends_with(MANIFEST) { path.parent()? } else { path };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    files::is_file(&folder.join(MANIFEST)).then(|| Folder(folder.to_owned()))
}

fn written(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// Whether a file was begun after a run, or written to for longer than a job takes to end.
fn is_later(path: &Path, run: &Folder) -> bool {
    const ENDING: Duration = Duration::from_secs(120);
    let own =
        listed(&run.path(ENDS)).into_iter().take(1).chain([run.path(MANIFEST), run.path(OUTPUT)]);
    let Some(end) = own.filter_map(|it| written(&it)).max() else { return false };
    let begun = path.metadata().and_then(|it| it.created()).ok();
    written(path).is_some_and(|last| last > end + ENDING || (last > end && begun > Some(end)))
}

fn mpi_abort() -> Event {
    Event { vendor: Some(wavetrap_model::HOST), ..Event::new(Kind::MpiAbort, Witness::Fault) }
}

/// Where a process gave up. None for what a handler does when the job is told to end.
fn exit_event(exit: Exit, processes: &Processes, path: &str) -> Option<Event> {
    let frames: Vec<Frame> = exit.frames.into_iter().map(|frame| frame.0).collect();
    let names = || frames.iter().filter_map(|frame| frame.function.as_deref());
    let mut event = match exit.is_mpi_abort {
        true => Event { ending: Some(Ending::MpiAbort), ..mpi_abort() },
        false if names().any(|name| name == "<signal handler called>") => return None,
        false => Event {
            detail: Some(format!("exit status {}", exit.status)),
            ending: Some(Ending::Exit(Some(exit.status.into()))),
            ..Event::new(Kind::ExitStatus, Witness::Exit)
        },
    };
    let own = ProcessId { host: Some(exit.host), pid: Some(exit.pid), ..ProcessId::default() };
    let listed = processes.ranks().find(|it| it.pid == own.pid && it.host == own.host);
    event.process = listed.cloned().unwrap_or(own);
    event.details.set("exit_code", u32::from(exit.status));
    (event.time, event.evidence) = (Stamp::from_unix(exit.time), vec![Evidence::file(path)]);
    // After a return from `main`, or from Python, nothing of the program is left on the stack.
    let first_own = frames.iter().position(|it| it.is_known() && !is_runtime_frame(it));
    if let Some(depth) = first_own {
        event.frames = frames[depth.saturating_sub(1)..].into();
    }
    if event.ending == Some(Ending::Exit(Some(0))) {
        event.headline =
            Some(note!("run.unfinalized", "{who} exited without calling MPI_Finalize"));
        event.action = Some(Action::FixCode);
        if first_own.is_none() {
            event.note("None of your code was on its stack, as after a return from main.");
        }
    }
    // The launcher may have lost the report of Open MPI's own error handler.
    if names().any(|name| name.starts_with("ompi_mpi_errors_are_fatal"))
        && let Some(call) =
            names().map(|name| name.trim_start_matches('P')).rfind(|name| name.starts_with("MPI_"))
    {
        event.note(note!(
            "run.fatal-call",
            "The program did not call MPI_Abort: {call} had a fatal error.",
            call = name(call)
        ));
    }
    Some(event)
}

impl Gathering {
    /// Reads the newest run in a folder or directly below it, since each is a job of its own. Returns the
    /// folders that are not to be read as anything else.
    pub(super) fn runs(&mut self, path: &Path, entries: &[Entry]) -> Vec<PathBuf> {
        let folders = std::iter::once(path).chain(entries.iter().filter_map(Entry::folder));
        let runs: Vec<Folder> = folders.filter_map(named).collect();
        let started = |run: &&Folder| run.manifest().map_or(0, |it| (it.started * 1e3) as u64);
        let Some(newest) = runs.iter().max_by_key(started) else { return Vec::new() };
        let is_later_log =
            |it: &&Path| newest.0 != path && is_named_like_a_log(it) && is_later(it, newest);
        let mut later: Vec<&Path> =
            entries.iter().filter_map(Entry::file).filter(is_later_log).collect();
        // Only the last job's: the others are for the folder's own search to weigh.
        later.sort_by_cached_key(|it| written(it));
        let stem = later.last().and_then(|it| it.file_stem());
        later
            .iter()
            .filter(|it| it.file_stem() == stem)
            .for_each(|it| self.file(it, Found::InFolder));
        self.run(newest);
        if let Some(other) = runs.iter().find(|run| run.0 != newest.0) {
            let problem = format!(
                "this is the newest of {}; `wavetrap jobs` tells of all, or name another's manifest, such as {}",
                counted(runs.len() as u64, "run"),
                other.path(MANIFEST).display()
            );
            self.add(&newest.0, RUN, Some(problem));
        }
        runs.into_iter().map(|run| run.0).collect()
    }

    pub(super) fn run(&mut self, run: &Folder) {
        if !self.is_new(&run.path(MANIFEST)) || self.scope.left_aside.contains(&shown(&run.0)) {
            return;
        }
        if let Some(log) = self.later_failure(run) {
            let problem = format!(
                "passed over, since {log} is of a later job that failed; name this folder alone to have it read"
            );
            return self.add(&run.0, RUN, Some(problem));
        }
        let version =
            read_json::<serde_json::Value>(&run.path(MANIFEST)).map(|it| it["version"].as_u64());
        let problem = match version {
            Ok(Some(version)) if version > u64::from(VERSION) => {
                let problem =
                    format!("its format is version {version}; read it with a newer wavetrap");
                return self.add(&run.0, UNKNOWN, Some(problem));
            }
            Ok(_) => None,
            Err(error) => Some(format!("{MANIFEST} is damaged ({error}); the rest was read")),
        };
        self.add(&run.0, RUN, problem);
        let is_absent = |records: &str| listed(&run.path(records)).is_empty();
        if files::exists(&run.path(FAILED))
            && [ENDS, CRASHES, EXITS, SNAPSHOTS].into_iter().all(is_absent)
        {
            let problem =
                "the job failed, but no record of how it ended is here; copy the whole folder";
            self.add(&run.0, RUN, Some(problem.to_owned()));
        }
        self.evidence.facts.has_all_output = true;
        let processes = Processes::read(run);
        processes.tell(&mut self.evidence.facts);
        for (path, problem) in &processes.problems {
            self.add(path, UNKNOWN, Some(problem.clone()));
        }
        listed(&run.path(OUTPUT))
            .iter()
            .filter(|it| files::is_file(it))
            .for_each(|it| self.file(it, Found::InFolder));
        listed(&run.path(KERNEL_LOGS)).iter().for_each(|path| self.kernel_log(path, &processes));
        let printed_at = self.ends(run);
        listed(&run.path(CRASHES)).iter().for_each(|path| self.crash(path, &printed_at));
        for process in &processes.aborted {
            let evidence = vec![Evidence::file(&shown(&run.path(PROCESSES)))];
            self.evidence.facts.add(Event { process: process.clone(), evidence, ..mpi_abort() });
        }
        self.exits(run, &processes);
        self.snapshot(run);
        let own =
            [&[PROCESSES, OUTPUT, KERNEL_LOGS, CRASHES, ENDS, EXITS, SNAPSHOTS][..], &REPORTS]
                .concat();
        for path in listed(&run.0).iter().filter(|path| !own.iter().any(|it| path.ends_with(it))) {
            if files::is_file(path) {
                self.file(path, Found::InFolder);
            } else if named(path).is_none() && files::is_folder(path) {
                self.folder(path);
            }
        }
    }

    /// The log of a job that failed after this run was over. The run's own job names its folder.
    fn later_failure(&self, run: &Folder) -> Option<String> {
        let is_jobs = |event: &&Event| {
            let may_be_kernels =
                event.hardware || event.on_device() || event.inferred.contains(&"pids");
            event.witness.is_failure()
                && !event.went_on
                && !may_be_kernels
                && event.kind != Kind::OutOfMemory
        };
        let events = self.evidence.facts.events().iter().filter(is_jobs);
        let logs: BTreeSet<&str> =
            events.filter_map(|it| Some(&*it.evidence.first()?.path)).collect();
        let name = run.0.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned();
        let names_run =
            |log: &str| read_text(Path::new(log)).is_ok_and(|text| text.contains(&name));
        let mut all =
            self.evidence.inputs.iter().filter(|input| is_later(Path::new(&input.path), run));
        let log = logs.into_iter().find(|log| is_later(Path::new(log), run))?;
        (!all.any(|input| names_run(&input.path))).then(|| log.to_owned())
    }

    /// The kernel tells of every job on the node.
    fn kernel_log(&mut self, path: &Path, processes: &Processes) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let host = name.strip_prefix("dmesg.").unwrap_or(&name);
        let mut facts = Facts::default();
        let outcome =
            read_text(path).and_then(|it| self.logs.read(&shown(path), it.as_bytes(), &mut facts));
        self.report_failure(path, outcome);
        self.add(path, "log", None);
        for mut event in facts.take_events() {
            event.process.host = Some(host.to_owned());
            if !event.hardware && event.process.pid.is_some_and(|pid| !processes.has(host, pid)) {
                event.witness = Witness::Remark;
                event.note("That process is not known to be of this job.");
            }
            self.evidence.facts.add(event);
        }
    }

    fn crash(&mut self, path: &Path, printed_at: &[f64]) {
        match read_json::<Crash>(path) {
            Ok(mut crash) if crash.is_whole() => {
                crash.printed_after =
                    crash.time.map(|time| printed_at.iter().filter(|it| **it > time).count());
                self.add(path, "crash", None);
                let (paths, target) = (vec![shown(path)], Rc::new(crash));
                self.evidence.crashes.push(Dump { paths, target, set_aside: Box::new(|| ()) });
            }
            Ok(_) => self.report_failure(path, Err(std::io::Error::other("it holds no crash"))),
            Err(error) => self.report_failure(path, Err(error)),
        }
    }

    fn exits(&mut self, run: &Folder, processes: &Processes) {
        let mut exits = Vec::new();
        for path in listed(&run.path(EXITS)) {
            match read_json::<Exit>(&path) {
                Ok(exit) => exits.push((exit, shown(&path))),
                Err(error) => self.report_failure(&path, Err(error)),
            }
        }
        // Some programs never call `MPI_Finalize`, and their ranks all leave like that.
        let (count, size) = (exits.len() as u32, self.evidence.facts.job_size.unwrap_or(0));
        let is_usual = count >= MOST_EXITS || 2 * count > size;
        for (exit, path) in exits {
            if exit.is_mpi_abort || exit.status != 0 || !is_usual {
                exit_event(exit, processes, &path)
                    .into_iter()
                    .for_each(|it| self.evidence.facts.add(it));
            }
        }
    }

    /// Returns the last moments at which the job printed.
    fn ends(&mut self, run: &Folder) -> Vec<f64> {
        let mut ends = Vec::new();
        for path in listed(&run.path(ENDS)) {
            match read_json::<End>(&path) {
                Ok(end) => ends.push((end, path)),
                Err(error) => self.report_failure(&path, Err(error)),
            }
        }
        let printed_at = ends.first().map(|(end, _)| end.printed_at.clone()).unwrap_or_default();
        let has_failed =
            |end: &End| !end.was_told && (end.exit_code != Some(0) || end.is_mpi_abort);
        for (end, path) in ends.into_iter().filter(|(end, _)| has_failed(end)) {
            let signal = end.signal.map(Signal);
            let mut event =
                Event::new(signal.map_or(Kind::ExitStatus, Signal::kind), Witness::Exit);
            // The end of a whole job may be a launcher's, which is nobody's in particular.
            if let Some(task) = end.task.filter(|task| *task <= RankSet::MAX_RANK) {
                event.process =
                    ProcessId { task: Some(task), host: Some(end.host), ..ProcessId::default() };
            }
            let status = end.exit_code.map(|code| format!("exit status {code}"));
            (event.signal, event.detail) = (signal, signal.map(|it| it.to_string()).or(status));
            if let Some(code) = end.exit_code {
                event.details.set("exit_code", code.unsigned_abs());
            }
            if end.is_mpi_abort {
                event = Event { process: event.process, details: event.details, ..mpi_abort() };
            }
            event.time = Stamp::from_unix(end.time);
            event.ending = Some(match signal {
                _ if end.is_mpi_abort => Ending::MpiAbort,
                Some(signal) => Ending::Signal(signal),
                None => Ending::Exit(end.exit_code.map(i32::unsigned_abs)),
            });
            event.evidence.push(Evidence::file(&shown(&path)));
            self.evidence.facts.add(event);
        }
        printed_at
    }

    /// Reads the last snapshot, unless the job went on after it. One that came too late to find
    /// any process does not hide the one before.
    fn snapshot(&mut self, run: &Folder) {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok();
        let recordings = |folder: &Path| {
            listed(folder)
                .into_iter()
                .filter(|it| it.extension() == Some(RECORDING_ENDING.as_ref()))
        };
        let stands = |folder: &PathBuf| !files::exists(&folder.join(OUTLIVED));
        let mut all = listed(&run.path(SNAPSHOTS));
        all.sort_by_key(number);
        let Some(last) = all.last().filter(|it| stands(it)) else { return };
        let with_stacks = all.iter().rfind(|it| recordings(it).next().is_some());
        let folder = with_stacks.filter(|it| stands(it)).unwrap_or(last).clone();
        let mut parts = Vec::new();
        for path in &recordings(&folder).collect::<Vec<_>>() {
            let damaged = || std::io::Error::other("it holds no stacks");
            match read_text(path).and_then(|text| Recording::parse(&text).ok_or_else(damaged)) {
                Ok(part) => parts.push(part),
                Err(error) => self.report_failure(path, Err(error)),
            }
        }
        let (name, facts) = (shown(&folder), &mut self.evidence.facts);
        let problems = match Recording::merge(&parts, &name) {
            Ok(mut seen) => {
                seen.facts
                    .identities()
                    .for_each(|(process, device)| facts.identify(process, device));
                seen.facts
                    .samples
                    .iter_mut()
                    .for_each(|it| it.evidence = Some(Evidence::file(&name)));
                facts.samples.append(&mut seen.facts.samples);
                facts.job_size = seen.facts.job_size.or(facts.job_size);
                let occasion = read_json::<Occasion>(&folder.join(OCCASION));
                let Occasion { stood_still, may_be_working } = occasion.unwrap_or_default();
                facts.stood_still = stood_still;
                facts.blocking = wavetrap_model::Blocking { may_be_working, ..seen.facts.blocking };
                seen.input.problems
            }
            Err(problems) => problems.lines().map(str::to_owned).collect(),
        };
        self.add(&folder, "snapshot", None);
        problems.into_iter().for_each(|problem| self.add(&folder, "snapshot", Some(problem)));
    }
}
