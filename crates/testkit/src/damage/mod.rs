//! Damaged evidence of every format, for the tests and the fuzzers alike.
//!
//! Dumps are megabytes of which a few bytes matter. So a recipe is not a file but a choice of one,
//! and a list of changes to it.

mod edit;
mod families;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::{TempDir, tempdir};
use edit::Original;
pub use families::FAMILIES;

/// Files that belong together, and the command lines that read them.
struct Case {
    files: Vec<(PathBuf, Vec<u8>)>,
    commands: Vec<String>,
}

pub struct Family {
    cases: Vec<Case>,
    /// Each file that may be damaged, with its case and its place there.
    victims: Vec<(usize, usize, Original)>,
    folder: TempDir,
    /// For each case that has been written out, the file that is damaged there.
    written: HashMap<usize, usize>,
}

/// Files to damage in memory, each alone.
pub struct Originals(Vec<(Original, Vec<u8>)>);

impl Originals {
    pub fn new(files: Vec<Vec<u8>>) -> Self {
        Self(files.into_iter().map(|bytes| (Original::of(&bytes), bytes)).collect())
    }

    pub fn edited(&self, recipe: &[u8]) -> Vec<u8> {
        let (choice, edits) = recipe.split_first().unwrap_or((&0, &[]));
        let file = |choice: usize| &self.0[choice % self.0.len()];
        let (original, bytes) = file((*choice).into());
        original.edited(bytes, edits, |choice| &file(choice).1)
    }
}

fn write(folder: &Path, (name, bytes): (&Path, &[u8])) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

impl Family {
    /// `None` if it has no files here: some are only in the corpus.
    pub fn named(name: &str) -> Option<Self> {
        let cases = families::cases(name);
        let files = cases.iter().enumerate().flat_map(|(number, case)| {
            case.files
                .iter()
                .enumerate()
                .map(move |(place, (_, bytes))| (number, place, Original::of(bytes)))
        });
        let victims: Vec<_> = files.collect();
        (!victims.is_empty()).then(|| Self {
            cases,
            victims,
            folder: tempdir().unwrap(),
            written: HashMap::new(),
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &[u8]> {
        self.cases.iter().flat_map(|case| &case.files).map(|(_, bytes)| &bytes[..])
    }

    pub fn file_count(&self) -> usize {
        self.victims.len()
    }

    /// Writes the files that any bytes stand for. Returns their folder, and the commands to run there.
    pub fn prepare(&mut self, recipe: &[u8]) -> (PathBuf, Vec<Vec<String>>) {
        let (choice, edits) = recipe.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let (number, place, original) =
            &self.victims[usize::from(u16::from_le_bytes(*choice)) % self.victims.len()];
        let (case, folder) = (&self.cases[*number], self.folder.path().join(number.to_string()));
        let stale =
            self.written.insert(*number, *place).map_or(0..case.files.len(), |last| last..last + 1);
        case.files[stale].iter().for_each(|(name, bytes)| write(&folder, (name, bytes)));
        let donor = |choice: usize| {
            let (number, place, _) = self.victims[choice % self.victims.len()];
            &self.cases[number].files[place].1[..]
        };
        let (name, bytes) = &case.files[*place];
        let damaged = original.edited(bytes, edits, donor);
        write(&folder, (name, &damaged));
        (folder, case.commands.iter().map(|line| families::words(line, &damaged)).collect())
    }
}
