//! One run of the simulator: its log, programs and trace, each checked against the others, since a
//! folder keeps the files of earlier runs.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use wavetrap_binary::Bytes;

use crate::Problem;
use crate::artifacts::{self, Build, TRACES, child, is_named, parent};
use crate::fabric::Fabric;
use crate::layout::Layout;
use crate::program;
use crate::simlog::{self, Run};
use crate::trace::Streams;

/// Copying a folder spreads its files' times by about this much.
const COPYING_TIME: Duration = Duration::from_secs(20);

pub(crate) struct Log {
    pub path: PathBuf,
    pub run: Run,
}

#[derive(Default)]
pub struct Simulation {
    /// The folder that was asked for.
    pub folder: PathBuf,
    /// What is damaged, or left from another run.
    pub problems: Vec<Problem>,
    pub(crate) log: Option<Log>,
    pub(crate) build: Option<Build>,
    pub(crate) streams: Option<Streams>,
    layout: Option<Layout>,
    /// The programs are not, or may not be, those that ran.
    is_other_build: bool,
}

#[derive(Deserialize)]
struct Statistics {
    cycle_count: u64,
    fabric_x: u32,
    fabric_y: u32,
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

impl Simulation {
    /// `path` is the folder of the run, the compiler's output in it, or a log.
    pub fn open(path: &Path) -> Result<Self, Problem> {
        let fail = |text: &str| Err(Problem::new(path, text));
        match path.metadata() {
            Err(error) => return fail(&format!("cannot be read: {error}; check the path")),
            Ok(found) if found.is_dir() => {}
            Ok(_) if artifacts::is_log(path) => return Ok(Self::of_log(path)),
            Ok(_) => {
                let usual = "not a folder; name the one with the ELF files and sim.log";
                return fail(artifacts::refusal(path).unwrap_or(usual));
            }
        }
        let is_part = is_named(path, TRACES)
            || (is_named(path, "bin") && child(&parent(path), "out.json").is_file());
        let folder = if is_part { parent(path) } else { path.to_owned() };
        let builds = Build::near(&folder);
        let log = artifacts::log_in(&folder).or_else(|| match &builds[..] {
            [build] if build.folder == folder => artifacts::log_in(&parent(&folder)),
            [build] => artifacts::log_in(&build.folder),
            _ => None,
        });
        let simulation = Self::read(folder, log, builds);
        if simulation.log.is_some()
            || simulation.build.is_some()
            || simulation.streams.is_some()
            || !simulation.problems.is_empty()
        {
            return Ok(simulation);
        }
        Err(simulation.refused_file().unwrap_or_else(|| {
            let text = "no ELF files from cslc, sim.log or simfab_traces here; name the folder \
                that the simulator ran in, or the compiler's output";
            Problem::new(path, text)
        }))
    }

    pub(crate) fn of_log(path: &Path) -> Self {
        let folder = parent(path);
        let builds = Build::near(&folder);
        Self::read(folder, Some(path.to_owned()), builds)
    }

    fn read(folder: PathBuf, log: Option<PathBuf>, builds: Vec<Build>) -> Self {
        let mut this = Self { folder, ..Self::default() };
        this.log = log.and_then(|path| this.read_log(path));
        this.build = this.choose(builds);
        if let Some(build) = &this.build {
            match Layout::read(&build.files, this.run().and_then(|run| run.fabric)) {
                Ok(layout) => {
                    this.problems.extend(layout.problems.iter().cloned());
                    this.is_other_build = layout.is_ambiguous;
                    this.layout = Some(layout);
                }
                Err(problems) => this.problems.extend(problems),
            }
        }
        this.find_streams();
        if let Some(problem) = this.other_build() {
            this.is_other_build = true;
            this.problems.push(problem);
        }
        this.problems.extend(this.other_statistics());
        this
    }

    fn read_log(&mut self, path: PathBuf) -> Option<Log> {
        let (run, error) = match simlog::read(&path) {
            Ok((run, damage)) => (Some(run), damage),
            Err(error) => (None, Some(error)),
        };
        let text = error.map(|error| format!("cannot be read to its end: {error}; copy it again"));
        self.problems.extend(text.map(|text| Problem::new(&path, text)));
        Some(Log { path, run: run? })
    }

    fn choose(&mut self, mut builds: Vec<Build>) -> Option<Build> {
        let Some(run) = self.run().filter(|_| builds.len() != 1) else {
            return self.only(builds);
        };
        if builds.is_empty() {
            // Newer simulators say where the programs are.
            return Build::at(run.build_folder()?);
        }
        let fits = |build: &Build| match run.build_folder() {
            Some(loaded) => build.name().as_deref() == loaded.file_name(),
            None => build.files.iter().take(4).any(|path| {
                let elf = Bytes::open(path).ok().and_then(|bytes| program::parse(&bytes));
                elf.is_some_and(|elf| program::fabric(&elf) == run.fabric)
            }),
        };
        if builds.iter().any(fits) {
            builds.retain(fits);
        }
        self.only(builds)
    }

