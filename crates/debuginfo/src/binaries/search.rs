//! Where a binary may be, and whether a file is the one that the process had.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use wavetrap_binary::elf::{ET_DYN, ET_EXEC, SHT_NOBITS, Segment};
use wavetrap_binary::{Bytes, Elf};

use super::{Debuginfod, hex};
use crate::build_id;
use crate::sections::loads;

pub(super) const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A search path may be a whole file system.
const MOST_FILES_SEARCHED: usize = 50_000;
const PT_DYNAMIC: u32 = 2;

pub(super) type File = (PathBuf, Elf);

/// What is known of a binary that a process had mapped.
pub struct Wanted<'a> {
    /// As the process knew it.
    pub path: &'a Path,
    pub machine: u16,
    /// The start of the file, from the process's memory: headers and build id.
    pub head: Option<&'a Elf>,
    /// Where its dynamic section was linked: something to check when there is no `head`.
    pub dynamic: Option<u64>,
    /// One more place to look, such as the core's folder or a container's root.
    pub folder: &'a Path,
}

impl Wanted<'_> {
    pub fn build_id(&self) -> Option<&[u8]> {
        build_id(self.head?)
    }

    fn matches(&self, elf: &Elf) -> bool {
        if let Some(id) = self.build_id() {
            return build_id(elf) == Some(id);
        }
        let is_dynamic = |segment: &Segment| segment.kind == PT_DYNAMIC;
        let same_layout =
            |head: &Elf| head.header.entry == elf.header.entry && loads(head).eq(loads(elf));
        elf.header.machine == self.machine
            && self.head.is_none_or(same_layout)
            && self
                .dynamic
                .is_none_or(|at| elf.segments().find(is_dynamic).is_some_and(|s| s.address == at))
    }
}

/// A separate debug file has the headers of its binary, and none of its code.
fn has_code(elf: &Elf) -> bool {
    elf.section_by_name(".text").is_none_or(|text| text.kind != SHT_NOBITS)
}

pub(super) fn open(path: PathBuf) -> Option<File> {
    let elf = Elf::parse(Bytes::map(&path).ok()?).ok()?;
    Some((path, elf))
}

/// `path` as it would be with `root` for `/`.
pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

#[derive(Default)]
pub struct Search {
    given: Vec<File>,
    pub(super) folders: Vec<PathBuf>,
    pub(super) debuginfod: Option<Debuginfod>,
    pub(super) skips_c_library: bool,
    /// The ELF files anywhere under `folders`, by build id.
    index: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
}

impl Search {
    /// `given` are the files that the user named, and `folders` the search path.
    pub fn new(given: Vec<File>, folders: Vec<PathBuf>, debuginfod: Option<Debuginfod>) -> Self {
        Self { given, folders, debuginfod, ..Self::default() }
    }

    /// Its debug file is then read for its symbols alone.
    pub fn without_c_library_lines(self) -> Self {
        Self { skips_c_library: true, ..self }
    }

    pub(super) fn binary(&self, wanted: &Wanted<'_>) -> Result<File, String> {
        let id = wanted.build_id();
        let mut other_build = None;
        let mut is_it = |(path, elf): &File| {
            let matches = wanted.matches(elf);
            if !matches && elf.header.machine == wanted.machine {
                other_build.get_or_insert_with(|| (path.clone(), build_id(elf).map(hex)));
            }
            matches && matches!(elf.header.file_type, ET_EXEC | ET_DYN) && has_code(elf)
        };
        let fetched = || open(self.debuginfod.as_ref()?.fetch(id?, "executable").ok()??);
        let found = (self.by_name(wanted).find(&mut is_it))
            .or_else(|| self.by_build_id(id?).find(|(_, elf)| has_code(elf)))
            .or_else(|| fetched().filter(|(_, elf)| wanted.matches(elf)))
            // Names and lines are worth having even with no code and no unwind tables.
            .or_else(|| self.by_build_id(id?).next());
        found.ok_or_else(|| not_found(wanted, other_build))
    }

    fn by_name(&self, wanted: &Wanted<'_>) -> impl Iterator<Item = File> {
        let name = wanted.path.file_name().unwrap_or_default();
        let id = wanted.build_id();
        let is_meant = move |(path, elf): &&File| {
            path.file_name() == Some(name) || (id.is_some() && build_id(elf) == id)
        };
        let moved = move |folder: &Path| [under(folder, wanted.path), folder.join(name)];
        let paths = (self.folders.iter().flat_map(move |folder| moved(folder)))
            .chain([wanted.path.to_owned()])
            .chain(moved(wanted.folder));
        self.given.iter().filter(is_meant).cloned().chain(paths.filter_map(open))
    }

    /// Every local file with this build id, the cheapest to find first.
    pub(super) fn by_build_id(&self, id: &[u8]) -> impl Iterator<Item = File> {
        let (first, rest) = id.split_at(id.len().min(1));
        let link = format!(".build-id/{}/{}", hex(first), hex(rest));
        let system = Path::new(SYSTEM_DEBUG_FOLDER);
        let roots =
            self.folders.iter().flat_map(move |folder| [folder.clone(), under(folder, system)]);
        let links = roots
            .chain([system.to_owned()])
            .flat_map(move |root| [root.join(format!("{link}.debug")), root.join(&link)]);
        let indexed = std::iter::once(()).flat_map(move |()| {
            self.index.get_or_init(|| self.read_index()).get(id).cloned().unwrap_or_default()
        });
        let is_it = move |(_, elf): &File| build_id(elf) == Some(id);
        let given = self.given.iter().filter(move |file| is_it(file)).cloned();
        given.chain(links.chain(indexed).filter_map(open).filter(is_it))
    }

    fn read_index(&self) -> FxHashMap<Vec<u8>, Vec<PathBuf>> {
        let mut index = FxHashMap::<_, Vec<_>>::default();
        let (mut folders, mut seen) = (VecDeque::from(self.folders.clone()), 0);
        while let Some(folder) = folders.pop_front() {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            for entry in entries.take(MOST_FILES_SEARCHED - seen) {
                seen += 1;
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push_back(entry.path());
                } else if let Some((path, elf)) = open(entry.path())
                    && let Some(id) = build_id(&elf)
                {
                    index.entry(id.to_vec()).or_default().push(path);
                }
            }
        }
        index
    }
}

fn not_found(wanted: &Wanted<'_>, other_build: Option<(PathBuf, Option<String>)>) -> String {
    const REMEDY: &str = "give the right file as an input, or its folder with --search-path";
    let (path, id) = (wanted.path.display(), wanted.build_id().map(hex));
    let Some((other, other_id)) = other_build else {
        let id = id.map(|id| format!(" (build id {id})")).unwrap_or_default();
        return format!("{path}{id} was not found, so its frames have no names; {REMEDY}");
    };
    let difference = match (id, other_id) {
        (Some(id), Some(other_id)) => format!("build id {other_id}, but the process had {id}"),
        (Some(id), None) => format!("no build id, but the process had {id}"),
        (None, _) => "its segments differ".to_owned(),
    };
    format!(
        "{} does not match the file that ran ({difference}) and was not used; {REMEDY}",
        other.display()
    )
}
