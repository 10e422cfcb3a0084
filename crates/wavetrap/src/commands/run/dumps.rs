//! Keeping a job's dumps from filling the disk. No driver knows of another rank's, so those that
//! are over the cap are removed as they appear.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use wavetrap_model::byte_size;
use wavetrap_vendor::Capture;

use super::Arguments;
use super::watch::wait_until;
use crate::run_folder::{DUMP_COMING, Folder, Presence, is_dump};

/// How many dumps of a whole memory are kept, unless the user says.
pub const MOST_WHOLE: u32 = 4;
const MOST_SMALL: u32 = 256;
/// Starts the name of a folder that holds the two halves of one dump.
pub const OF_PROCESS: &str = "process.";
/// A dump that has not grown for this long is taken to be whole, and one that has not begun, lost.
const SETTLED: Duration = Duration::from_secs(5);
const LONGEST_START: Duration = Duration::from_secs(20);
const LONGEST_DUMP: Duration = Duration::from_secs(600);

/// Loose dumps are looked for in a folder of any size, in no more than this part of the time.
const LISTING_SHARE: u32 = 500;

pub fn most(arguments: &Arguments) -> u32 {
    arguments.max_dumps.unwrap_or(if arguments.full_dumps { MOST_WHOLE } else { MOST_SMALL })
}

pub struct Cap {
    count: u32,
    bytes: u64,
    /// A removed file takes up room for as long as its writer goes on.
    removed: Vec<File>,
    pub next_due: Instant,
    /// Whether any dump was there at the last look.
    pub has_dumps: bool,
}

impl Cap {
    pub fn new(arguments: &Arguments) -> Self {
        let (count, bytes) = (most(arguments), arguments.max_dump_size);
        Self { count, bytes, removed: Vec::new(), next_due: Instant::now(), has_dumps: false }
    }

    /// The earliest stay, since the first failure is the cause. Says so if any had to go.
    pub fn enforce(&mut self, presence: &Presence) -> Option<String> {
        let start = Instant::now();
        presence.gather_loose_dumps();
        let files = presence.folder.dumps();
        self.next_due = start + start.elapsed() * LISTING_SHARE;
        self.has_dumps = files.iter().any(|(_, name)| is_dump(name));
        // Once the folder is published, the job can write files of its own there.
        let is_ours = |name: &Path| {
            !presence.is_published() || is_dump(name) || name.parent().is_some_and(is_of_process)
        };
        let files = files.into_iter().filter(|(_, name)| is_ours(name)).map(|(path, _)| path);
        let mut files: Vec<_> =
            files.filter_map(|path| Some((path.metadata().ok()?, path))).collect();
        files.sort_by_key(|(file, _)| file.created().or_else(|_| file.modified()).ok());
        let (mut kept, mut total, mut has_removed) = (HashSet::new(), 0_u64, false);
        for (file, path) in &files {
            let dump = path.parent().filter(|it| is_of_process(it)).unwrap_or(path);
            let has_place = kept.contains(dump) || kept.len() < self.count as usize;
            if has_place && total.saturating_add(file.len()) <= self.bytes {
                kept.insert(dump);
                total += file.len();
            } else {
                self.removed.extend(File::options().write(true).open(path));
                has_removed |= fs::remove_file(path).is_ok();
            }
        }
        self.removed.drain(..self.removed.len().saturating_sub(MOST_SMALL as usize));
        self.removed.iter().for_each(|file| drop(file.set_len(0)));
        has_removed.then(|| {
            let (count, size) = (self.count, byte_size(self.bytes));
            format!("dumps beyond {count}, or beyond {size} in all, are removed; see --max-dumps and --max-dump-size")
        })
    }
}

fn is_of_process(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| {
        let name = name.to_string_lossy();
        let pid = name.rsplit('.').next().unwrap_or_default();
        name.contains(OF_PROCESS) && pid.parse::<u32>().is_ok()
    })
}

/// A process must not be signalled before its dump is complete.
pub fn wait_for_triggered<T>(folder: &Folder, mut meanwhile: impl FnMut() -> T) {
    if !folder.scratch(DUMP_COMING).exists() {
        return;
    }
    let mut last = (0, Instant::now());
    wait_until(LONGEST_DUMP, || {
        meanwhile();
        let files = folder.dumps().into_iter();
        let size: u64 = files.filter_map(|(path, _)| Some(path.metadata().ok()?.len())).sum();
        if size != last.0 {
            last = (size, Instant::now());
        }
        last.1.elapsed() > if size == 0 { LONGEST_START } else { SETTLED }
    });
}

/// `ask` returns whether any agent took the request. Each writes under a hidden name, and renames
/// the file once it is whole.
pub fn ask_agents(folder: &Folder, ask: impl FnOnce() -> bool) {
    let listing = || {
        let entries = fs::read_dir(folder.path(Capture::DUMPS)).into_iter().flatten().flatten();
        let written = |entry: &fs::DirEntry| entry.metadata().and_then(|it| it.modified()).ok();
        entries.map(|entry| (entry.file_name(), written(&entry))).collect::<HashSet<_>>()
    };
    let before = listing();
    if ask() {
        folder.claim(DUMP_COMING);
        wait_until(LONGEST_START, || {
            let now = listing();
            now != before && now.iter().all(|(name, _)| !name.as_encoded_bytes().starts_with(b"."))
        });
    }
}
