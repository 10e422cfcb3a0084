//! What to look at in a working directory. Source code and data quote error messages too.

use std::io;
use std::path::{Path, PathBuf};

use wavetrap_model::PassedOver;

use crate::files;

pub enum Entry {
    Folder(PathBuf),
    File(PathBuf),
    /// A link to nothing.
    Dangling(PathBuf),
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

pub fn entries(folder: &Path) -> io::Result<Vec<Entry>> {
    let classify = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default();
        let path = if folder == Path::new(".") { name.into() } else { path.clone() };
        let name = name.to_string_lossy();
        let is_tools = || {
            name.starts_with('.')
                || TOOL_FOLDERS.contains(&&*name)
                || TOOL_MARKERS.iter().any(|marker| files::exists(&path.join(marker)))
        };
        match files::is_folder(&path) {
            true if is_tools() => Entry::PassedOver(size_of_tree(&path)),
            true => Entry::Folder(path),
            false if files::is_file(&path) => Entry::File(path),
            false if files::is_dangling(&path) => Entry::Dangling(path),
            false => Entry::PassedOver(PassedOver { files: 1, bytes: 0 }),
        }
    };
    Ok(files::list(folder)?.into_iter().map(classify).collect())
}

fn size_of_tree(folder: &Path) -> PassedOver {
    let mut total = PassedOver::default();
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for path in files::list(&folder).unwrap_or_default() {
            if files::is_folder(&path) {
                pending.push(path);
            } else {
                total.files += 1;
                total.bytes += files::size(&path);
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
