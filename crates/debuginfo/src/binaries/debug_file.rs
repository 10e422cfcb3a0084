//! Separate debug files: by build id, by debug link, and from debuginfod.

use std::path::{Path, PathBuf};

use wavetrap_binary::{Elf, ReadAt};

use super::search::{File, SYSTEM_DEBUG_FOLDER, open, under};
use super::{Binary, hex};
use crate::dwarf::SplitFiles;
use crate::sections::Sections;
use crate::{CodeObject, build_id};

/// The binary with whatever debug files belong to it, and what was wrong with any others.
pub(super) fn attach(binary: &Binary) -> (CodeObject, Vec<String>) {
    let mut finder = Finder { binary, problems: Vec::new() };
    let mut object = CodeObject::new(binary.elf.clone()).preferring_statements();
    let debug_file = if object.has_lines() { None } else { finder.debug_file() };
    if let Some((_, elf)) = debug_file.as_ref().filter(|_| is_skipped(binary)) {
        return (object.with_symbols_of(elf.clone()), finder.problems);
    }
    let (path, elf) = debug_file.as_ref().map_or((&binary.path, &binary.elf), |(p, e)| (p, e));
    object = object.with_split_files(split_files(binary, path));
    if let Some((_, supplement)) = finder.supplement(path, elf) {
        object = object.with_supplement(supplement);
    }
    if let Some((_, elf)) = debug_file {
        object = object.with_debug_file(elf);
    }
    (object, finder.problems)
}

fn split_files(binary: &Binary, debug_file: &Path) -> SplitFiles {
    let homes =
        [&binary.path, debug_file].into_iter().filter_map(|it| Some(it.parent()?.to_owned()));
    let mut folders: Vec<PathBuf> =
        homes.chain(binary.folders.iter().chain(&binary.search.folders).cloned()).collect();
    folders.dedup();
    let mut name = binary.path.file_name().unwrap_or_default().to_owned();
    name.push(".dwp");
    SplitFiles { packages: folders.iter().map(|folder| folder.join(&name)).collect(), folders }
}

fn is_skipped(binary: &Binary) -> bool {
    let name = binary.path.file_name().unwrap_or_default().to_string_lossy();
    binary.search.skips_c_library && ["libc.so", "libc-2"].iter().any(|it| name.starts_with(it))
}

fn has_lines((_, elf): &File) -> bool {
    Sections::new(elf.clone(), None).has(".debug_line")
}

/// A link section holds a file's name, then what identifies it.
fn link<'a>(elf: &'a Elf, section: &str) -> Option<(PathBuf, &'a [u8])> {
    let data = elf.section_data(&elf.section_by_name(section)?);
    Some((data.text_at(0)?.into(), data.get(data.c_string_at(0)?.len() + 1..)?))
}

struct Finder<'a> {
    binary: &'a Binary,
    problems: Vec<String>,
}

impl Finder<'_> {
    fn debug_file(&mut self) -> Option<File> {
        let Binary { elf, search, .. } = self.binary;
        let id = build_id(elf);
        let has_symbols = |(_, elf): &File| elf.section_by_name(".symtab").is_some();
        let local = id.and_then(|id| search.by_build_id(id).find(has_lines));
        let local = local.or_else(|| self.in_own_root(id?));
        let found = local.or_else(|| self.linked()).or_else(|| self.fetch(id?));
        if found.is_some() {
            self.problems.clear();
        }
        found.or_else(|| search.by_build_id(id?).find(has_symbols))
    }

    /// A container has debug packages of its own.
    fn in_own_root(&self, id: &[u8]) -> Option<File> {
        let (first, rest) = id.split_at_checked(1)?;
        let link = format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{}/{}.debug", hex(first), hex(rest));
        let file = open(under(self.binary.folders.first()?, Path::new(&link)))?;
        Some(file).filter(|file| build_id(&file.1) == Some(id) && has_lines(file))
    }

    fn linked(&mut self) -> Option<File> {
        let Binary { path, elf, folders, search, .. } = self.binary;
        let (name, rest) = link(elf, ".gnu_debuglink")?;
        let checksum = u32::from_le_bytes(*rest.last_chunk()?);
        let is_it = |other: &Elf| match build_id(elf).zip(build_id(other)) {
            Some((id, other_id)) => id == other_id,
            None => {
                let mut sum = flate2::Crc::new();
                sum.update(other.bytes());
                sum.sum() == checksum
            }
        };
        let system = Path::new(SYSTEM_DEBUG_FOLDER);
        let homes = path
            .parent()
            .into_iter()
            .chain(folders.iter().chain(&search.folders).map(AsRef::as_ref));
        let places =
            homes.flat_map(|home| [home.to_owned(), home.join(".debug"), under(system, home)]);
        for (found, other) in places.filter_map(|place| open(place.join(&name))).filter(has_lines) {
            if is_it(&other) {
                return Some((found, other));
            }
            if self.problems.is_empty() {
                self.problems.push(format!(
                    "{} is the debug file of another build of {} and was not used; give the right \
                     one as an input, or its folder with --search-path",
                    found.display(),
                    path.display(),
                ));
            }
        }
        None
    }

    fn supplement(&mut self, path: &Path, elf: &Elf) -> Option<File> {
        // Stripping leaves the link behind.
        let is_needed = |_: &_| Sections::new(elf.clone(), None).has(".debug_info");
        let (name, id) = link(elf, ".gnu_debugaltlink").filter(is_needed)?;
        // A relative name starts from the file itself, not from its link under `.build-id`.
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let home = real.parent().unwrap_or(&real);
        let places = [home.join(&name), home.join(name.file_name().unwrap_or_default())];
        let found =
            (places.into_iter().filter_map(open).find(|file| build_id(&file.1) == Some(id)))
                .or_else(|| self.binary.search.by_build_id(id).next())
                .or_else(|| self.fetch(id));
        if found.is_none() {
            self.problems.push(format!(
                "{}, which holds part of the debug information of {}, was not found, so inlined \
                 functions may lack names; give its folder with --search-path",
                name.display(),
                path.display(),
            ));
        }
        found
    }

    fn fetch(&mut self, id: &[u8]) -> Option<File> {
        let fetched = self.binary.search.debuginfod.as_ref()?.fetch(id, "debuginfo");
        open(fetched.map_err(|problem| self.problems.push(problem)).ok()??)
    }
}
