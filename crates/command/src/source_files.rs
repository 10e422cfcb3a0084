//! Source text. Evidence can name any path, so only folders that the user pointed at are read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use wavetrap_model::{Frame, Note, note, shell_word};
use wavetrap_report::{Excerpt, Surroundings};

const LINES_AROUND: usize = 4;
const LARGEST_SOURCE: u64 = 32 << 20;
const MOST_LINES: usize = 1_000_000;
const LONGEST_LINE: usize = 1000;

#[derive(Clone, Debug)]
pub struct SourceMap {
    pub old: PathBuf,
    pub new: PathBuf,
}

impl FromStr for SourceMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (old, new) =
            text.split_once('=').ok_or("expected OLD=NEW, such as /build/src=./src")?;
        Ok(Self { old: old.into(), new: new.into() })
    }
}

/// Whether a frame is a runtime's, and so not the user's.
pub type IsRuntime = fn(&Frame) -> bool;

pub struct SourceFiles {
    is_runtime: IsRuntime,
    maps: Vec<SourceMap>,
    /// The evidence's folders and those that the user named, where a moved file is looked for.
    beside: Vec<PathBuf>,
    allowed: Vec<PathBuf>,
    files: RefCell<HashMap<String, Option<Rc<[String]>>>>,
}

impl SourceFiles {
    pub fn new(
        maps: &[SourceMap],
        evidence: &[PathBuf],
        search_path: &[PathBuf],
        is_runtime: IsRuntime,
    ) -> Self {
        let folder_of = |path: &PathBuf| {
            let path = path.canonicalize().ok()?;
            if path.is_file() {
                path.parent().map(Path::to_owned)
            } else {
                Some(path).filter(|path| path.is_dir())
            }
        };
        let mut beside: Vec<PathBuf> =
            evidence.iter().chain(search_path).filter_map(folder_of).collect();
        beside.dedup();
        let named = maps
            .iter()
            .filter_map(|map| map.new.canonicalize().ok())
            .chain(search_path.iter().filter_map(folder_of));
        // A container starts in `/`, and to be there is not to offer every file of the machine.
        let implied =
            beside.iter().cloned().chain(folder_of(&".".into())).filter(|it| it.parent().is_some());
        let allowed = named.chain(implied).collect();
        Self { is_runtime, maps: maps.to_vec(), beside, allowed, files: RefCell::default() }
    }

    /// Why a line's text is not shown, or is not to be trusted. `failed_at` is the evidence's age.
    pub fn advice(&self, frame: &Frame, failed_at: Option<SystemTime>) -> Option<Note> {
        let path = Path::new(frame.file.as_deref()?);
        let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
        if self.find(path).is_none() {
            let folder = shell_word(&path.parent()?.to_string_lossy());
            return Some(note!(
                "source.elsewhere",
                "to see source text, add --search-path {folder}",
                folder = path(folder)
            ));
        }
        let is_newer = file.modified().ok()? > failed_at? + Duration::from_secs(2);
        is_newer.then(|| {
            note!(
                "source.changed",
                "{file} changed after the failure: check that its lines are still those that ran",
                file = path(path.display())
            )
        })
    }

    pub fn find(&self, recorded: &Path) -> Option<PathBuf> {
        let mapped = self
            .maps
            .iter()
            .filter_map(|map| Some(map.new.join(recorded.strip_prefix(&map.old).ok()?)));
        let parts: Vec<_> = recorded.iter().filter(|part| *part != "/").collect();
        // Every Python package has a file of this name.
        let fewest = if recorded.ends_with("__init__.py") { 2 } else { 1 };
        let tails = (fewest..=parts.len().min(8))
            .rev()
            .map(|kept| parts[parts.len() - kept..].iter().collect::<PathBuf>());
        // A file that is still where it was built has not moved, so a namesake is another file.
        let tails = tails.filter(|_| recorded.is_relative() || !recorded.exists());
        let moved = tails.flat_map(|tail| self.beside.iter().map(move |folder| folder.join(&tail)));
        let candidates = mapped.chain([recorded.to_owned()]).chain(moved);
        candidates.filter_map(|path| path.canonicalize().ok()).find(|path| self.may_read(path))
    }

    fn may_read(&self, path: &Path) -> bool {
        // Keys and tokens live in hidden folders, and the current folder may well be a home.
        let is_hidden = |inside: &Path| {
            inside.iter().any(|part| part.to_string_lossy().starts_with('.') && part != ".venv")
        };
        self.allowed
            .iter()
            .any(|folder| path.strip_prefix(folder).is_ok_and(|inside| !is_hidden(inside)))
            // The files of /proc have no size, and some never end.
            && path.metadata().is_ok_and(|file| file.is_file() && (1..=LARGEST_SOURCE).contains(&file.len()))
    }

    pub fn lines(&self, file: &str) -> Option<Rc<[String]>> {
        let read = || {
            let bytes = fs::read(self.find(Path::new(file))?).ok()?;
            let text = Some(wavetrap_logs::decoded(&bytes)).filter(|text| !text.contains('\0'))?;
            let cut = |line: &str| line[..line.floor_char_boundary(LONGEST_LINE)].to_owned();
            Some(text.lines().take(MOST_LINES).map(cut).collect())
        };
        self.files.borrow_mut().entry(file.to_owned()).or_insert_with(read).clone()
    }
}

impl Surroundings for SourceFiles {
    fn source_text(&self, frame: &Frame) -> Option<String> {
        let index = frame.line?.checked_sub(1)? as usize;
        Some(self.lines(frame.file.as_deref()?)?.get(index)?.trim().to_owned())
            .filter(|text| !text.is_empty())
    }

    fn source_excerpt(&self, frame: &Frame) -> Option<Excerpt> {
        let (lines, index) =
            (self.lines(frame.file.as_deref()?)?, frame.line?.checked_sub(1)? as usize);
        lines.get(index)?;
        let numbered = (1..).zip(lines.iter()).take(index + LINES_AROUND + 1);
        let near = numbered.skip(index.saturating_sub(LINES_AROUND));
        Some(near.map(|(number, line)| (number, line.clone())).collect())
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        (self.is_runtime)(frame)
    }
}
