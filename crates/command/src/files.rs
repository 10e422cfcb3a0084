//! Writing the file that an option names. `--html *.log` names a log, so a file that is there
//! already is replaced only if it is an earlier output of the same kind.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::Failure;

const HEAD: u64 = 4096;
/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    /// Judges a file by its start, from which all white space is removed. It must know what every
    /// release has written.
    pub is_ours: fn(&str) -> bool,
}

pub const PAGE: Kind = Kind {
    name: "page",
    is_ours: |head| {
        head.starts_with("<!doctypehtml>") && head.contains(r#"name="generator"content="wavetrap""#)
    },
};

/// STAT's own graphs are evidence. Their root is written in white.
pub const GRAPH: Kind = Kind {
    name: "graph",
    is_ours: |head| {
        head.starts_with(concat!(
            r#"digraphG{graph[type="stat_4_2"];"#,
            "node[shape=record,style=filled,labeljust=c,height=0.2];",
            r##"0[pos="0,0",label="/",fillcolor="#AAAAAA",fontcolor="#000000""##,
        ))
    },
};

pub const SARIF: Kind = Kind {
    name: "SARIF file",
    is_ours: |head| head.starts_with('{') && head.contains(r#""driver":{"name":"wavetrap""#),
};

enum Target {
    /// Nothing is there, or an earlier output with these permissions. The path is no link.
    File(PathBuf, Option<fs::Permissions>),
    /// Its maker may hold it open, as `mktemp`'s callers and a shell's `>` do.
    Empty,
    /// A pipe, a terminal or an open descriptor, which is only ever added to.
    Stream,
    /// Our own stdout or stderr, whose position the report shares.
    Own(File),
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Where a path's links lead, whether or not anything is there. `None` for a descriptor's.
fn followed(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&path) else { break };
        let folder = folder_of(&path).canonicalize().ok()?;
        if folder.starts_with("/proc") {
            return None;
        }
        path = folder.join(next);
    }
    Some(path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn own_stream(file: &Metadata) -> Option<File> {
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut streams = streams.into_iter().flatten().map(File::from);
    streams.find(|stream| stream.metadata().is_ok_and(|it| identity(&it) == identity(file)))
}

impl Kind {
    /// Fails if [`Self::create`] would refuse, so that no work is done and no other file written.
    pub fn check(self, path: &Path) -> Result<(), Failure> {
        self.target(path).map(drop)
    }

    pub fn save(self, path: &Path, text: &str) -> Result<(), Failure> {
        let mut output = self.create(path)?;
        output.write_all(text.as_bytes()).map_err(|error| cannot_write(path, &error))?;
        output.finish()
    }

    pub fn create(self, path: &Path) -> Result<Output, Failure> {
        let opened = |options: &mut fs::OpenOptions, undoing| Ok((options.open(path)?, undoing));
        let outcome: io::Result<_> = match self.target(path)? {
            Target::Own(file) => Ok((file, Undoing::Impossible)),
            Target::Stream => opened(File::options().append(true), Undoing::Impossible),
            Target::Empty => opened(File::options().write(true), Undoing::Empty),
            Target::File(place, earlier) => match draft(&place, earlier.clone()) {
                Ok((file, draft)) => Ok((file, Undoing::Draft(draft, place))),
                Err(error)
                    if earlier.is_some() && error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    opened(File::options().write(true).truncate(true), Undoing::Empty)
                }
                Err(error) => Err(error),
            },
        };
        let (file, undoing) = outcome.map_err(|error| cannot_write(path, &error))?;
        Ok(Output { path: path.to_owned(), file, undoing })
    }

    fn target(self, path: &Path) -> Result<Target, Failure> {
        let unwritable = |error: io::Error| cannot_write(path, &error);
        let place = followed(path);
        let file = match (path.metadata(), &place) {
            (Err(error), Some(place)) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Target::File(place.clone(), None));
            }
            (outcome, _) => outcome.map_err(unwritable)?,
        };
        if file.is_dir() {
            return Err(unwritable(io::Error::other("it is a folder")));
        }
        let is_stream = file.file_type().is_fifo() || file.file_type().is_char_device();
        let Some(place) = place.filter(|_| !is_stream) else {
            return Ok(own_stream(&file).map_or(Target::Stream, Target::Own));
        };
        if file.is_file() && file.len() == 0 {
            return Ok(Target::Empty);
        }
        let mut head = Vec::new();
        if file.is_file() {
            // Opened for writing too, since a rename would not ask whether it is read-only.
            let opened = File::options().read(true).write(true).open(path);
            opened.and_then(|it| it.take(HEAD).read_to_end(&mut head)).map_err(unwritable)?;
        }
        head.retain(|byte| !byte.is_ascii_whitespace());
        if (self.is_ours)(String::from_utf8_lossy(&head).trim_start_matches('\u{feff}')) {
            return Ok(Target::File(place, Some(file.permissions())));
        }
        Err(Failure(format!(
            "{}: this exists, and is no {} of wavetrap's, so it was left alone; name a new file, \
             or remove it first",
            path.display(),
            self.name
        )))
    }
}

