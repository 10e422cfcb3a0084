//! The evidence folder that `run` leaves. Each file has one writer and appears whole, so that many
//! ranks can share it over any file system. `docs/run.md` describes the layout.

mod crash;
mod presence;
mod processes;

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wavetrap_vendor::Capture;

pub use crash::Crash;
pub use presence::Presence;
pub use processes::{Processes, recorded_variables};

/// Of each file that `run` itself wrote.
const MOST_MEBIBYTES: u64 = 256;

pub const VERSION: u32 = 1;
pub const MANIFEST: &str = "wavetrap-run.json";
/// Some process has taken a request for a dump, so a dump is no sign of a failure.
pub const DUMP_COMING: &str = "dump-coming";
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
}

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// A folder's entries in the order of their names, without the hidden ones.
pub fn listed(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = shown.map(|entry| entry.path()).collect();
    paths.sort();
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
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let bytes = wavetrap_binary::read_whole(fs::File::open(path)?, MOST_MEBIBYTES)?;
    Ok(wavetrap_logs::decoded(&bytes).into_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_str(&read_text(path)?)?)
}

fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Fails if the file is there, which is how one of many is chosen.
fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes).inspect_err(|_| drop(fs::remove_file(path)))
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

    pub fn manifest(&self) -> io::Result<Manifest> {
        read_json(&self.path(MANIFEST))
    }

    /// `path` is inside the folder. The error is a sentence.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), String> {
        let draft = path.with_file_name(format!(".{}.{}", std::process::id(), now()));
        // Not the folder itself: it may have been removed as that of a job that succeeded.
        let made = self.0.metadata().and_then(|_| make(path.parent().unwrap_or(path)));
        made.and_then(|()| create(&draft, bytes)).and_then(|()| fs::rename(&draft, path)).map_err(
            |error| {
                format!("{}: cannot be written: {error}; choose --out elsewhere", path.display())
            },
        )
    }

    pub fn write_json(&self, path: &Path, value: &impl Serialize) -> Result<(), String> {
        let text = serde_json::to_string(value).map_err(|error| error.to_string())?;
        self.write(path, format!("{text}\n").as_bytes())
    }

    /// Whether this process is the one that gets to do `what`. If nothing can be written, all are.
    pub fn claim(&self, what: &str) -> bool {
        create(&self.scratch(what), &[])
            .map_or_else(|it| it.kind() != io::ErrorKind::AlreadyExists, |()| true)
    }

    /// Saves this node's kernel messages about devices since the job began, if they can be read.
    pub fn save_kernel_log(&self, host: &str, started: f64) -> Result<(), String> {
        let vendors = crate::vendors::VENDORS.iter();
        let words: Vec<&str> = vendors.flat_map(|it| it.kernel_log_words()).copied().collect();
        let age = std::time::Duration::try_from_secs_f64(now() - started).unwrap_or_default();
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
        let has_files = |folder| !files_below(&self.path(folder)).is_empty();
        has_files(Capture::SANITIZERS)
            || (has_files(Capture::DUMPS) && !self.scratch(DUMP_COMING).exists())
            || listed(&self.path(CRASHES)).iter().any(is_of_rank)
            || listed(&self.path(EXITS)).iter().any(is_failure)
    }
}
