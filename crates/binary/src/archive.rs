//! The members of a tar or zip file, one after the other.

use std::io::{self, Cursor, Read};
use std::path::Path;

use crate::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Tar,
    Zip,
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        let is_tar =
            head.get(257..262) == Some(b"ustar") && matches!(head.get(262), Some(0 | b' '));
        is_tar.then_some(Self::Tar).or(head.starts_with(b"PK\x03\x04").then_some(Self::Zip))
    }
}

pub enum Member<'a> {
    /// With the size that the archive states.
    File(u64, &'a mut dyn Read),
    /// With its target.
    Symlink(&'a Path),
    Unreadable(io::Error),
}

/// Gets each member with its name, which may lead anywhere. An error ends the walk.
pub type Visit<'a> = &'a mut dyn FnMut(&Path, Member<'_>) -> io::Result<()>;

pub fn walk_tar(stream: &mut dyn Read, visit: Visit<'_>) -> io::Result<()> {
    let mut archive = tar::Archive::new(stream);
    // `cat a.tar b.tar` has its first end in the middle, and a checksum follows the last.
    archive.set_ignore_zeros(true);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        if kind.is_file() || kind.is_gnu_sparse() || kind.is_contiguous() {
            visit(&name, Member::File(entry.size(), &mut entry))?;
        } else if let Some(target) = entry.link_name()?.filter(|_| kind.is_symlink()) {
            visit(&name, Member::Symlink(&target))?;
        }
    }
    Ok(())
}

pub fn walk_zip(bytes: Bytes, visit: Visit<'_>) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    for index in 0..archive.len() {
        // Windows writes its own separator.
        let name =
            archive.name_for_index(index).transpose()?.unwrap_or_default().replace('\\', "/");
        match archive.by_index(index) {
            _ if name.ends_with('/') => {}
            Ok(mut link) if link.is_symlink() => {
                let target = io::read_to_string(link.by_ref().take(4096)).unwrap_or_default();
                visit(name.as_ref(), Member::Symlink(target.as_ref()))?;
            }
            Ok(mut file) => visit(name.as_ref(), Member::File(file.size(), &mut file))?,
            Err(error) => {
                let error = io::Error::new(io::ErrorKind::Unsupported, error.to_string());
                visit(name.as_ref(), Member::Unreadable(error))?;
            }
        }
    }
    Ok(())
}