fn draft(place: &Path, earlier: Option<fs::Permissions>) -> io::Result<(File, TempPath)> {
    let mut builder = tempfile::Builder::new();
    // The umask still applies.
    let permissions = earlier.clone().unwrap_or(fs::Permissions::from_mode(0o666));
    let draft = builder.prefix(".wavetrap-").permissions(permissions).tempfile_in(folder_of(place));
    // The crate's own error would name the draft.
    let (file, draft) = draft.map_err(|error| io::Error::from(error.kind()))?.into_parts();
    // Not every file system has permissions.
    earlier.map(|permissions| file.set_permissions(permissions));
    Ok((file, draft))
}

enum Undoing {
    /// With the place that it is to take.
    Draft(TempPath, PathBuf),
    Empty,
    Impossible,
}

/// Unless it is finished, what was written is taken back: half would pass for the whole.
pub struct Output {
    path: PathBuf,
    file: File,
    undoing: Undoing,
}

impl Output {
    pub fn finish(mut self) -> Result<(), Failure> {
        let Undoing::Draft(draft, place) =
            std::mem::replace(&mut self.undoing, Undoing::Impossible)
        else {
            return Ok(());
        };
        // A network file system may tell of a full quota only now.
        let outcome = self.file.sync_data().and_then(|()| Ok(draft.persist(place)?));
        outcome.map_err(|error| cannot_write(&self.path, &error))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Undoing::Empty = self.undoing {
            self.file.set_len(0).ok();
        }
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure(format!("{}: cannot be written: {error}; name another file", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const NOTE: Kind = Kind { name: "note", is_ours: |head| head.starts_with("note:") };

    #[test]
    fn links_and_permissions_survive_a_replacement() {
        let folder = tempfile::tempdir().unwrap();
        let [link, real] = ["link", "real"].map(|name| folder.path().join(name));
        symlink("real", &link).unwrap();
        NOTE.save(&link, "note: first").unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o660)).unwrap();
        NOTE.save(&link, "note: second").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&real).unwrap(), "note: second");
        assert_eq!(real.metadata().unwrap().mode() & 0o777, 0o660);

        fs::write(&real, "a log").unwrap();
        assert!(NOTE.save(&link, "note: third").unwrap_err().0.contains("left alone"));
        assert_eq!(fs::read_to_string(&real).unwrap(), "a log");
    }

    #[test]
    fn a_failure_half_way_leaves_what_was_there() {
        for before in [None, Some(""), Some("note: earlier")] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("file");
            before.inspect(|text| fs::write(&path, text).unwrap());
            NOTE.create(&path).unwrap().write_all(b"note: ha").unwrap();
            assert_eq!(fs::read_to_string(&path).ok().as_deref(), before);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), usize::from(before.is_some()));
        }
    }

    #[test]
    fn whoever_holds_an_empty_file_or_a_descriptor_sees_the_output() {
        let held = tempfile::NamedTempFile::new().unwrap();
        NOTE.save(held.path(), "note: first").unwrap();
        let descriptor = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(held.as_file()));
        NOTE.save(descriptor.as_ref(), ", and more").unwrap();
        assert_eq!(io::read_to_string(held).unwrap(), "note: first, and more");
    }
}
