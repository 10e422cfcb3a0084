//! What the name of a file says of the job that wrote it.

use std::path::{Path, PathBuf};

use wavetrap_logs::pattern;

use super::gather::folder::plain_name;

/// These tell a job's files apart, and not one job from another.
const STREAMS: [&str; 13] = [
    "o", "e", "out", "err", "outs", "errs", "output", "error", "errors", "stdout", "stderr", "log",
    "txt",
];

/// By the names that Slurm, PBS and Flux give when they are not told otherwise. An array's task is `4711_3`.
pub fn batch_id(path: &Path) -> Option<String> {
    let name = plain_name(path);
    let forms = [
        pattern!(r"^slurm[-_.]([0-9]+)(?:_([0-9]+))?(?:[-_.][a-z].*)?\.(?:out|err)$"),
        pattern!(r"\.[oe]([0-9]{3,})(?:[-.]([0-9]+))?$"),
        pattern!(r"^([0-9]+)(?:\[([0-9]+)\])?\.[\w.-]+\.(?:ou|er)$"),
        pattern!(r"^flux-([fƒ]\w+)\.out$"),
    ];
    let found = forms.iter().find_map(|form| form.captures(&name))?;
    Some(
        found.get(2).map_or(found[1].to_owned(), |task| format!("{}_{}", &found[1], task.as_str())),
    )
}

/// Also the number that `%j` has probably put into a name of the user's.
pub fn likely_id(path: &Path) -> Option<String> {
    let numbered = || {
        let name = plain_name(path);
        let (id, rest) = numbers(&name).find(|(number, _)| number.len() > 3)?;
        let task = pattern!(r"^_(?:task_)?([0-9]{1,4})\.(?:out|err|log)$").captures(rest);
        let is_batch_output = rest.ends_with(".out") || rest.ends_with(".err");
        // Other programs put a pid into the name of a `.log`, and people put sizes and ports.
        let is_round = id.ends_with("00") || id.parse().is_ok_and(u32::is_power_of_two);
        let is_log = (rest == ".log" || task.is_some()) && !name.contains(&format!(".{id}"));
        let may_be_pid = is_of_a_process(path)
            || pattern!("worker|plog|[hnr]ccl|ucx|san[-_.]|debug|trace").is_match(&name);
        ((is_batch_output || (is_log && !is_round)) && !may_be_pid)
            .then(|| task.map_or(id.to_owned(), |task| format!("{id}_{}", &task[1])))
    };
    batch_id(path).or_else(numbered)
}

/// Each id that a name could hold, the likeliest first. Only accounting can tell whether it is one.
pub fn possible_ids(path: &Path) -> Vec<String> {
    let name = plain_name(path);
    let is_batch_output = name.ends_with(".out") || name.ends_with(".err");
    let forms = |(id, rest): (&str, &str)| {
        let task = pattern!(r"^[-_.](?:task[-_]?)?([0-9]+)").captures(rest);
        task.map(|task| format!("{id}_{}", &task[1])).into_iter().chain([id.to_owned()])
    };
    numbers(&name).filter(|(id, _)| id.len() > 3 || is_batch_output).flat_map(forms).collect()
}

/// The numbers that stand alone in a name, each with what follows it. Dates are left out, and
/// so is a number whose meaning the word before it gives.
fn numbers(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let labelled = pattern!(
        r"(?:^|[-_.])(?:rank|task|pid|proc|node|nid|host|gpu|device|port|seed|step|iter|epoch|bs|len)[-_.]$"
    );
    let words = pattern!("[^-_.]+").find_iter(name).filter(move |word| {
        let before = &name[..word.start()];
        let is_time =
            word.len() == 6 && pattern!(r"(?:^|[-_.])20[0-9-]{6,8}[-_]$").is_match(before);
        pattern!("^[1-9][0-9]{0,11}$").is_match(word.as_str())
            && !(is_date(word.as_str()) || is_time || labelled.is_match(before))
    });
    words.map(|word| (word.as_str(), &name[word.end()..]))
}

fn is_date(digits: &str) -> bool {
    pattern!(r"^20[0-9]{2}(?:[01][0-9](?:[0-3][0-9](?:[0-2][0-9][0-5][0-9])?)?)?$").is_match(digits)
}

