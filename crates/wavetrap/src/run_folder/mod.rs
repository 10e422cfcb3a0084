//! The evidence folder that `run` leaves. Each file has one writer and appears whole, so that many
//! ranks can share it over any file system. `docs/run.md` describes the layout.

mod crash;
mod presence;
mod processes;
mod publish;
mod site;

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wavetrap_vendor::Capture;

pub use crash::Crash;
pub use presence::{FAILED, Presence};
pub use processes::{Processes, recorded_variables};
pub use site::Site;

/// The size limit for reading a file that `run` itself wrote.
const MOST_MEBIBYTES: u64 = 256;

pub const VERSION: u32 = 1;
pub const MANIFEST: &str = "wavetrap-run.json";
/// Some process has taken a request for a dump, so a dump is no sign of a failure.
pub const DUMP_COMING: &str = "dump-coming";
/// The folder has been moved to where it stays, or could not be.
pub const PUBLISHED: &str = "published";
/// A sanitizer's report is among the job's output.
pub const SANITIZER_SPOKE: &str = "sanitizer-spoke";
/// The job has been told to end. It is a link to the number of the snapshot for that.
const TERMINATING: &str = "terminating";
/// A link to how the paths of loose dumps start.
const DUMP_START: &str = "dump-start";
/// How long to wait for a folder that another task is publishing.
const LONGEST_GAP: Duration = Duration::from_secs(2);
pub const PROCESSES: &str = "processes";
pub const CRASHES: &str = "crashes";
pub const ENDS: &str = "ends";
pub const EXITS: &str = "exits";
/// A bad argument makes every rank give up alike, so only the first few are read.
pub const MOST_EXITS: u32 = 16;
pub const OUTPUT: &str = "job-output";
pub const KERNEL_LOGS: &str = "kernel-logs";
/// Holds a numbered folder for each snapshot.
pub const SNAPSHOTS: &str = "snapshots";
pub const REPORTS: [&str; 3] = ["report.json", "report.txt", "report.html"];
pub const RECORDING_ENDING: &str = "stacks";
/// In a snapshot: why it was taken.
pub const OCCASION: &str = "occasion.json";
/// In a snapshot: the job went on afterwards, so this says nothing of how it ended.
pub const OUTLIVED: &str = "outlived";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Manifest {
    pub version: u32,
    /// The same for all the tasks of a job, and for no other job's.
    pub job: String,
    pub command: Vec<String>,
    /// In seconds since 1970.
    pub started: f64,
    /// How many tasks the launcher started, where each has its own `run`.
    pub tasks: Option<u32>,
    /// How many host cores may be written, where cores are on only for a device's sake.
    pub host_cores: Option<u32>,
}

/// How the command of one `run` ended.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct End {
    pub task: Option<u32>,
    pub host: String,
    pub time: f64,
    pub exit_code: Option<i32>,
    pub signal: Option<u32>,
    /// It called `MPI_Abort`, with `exit_code`.
    pub is_mpi_abort: bool,
    /// A launcher, a person or `--kill-on-hang` had told it to end.
    pub was_told: bool,
    /// The last moments, a tenth of a second or more apart, at which it printed.
    pub printed_at: Vec<f64>,
}

/// Where an MPI process called `MPI_Abort`, or exited without `MPI_Finalize`.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Exit {
    pub host: String,
    pub pid: u32,
    pub time: f64,
    pub status: u8,
    pub is_mpi_abort: bool,
    pub frames: Vec<wavetrap_collect::SentFrame>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Occasion {
    /// For how many seconds the job had stood still. Absent for a snapshot that was asked for.
    pub stood_still: Option<f64>,
    /// It was told to end, and had printed not long before.
    #[serde(default)]
    pub may_be_working: bool,
}

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

pub fn now() -> f64 {
    seconds(SystemTime::now())
}

pub fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Whether a runtime gives this name to its dump of an exception.
pub fn is_dump(name: &Path) -> bool {
    crate::vendors::VENDORS.iter().any(|vendor| vendor.is_dump(name))
}

/// A folder's entries in the order of their names, without the hidden ones.
pub fn listed(folder: &Path) -> Vec<PathBuf> {
    let mut paths = crate::files::list(folder).unwrap_or_default();
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths
}

/// Every regular file at or below a folder.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| match path.symlink_metadata() {
        Ok(entry) if entry.is_dir() => files_below(&path),
        Ok(entry) if entry.is_file() => vec![path],
        _ => Vec::new(),
    };
    listed(folder).into_iter().flat_map(below).collect()
}

/// Opening a pipe would wait for ever.
pub fn read_text(path: &Path) -> io::Result<String> {
    if !crate::files::is_member(path) && !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let bytes = wavetrap_binary::read_whole(crate::files::open(path)?, MOST_MEBIBYTES)?;
    Ok(wavetrap_logs::decoded(&bytes).into_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_str(&read_text(path)?)?)
}

fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn create_new(path: &Path) -> io::Result<fs::File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

/// Fails if the file is there, which is how one of many is chosen.
fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_new(path)?.write_all(bytes).inspect_err(|_| drop(fs::remove_file(path)))
}

