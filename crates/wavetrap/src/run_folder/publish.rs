//! Bringing the hidden folder to where the user looks for it. Nothing that is there is replaced.
//!
//! A failed job's folder is moved, and a link takes its place for the processes that still write.
//! A job that goes on may yet write files of its own there, so a snapshot is lent as a copy, with a
//! list by which exactly that copy can be taken back.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::site::HIDDEN;
use super::*;

const LOAN: &str = "loan";
const MOST_NAMESAKES: u32 = 10_000;
/// A link that a killed job left is removed at a later failure, once its folder has lain this long.
const OLDEST_LINK: Duration = Duration::from_secs(24 * 3600);

/// What was made for a copy, in that order. A file has its stamp, and a folder none.
#[derive(Default, Deserialize, Serialize)]
struct Loan {
    folder: OsString,
    made: Vec<(OsString, Option<Stamp>)>,
}

/// Tells a file from one that has since been written over it.
type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn make_one(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)
}

impl Presence {
    /// A folder with nothing in it but a copy of our manifest, and whether it is of our making.
    fn reserve(&self, is_for_good: bool) -> io::Result<(PathBuf, bool)> {
        let Site { base, name, is_chosen, .. } = &self.site;
        let manifest = fs::read(self.folder.path(MANIFEST))?;
        fs::create_dir_all(base)?;
        // Anybody may write to a folder such as /tmp.
        let is_common = base.metadata()?.mode() & 0o1000 != 0;
        let is_empty = || entries(base).iter().all(|it| *it == self.folder.0);
        if *is_chosen && !is_common && is_empty() && create(&base.join(MANIFEST), &manifest).is_ok()
        {
            if self.made_for_out().contains(base) && is_for_good {
                fs::set_permissions(base, Permissions::from_mode(0o700)).ok();
            }
            return Ok((base.clone(), false));
        }
        let numbered = (2..MOST_NAMESAKES).map(|number| format!("{name}-{number}"));
        for folder in std::iter::once(name.clone()).chain(numbered).map(|it| base.join(it)) {
            match make_one(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => {
                    return made
                        .and(create(&folder.join(MANIFEST), &manifest))
                        .map(|()| (folder, true));
                }
            }
        }
        Err(io::Error::other("too many folders have this name"))
    }

    pub fn is_published(&self) -> bool {
        self.folder.0.is_symlink()
    }

    /// For good. Of many tasks, the first does it. The error is a sentence.
    pub fn publish(&self) -> Result<(), String> {
        if self.is_published() || !self.folder.claim("publishing") {
            return Ok(());
        }
        self.take_back();
        let (hidden, moving) = (&self.folder.0, self.folder.moving());
        let moved = self.reserve(true).and_then(|(to, _)| {
            fs::rename(hidden, &moving)?;
            symlink(&to, hidden)?;
            fs::remove_file(moving.join(MANIFEST))?;
            // Other tasks wait for this part.
            merge(&moving.join(Capture::SCRATCH), &to.join(Capture::SCRATCH))?;
            merge(&moving, &to)
        });
        self.folder.claim(PUBLISHED);
        self.remove_old_links();
        moved.map_err(|error| {
            let (base, hidden) = (self.site.base.display(), hidden.display());
            format!("the evidence cannot be moved to {base}: {error}; it is at {hidden}")
        })
    }

    /// Dumps that were written as loose files join the published folder.
    pub fn gather_loose_dumps(&self) {
        for (path, name) in self.folder.loose_dumps().into_iter().filter(|_| self.is_published()) {
            make(&self.folder.path(Capture::DUMPS)).ok();
            merge(&path, &self.folder.path(Capture::DUMPS).join(name)).ok();
        }
    }

