//! One job's ranks must never explain another's. Of several, the last that failed is taken.

use std::path::{Path, PathBuf};

use wavetrap_command::Failure;
use wavetrap_model::{Part, note, shell_word};

use super::Evidence;
use super::apart::Jobs;
use super::gather::{self, Scope};
use crate::files;

pub fn read(
    paths: &[PathBuf],
    search_path: &[PathBuf],
    has_earlier_jobs: bool,
) -> Result<Evidence, Failure> {
    let read = |scope| {
        files::close_archives();
        gather::read(paths, search_path, scope)
    };
    let all = read(Scope { has_earlier_jobs, ..Scope::default() });
    let Jobs { jobs, loose } = all.jobs();
    let Some(newest) = jobs.len().checked_sub(1) else { return Ok(all) };
    let (count, command) = (jobs.len() as u64 + all.unread_jobs, command(paths));
    let is_pipe = |path: &&PathBuf| {
        path.metadata().map_or(*path == Path::new(super::STDIN), |it| !it.is_file() && !it.is_dir())
    };
    if let Some(pipe) = paths.iter().find(is_pipe) {
        return Err(Failure(format!(
            "these are the logs of {count} jobs, and {} cannot be read again for one of them; name one job's files, or use `wavetrap jobs`",
            gather::shown(pipe)
        )));
    }
    let only = |chosen: usize| {
        let others = jobs.iter().enumerate().filter(|it| it.0 != chosen).flat_map(|it| &it.1.paths);
        // Each job writes over the files that have no id.
        let overwritten = loose.iter().filter(|_| chosen != newest);
        let left_aside = others.chain(overwritten).chain(&all.unread_files).cloned().collect();
        read(Scope { left_aside, has_earlier_jobs: true, ..Scope::default() })
    };
    let mut candidates = (0..=newest).rev().filter(|at| *at == newest || jobs[*at].may_have_failed);
    let failed = candidates.find(|at| only(*at).explain().found_failure());
    if failed.is_none() && all.unread_jobs > 0 {
        return self::read(paths, search_path, true);
    }
    let mut evidence = only(failed.unwrap_or(newest));
    let template = match failed {
        Some(_) => {
            "That is only job {id}, the last that failed of the {count} here. For all of them: {command}"
        }
        None => "That holds for each of the {count} jobs here. To list them: {command}",
    };
    let id = &jobs[failed.unwrap_or(newest)].id;
    let which =
        note!("several-jobs", template, id = path(id), count = own(count), command = part(command));
    evidence.several_jobs = Some((count, which));
    if failed.is_none() {
        let unread = all.inputs.into_iter().filter(|input| !input.problems.is_empty());
        let unread: Vec<_> =
            unread.filter(|it| evidence.inputs.iter().all(|own| own.path != it.path)).collect();
        evidence.inputs.extend(unread);
    }
    Ok(evidence)
}

fn command(paths: &[PathBuf]) -> Part {
    let words = match paths {
        [_, _, _, _, ..] => Part::own("PATH..."),
        few => Part::list(few.iter().map(|it| Part::path(shell_word(&it.to_string_lossy()))), " "),
    };
    note!("jobs-command", "wavetrap jobs {paths}", paths = part(words)).into()
}
