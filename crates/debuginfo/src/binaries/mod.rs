//! Finding the executables and libraries of a process. Each is read once, however many map it.

mod debug_file;
mod debuginfod;
mod search;

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{DebugFrame, EhFrame};
use rustc_hash::FxHashMap;
use wavetrap_binary::Elf;
use wavetrap_model::Frame;

use crate::unwind::cfi::{Rules, Table};
use crate::{CodeObject, Reader, build_id, symbols};
pub use debuginfod::Debuginfod;
pub use search::{Search, Wanted};

/// A function's results, kept.
pub(crate) struct Memo<K, V>(Mutex<FxHashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    fn get_or(&self, key: K, compute: impl FnOnce() -> V) -> V {
        self.get(&key).unwrap_or_else(|| {
            let value = compute();
            let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            known.entry(key).or_insert(value).clone()
        })
    }
}

/// The binaries of every process of a job.
pub struct Binaries {
    search: Arc<Search>,
    by_build_id: Memo<Vec<u8>, Arc<Binary>>,
    by_path: Memo<PathBuf, Arc<Binary>>,
}

impl Binaries {
    pub fn new(search: Search) -> Self {
        Self { search: Arc::new(search), by_build_id: Memo::default(), by_path: Memo::default() }
    }

    /// The file that a process mapped, or why there is none and what to do about it.
    pub fn find(&self, wanted: &Wanted<'_>) -> Result<Arc<Binary>, String> {
        let id = wanted.build_id().map(<[u8]>::to_vec);
        if let Some(known) = id.as_ref().and_then(|id| self.by_build_id.get(id)) {
            return Ok(known);
        }
        let (path, elf) = self.search.binary(wanted)?;
        let open = || {
            let mut folders = vec![wanted.folder.to_owned()];
            folders.extend(wanted.path.parent().map(Path::to_owned));
            self.open(path.clone(), elf, folders)
        };
        Ok(match id {
            Some(id) => self.by_build_id.get_or(id, open),
            None => self.by_path.get_or(path.clone(), open),
        })
    }

    /// A binary that is in no file, such as the vDSO.
    pub fn of_image(&self, name: &str, elf: Elf) -> Arc<Binary> {
        let id = build_id(&elf).map(<[u8]>::to_vec);
        let open = || self.open(name.into(), elf, Vec::new());
        match id {
            Some(id) => self.by_build_id.get_or(id, open),
            None => open(),
        }
    }

    /// A file at hand, with whatever separate debug file belongs to it.
    pub fn with_debug_file(&self, path: &Path, elf: Elf) -> CodeObject {
        debug_file::attach(&self.open(path.to_owned(), elf, Vec::new())).0
    }

    fn open(&self, path: PathBuf, elf: Elf, folders: Vec<PathBuf>) -> Arc<Binary> {
        Arc::new(Binary {
            path,
            elf,
            folders,
            search: self.search.clone(),
            object: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            rules: Memo::default(),
            frames: Memo::default(),
            variables: Memo::default(),
        })
    }
}

/// A host executable or library. Its debug file is looked for when a name is first needed.
pub struct Binary {
    /// Where it was found.
    pub path: PathBuf,
    pub elf: Elf,
    /// Further folders where its debug file may be.
    folders: Vec<PathBuf>,
    search: Arc<Search>,
    object: OnceLock<(CodeObject, Vec<String>)>,
    eh_frame: OnceLock<Option<Table<EhFrame<Reader>>>>,
    debug_frame: OnceLock<Option<Table<DebugFrame<Reader>>>>,
    rules: Memo<u64, Option<Arc<Rules>>>,
    frames: Memo<u64, Arc<[Frame]>>,
    variables: Memo<&'static str, Option<u64>>,
}

impl Binary {
    pub fn object(&self) -> &CodeObject {
        &self.object.get_or_init(|| debug_file::attach(self)).0
    }

    /// What was wrong with its debug files, if they have been looked for.
    pub fn problems(&self) -> &[String] {
        self.object.get().map_or(&[], |(_, problems)| problems)
    }

    pub fn frames(&self, address: u64) -> Arc<[Frame]> {
        self.frames.get_or(address, || self.object().frames(address).into())
    }

    /// The address of a global variable. This needs no debug file.
    pub fn variable(&self, name: &'static str) -> Option<u64> {
        self.variables.get_or(name, || symbols::find_variable(&self.elf, name))
    }

    /// The address of a symbol that it defines for other modules.
    pub fn exported(&self, name: &str) -> Option<u64> {
        symbols::find_variable(&self.elf, name)
    }

    pub(crate) fn rules(&self, address: u64) -> Option<Arc<Rules>> {
        let eh_frame = || self.eh_frame.get_or_init(|| Table::eh_frame(&self.elf)).as_ref();
        let read = || Some(Table::debug_frame(&self.elf, self.object().section(".debug_frame")?));
        let debug_frame = || self.debug_frame.get_or_init(read).as_ref();
        self.rules.get_or(address, || {
            let rules = eh_frame().and_then(|table| table.rules(address));
            rules.or_else(|| debug_frame()?.rules(address)).map(Arc::new)
        })
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
