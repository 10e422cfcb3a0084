//! Choosing, from all that a failure said, the words that fit a first line.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use wavetrap_model::{base_name, without_credentials};

/// A first line this short may only announce the next.
const SHORTEST_REASON: usize = 90;
/// A line in which this many of its first bytes recur was printed by two processes at once.
const DOUBLED: usize = 40;
const LONGEST_PATH: usize = 48;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Where in a library it was thrown, and advice that comes with every such error.
static CLUTTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\[(?:Errno|WinError) -?\d+\] ?|\[enforce fail at [^\]]*\] (?:\. )?",
        r"|^\[ERROR\]\(\d+\) \S+:\d+ \(\w+\)|\[[^\s\]]+\.(?:cc|cpp|cu|hpp|h):\d+\]:? ?|\S*compiler_depend\.ts:\d+ ",
        r"|^\S+:\d+:\d+ \[\d+\] (?:\S+:\d+ )?|^[EF](?:\d{4} [\d:.]+ +\d+)? \S+:\d+\] ",
        r"|\[(?:FUNC|FILE|LINE):[^\]]*\]| ?\(run with NCCL_DEBUG=\w+ for details\)|,? NCCL version [\d.]+",
        r"| in:? [./]\S+\.(?:cc|cpp|cu|hpp|h):\d+,|\(Triggered internally at [^)]*\)",
    ))
});
static LEVEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^(?:(?:\[(?:info|error|fatal|critical)\]:?|(?:fatal )?error ?:|fatal:|rank \d+:|\*+) +)+",
    )
});
static ASIDE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" \((?:when|while|see|try|e\.g\.|at) [^()]*\)"));
static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(^|[\s'"`=(\[])(/[^\s'"`,:()\[\]]+)"#));
static ANNOUNCES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)[:;{(\[,]$|\b(?:below|following(?: \w+)?|errors? for \w+|inner error)\W*$")
});
static SAYS_NOTHING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^\W*$|^(?:File "|Traceback |Exception raised from|frame #|CUDA kernel errors might|HIP kernel errors might|For debugging consider|Compile with `TORCH|Search for `|Set the environment variable HYDRA)"#,
    )
});

/// One line of at most `room` characters.
pub fn brief(words: &str, room: usize) -> String {
    let words = without_credentials(words);
    let mut lines = words.lines().map(tidy).filter(|line| !SAYS_NOTHING.is_match(line));
    let mut text = lines.next().unwrap_or_default();
    while length(&text) < room
        && (ANNOUNCES.is_match(&text) || length(&text) < SHORTEST_REASON)
        && let Some(next) = lines.next()
    {
        if text.contains(&next) {
            continue;
        }
        text += if text.ends_with(char::is_alphanumeric) { "; " } else { " " };
        text += &next;
    }
    if length(&text) > room {
        text = PATH.replace_all(&text, short_path).into_owned();
    }
    if length(&text) > room {
        text = ASIDE.replace(&text, "").into_owned();
    }
    cut(&text, room).trim_end_matches([' ', ':', ';', ',', '.']).to_owned()
}

fn length(text: &str) -> usize {
    text.chars().count()
}

fn tidy(line: &str) -> String {
    let line = CLUTTER.replace_all(line, "").split_whitespace().collect::<Vec<_>>().join(" ");
    let line = LEVEL.replace(&line, "");

    let start = line.get(..DOUBLED).and_then(|start| line[start.len()..].find(start));
    line[..start.map_or(line.len(), |at| at + DOUBLED)].to_owned()
}

fn short_path(found: &Captures<'_>) -> String {
    match &found[2] {
        path if path.len() > LONGEST_PATH / 2 => {
            format!("{}…/{}", &found[1], base_name(path.trim_end_matches('/')))
        }
        _ => found[0].to_owned(),
    }
}

/// Keeps whole sentences if they fill half the room. Otherwise it keeps both ends, since layers
/// put their own words before those that they pass on.
fn cut(text: &str, room: usize) -> String {
    let starts: Vec<usize> = text.char_indices().map(|(at, _)| at).collect();
    if starts.len() <= room {
        return text.to_owned();
    }
    let fitting = &text[..starts[room]];
    if let Some(end) = fitting.rfind(". ").filter(|end| *end >= fitting.len() / 2) {
        return text[..end].to_owned();
    }
    let sentence_end = text[fitting.len()..].find(". ").map_or(text.len(), |at| fitting.len() + at);
    let last = starts.partition_point(|start| *start < sentence_end);
    let kept = room.saturating_sub(3);
    let (head, tail) = (
        &text[..starts[kept * 3 / 5]],
        &text[starts[(last - kept * 2 / 5).min(starts.len() - 1)]..sentence_end],
    );
    let head =
        head.rsplit_once(' ').map(|it| it.0).filter(|it| 2 * it.len() > head.len()).unwrap_or(head);
    let tail =
        tail.split_once(' ').map(|it| it.1).filter(|it| 2 * it.len() > tail.len()).unwrap_or(tail);
    format!("{head} … {tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_survives_the_cut() {
        for (said, room, kept) in [
            ("[Errno 116] Stale file handle", 80, "Stale file handle"),
            (
                "Errors in Net:\n\tsize mismatch for head\n\tand for tail",
                80,
                "Errors in Net: size mismatch for head; and for tail",
            ),
            ("No file '/lustre/project/some/deep/folder/a.npy'", 30, "No file '…/a.npy'"),
            ("It ran out of disk. Here is advice that never changes.", 30, "It ran out of disk"),
            (
                "step failed: loader failed: shard failed: reader failed: bad magic",
                36,
                "step failed: … bad magic",
            ),
            ("ééééééééééééééééééééé", 13, "éééééé … éééé"),
        ] {
            assert_eq!(brief(said, room), kept);
        }
    }
}