impl Folder {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.path(Capture::SCRATCH).join(name)
    }

    pub fn snapshot(&self, number: u32) -> PathBuf {
        self.path(SNAPSHOTS).join(number.to_string())
    }

    /// Marks the job as told to end. Returns whether this task was the first to do so.
    pub fn mark_terminating(&self, snapshot: u32) -> bool {
        // A link appears with its content.
        std::os::unix::fs::symlink(snapshot.to_string(), self.scratch(TERMINATING)).is_ok()
    }

    /// The number and the folder of the snapshot that is taken as the job is ended.
    pub fn terminating(&self) -> Option<(u32, PathBuf)> {
        let number = self.scratch(TERMINATING).read_link().ok()?.to_str()?.parse().ok()?;
        Some((number, self.snapshot(number)))
    }

    /// Its name while it is being published.
    fn moving(&self) -> PathBuf {
        self.0.with_added_extension("moving")
    }

    /// Tries again for as long as another task is moving the folder.
    fn while_moved<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let start = Instant::now();
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                while self.moving().exists() && start.elapsed() < LONGEST_GAP {
                    std::thread::sleep(Duration::from_millis(2));
                }
                attempt()
            }
            outcome => outcome,
        }
    }

    pub fn manifest(&self) -> io::Result<Manifest> {
        read_json(&self.path(MANIFEST))
    }

    /// `path` is inside the folder. The error is a sentence.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), String> {
        let draft = path.with_file_name(format!(".{}.{}", std::process::id(), now()));
        let write = || {
            // Not the folder itself: it may have been moved, or removed after a success.
            let mut above: Vec<_> =
                path.ancestors().skip(1).take_while(|it| *it != self.0).collect();
            above.reverse();
            above.into_iter().for_each(|it| drop(DirBuilder::new().mode(0o700).create(it)));
            create(&draft, bytes).and_then(|()| fs::rename(&draft, path))
        };
        self.while_moved(write).map_err(|error| {
            format!("{}: cannot be written: {error}; choose --out elsewhere", path.display())
        })
    }

    /// As [`Self::write`], for a name that the job may have given to a file of its own.
    pub fn write_report(&self, path: &Path, bytes: &[u8]) -> Result<(), String> {
        let last = self.scratch(&path.file_name().unwrap_or_default().to_string_lossy());
        let is_top = path.parent() == Some(&self.0);
        if is_top && path.symlink_metadata().is_ok() && fs::read(path).ok() != fs::read(&last).ok()
        {
            let path = path.canonicalize().unwrap_or(path.to_owned());
            return Err(format!(
                "{} is the job's own, so the verdict is not saved as that",
                path.display()
            ));
        }
        if is_top {
            self.write(&last, bytes).ok();
        }
        self.write(path, bytes)
    }

    /// How the paths of dumps start, if they are written outside the folder.
    pub fn loose_dump_start(&self) -> Option<PathBuf> {
        self.scratch(DUMP_START).read_link().ok()
    }

    pub fn dump_path(&self, name: &str) -> PathBuf {
        let capture = Capture {
            folder: self.0.clone(),
            loose_dumps: self.loose_dump_start(),
            ..Capture::default()
        };
        capture.dump_path(name)
    }

    /// Files and folders, each with its name after that start.
    fn loose_dumps(&self) -> Vec<(PathBuf, PathBuf)> {
        let Some(start) = self.loose_dump_start() else { return Vec::new() };
        let own = start.file_name().unwrap_or_default().to_string_lossy();
        let named = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_prefix(&*own)?.into();
            Some((path, name))
        };
        listed(start.parent().unwrap_or(&start)).into_iter().filter_map(named).collect()
    }

    /// Every file among the dumps, with its name as its runtime chose it.
    pub fn dumps(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut all = Vec::new();
        for (path, name) in
            [(self.path(Capture::DUMPS), PathBuf::new())].into_iter().chain(self.loose_dumps())
        {
            for file in files_below(&path) {
                all.push((file.clone(), name.join(file.strip_prefix(&path).unwrap_or(&file))));
            }
            all.extend(path.is_file().then_some((path, name)));
        }
        all
    }

    /// Whether a device has written a dump that nobody asked for.
    pub fn holds_dump(&self) -> bool {
        !self.scratch(DUMP_COMING).exists() && self.dumps().iter().any(|(_, name)| is_dump(name))
    }

    pub fn write_json(&self, path: &Path, value: &impl Serialize) -> Result<(), String> {
        let text = serde_json::to_string(value).map_err(|error| error.to_string())?;
        self.write(path, format!("{text}\n").as_bytes())
    }

    /// Whether this process is the one that gets to do `what`. If nothing can be written, all are.
    pub fn claim(&self, what: &str) -> bool {
        self.while_moved(|| create(&self.scratch(what), &[]))
            .map_or_else(|it| it.kind() != io::ErrorKind::AlreadyExists, |()| true)
    }

    /// Saves this node's kernel messages about devices since the job began, if they can be read.
    pub fn save_kernel_log(&self, host: &str, started: f64) -> Result<(), String> {
        let vendors = crate::vendors::VENDORS.iter();
        let words: Vec<&str> = vendors.flat_map(|it| it.kernel_log_words()).copied().collect();
        let age = Duration::try_from_secs_f64(now() - started).unwrap_or_default();
        let lines = wavetrap_collect::kernel_log(age, &words).filter(|lines| !lines.is_empty());
        let path = self.path(KERNEL_LOGS).join(format!("dmesg.{host}"));
        lines.map_or(Ok(()), |lines| self.write(&path, lines.as_bytes()))
    }

    /// Whether something failed, even if the job's exit status says otherwise. A build's tests
    /// crash on purpose, so only a rank's crash counts.
    pub fn holds_failure(&self) -> bool {
        let is_of_rank =
            |path: &PathBuf| read_json::<Crash>(path).is_ok_and(|it| it.rank.is_some());
        let is_failure = |path: &PathBuf| {
            read_json::<Exit>(path).is_ok_and(|it| it.status != 0 || it.is_mpi_abort)
        };
        !files_below(&self.path(Capture::SANITIZERS)).is_empty()
            || self.scratch(SANITIZER_SPOKE).exists()
            || self.holds_dump()
            || listed(&self.path(CRASHES)).iter().any(is_of_rank)
            || listed(&self.path(EXITS)).iter().any(is_failure)
    }
}
