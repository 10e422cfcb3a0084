//! What the name of a file says of the job that wrote it.

use std::path::{Path, PathBuf};

use wavetrap_logs::pattern;

use super::gather::folder::plain_name;

/// These tell a job's files apart, and not one job from another.
const STREAMS: [&str; 13] = [
    "o", "e", "out", "err", "outs", "errs", "output", "error", "errors", "stdout", "stderr", "log",
    "txt",
];

/// By the names that Slurm, PBS and Flux give when they are not told otherwise.
pub fn batch_id(path: &Path) -> Option<String> {
    let name = plain_name(path);
    let id = pattern!(
        r"^slurm[-_.]([0-9]+(?:_[0-9]+)?)(?:[-_.].*)?\.(?:out|err)$|\.[oe]([0-9]{3,})$|^flux-([fƒ]\w+)\.out$"
    );
    let found = id.captures(&name)?;
    Some(found.get(1).or(found.get(2)).or(found.get(3))?.as_str().to_owned())
}

/// Also the number that `%j` has probably put into a name of the user's.
pub fn likely_id(path: &Path) -> Option<String> {
    let numbered = || {
        let name = plain_name(path);
        let id = pattern!(r"(?:^|[-_.])([1-9][0-9]{3,}(?:_[0-9]{1,4})?)\.(?:out|err)$");
        Some(id.captures(&name)?[1].to_owned()).filter(|id| !is_date(id) && !is_of_a_process(path))
    };
    batch_id(path).or_else(numbered)
}

fn is_date(digits: &str) -> bool {
    pattern!(r"^20[0-9]{2}(?:[01][0-9](?:[0-3][0-9])?)?$").is_match(digits)
}

/// Of a folder such as `4711`, `job-4711` or `wavetrap-4711.0`.
pub fn folder_id(folder: &Path) -> Option<String> {
    let name = plain_name(folder);
    let id = pattern!(
        r"^([0-9]{3,})$|^(?:job|slurm|run|wavetrap)[-_.]?([0-9]+(?:_[0-9]+)?)(?:\.[0-9]+)?$"
    );
    let found = id.captures(&name)?;
    let bare = found.get(1).filter(|it| !is_date(it.as_str()));
    Some(bare.or(found.get(2))?.as_str().to_owned())
}

/// Whether it is the output of only one of a job's processes.
pub fn is_of_a_process(path: &Path) -> bool {
    wavetrap_logs::speaker_of_file(&path.to_string_lossy()).is_known()
}

/// The kernel and the journal tell of all the jobs on a node.
pub fn is_of_a_node(path: &Path) -> bool {
    pattern!(r"dmesg|journal|syslog|^messages|^kern\b").is_match(&plain_name(path))
}

/// The path without what tells of a stream or a rank, which all the logs of one job share.
/// For a name such as `stderr.log`, that is its folder.
pub fn stem(path: &Path) -> PathBuf {
    let mut text = path.with_file_name(plain_name(path)).to_string_lossy().into_owned();
    if is_of_a_process(path) {
        let rank = pattern!(
            r"(?i)attempt_[0-9]+/[0-9]+|(?:(?:local|node|global)[_-]?)?rank[._-]?[0-9]+|workerlog\.[0-9]+"
        );
        let last = rank.find_iter(&text).last().map(|it| it.range());
        last.into_iter().for_each(|rank| text.replace_range(rank, ""));
    }
    let (folder, name) =
        text.rsplit_once('/').map_or(("", &*text), |(it, name)| (&text[..=it.len()], name));
    // A rotated log's number, and PBS's letter for the stream.
    let name = pattern!(r"(\.log)\.[0-9]{1,2}$|\.[oe]([0-9]{3,})$").replace(name, "$1.$2");
    let words = name.split(['.', '-', '_']).filter(|it| !it.is_empty() && !STREAMS.contains(it));
    let is_stream = |part: &&std::ffi::OsStr| STREAMS.iter().any(|it| *part == *it) || *part == ".";
    let mut stem: PathBuf = Path::new(folder).iter().filter(|it| !is_stream(it)).collect();
    stem.extend(Some(words.collect::<Vec<_>>().join("-")).filter(|name| !name.is_empty()));
    stem
}

/// Equal for the stems that differ only in their numbers.
pub fn family(stem: &Path) -> String {
    pattern!("[0-9]+").replace_all(&stem.to_string_lossy(), "#").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_and_ranks_share_a_stem_and_jobs_do_not() {
        let stem = |path: &str| stem(Path::new(path));
        for [one, other] in [
            ["fit-71.out", "./fit-71.err.gz"],
            ["out/fit_71.txt", "err/fit_71.txt"],
            ["a/fit.o4711", "a/fit.e4711"],
            ["a/stdout.log", "a/rank.3/stderr"],
            ["a/fit_rank0.log", "a/fit_rank12.log"],
            ["x/attempt_0/1/stderr.log", "x/attempt_1/0/stdout.log"],
            ["fit.log", "fit.log.2"],
        ] {
            assert_eq!(stem(one), stem(other));
        }
        for [one, other] in
            [["fit-71.out", "fit-72.out"], ["a/stdout", "b/stdout"], ["fit.o4711", "fit.o4712"]]
        {
            assert_ne!(stem(one), stem(other));
        }
    }

    #[test]
    fn an_id_is_no_date_and_no_rank() {
        for (name, id) in [
            ("slurm-9041_3.out", Some("9041_3")),
            ("fit-9041.err", Some("9041")),
            ("fit_20260304.out", None),
            ("rank_1024.out", None),
            ("worker_9041.log", None),
        ] {
            assert_eq!(likely_id(Path::new(name)).as_deref(), id, "{name}");
        }
    }
}
