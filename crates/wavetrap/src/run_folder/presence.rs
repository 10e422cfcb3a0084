//! Finding the job's hidden folder, and removing it when the last task has succeeded.
//!
//! There is no lock. Whoever creates the manifest creates `.running`, each task has a file in that,
//! and whoever manages to remove it, empty, was the last. A task that comes later starts afresh.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use wavetrap_vendor::Capture;

use super::*;

const RUNNING: &str = ".running";
pub const FAILED: &str = ".failed";
/// A link to how many folders we made for `--out`.
const MADE_OUT: &str = "made-out";
/// How long to wait for another task to finish making or removing the folder.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_NAMESAKES: u32 = 10_000;

/// One `run`'s place in a folder.
pub struct Presence {
    /// The hidden folder, or once that is published, a link to it.
    pub folder: Folder,
    pub site: Site,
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
    pub fn name_of(task: Option<u32>) -> String {
        task.map_or("job".to_owned(), |task| format!("rank{task}"))
    }

    pub fn join(site: Site, manifest: &Manifest, task: Option<u32>) -> Result<Self, String> {
        let name = Self::name_of(task);
        let hidden = site.hidden.clone();
        let missing = site.base.ancestors().take_while(|above| !above.is_dir()).count();
        let numbered = (2..MOST_NAMESAKES).map(|it| hidden.with_added_extension(it.to_string()));
        for folder in std::iter::once(hidden.clone()).chain(numbered).map(Folder) {
            let failure = |error| format!("{}: cannot be made: {error}", folder.0.display());
            let start = Instant::now();
            loop {
                match folder.attempt(&site, manifest, &name) {
                    Ok(Attempt::Joined(manifest)) => {
                        return Self { folder, site, manifest, name }.with_out(missing);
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
        Err(format!("{}: too many folders have this name", hidden.display()))
    }

    /// Makes the folder of `--out`, which the job may count on.
    fn with_out(self, missing: usize) -> Result<Self, String> {
        if missing > 0 || !self.site.base.is_dir() {
            if let Err(error) = fs::create_dir_all(&self.site.base) {
                self.leave().then(|| self.remove());
                return Err(format!("{}: cannot be made: {error}", self.site.base.display()));
            }
            symlink(missing.max(1).to_string(), self.folder.scratch(MADE_OUT)).ok();
        }
        Ok(self)
    }

    /// The folders that are of our making, from `--out` upwards.
    pub(super) fn made_for_out(&self) -> Vec<PathBuf> {
        let count = self.folder.scratch(MADE_OUT).read_link().ok();
        let count = count.and_then(|it| it.to_str()?.parse().ok()).unwrap_or(0);
        self.site.base.ancestors().take(count).map(Into::into).collect()
    }

    /// Makes the hidden folder again, if the job has removed it with files of its own.
    pub fn restore(&self) {
        if self.folder.0.symlink_metadata().is_err()
            && !self.folder.moving().exists()
            && self.manifest.tasks.is_none()
        {
            self.folder.attempt(&self.site, &self.manifest, &self.name).ok();
        }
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
        self.folder.while_moved(|| create(&self.folder.path(FAILED), &[])).ok();
    }

    pub fn has_failed(&self) -> bool {
        self.is_published() || self.folder.path(FAILED).exists()
    }

    /// Returns whether this was the last task of a job with no failure marked. It must then either
    /// [`Self::remove`] the folder or [`Self::reopen`] it.
    pub fn leave(&self) -> bool {
        self.folder
            .while_moved(|| fs::remove_file(self.folder.path(RUNNING).join(&self.name)))
            .ok();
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

    /// Takes what is no evidence out of a published folder, if every task has ended.
    pub fn tidy(&self) {
        let ended = || listed(&self.folder.path(ENDS)).len();
        if self.running().is_empty() && ended() >= self.manifest.tasks.unwrap_or(0) as usize {
            self.gather_loose_dumps();
            fs::remove_dir_all(self.folder.path(Capture::SCRATCH)).ok();
            for name in [RUNNING, CRASHES, Capture::DUMPS, Capture::SANITIZERS] {
                fs::remove_dir(self.folder.path(name)).ok();
            }
            if self.is_published() {
                fs::remove_file(&self.folder.0).ok();
            }
        }
    }

    /// Removes the hidden folder. One that is published may hold files of the job's, and stays.
    pub fn remove(&self) {
        if self.is_published() {
            return;
        }
        self.take_back();
        let (folder, made) = (&self.folder, self.made_for_out());
        let remove_out = || {
            if !made.is_empty() && !self.site.has_other_runs(&folder.0) {
                made.iter().for_each(|it| drop(fs::remove_dir(it)));
            }
        };
        let loose = folder.loose_dumps().into_iter().map(|(path, _)| path);
        let entries = fs::read_dir(&folder.0).into_iter().flatten().flatten().map(|it| it.path());
        for path in loose.chain(entries.filter(|path| !path.ends_with(MANIFEST))) {
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
        }
        // Before the manifest, after which a later task may make both again.
        let is_inside = folder.0.starts_with(&self.site.base);
        if !is_inside {
            remove_out();
        }
        fs::remove_file(folder.path(MANIFEST)).ok();
        if fs::remove_dir(&folder.0).is_ok() && is_inside {
            remove_out();
        }
    }
}

impl Folder {
    fn end_file(&self, name: &str) -> PathBuf {
        self.path(ENDS).join(format!("{name}.json"))
    }

    fn attempt(&self, site: &Site, manifest: &Manifest, name: &str) -> io::Result<Attempt> {
        fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
        match DirBuilder::new().mode(0o700).create(&self.0) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let entry = self.0.symlink_metadata()?;
        if entry.uid() != nix::unistd::geteuid().as_raw() {
            return Ok(Attempt::Taken);
        }
        let found = match self.manifest() {
            Ok(found) if found.job == manifest.job && found.version == VERSION => found,
            Ok(_) => return Ok(Attempt::Taken),
            Err(_) if entry.is_symlink() => return Ok(Attempt::Taken),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return self.found(site, manifest, name);
            }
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

    /// Makes a folder that has no manifest the job's.
    fn found(&self, site: &Site, manifest: &Manifest, name: &str) -> io::Result<Attempt> {
        let prepare = || {
            for name in [PROCESSES, CRASHES, Capture::DUMPS, Capture::SANITIZERS, Capture::SCRATCH]
            {
                make(&self.path(name))?;
            }
            if site.has_loose_dumps {
                symlink(self.visible_start(site), self.scratch(DUMP_START))?;
            }
            make(&self.path(RUNNING))
        };
        let text = serde_json::to_string_pretty(manifest)? + "\n";
        match create(&self.path(MANIFEST), text.as_bytes()).and_then(|()| prepare()) {
            Ok(()) => self.attempt(site, manifest, name),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Attempt::Busy),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error),
            Err(error) => {
                fs::remove_dir_all(&self.0).ok();
                Err(error)
            }
        }
    }

    /// The hidden folder's own name, made visible.
    fn visible_start(&self, site: &Site) -> PathBuf {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        site.base.join(format!("{}-", name.trim_start_matches('.')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_that_come_and_go_leave_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let site = Site::new(Some(scratch.path()), "inner", false).unwrap();
        let manifest = Manifest { version: VERSION, job: "7".into(), ..Manifest::default() };
        let task = |task| {
            let presence = Presence::join(site.clone(), &manifest, Some(task)).unwrap();
            assert_eq!(presence.folder.0, site.hidden);
            assert!(presence.folder.path(Capture::SCRATCH).is_dir());
            if presence.leave() {
                presence.remove();
            }
        };
        for _ in 0..20 {
            std::thread::scope(|scope| {
                (0..16).for_each(|number| drop(scope.spawn(move || task(number))))
            });
            assert!(!site.hidden.exists() && listed(scratch.path()).is_empty());
        }
    }
}