    fn only(&mut self, mut builds: Vec<Build>) -> Option<Build> {
        if let [first, second, ..] = &builds[..] {
            let text = format!(
                "{} builds are here, such as {} and {}, and nothing says which one ran; name that one",
                builds.len(),
                first.folder.display(),
                second.folder.display()
            );
            self.problems.push(Problem::new(&self.folder, text));
            return None;
        }
        builds.pop()
    }

    /// Where the simulator's files may be, the likeliest first.
    fn places(&self) -> Vec<PathBuf> {
        let of_log = self.log.iter().map(|log| parent(&log.path));
        let of_build = self.build.iter().flat_map(|it| [it.folder.clone(), parent(&it.folder)]);
        of_log.chain([self.folder.clone()]).chain(of_build).collect()
    }

    fn find_streams(&mut self) {
        let folders = self.places().into_iter().map(|place| child(&place, TRACES));
        let flat = child(&self.folder, "metadata").is_file().then(|| self.folder.clone());
        let mut first = None;
        for folder in flat.into_iter().chain(folders).filter(|folder| folder.is_dir()) {
            let streams = Streams::open(folder, self.run());
            if !streams.is_of_other_run() {
                first = Some(streams);
                break;
            }
            first.get_or_insert(streams);
        }
        self.problems.extend(first.iter().flat_map(Streams::problems));
        self.streams = first;
    }

    /// ELF files carry no build id, so all that can be shown is that they are not the run's.
    fn other_build(&self) -> Option<Problem> {
        let (build, layout) = self.build.as_ref().zip(self.layout.as_ref())?;
        let problem = |reason: String| {
            let text = format!("{reason}, so they give the run no source lines; run them again");
            Some(Problem::new(&build.folder, text))
        };
        if let Some(ran_on) = self.fabric().filter(|fabric| *fabric != layout.fabric) {
            let own = layout.fabric;
            return problem(format!(
                "these ELF files are of another run: their fabric is {own}, not {ran_on}"
            ));
        }
        let Log { path, run } = self.log.as_ref()?;
        let beside = parent(path);
        if let Some(loaded) = run.build_folder()
            && beside != build.folder
            && build.name().as_deref() != loaded.file_name()
        {
            return problem(format!("the run loaded {}, not these ELF files", loaded.display()));
        }
        let has_its_trace = self.streams.as_ref().is_some_and(|it| it.is_of(run));
        if !artifacts::has_log_name(path) && artifacts::log_in(&beside).is_some() && !has_its_trace
        {
            return problem(format!("these ELF files are sim.log's, not {}'s", path.display()));
        }
        let compiled = build.files.iter().filter_map(|file| modified(file)).max()?;
        compiled.duration_since(modified(path)? + COPYING_TIME).ok()?;
        problem(format!(
            "these ELF files are newer than {} (`touch` it if they were only copied later)",
            path.display()
        ))
    }

    fn other_statistics(&self) -> Option<Problem> {
        let run = self.run()?;
        let mut paths = self.places().into_iter().map(|place| child(&place, "sim_stats.json"));
        let path = paths.find(|path| path.is_file())?;
        let found: Statistics = artifacts::read_json(&path).ok()?;
        let fabric = Fabric::new(found.fabric_x, found.fabric_y)?;
        let end = run.stop.as_ref().map_or(run.last_cycle, |stop| stop.cycle);
        let is_other = run.fabric.is_some_and(|own| own != fabric)
            || (run.stop.is_some() && found.cycle_count.abs_diff(end) > 1);
        let text = format!(
            "left from another run (fabric {fabric}, {} cycles); do not trust it",
            found.cycle_count
        );
        is_other.then(|| Problem::new(&path, text))
    }

    /// A core file or an old trace, which the user may have expected to be read.
    pub(crate) fn refused_file(&self) -> Option<Problem> {
        let files = artifacts::entries(&self.folder);
        files.iter().find_map(|path| Some(Problem::new(path, artifacts::refusal(path)?)))
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        Some(&self.log.as_ref()?.run)
    }

    /// The size of the fabric that the run had.
    pub fn fabric(&self) -> Option<Fabric> {
        let of_log = self.run().and_then(|run| run.fabric);
        let of_trace = || self.streams.as_ref()?.fabric();
        of_log.or_else(of_trace).or_else(|| Some(self.layout.as_ref()?.fabric))
    }

    pub fn known_fabric(&self) -> Result<Fabric, Problem> {
        let text = "the size of the fabric is unknown, so PEs cannot be told apart; add the run's \
            global_simdata.json, sim.log or ELF files";
        self.fabric().ok_or_else(|| Problem::new(&self.folder, text))
    }

    /// The programs in the folder, whether or not they are those that ran.
    pub fn compiled(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// The programs, unless something shows that they are not those that ran.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref().filter(|_| !self.is_other_build)
    }
}
