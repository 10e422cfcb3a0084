//! Reading the folder that `run` left.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use wavetrap_analysis::Dump;
use wavetrap_collect::Recording;
use wavetrap_model::{Event, Evidence, Facts, Kind, ProcessId, RankSet, Signal, Witness, counted};

use super::{Found, Gathering, UNKNOWN, shown};
use crate::run_folder::*;

const RUN: &str = "run";

/// The folder of the run that a path names: the folder itself, or its manifest.
pub fn named(path: &Path) -> Option<Folder> {
    let folder = if path.ends_with(MANIFEST) { path.parent()? } else { path };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    folder.join(MANIFEST).is_file().then(|| Folder(folder.to_owned()))
}

fn mpi_abort() -> Event {
    Event { vendor: Some(wavetrap_model::HOST), ..Event::new(Kind::MpiAbort, Witness::Fault) }
}

impl Gathering {
    /// Reads the newest run in a folder or directly below it, since each is a job of its own.
    /// Returns the folders that are not to be read as anything else.
    pub(super) fn runs(&mut self, path: &Path) -> Vec<PathBuf> {
        let candidates = std::iter::once(path.to_owned()).chain(listed(path));
        let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| it.is_dir());
        let runs: Vec<Folder> = candidates
            .filter(|it| it == path || is_folder(it))
            .filter_map(|it| named(&it))
            .collect();
        let started = |run: &&Folder| run.manifest().map_or(0, |it| (it.started * 1e3) as u64);
        let Some(newest) = runs.iter().max_by_key(started) else { return Vec::new() };
        self.run(newest);
        if let Some(other) = runs.iter().find(|run| run.0 != newest.0) {
            let problem = format!(
                "this is the newest of {}; for another, name its manifest, such as {}",
                counted(runs.len() as u64, "run"),
                other.path(MANIFEST).display()
            );
            self.add(&newest.0, RUN, Some(problem));
        }
        runs.into_iter().map(|run| run.0).collect()
    }

    pub(super) fn run(&mut self, run: &Folder) {
        if !self.is_new(&run.path(MANIFEST)) {
            return;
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
        self.evidence.facts.has_all_output = true;
        let processes = Processes::read(run);
        processes.tell(&mut self.evidence.facts);
        for (path, problem) in &processes.problems {
            self.add(path, UNKNOWN, Some(problem.clone()));
        }
        listed(&run.path(OUTPUT))
            .iter()
            .filter(|it| it.is_file())
            .for_each(|it| self.file(it, Found::InFolder));
        listed(&run.path(KERNEL_LOGS)).iter().for_each(|path| self.kernel_log(path, &processes));
        listed(&run.path(CRASHES)).iter().for_each(|path| self.crash(path));
        for process in &processes.aborted {
            let evidence = vec![Evidence::file(&shown(&run.path(PROCESSES)))];
            self.evidence.facts.add(Event { process: process.clone(), evidence, ..mpi_abort() });
        }
        self.exits(run, &processes);
        self.ends(run);
        self.snapshot(run);
        let own =
            [&[PROCESSES, OUTPUT, KERNEL_LOGS, CRASHES, ENDS, EXITS, SNAPSHOTS][..], &REPORTS]
                .concat();
        for path in listed(&run.0).iter().filter(|path| !own.iter().any(|it| path.ends_with(it))) {
            if path.is_file() {
                self.file(path, Found::InFolder);
            } else if named(path).is_none() && path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                self.folder(path);
            }
        }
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

    fn crash(&mut self, path: &Path) {
        match read_json::<Crash>(path) {
            Ok(crash) if crash.is_whole() => {
                self.add(path, "crash", None);
                let (paths, target) = (vec![shown(path)], Rc::new(crash));
                self.evidence.crashes.push(Dump { paths, target, set_aside: Box::new(|| ()) });
            }
            Ok(_) => self.report_failure(path, Err(std::io::Error::other("it holds no crash"))),
            Err(error) => self.report_failure(path, Err(error)),
        }
    }

    fn exits(&mut self, run: &Folder, processes: &Processes) {
        self.evidence.last_words.add_logs(listed(&run.path(OUTPUT)));
        for path in listed(&run.path(EXITS)) {
            match read_json::<Exit>(&path) {
                Ok(exit) => self.evidence.last_words.add_exit(exit, processes, &shown(&path)),
                Err(error) => self.report_failure(&path, Err(error)),
            }
        }
    }

    /// The launcher of a whole job may name no rank, or may name one as if it had itself ended it.
    fn name_first_to_end(&mut self, status: Option<i32>) {
        let facts = &mut self.evidence.facts;
        let is_told = |event: &&Event| event.witness < Witness::Context;
        let told: Vec<&Event> = facts.events().iter().filter(is_told).collect();
        let first = match told[..] {
            [] if self.evidence.crashes.is_empty() => self.evidence.last_words.first_exit(),
            [only] if only.witness == Witness::Killed && only.message.is_none() => {
                let as_status = only.signal.map(|signal| 128 + signal.0 as i32);
                if status.is_some() && as_status == status {
                    for mut event in facts.take_events() {
                        if event.witness == Witness::Killed {
                            event.witness = Witness::Exit;
                        }
                        facts.add(event);
                    }
                }
                None
            }
            _ => None,
        };
        first.into_iter().for_each(|event| facts.add(event));
    }

    /// Slurm lets the others wait for a rank that left with status 0, and mpirun ends them.
    fn name_deserter(&mut self) {
        let facts = &mut self.evidence.facts;
        let is_sequel = |event: &Event| {
            matches!(event.witness, Witness::Killed | Witness::PeerLost)
                || event.witness >= Witness::Context
        };
        if self.evidence.crashes.is_empty() && facts.events().iter().all(is_sequel) {
            let deserter = self.evidence.last_words.deserter(facts.job_size);
            deserter.into_iter().for_each(|event| facts.add(event));
        }
    }

    fn ends(&mut self, run: &Folder) {
        let mut ends = Vec::new();
        for path in listed(&run.path(ENDS)) {
            match read_json::<End>(&path) {
                Ok(end) if end.exit_code == Some(0) && !end.is_mpi_abort => {}
                Ok(end) => ends.push((end, path)),
                Err(error) => self.report_failure(&path, Err(error)),
            }
        }
        match &ends[..] {
            [] => self.name_first_to_end(None),
            [(end, _)] if end.task.is_none() && !end.was_told => {
                self.name_first_to_end(end.exit_code);
            }
            _ => {}
        }
        if ends.iter().all(|(end, _)| end.was_told) {
            self.name_deserter();
        }
        // The analysis takes the first for the likeliest cause.
        ends.sort_by(|one, other| one.0.time.total_cmp(&other.0.time));
        for (end, path) in ends.into_iter().filter(|(end, _)| !end.was_told) {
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
            event.evidence.push(Evidence::file(&shown(&path)));
            self.evidence.facts.add(event);
        }
    }

    /// The last, unless the job went on after it.
    fn snapshot(&mut self, run: &Folder) {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok();
        let last = listed(&run.path(SNAPSHOTS)).into_iter().max_by_key(number);
        let Some(folder) = last.filter(|folder| !folder.join(OUTLIVED).exists()) else { return };
        let mut parts = Vec::new();
        for path in
            listed(&folder).iter().filter(|it| it.extension() == Some(RECORDING_ENDING.as_ref()))
        {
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
                facts.stood_still = occasion.unwrap_or_default().stood_still;
                seen.input.problems
            }
            Err(problems) => problems.lines().map(str::to_owned).collect(),
        };
        self.add(&folder, "snapshot", None);
        problems.into_iter().for_each(|problem| self.add(&folder, "snapshot", Some(problem)));
    }
}
