//! Where a job's evidence is gathered while it runs, and where it ends up if the job fails.
//!
//! A healthy job must find nothing of ours among its files, and nothing of the job's may be taken
//! for ours. So the folder is hidden, outside the working directory and `--out`. It is on their file
//! system where that can be, since every node sees that one and dumps belong there.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{self, statfs};
use nix::unistd::{AccessFlags, access, geteuid};

/// Starts the name of every hidden folder.
pub(super) const HIDDEN: &str = ".wavetrap-";

#[derive(Clone, Debug)]
pub struct Site {
    /// `--out`, or else the working directory.
    pub(super) base: PathBuf,
    /// The base itself becomes the evidence folder, if it is empty then.
    pub(super) is_chosen: bool,
    /// The name of an evidence folder inside the base.
    pub(super) name: String,
    /// The hidden folder, but for a number where that is taken.
    pub hidden: PathBuf,
    /// It is on another file system, so dumps are written into the base as loose files.
    pub(super) has_loose_dumps: bool,
}

impl Site {
    /// Every task of a job comes to the same answer. `needs_dump_folder` rules out loose dumps.
    pub fn new(out: Option<&Path>, name: &str, needs_dump_folder: bool) -> io::Result<Self> {
        let here = std::env::current_dir()?;
        let base = out.map_or(here.clone(), |out| resolved(&here.join(out)));
        let cache = || {
            let cache = resolved(&wavetrap_libraries::cache()?.with_file_name("runs"));
            let is_seen = is_local(&base) || !is_local(&cache);
            let is_far = device(&cache) != device(&base);
            let is_allowed = !is_far || (out.is_none() && !needs_dump_folder);
            (is_seen && is_allowed && is_writable(existing(&cache))).then_some((cache, is_far))
        };
        let above = outermost_own(&base, &here).map(|above| (above, false));
        let (parent, has_loose_dumps) = above.or_else(cache).unwrap_or((base.clone(), false));
        let mut digest = DefaultHasher::new();
        base.hash(&mut digest);
        let job = name.strip_prefix("wavetrap-").unwrap_or(name);
        let hidden = parent.join(format!("{HIDDEN}{job}-{:08x}", digest.finish() as u32));
        Ok(Self { base, is_chosen: out.is_some(), name: name.to_owned(), hidden, has_loose_dumps })
    }

    /// Whether a job other than the one with `own` folder is running for the same base.
    pub(super) fn has_other_runs(&self, own: &Path) -> bool {
        let digest = |path: &Path| {
            Some(path.file_name()?.to_str()?.rsplit('-').next()?.split('.').next()?.to_owned())
        };
        let beside =
            std::fs::read_dir(self.hidden.parent().unwrap_or(own)).into_iter().flatten().flatten();
        beside
            .map(|it| it.path())
            .any(|it| it != own && !it.is_symlink() && digest(&it) == digest(&self.hidden))
    }

    /// Whether a node that sees the base can be taken to see the user's cache as well.
    pub fn shares_cache(&self) -> bool {
        wavetrap_libraries::cache().is_some_and(|cache| is_local(&self.base) || !is_local(&cache))
    }
}

/// The outermost is the least likely to be what some other job works in.
fn outermost_own(base: &Path, here: &Path) -> Option<PathBuf> {
    let on = device(base);
    let above = base.ancestors().skip(1).take_while(|it| it.parent().is_some() && device(it) == on);
    let is_own = |folder: &Path| folder.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw());
    above.filter(|it| !it.starts_with(here) && is_own(it) && is_writable(it)).last().map(Into::into)
}

/// The nearest part of a path that exists.
fn existing(path: &Path) -> &Path {
    path.ancestors().find(|above| above.exists()).unwrap_or(path)
}

/// Without links, whether or not its end exists yet.
fn resolved(path: &Path) -> PathBuf {
    let known = existing(path);
    let mut real = known.canonicalize().unwrap_or(known.to_owned());
    real.extend(path.strip_prefix(known).into_iter().flatten());
    real
}

fn device(path: &Path) -> Option<u64> {
    existing(path).metadata().ok().map(|it| it.dev())
}

fn is_writable(folder: &Path) -> bool {
    access(folder, AccessFlags::W_OK | AccessFlags::X_OK).is_ok()
}

/// Whether it is on a file system that no other node sees.
fn is_local(path: &Path) -> bool {
    const LOCAL: [statfs::FsType; 5] = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
    ];
    statfs(existing(path)).is_ok_and(|system| LOCAL.contains(&system.filesystem_type()))
}
