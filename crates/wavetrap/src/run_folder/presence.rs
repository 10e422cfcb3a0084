//! Finding the job's folder, and removing it when the last task has succeeded.
//!
//! There is no lock. Whoever creates the manifest creates `.running`, each task has a file in that,
//! and whoever manages to remove it, empty, was the last. A task that comes later starts afresh.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use wavetrap_vendor::Capture;

use super::*;

const RUNNING: &str = ".running";
/// The folder is of our making.
const MADE: &str = ".made";
const FAILED: &str = ".failed";
/// For another task to finish making or removing the folder.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_NAMESAKES: u32 = 10_000;

/// One `run`'s place in a folder.
pub struct Presence {
    pub folder: Folder,
    pub manifest: Manifest,
    /// `rank3`, or `job` for a `run` that has the whole job.
    pub name: String,
}

enum Attempt {
    Joined(Manifest),
    /// It holds something else.
    Taken,
    Busy,
}

impl Presence {
    /// The folder is `wanted`, or if that holds anything else, `name` inside it. Without `wanted`
    /// it is `name`, with a number if need be.
    pub fn join(
        wanted: Option<&Path>,
        name: &str,
        manifest: &Manifest,
        task: Option<u32>,
    ) -> Result<Self, String> {
        let own = task.map_or("job".to_owned(), |task| format!("rank{task}"));
        let numbered = (2..MOST_NAMESAKES).map(|number| format!("{name}-{number}"));
        let names = std::iter::once(name.to_owned()).chain(numbered);
        let inside = names.map(|name| wanted.unwrap_or(Path::new("")).join(name));
        for path in wanted.map(Path::to_owned).into_iter().chain(inside) {
            let failure = |error| format!("{}: cannot be made: {error}", path.display());
            let folder = Folder(std::path::absolute(&path).map_err(failure)?);
            let start = Instant::now();
            loop {
                match folder.attempt(manifest, &own) {
                    Ok(Attempt::Joined(manifest)) => {
                        return Ok(Self { folder, manifest, name: own });
                    }
                    Ok(Attempt::Taken) => break,
                    Ok(Attempt::Busy) if start.elapsed() > PATIENCE => break,
                    Err(error)
                        if error.kind() != ErrorKind::NotFound
                            || start.elapsed() > PATIENCE / 5 =>
                    {
                        return Err(failure(error));
                    }
                    _ => std::thread::sleep(Duration::from_millis(2) + start.elapsed() / 4),
                }
            }
        }
        Err(format!("{name}: too many folders have this name"))
    }

    /// The names of the tasks that have not ended.
    pub fn running(&self) -> Vec<String> {
        let name = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        listed(&self.folder.path(RUNNING)).into_iter().filter_map(name).collect()
    }

    pub fn end_file(&self) -> PathBuf {
        self.folder.end_file(&self.name)
    }

    /// From now on the folder stays.
    pub fn mark_failed(&self) {
        create(&self.folder.path(FAILED), &[]).ok();
    }

    pub fn has_failed(&self) -> bool {
        self.folder.path(FAILED).exists()
    }

    /// Returns whether this was the last task of a job with no failure marked. It must then either
    /// [`Self::remove`] the folder or [`Self::reopen`] it.
    pub fn leave(&self) -> bool {
        fs::remove_file(self.folder.path(RUNNING).join(&self.name)).ok();
        let is_last = !self.has_failed() && fs::remove_dir(self.folder.path(RUNNING)).is_ok();
        if is_last && self.has_failed() {
            self.reopen();
            return false;
        }
        is_last
    }

    pub fn reopen(&self) {
        self.mark_failed();
        make(&self.folder.path(RUNNING)).ok();
    }

    /// Takes what is no evidence out of a folder that stays, if every task has ended.
    pub fn tidy(&self) {
        let ended = || listed(&self.folder.path(ENDS)).len();
        if self.running().is_empty() && ended() >= self.manifest.tasks.unwrap_or(0) as usize {
            fs::remove_dir_all(self.folder.path(Capture::SCRATCH)).ok();
            for name in [RUNNING, CRASHES, Capture::DUMPS, Capture::SANITIZERS] {
                remove_if_empty(&self.folder.path(name));
            }
        }
    }

