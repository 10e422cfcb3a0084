//! The libraries that are loaded into a job. `cargo install` ships only programs, so they travel
//! inside ours: `build.rs` lists them, and each is a constant here.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

#[derive(Clone, Copy)]
pub struct Library {
    pub file_name: &'static str,
    /// Tells builds apart, so that a file that a job has mapped is never replaced.
    digest: u64,
    bytes: &'static [u8],
}

impl Library {
    /// Where it is unpacked to under `folder`.
    pub fn path_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:016x}", self.digest)).join(self.file_name)
    }

    /// Unpacks it under the first of `folders` from which code can be loaded, and where no other
    /// user could replace it. Many processes may do this at once. The error is a sentence.
    pub fn unpack(&self, folders: &[PathBuf]) -> Result<PathBuf, String> {
        let mut refusals = Vec::new();
        for folder in folders {
            match self.unpack_in(folder) {
                Ok(path) => return Ok(path),
                Err(error) => refusals.push(format!("{}: {error}", folder.display())),
            }
        }
        Err(format!(
            "{} cannot be unpacked ({}); set XDG_CACHE_HOME to a folder of your own that every \
             node can read",
            self.file_name,
            refusals.join("; ")
        ))
    }

    /// As [`Self::unpack`], but nowhere else.
    pub fn unpack_in(&self, folder: &Path) -> io::Result<PathBuf> {
        let path = self.path_in(folder);
        let parent = path.parent().unwrap_or(folder);
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        let parent = parent.canonicalize()?;
        check(&parent)?;
        let path = parent.join(self.file_name);
        if fs::read(&path).is_ok_and(|found| found == self.bytes) {
            return check(&path).map(|()| path);
        }
        let is_damaged = fs::read(&path).is_ok_and(|found| found != self.bytes);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let draft = parent.join(format!(".{}.{now}", std::process::id()));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o500).open(&draft)?;
        let outcome = file.write_all(self.bytes).and_then(|()| {
            drop(file);
            // Over NFS, a rename would take the file from under a node that has just loaded it.
            match fs::hard_link(&draft, &path) {
                Err(error) if is_damaged || error.kind() != io::ErrorKind::AlreadyExists => {
                    fs::rename(&draft, &path)
                }
                _ => Ok(()),
            }
        });
        fs::remove_file(&draft).ok();
        outcome.map(|()| path)
    }
}

pub fn cache() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
    Some(cache.join("wavetrap/libraries"))
}

/// `path` has no links in it.
fn check(path: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    let refuse = |why: String| Err(io::Error::other(why));
    if path.as_os_str().as_bytes().iter().any(|byte| b" :$\"".contains(byte)) {
        return refuse("LD_PRELOAD cannot hold a path with a space, colon, quote or $".into());
    }
    let (user, group) = identity();
    let root = fs::metadata("/")?.uid();
    for above in path.ancestors() {
        let file = fs::metadata(above)?;
        // A group with the user's own number is private to that user.
        let others = if file.gid() == group && group == user { 0o002 } else { 0o022 };
        let is_open = file.mode() & others != 0 && (file.mode() & STICKY == 0 || above == path);
        if is_open || ![user, root, 0].contains(&file.uid()) {
            return refuse(format!("another user can write to {}", above.display()));
        }
    }
    if is_noexec(path) {
        return refuse("its file system is mounted noexec".into());
    }
    Ok(())
}

#[allow(unsafe_code)]
fn identity() -> (u32, u32) {
    // SAFETY: neither call takes an argument or can fail.
    unsafe { (libc::geteuid(), libc::getegid()) }
}

#[allow(unsafe_code)]
fn is_noexec(path: &Path) -> bool {
    let Ok(path) = std::ffi::CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: all zeros is a valid `statvfs`, and the call writes no more than one.
    unsafe {
        let mut system: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &raw mut system) == 0 && system.f_flag & libc::ST_NOEXEC != 0
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn many_unpack_one_loadable_file_and_repair_a_damaged_one() {
        let folder = tempfile::tempdir().unwrap();
        let unpack = || CRASH_HANDLER.unpack_in(folder.path()).unwrap();
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(unpack))));
        let path = unpack();
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
        fs::remove_file(&path).unwrap();
        fs::write(&path, "cut short").unwrap();
        let mut cat = std::process::Command::new("cat");
        let maps = cat.arg("/proc/self/maps").env("LD_PRELOAD", unpack()).output().unwrap();
        assert!(String::from_utf8_lossy(&maps.stdout).contains(CRASH_HANDLER.file_name));
    }

    #[test]
    fn a_folder_that_others_can_change_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let with_mode = |mode| {
            fs::set_permissions(folder.path(), fs::Permissions::from_mode(mode)).unwrap();
            CRASH_HANDLER.unpack_in(&folder.path().join("inner")).map_err(|it| it.to_string())
        };
        assert!(with_mode(0o777).unwrap_err().contains("another user"));
        assert!(with_mode(0o1777).is_ok());
        assert!(CRASH_HANDLER.unpack_in(&folder.path().join("a b")).is_err());
    }
}
