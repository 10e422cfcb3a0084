//! What to look at in a working directory. Source code and data quote error messages too.

use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use wavetrap_logs::threads;
use wavetrap_model::PassedOver;

use crate::evidence::sniff::{Content, is_missed};
use crate::files;
use crate::vendors::{VENDORS, log_reader};

/// So many entries are looked at by one thread in a row.
const BATCH: usize = 256;
/// How many bytes of a file are sniffed. Only a shorter text can be ruled out from those alone.
const SHORT: usize = 8192;

pub enum Entry {
    Folder(PathBuf),
    File(PathBuf),
    /// A link to nothing.
    Dangling(PathBuf),
    PassedOver(PassedOver),
}

impl Entry {
    pub fn folder(&self) -> Option<&Path> {
        if let Self::Folder(path) = self { Some(path) } else { None }
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

const TOOL_FOLDERS: &[&str] =
    &["__pycache__", "node_modules", "site-packages", "dist-packages", "CMakeFiles"];

/// Files that mark their folder as an environment or a cache.
const TOOL_MARKERS: &[&str] = &["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

const OTHER_TEXT: &[&str] = &[
    "c", "cc", "cfg", "cl", "cmake", "cpp", "csl", "css", "csv", "cu", "cuh", "cxx", "diff", "f",
    "f90", "go", "h", "hip", "hpp", "html", "ini", "ipynb", "java", "jl", "js", "json", "jsonl",
    "ll", "lock", "md", "mod", "patch", "ptx", "py", "pyi", "pyx", "rs", "rst", "s", "sbatch",
    "sh", "smod", "svg", "tex", "toml", "ts", "tsv", "yaml", "yml",
];

/// Whether a folder holds an environment, a cache or a tool's own files.
pub fn is_of_a_tool(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || TOOL_FOLDERS.contains(&&*name)
        || TOOL_MARKERS.iter().any(|marker| files::exists(&folder.join(marker)))
}

/// In the order of their names, so that a report does not depend on the file system.
pub fn entries(folder: &Path) -> io::Result<Vec<Entry>> {
    let (paths, unrelated) = match folder.is_dir() {
        true => sift(folder)?,
        false => (files::list(folder)?, PassedOver::default()),
    };
    let classify = |path: PathBuf| {
        let path = path
            .strip_prefix(".")
            .ok()
            .filter(|_| folder == Path::new("."))
            .unwrap_or(&path)
            .to_owned();
        match files::is_folder(&path) {
            true if is_of_a_tool(&path) => Entry::PassedOver(size_of_tree(&path)),
            true => Entry::Folder(path),
            false if files::is_file(&path) => Entry::File(path),
            false if files::is_dangling(&path) => Entry::Dangling(path),
            false => Entry::PassedOver(PassedOver { files: 1, bytes: 0 }),
        }
    };
    Ok(paths.into_iter().map(classify).chain([Entry::PassedOver(unrelated)]).collect())
}

/// Counts the files that are surely no evidence, on all cores, and gives the other entries.
fn sift(folder: &Path) -> io::Result<(Vec<PathBuf>, PassedOver)> {
    let mut entries = fs::read_dir(folder)?.flatten();
    let batches = std::iter::from_fn(|| {
        Some(entries.by_ref().take(BATCH).collect::<Vec<DirEntry>>()).filter(|it| !it.is_empty())
    });
    let (mut kept, mut unrelated) = (Vec::new(), PassedOver::default());
    let look = |batch: Vec<DirEntry>| {
        let (mut head, mut bytes) = ([0; SHORT], 0);
        let others = batch.iter().filter_map(|entry| {
            let path = entry.path();
            let is_file = entry.file_type().is_ok_and(|it| it.is_file());
            let size = is_file.then(|| size_if_unrelated(&path, &mut head)).flatten();
            bytes += size.unwrap_or(0);
            size.is_none().then_some(path)
        });
        let others: Vec<PathBuf> = others.collect();
        (PassedOver { files: (batch.len() - others.len()) as u64, bytes }, others)
    };
    threads::pipeline(batches, look, |(passed, others)| {
        unrelated += passed;
        kept.extend(others);
    });
    kept.sort_unstable();
    Ok((kept, unrelated))
}

fn size_if_unrelated(path: &Path, head: &mut [u8; SHORT]) -> Option<u64> {
    (!is_named_like_a_log(path) && !is_missed(path, Content::Empty)).then_some(())?;
    VENDORS.iter().all(|vendor| !vendor.is_artifact(path)).then_some(())?;
    let mut file = File::open(path).ok()?;
    let length = file.read(head).ok()?;
    let head = &head[..length];
    let is_unrelated = match Content::of(head) {
        _ if wavetrap_binary::Compression::of(head).is_some() => false,
        Content::Empty | Content::Unknown => true,
        Content::Text if is_other_text(path, head) => true,
        Content::Text => length < SHORT && log_reader().is_unrelated(&path.to_string_lossy(), head),
        _ => false,
    };
    is_unrelated.then_some(())?;
    if length < SHORT { Some(length as u64) } else { Some(file.metadata().ok()?.len()) }
}

fn size_of_tree(folder: &Path) -> PassedOver {
    let mut total = PassedOver::default();
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for path in files::list(&folder).unwrap_or_default() {
            if files::is_folder(&path) {
                pending.push(path);
            } else {
                total += PassedOver { files: 1, bytes: files::size(&path) };
            }
        }
    }
    total
}

pub fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").trim_end_matches(".zst").trim_end_matches(".xz").to_owned()
}

/// Whether a text file is a script, source code, a document or data.
pub fn is_other_text(path: &Path, head: &[u8]) -> bool {
    let has_ending =
        plain_name(path).rsplit_once('.').is_some_and(|(_, ending)| OTHER_TEXT.contains(&ending));
    (has_ending || head.starts_with(b"#!")) && !wavetrap_logs::export::is_of_a_service(head)
}

/// Whether a text file with no failure in it should still count as read.
pub fn is_named_like_a_log(path: &Path) -> bool {
    let name = plain_name(path);
    // PBS names them `job.o123` and `job.e123`, or `123.server.OU` and `.ER`.
    let is_batch_output =
        |word: &str| word.strip_prefix(['o', 'e']).is_some_and(|id| id.parse::<u64>().is_ok());
    [".ou", ".er"].iter().any(|ending| name.ends_with(ending))
        || name.split(['.', '-', '_']).any(|word| {
            is_batch_output(word)
                || [
                    "log",
                    "out",
                    "err",
                    "output",
                    "stdout",
                    "stderr",
                    "dmesg",
                    "journal",
                    "plog",
                    "slurm",
                    "workerlog",
                ]
                .contains(&word)
        })
}