    /// Removes what we put there. The job may have written files of its own beside it.
    pub fn remove(&self) {
        let folder = &self.folder;
        for name in [PROCESSES, CRASHES, ENDS, EXITS, OUTPUT, KERNEL_LOGS, Capture::SCRATCH] {
            fs::remove_dir_all(folder.path(name)).ok();
        }
        // Only a snapshot leaves reports here. Any others are the job's own.
        if folder.snapshot(1).join(OCCASION).exists() {
            REPORTS.iter().for_each(|name| drop(fs::remove_file(folder.path(name))));
        }
        let snapshots = listed(&folder.path(SNAPSHOTS)).into_iter();
        snapshots
            .filter(|it| it.join(OCCASION).exists())
            .for_each(|it| drop(fs::remove_dir_all(it)));
        for name in [RUNNING, SNAPSHOTS, Capture::DUMPS, Capture::SANITIZERS] {
            remove_if_empty(&folder.path(name));
        }
        fs::remove_file(folder.path(FAILED)).ok();
        let is_ours = fs::remove_file(folder.path(MADE)).is_ok();
        fs::remove_file(folder.path(MANIFEST)).ok();
        if is_ours && fs::remove_dir(&folder.0).is_err() && folder.path(MANIFEST).exists() {
            create(&folder.path(MADE), &[]).ok();
        }
    }
}

/// A folder that holds only empty folders counts as empty.
fn remove_if_empty(folder: &Path) {
    if folder.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
        listed(folder).iter().for_each(|inner| remove_if_empty(inner));
        fs::remove_dir(folder).ok();
    }
}

impl Folder {
    fn end_file(&self, name: &str) -> PathBuf {
        self.path(ENDS).join(format!("{name}.json"))
    }

    fn attempt(&self, manifest: &Manifest, name: &str) -> io::Result<Attempt> {
        make(self.0.parent().unwrap_or(&self.0))?;
        match DirBuilder::new().mode(0o700).create(&self.0) {
            Ok(()) => drop(create(&self.path(MADE), &[])),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        let found = match self.manifest() {
            Ok(found) if found.job == manifest.job && found.version == VERSION => found,
            Ok(_) => return Ok(Attempt::Taken),
            Err(error) if error.kind() == ErrorKind::NotFound => return self.found(manifest, name),
            // It is being written.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Attempt::Busy),
            Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(Attempt::Taken),
            Err(error) => return Err(error),
        };
        // A script may run one command after another in each task.
        if self.end_file(name).exists() && self.path(FAILED).exists() {
            return Ok(Attempt::Taken);
        }
        match create(&self.path(RUNNING).join(name), &[]).map_err(|error| (error.kind(), error)) {
            Ok(()) => {
                fs::remove_file(self.end_file(name)).ok();
                Ok(Attempt::Joined(found))
            }
            Err((ErrorKind::AlreadyExists, _)) => Ok(Attempt::Taken),
            Err((ErrorKind::NotFound, _)) => Ok(Attempt::Busy),
            Err((_, error)) => Err(error),
        }
    }

    /// Makes an empty folder the job's.
    fn found(&self, manifest: &Manifest, name: &str) -> io::Result<Attempt> {
        let contents = || {
            let names = fs::read_dir(&self.0)?.flatten().map(|it| it.file_name());
            Ok::<BTreeSet<_>, io::Error>(names.filter(|name| name != MADE).collect())
        };
        let seen = contents()?;
        if !seen.is_empty() {
            // Other tasks may fill and empty it between any two looks. The manifest comes first and
            // goes last, so one listing tells; the rest is for file systems that list in pieces.
            let is_changing = seen.contains(OsStr::new(MANIFEST))
                || contents()? != seen
                || self.path(MANIFEST).exists();
            return Ok(if is_changing { Attempt::Busy } else { Attempt::Taken });
        }
        // Somebody else's, such as an empty /tmp, cannot be made private.
        let is_common = self.0.metadata()?.permissions().mode() & 0o1000 != 0;
        if is_common || fs::set_permissions(&self.0, Permissions::from_mode(0o700)).is_err() {
            return Ok(Attempt::Taken);
        }
        let prepare = || {
            for name in [PROCESSES, CRASHES, Capture::DUMPS, Capture::SANITIZERS, Capture::SCRATCH]
            {
                make(&self.path(name))?;
            }
            make(&self.path(RUNNING))
        };
        let text = serde_json::to_string_pretty(manifest)? + "\n";
        match create(&self.path(MANIFEST), text.as_bytes()).and_then(|()| prepare()) {
            Ok(()) => self.attempt(manifest, name),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Attempt::Busy),
            Err(error) => {
                Presence { folder: self.clone(), manifest: manifest.clone(), name: name.into() }
                    .remove();
                Err(error)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_that_come_and_go_leave_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let wanted = scratch.path().join("out");
        let manifest = Manifest { version: VERSION, job: "7".into(), ..Manifest::default() };
        let task = |task| {
            let presence = Presence::join(Some(&wanted), "inner", &manifest, Some(task)).unwrap();
            assert_eq!(presence.folder.0, wanted);
            assert!(presence.folder.path(Capture::SCRATCH).is_dir());
            if presence.leave() {
                presence.remove();
            }
        };
        for _ in 0..20 {
            std::thread::scope(|scope| {
                (0..16).for_each(|number| drop(scope.spawn(move || task(number))))
            });
            assert_eq!(listed(&wanted), [] as [PathBuf; 0]);
        }
    }
}
