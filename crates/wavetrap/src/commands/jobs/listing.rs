//! Finds the files below the paths, and the folders that are one job each. It reads none of them.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::outcome::Reading;
use crate::evidence::gather::{archive, folder, of_run};
use crate::evidence::sniff::{Content, Stream};
use crate::evidence::{STDIN, names};
use crate::files;

const DEEPEST: usize = 64;

pub enum Listed {
    File {
        path: PathBuf,
        is_named: bool,
    },
    /// What `run` left.
    Run(PathBuf),
    /// It is named by a job's id, and holds no more than one job's logs.
    Job {
        path: PathBuf,
        id: String,
    },
}

#[derive(Default)]
struct Walk {
    listed: Vec<Listed>,
    seen: HashSet<PathBuf>,
    budget: archive::Budget,
    trouble: Reading,
}

/// With what could not be listed, and what standard input holds.
pub fn list(paths: &[PathBuf]) -> (Vec<Listed>, Reading) {
    let mut walk = Walk::default();
    for path in paths {
        if path == Path::new(STDIN) {
            if !walk.trouble.add_accounting("<stdin>", std::io::stdin().lock()) {
                walk.trouble.problem(
                    "<stdin>",
                    "it is not the output of `sacct` with its headings; name logs by their paths",
                );
            }
        } else if path.is_dir() || of_run::named(path).is_some() {
            walk.folder(path, 0);
        } else {
            walk.file(path, true, 0);
        }
    }
    (walk.listed, walk.trouble)
}

impl Walk {
    fn file(&mut self, path: &Path, is_named: bool, depth: usize) {
        if !self.seen.insert(files::identity(path)) {
            return;
        }
        let is_archive = archive::is_named_like_one(path) && path.is_file();
        if is_archive && !is_named && !self.budget.affords(path) {
            return self.trouble.problem(&path.to_string_lossy(), archive::TOO_LARGE);
        }
        let file = is_archive.then(|| File::open(path).ok()).flatten();
        let stream = file.as_ref().and_then(|file| Stream::new(file).ok());
        let Some(stream) = stream.filter(|it| it.content() == Content::Archive) else {
            return self.listed.push(Listed::File { path: path.to_owned(), is_named });
        };
        if let Err(error) = archive::open(path, stream, file.as_ref()) {
            self.trouble
                .problem(&path.to_string_lossy(), &format!("only a part was read: {error}"));
        }
        if files::list(path).is_ok() {
            self.contents(path, depth);
        }
    }

    fn folder(&mut self, path: &Path, depth: usize) {
        let run = of_run::named(path);
        let path = run.as_ref().map_or(path, |run| &run.0);
        if !self.seen.insert(files::identity(path)) {
            return;
        }
        if run.is_some() {
            self.listed.push(Listed::Run(path.to_owned()));
            // A later run with the same `--out` is inside the first.
            let inner = files::list(path).unwrap_or_default().into_iter();
            let inner = inner.filter(|it| files::is_folder(it) && of_run::named(it).is_some());
            return inner.for_each(|it| self.folder(&it, depth + 1));
        }
        let first = self.listed.len();
        self.contents(path, depth);
        if let Some(id) = names::folder_id(path).filter(|_| is_one_job(&self.listed[first..])) {
            self.listed.truncate(first);
            self.listed.push(Listed::Job { path: path.to_owned(), id });
        }
    }

    fn contents(&mut self, folder: &Path, depth: usize) {
        let paths = match files::list(folder) {
            _ if depth == DEEPEST => {
                Err("it is too many folders down; name it to have it read".to_owned())
            }
            outcome => outcome
                .map_err(|error| format!("cannot be read: {error}; ask its owner for permission")),
        };
        let paths = paths.unwrap_or_else(|why| {
            self.trouble.problem(&folder.to_string_lossy(), &why);
            Vec::new()
        });
        for path in &paths {
            let path = path.strip_prefix(".").unwrap_or(path);
            if files::is_file(path)
                || (files::is_dangling(path) && folder::is_named_like_a_log(path))
            {
                self.file(path, false, depth + 1);
            } else if files::is_folder(path) && !folder::is_of_a_tool(path) {
                self.folder(path, depth + 1);
            }
        }
    }
}

fn is_one_job(contents: &[Listed]) -> bool {
    let (mut stems, mut families, mut ids) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut runs = 0;
    for listed in contents {
        match listed {
            Listed::File { path, .. }
                if folder::is_named_like_a_log(path) && !names::is_of_a_node(path) =>
            {
                let stem = super::sorting::without_worker(&names::stem(path));
                families.insert(names::family(&stem));
                stems.insert(stem);
                ids.extend(names::likely_id(path));
            }
            Listed::File { .. } => {}
            Listed::Run(_) => runs += 1,
            Listed::Job { .. } => return false,
        }
    }
    !contents.is_empty() && stems.len() == families.len() && ids.len() <= 1 && runs <= 1
}
