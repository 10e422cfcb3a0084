//! What the name of one process's log says of that process.

use crate::{Speaker, number, pattern};

/// Only names that say what their number is count: `out.3` could be a rank, a retry or a job.
pub fn speaker(path: &str) -> Speaker {
    let numbered = |pattern: &regex::Regex| {
        let rank = number(&pattern.captures(path)?, 1);
        rank.filter(|rank| *rank <= wavetrap_model::RankSet::MAX_RANK)
    };
    // torchrun's `attempt_0/3/stderr.log`, and Paddle's and MindSpore's `workerlog.3`.
    let local_rank = numbered(pattern!(
        r"(?:attempt_[0-9]+/|local[_-]?rank[._-]?|workerlog\.)([0-9]+)(?:/std[a-z.]+|[^/]*)$"
    ));
    // The file itself, or its folder, as with `mpirun --output-filename`.
    let rank = numbered(pattern!(
        r"(?:^|[/._-])(?:rank|RANK|Rank)[._-]?([0-9]+)(?:/std[a-z.]+|(?:[._][^/]*)?)$"
    ));
    let rank = rank.filter(|_| !pattern!(r"(?i)lora[._-]?rank[^/]*$").is_match(path));
    // WRF's and ESMF's.
    let rank = rank.or_else(|| numbered(pattern!(r"(?:^|/)rsl\.(?:out|error)\.([0-9]+)$")));
    let rank = rank.or_else(|| numbered(pattern!(r"(?:^|/)PET([0-9]+)\.ESMF_LogFile$")));
    Speaker {
        local_rank,
        task: rank.filter(|_| local_rank.is_none()),
        // As `wavetrap run` names sanitizers' logs, and Ray its workers'.
        pid: pattern!(r"(?:^|/)sanitizers/[a-z-]*sanitizer(?:\.rank[0-9]+)?\.([0-9]+)$|(?:^|/)worker-[0-9a-f]+-[0-9a-f]{8}-([0-9]+)\.(?:out|err)$")
            .captures(path)
            .and_then(|found| number(&found, 1).or(number(&found, 2))),
        // The kubelet's `NAMESPACE_POD_UID/CONTAINER/0.log` and `POD_NAMESPACE_CONTAINER-ID.log`.
        host: pattern!(r"_([a-z0-9.-]+)_[0-9a-f-]{32,36}/[a-z0-9-]+/[0-9]+\.log|(?:^|/)([a-z0-9.-]+)_[a-z0-9-]+_[a-z0-9-]+-[0-9a-f]{64}\.log$")
            .captures(path)
            .and_then(|found| Some(found.get(1).or(found.get(2))?.as_str().to_owned())),
        ..Speaker::default()
    }
}

/// torchrun keeps each restart's output in a folder of its own.
pub fn restart(path: &str) -> Option<u32> {
    number(&pattern!(r"(?:^|/)attempt_([0-9]+)/").captures(path)?, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_say_rank_give_one() {
        for (path, rank) in [
            ("logs/rank3.log", Some(3)),
            ("job-rank_012.err.gz", Some(12)),
            ("out/1/rank.7/stderr", Some(7)),
            ("run/rsl.error.0012", Some(12)),
            ("slurm-9041.out", None),
            ("lora_rank8/train.log", None),
            ("lora_rank8.log", None),
            ("frank2.log", None),
        ] {
            assert_eq!(speaker(path).task, rank, "{path}");
        }
        assert_eq!(speaker("none_x/attempt_0/2/stderr.log").local_rank, Some(2));
    }
}