    fn remove_old_links(&self) {
        let is_stale = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let is_old = |link: Metadata| {
                link.modified().is_ok_and(|it| it.elapsed().is_ok_and(|age| age > OLDEST_LINK))
            };
            name.starts_with(HIDDEN.as_bytes())
                && path.is_symlink()
                && path.metadata().ok().is_none_or(is_old)
        };
        let beside = self.folder.0.parent().map(entries).unwrap_or_default();
        beside.into_iter().filter(is_stale).for_each(|link| drop(fs::remove_file(link)));
    }

    /// Copies the folder as it is now, in place of any earlier copy. Returns where to.
    pub fn lend(&self) -> io::Result<PathBuf> {
        if self.is_published() {
            return self.folder.0.canonicalize();
        }
        self.take_back();
        let (to, is_made) = self.reserve(false)?;
        let mut loan = Loan { folder: to.clone().into(), made: Vec::new() };
        loan.made.extend(is_made.then(|| (to.clone().into(), None)));
        loan.note(&to.join(MANIFEST));
        // The reports are those of an earlier snapshot.
        let is_wanted = |path: &PathBuf| !REPORTS.iter().any(|name| path.ends_with(name));
        let files = files_below(&self.folder.0).into_iter().filter(is_wanted);
        let inside = |path: &Path| path.strip_prefix(&self.folder.0).unwrap_or(path).to_owned();
        files.for_each(|path| loan.add(&path, &inside(&path)));
        for (path, name) in self.folder.loose_dumps() {
            loan.add(&path, &Path::new(Capture::DUMPS).join(name));
        }
        self.folder.write_json(&self.folder.scratch(LOAN), &loan).map_err(io::Error::other)?;
        Ok(to)
    }

    /// Adds a file of the hidden folder to its copy, if there is one.
    pub fn lend_too(&self, path: &Path) {
        let list = self.folder.scratch(LOAN);
        if let (Ok(mut loan), Ok(inside)) =
            (read_json::<Loan>(&list), path.strip_prefix(&self.folder.0))
        {
            loan.add(path, inside);
            self.folder.write_json(&list, &loan).ok();
        }
    }

    pub(super) fn take_back(&self) {
        let list = self.folder.scratch(LOAN);
        for (path, lent) in read_json::<Loan>(&list).unwrap_or_default().made.into_iter().rev() {
            match lent {
                None => drop(fs::remove_dir(path)),
                Some(lent) if fs::symlink_metadata(&path).is_ok_and(|it| stamp(&it) == lent) => {
                    fs::remove_file(path).ok();
                }
                Some(_) => {}
            }
        }
        fs::remove_file(list).ok();
    }
}

impl Loan {
    fn note(&mut self, path: &Path) {
        self.made.extend(path.metadata().map(|file| (path.into(), Some(stamp(&file)))));
    }

    fn add(&mut self, from: &Path, inside: &Path) {
        let mut to = PathBuf::from(&self.folder);
        for part in inside.parent().into_iter().flatten() {
            to.push(part);
            self.made.extend(make_one(&to).ok().map(|()| (to.clone().into(), None)));
        }
        to.push(inside.file_name().unwrap_or_default());
        // A dump is too large to copy, and is not written to again.
        let is_dump = inside.starts_with(Capture::DUMPS);
        if (is_dump && fs::hard_link(from, &to).is_ok()) || copy_new(from, &to).is_ok() {
            self.note(&to);
        }
    }
}

fn copy_new(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = fs::File::open(from)?;
    let copied = io::copy(&mut source, &mut create_new(to)?);
    copied.map(drop).inspect_err(|_| drop(fs::remove_file(to)))
}

/// Moves a file or a folder. Where a file is in the way, ours takes another name.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_file() {
        // A runtime makes its files as the umask says, and the folder may be a team's.
        fs::set_permissions(from, Permissions::from_mode(0o600)).ok();
    }
    match to.symlink_metadata() {
        Err(_) if fs::rename(from, to).is_ok() => return Ok(()),
        Err(_) if kind.is_dir() => make(to)?,
        Err(_) if kind.is_symlink() => symlink(from.read_link()?, to)?,
        Err(_) if kind.is_file() => copy_new(from, to)?,
        Err(_) => {}
        Ok(there) if there.is_dir() && kind.is_dir() => {}
        Ok(_) => return merge(from, &to.with_added_extension("1")),
    }
    if !kind.is_dir() {
        return fs::remove_file(from);
    }
    // A writer that had found the folder before it was renamed may add one more file.
    for _ in 0..3 {
        for entry in entries(from) {
            match merge(&entry, &to.join(entry.file_name().unwrap_or_default())) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        if fs::remove_dir(from).is_ok() {
            break;
        }
    }
    Ok(())
}
