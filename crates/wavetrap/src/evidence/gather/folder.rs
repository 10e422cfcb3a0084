//! What to look at in a working directory. Source code and data quote error messages too.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use wavetrap_model::PassedOver;

pub enum Entry {
    Folder(PathBuf),
    File(PathBuf),
    PassedOver(PassedOver),
}

const TOOL_FOLDERS: &[&str] =
    &["__pycache__", "node_modules", "site-packages", "dist-packages", "CMakeFiles"];

/// Files that mark their folder as an environment or a cache.
const TOOL_MARKERS: &[&str] = &["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

const OTHER_TEXT: &[&str] = &[
    "c", "cc", "cfg", "cl", "cmake", "cpp", "csl", "css", "csv", "cu", "cuh", "cxx", "diff", "f",
    "f90", "go", "h", "hip", "hpp", "html", "ini", "ipynb", "java", "jl", "js", "json", "jsonl",
    "ll", "lock", "md", "patch", "ptx", "py", "pyi", "pyx", "rs", "rst", "s", "sbatch", "sh",
    "svg", "tex", "toml", "ts", "tsv", "yaml", "yml",
];

/// In the order of their names, so that a report does not depend on the file system.
pub fn entries(folder: &Path) -> io::Result<Vec<Entry>> {
    let mut entries: Vec<_> = fs::read_dir(folder)?.filter_map(Result::ok).collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    let classify = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let path = if folder == Path::new(".") { PathBuf::from(&name) } else { entry.path() };
        let name = name.to_string_lossy();
        let is_tools = || {
            name.starts_with('.')
                || TOOL_FOLDERS.contains(&&*name)
                || TOOL_MARKERS.iter().any(|marker| path.join(marker).exists())
        };
        match entry.file_type() {
            Ok(kind) if kind.is_dir() && is_tools() => Entry::PassedOver(size_of_tree(&path)),
            Ok(kind) if kind.is_dir() => Entry::Folder(path),
            // A link to a folder may lead to a whole data set, and opening a FIFO blocks.
            _ if path.is_file() => Entry::File(path),
            _ => Entry::PassedOver(PassedOver { files: 1, bytes: 0 }),
        }
    };
    Ok(entries.into_iter().map(classify).collect())
}

fn size_of_tree(folder: &Path) -> PassedOver {
    let mut total = PassedOver::default();
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().filter_map(Result::ok) {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            } else {
                total.files += 1;
                total.bytes += entry.metadata().map_or(0, |file| file.len());
            }
        }
    }
    total
}

pub fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").trim_end_matches(".zst").to_owned()
}

/// Whether a text file is a script, source code, a document or data.
pub fn is_other_text(path: &Path, head: &[u8]) -> bool {
    let has_ending =
        plain_name(path).rsplit_once('.').is_some_and(|(_, ending)| OTHER_TEXT.contains(&ending));
    (has_ending || head.starts_with(b"#!")) && !wavetrap_logs::is_container_log(head)
}

/// Whether a text file with no failure in it should still count as read.
pub fn is_named_like_a_log(path: &Path) -> bool {
    let name = plain_name(path);
    // PBS names them `job.o123` and `job.e123`.
    let is_batch_output =
        |word: &str| word.strip_prefix(['o', 'e']).is_some_and(|id| id.parse::<u64>().is_ok());
    name.split(['.', '-', '_']).any(|word| {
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
