//! Opens an archive as a folder. One pass keeps what may be evidence, still compressed, so that it
//! can be read in any order and cited again. Nothing is written where a member's name says.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use wavetrap_binary::archive::{Format, Member, walk_tar, walk_zip};
use wavetrap_binary::{Allowance, Bytes, past_limit, repack, spool};
use wavetrap_logs::pattern;
use wavetrap_model::thousands;

use crate::evidence::sniff::{Content, Stream};
use crate::files;

const MOST_MEMBERS: u64 = 200_000;
/// CI services put a zip around a job's tar.
const DEEPEST: usize = 3;
/// For all members. Once it is used up, the large ones go to unnamed files.
const MEMORY: usize = 128 << 20;
const SMALL: usize = 64 << 10;

pub const TOO_LARGE: &str = "not read, since it is a large archive; name it to have it read";

/// For the archives that were not named, which may be the shards of a data set.
#[derive(Default)]
pub struct Budget {
    spent: u64,
}

impl Budget {
    const BYTES: u64 = 256 << 20;

    pub fn affords(&mut self, archive: &Path) -> bool {
        let total = self.spent + files::size(archive);
        self.spent = if total <= Self::BYTES { total } else { self.spent };
        total <= Self::BYTES
    }
}

/// Checkpoints, wheels and office documents are zip files too.
pub fn is_named_like_one(path: &Path) -> bool {
    pattern!(r"(?i)\.(?:zip|tar|tgz|txz|tzst|tar\.(?:gz|xz|zst|bz2))$")
        .is_match(&path.to_string_lossy())
}

/// After an error, the members that came before it are there.
pub fn open(path: &Path, stream: Stream<'_>, file: Option<&File>) -> io::Result<()> {
    let allowance = Allowance::of_packed(files::size(path));
    let mapped = file.filter(|_| !stream.is_compressed).map(Bytes::map_file).transpose()?;
    Opening { allowance, members: 0, memory: MEMORY }.archive(path, stream, mapped, 1)
}

struct Opening {
    allowance: Allowance,
    members: u64,
    memory: usize,
}

impl Opening {
    fn archive(
        &mut self,
        root: &Path,
        stream: Stream<'_>,
        mapped: Option<Bytes>,
        depth: usize,
    ) -> io::Result<()> {
        let allowance = self.allowance.clone();
        let mut visit = |name: &Path, member: Member<'_>| self.member(root, name, member, depth);
        match (Format::of(stream.head()), mapped) {
            (Some(Format::Zip), Some(bytes)) => walk_zip(bytes, &mut visit),
            (Some(Format::Zip), None) => {
                walk_zip(spool(allowance.limit(stream.reader()))?.0, &mut visit)
            }
            (_, Some(bytes)) => walk_tar(&mut &bytes[..], &mut visit),
            (_, None) if depth == 1 => walk_tar(&mut stream.reader(), &mut visit),
            (_, None) => walk_tar(&mut allowance.limit(stream.reader()), &mut visit),
        }
    }

    fn member(
        &mut self,
        root: &Path,
        name: &Path,
        member: Member<'_>,
        depth: usize,
    ) -> io::Result<()> {
        self.members += 1;
        if self.members > MOST_MEMBERS {
            let most = thousands(MOST_MEMBERS);
            return Err(past_limit(format!("it has over {most} members; unpack it yourself")));
        }
        let path = inside(root, name);
        // macOS adds one of these for each file's attributes.
        if path == root
            || name.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"._"))
        {
            return Ok(());
        }
        match member {
            Member::Symlink(target) => {
                let target = inside(root, &name.with_file_name(target));
                files::add_member(path, files::Member::Link(target));
            }
            Member::Unreadable(error) => self.keep(path, 0, files::Broken(Some(error)))?,
            Member::File(size, content) => {
                match Stream::new(content).and_then(|it| super::past_hole(&path, it)) {
                    Ok(stream) => self.file(path, size, stream, depth)?,
                    Err(error) => self.keep(path, size, files::Broken(Some(error)))?,
                }
            }
        }
        self.allowance.check()
    }

    fn file(
        &mut self,
        path: PathBuf,
        size: u64,
        stream: Stream<'_>,
        depth: usize,
    ) -> io::Result<()> {
        match stream.content() {
            Content::Archive if depth < DEEPEST && is_named_like_one(&path) => {
                self.archive(&path, stream, None, depth + 1).map_err(|error| {
                    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
                })
            }
            Content::Archive if is_named_like_one(&path) => {
                let text = format!("it is inside {DEEPEST} archives; unpack it yourself");
                self.keep(path, size, files::Broken(Some(past_limit(text))))
            }
            Content::Archive | Content::Unknown => self.keep(path, size, stream.head()),
            _ => self.keep(path, size, stream.reader()),
        }
    }

    fn keep(&mut self, path: PathBuf, size: u64, content: impl Read) -> io::Result<()> {
        let (content, damage) = repack(self.allowance.limit(content), self.memory.max(SMALL))?;
        self.memory = self.memory.saturating_sub(content.len());
        let damage = damage.map(|error| (error.kind(), error.to_string()));
        files::add_member(path, files::Member::File { size, content, damage });
        Ok(())
    }
}

/// A name that leads out of the archive ends at its root.
fn inside(root: &Path, name: &Path) -> PathBuf {
    let mut path = root.to_owned();
    for part in name.components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir if path != root => drop(path.pop()),
            _ => {}
        }
    }
    path
}