/// Of a folder such as `4711`, `job-4711`, `wavetrap-4711.0` or `wavetrap-4711-attempt-1`.
pub fn folder_id(folder: &Path) -> Option<String> {
    let name = plain_name(folder);
    let id = pattern!(
        r"^(?:run[-_.]?)?([0-9]{3,})$|^(?:job|slurm|wavetrap)[-_.]?([0-9]+(?:_[0-9]+)?)(?:\.[0-9]+|[-_.]attempt[-_]?[0-9]+)?$"
    );
    let found = id.captures(&name)?;
    let bare = found.get(1).filter(|it| !is_date(it.as_str()));
    Some(bare.or(found.get(2))?.as_str().to_owned())
}

/// Whether it is the output of only one of a job's processes.
pub fn is_of_a_process(path: &Path) -> bool {
    wavetrap_logs::speaker_of_file(&path.to_string_lossy()).is_known()
}

/// Whether the id in its name is followed by a node's name, or by a step and a task.
pub fn is_of_a_part(path: &Path) -> bool {
    let part = pattern!(
        r"[0-9]{4}(?:\.[0-9]+[-_.][0-9]+|_[0-9]+_log|[-_.](?:n|cn|nid|node|host|gpu|compute)[-_]?[0-9][-0-9a-z]*)\.(?:out|err)$"
    );
    part.is_match(&plain_name(path))
}

/// The kernel and the journal tell of all the jobs on a node.
pub fn is_of_a_node(path: &Path) -> bool {
    pattern!(r"dmesg|journal(?:ctl|\b)|syslog|^messages|^kern\b").is_match(&plain_name(path))
}

/// The path without what tells of a stream or a rank, which all the logs of one job share.
/// For a name such as `stderr.log`, that is its folder.
pub fn stem(path: &Path) -> PathBuf {
    let mut text = path.with_file_name(plain_name(path)).to_string_lossy().into_owned();
    if is_of_a_process(path) {
        let rank = pattern!(
            r"(?i)attempt_[0-9]+/[0-9]+|(?:(?:local|node|global)[_-]?)?rank[._-]?[0-9]+|workerlog\.[0-9]+|rsl\.[a-z]+\.[0-9]+|PET[0-9]+\.ESMF_LogFile|worker-[0-9a-f]+-[0-9a-f]{8}-[0-9]+"
        );
        let last = rank.find_iter(&text).last().map(|it| it.range());
        last.into_iter().for_each(|rank| text.replace_range(rank, ""));
    }
    let (folder, name) =
        text.rsplit_once('/').map_or(("", &*text), |(it, name)| (&text[..=it.len()], name));
    // A rotated log's number, and PBS's letter for the stream.
    let name = pattern!(r"(\.log)\.[0-9]{1,2}$|\.[oe]([0-9]{3,})$").replace(name, "$1.$2");
    let without_streams = |name: &str| {
        let words =
            name.split(['.', '-', '_']).filter(|it| !it.is_empty() && !STREAMS.contains(it));
        words.collect::<Vec<_>>().join("-")
    };
    let folders = Path::new(folder).iter().map(|part| match part.to_string_lossy() {
        part if part == "." || part.split(['.', '-', '_']).any(|it| STREAMS.contains(&it)) => {
            without_streams(&part)
        }
        part => part.into_owned(),
    });
    folders.chain([without_streams(&name)]).filter(|part| !part.is_empty()).collect()
}

/// Equal for the stems that differ only in their numbers.
pub fn family(stem: impl AsRef<Path>) -> String {
    pattern!("[0-9]+").replace_all(&stem.as_ref().to_string_lossy(), "#").into_owned()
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
            ["slurm_out/fit.out", "slurm_err/fit.err"],
            ["a/rsl.error.0000", "a/rsl.out.0001"],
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
            ("worker-ab41cd-01000000-41001.err", None),
            ("fit-4711-gpu-1001.out", Some("4711")),
            ("fit_4711.log", Some("4711")),
            ("gpt_2048.log", None),
            ("app.31337.log", None),
            ("fit_20260304_141503.log", None),
            ("4711_0_log.err", Some("4711")),
            ("array_4711_task_2.out", Some("4711_2")),
            ("slurm-20260304-4711.out", Some("4711")),
            ("fit.o4711-2", Some("4711_2")),
            ("4711.pbs01.OU", Some("4711")),
        ] {
            assert_eq!(likely_id(Path::new(name)).as_deref(), id, "{name}");
        }
    }
}
