//! The file system as evidence is read from it: an archive that has been opened is a folder.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use wavetrap_binary::{Bytes, Compression};

#[derive(Clone)]
pub enum Member {
    File {
        size: u64,
        /// As zstd.
        content: Bytes,
        /// Why it ends early.
        damage: Option<(io::ErrorKind, String)>,
    },
    /// With the path that it leads to.
    Link(PathBuf),
}

thread_local! {
    static MEMBERS: RefCell<BTreeMap<PathBuf, Member>> = RefCell::default();
}

pub fn add_member(path: PathBuf, member: Member) {
    MEMBERS.with_borrow_mut(|members| members.insert(path, member));
}

/// Those at or below a path, for another thread to add.
pub fn members_at(path: &Path) -> Vec<(PathBuf, Member)> {
    MEMBERS.with_borrow(|members| {
        let from = members.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from.take_while(|it| it.0.starts_with(path))
            .map(|(path, it)| (path.clone(), it.clone()))
            .collect()
    })
}

pub fn close_archives() {
    MEMBERS.take();
}

fn member(path: &Path) -> Option<Member> {
    MEMBERS.with_borrow(|members| members.get(path).cloned())
}

/// Calls `take` with the paths of all members below a folder, in order.
fn below<T>(folder: &Path, take: impl FnOnce(&mut dyn Iterator<Item = &Path>) -> T) -> T {
    MEMBERS.with_borrow(|members| {
        let after = members.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        take(&mut after.map_while(|(path, _)| path.strip_prefix(folder).ok()))
    })
}

/// Whether it is an open archive, or a folder in one.
fn is_archived_folder(path: &Path) -> bool {
    below(path, |members| members.next().is_some()) && !path.is_dir()
}

pub fn is_member(path: &Path) -> bool {
    member(path).is_some()
}

/// Follows links. Opening anything else may block.
pub fn is_file(path: &Path) -> bool {
    member(path).map_or_else(|| path.is_file(), |it| matches!(it, Member::File { .. }))
}

/// A link to a folder is none: it may lead to a whole data set.
pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().map_or_else(|_| is_archived_folder(path), |it| it.is_dir())
}

pub fn exists(path: &Path) -> bool {
    is_member(path) || is_archived_folder(path) || path.exists()
}

pub fn is_dangling(path: &Path) -> bool {
    match member(path) {
        Some(Member::Link(target)) => !is_member(&target) && !is_archived_folder(&target),
        Some(Member::File { .. }) => false,
        None => path.is_symlink() && !path.exists(),
    }
}

pub fn size(path: &Path) -> u64 {
    match member(path) {
        Some(Member::File { size, .. }) => size,
        _ => path.metadata().map_or(0, |file| file.len()),
    }
}

/// The same for all paths that lead to one file.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// In the order of their names, so that a report does not depend on the file system.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = match is_archived_folder(folder) {
        true => below(folder, |members| {
            members.filter_map(|path| Some(folder.join(path.iter().next()?))).collect()
        }),
        false => fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect(),
    };
    paths.sort();
    paths.dedup();
    Ok(paths)
}

pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    match member(path) {
        Some(Member::File { content, damage, .. }) => {
            let damage = damage.map(|(kind, text)| io::Error::new(kind, text));
            Ok(Box::new(Compression::Zstd.decode(Cursor::new(content))?.chain(Broken(damage))))
        }
        Some(Member::Link(_)) => Err(io::Error::other("it is only a link")),
        None => Ok(Box::new(File::open(path)?)),
    }
}

/// Repeats an error that was met earlier, for the reader that gets that far.
pub struct Broken(pub Option<io::Error>);

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
