//! Finding the files of a run. The simulator writes into the current folder, the compiler into one
//! below it, and host scripts move files from one to the other.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use wavetrap_binary::Compression;
use wavetrap_binary::elf::{ET_CORE, Header};
use wavetrap_logs::pattern;

use crate::program::EM_CEREBRAS;

const LOG_NAMES: [&str; 3] = ["sim.log", "sim.log.gz", "sim.log.zst"];
/// Below the compiler's output folder, in the order of loading.
const ELF_FOLDERS: [&str; 4] = ["bin", "east/bin", "west/bin", "generated"];
const MOST_JSON_MEBIBYTES: u64 = 256;
pub const TRACES: &str = "simfab_traces";

pub const CORE_REFUSAL: &str = "a Cerebras core file, whose format is not public, so it cannot be \
    read; open it with csdb, or give the folder with sim.log and simfab_traces";
const JSON_REFUSAL: &str = "a simfab JSON trace, whose format is not public, so it cannot be read; \
    run again with an SDK that writes CTF streams into simfab_traces";

/// In the order of their names, with `out_2` before `out_10`.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    names.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    names.into_iter().map(|name| child(folder, name)).collect()
}

/// Without a leading `./`.
pub fn child(folder: &Path, name: impl AsRef<Path>) -> PathBuf {
    if folder == Path::new(".") { name.as_ref().to_owned() } else { folder.join(name) }
}

pub fn parent(path: &Path) -> PathBuf {
    match path.parent() {
        _ if path.file_name().is_none() => child(path, ".."),
        Some(parent) if !parent.as_os_str().is_empty() => parent.to_owned(),
        _ => ".".into(),
    }
}

pub fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own == name)
}

/// The content of a file, which may be compressed.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    match Compression::of(file.fill_buf()?) {
        Some(compression) => compression.decode(file),
        None => Ok(Box::new(file)),
    }
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> io::Result<T> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let bytes = wavetrap_binary::read_whole(open(path)?, MOST_JSON_MEBIBYTES)?;
    Ok(serde_json::from_str(&wavetrap_logs::decoded(&bytes))?)
}

/// The first bytes of a regular file. Opening anything else may block.
fn head(path: &Path, size: u64) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    path.is_file().then(|| open(path).ok())??.take(size).read_to_end(&mut head).ok()?;
    Some(head)
}

fn elf_header(path: &Path) -> Option<Header> {
    Header::parse(&head(path, 64)?).filter(|header| header.machine == EM_CEREBRAS)
}

/// Other simulators write a `sim.log` too, so the content decides.
pub fn is_log(path: &Path) -> bool {
    head(path, 1024).is_some_and(|head| {
        let text = wavetrap_logs::unwrapped(&head);
        let text = text.trim_start();
        text.starts_with(crate::simlog::RUN_START)
            || (has_log_name(path) && crate::simlog::stamped(text).is_some())
    })
}

pub fn has_log_name(path: &Path) -> bool {
    LOG_NAMES.iter().any(|name| is_named(path, name))
}

pub fn log_in(folder: &Path) -> Option<PathBuf> {
    LOG_NAMES.iter().map(|name| child(folder, name)).find(|path| is_log(path))
}

/// Why a file cannot be read, if its name is that of one of the SDK's private formats.
pub fn refusal_by_name(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?;
    if pattern!(r"\.cs[123](_[0-9]+)?$").is_match(name) {
        Some(CORE_REFUSAL)
    } else {
        pattern!(r"^sim(fab.*|.*trace.*)\.json(\.gz)?$").is_match(name).then_some(JSON_REFUSAL)
    }
}

/// As [`refusal_by_name`], for a file that is known to be of a simulation.
pub fn refusal(path: &Path) -> Option<&'static str> {
    let is_core = || elf_header(path).is_some_and(|header| header.file_type == ET_CORE);
    let is_json = || {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".json") && (name.contains("trace") || name == "viz.json")
    };
    refusal_by_name(path)
        .or_else(|| is_core().then_some(CORE_REFUSAL))
        .or_else(|| is_json().then_some(JSON_REFUSAL))
}

/// The output of one compilation.
#[derive(Clone, Debug)]
pub struct Build {
    pub folder: PathBuf,
    /// In the order of loading.
    pub files: Vec<PathBuf>,
}

impl Build {
    pub fn at(folder: &Path) -> Option<Self> {
        let elf_files = |folder: &Path| {
            let mut files = entries(folder);
            files.retain(|path| path.extension().is_some_and(|ending| ending == "elf"));
            files
        };
        let is_program =
            |path: &PathBuf| elf_header(path).is_some_and(|it| it.file_type != ET_CORE);
        let mut files: Vec<_> =
            ELF_FOLDERS.iter().flat_map(|name| elf_files(&child(folder, name))).collect();
        if files.is_empty() {
            // Old compilers leave the files at the top.
            files = elf_files(folder);
            files.retain(|path| refusal(path).is_none());
        }
        files.iter().any(is_program).then(|| Self { folder: folder.to_owned(), files })
    }

    /// The one that is `folder`, or else those directly below it.
    pub fn near(folder: &Path) -> Vec<Self> {
        if let Some(build) = Self::at(folder) {
            return vec![build];
        }
        entries(folder).iter().filter(|path| path.is_dir()).filter_map(|it| Self::at(it)).collect()
    }

    /// The name that was given to the compiler's `-o`.
    pub fn name(&self) -> Option<std::ffi::OsString> {
        Some(self.folder.canonicalize().ok()?.file_name()?.to_owned())
    }
}
