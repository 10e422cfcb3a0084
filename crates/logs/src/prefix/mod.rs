//! What launchers, frameworks and log collectors put before a line. Prefixes stack.

mod stamps;

use regex::{Captures, Regex};

use wavetrap_model::Stamp;

use crate::{Level, Speaker, pattern};
use stamps::{
    bracketed_time, clock_time, iso_time, level_and_time, logger, named_time, pytorch_stamp,
    workflow_step,
};

/// What the prefixes of a line say.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub speaker: Speaker,
    pub time: Option<Stamp>,
    pub level: Level,
    pub logger: Option<u32>,
}

/// Splits a line into the parts of its writers: usually one, but a rank's message can start in
/// the middle of another's progress bar.
pub fn split(line: &str, of_file: &Speaker, visit: &mut impl FnMut(&str, &Origin)) {
    let outer = || Origin { speaker: of_file.clone(), ..Origin::default() };
    let mut origin = outer();
    let mut rest = line;
    let mut text = String::new();
    loop {
        rest = strip(rest, &mut origin);
        let Some(at) = inner_tag(rest) else { break };
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let mut next = Origin { time: origin.time, ..outer() };
        next.speaker.task = origin.speaker.task;
        let after_tag = rank_tag(rest, &mut next).or_else(|| output_tag(rest, &mut next));
        // mpirun tags each write, so one writer's line can hold its own tag again.
        let same_writer = !rest.starts_with("[rank") && next.speaker.task == origin.speaker.task;
        rest = after_tag.unwrap_or_default();
        if !same_writer {
            visit(&text, &origin);
            text.clear();
            origin = next;
        }
    }
    if text.is_empty() {
        visit(rest, &origin);
    } else {
        visit(&(text + rest), &origin);
    }
}

/// Whether a line starts with a prefix that could not be the rest of a broken line.
pub fn starts_a_line(line: &str) -> bool {
    let mut origin = Origin::default();
    let text = strip(without_step(line), &mut origin);
    line.len() - text.len() > 6 || (origin.speaker.task.is_some() && text.len() > 20)
}

/// A line without Markdown's quoting and a CI service's stamp, which say nothing of its writer.
pub fn unquoted(mut line: &str) -> &str {
    let origin = &mut Origin::default();
    while let Some(rest) = quotation(line)
        .or_else(|| iso_time(line, origin))
        .or_else(|| bracketed_time(line.starts_with('[').then_some(line)?, origin))
        .or_else(|| clock_time(line))
        .or_else(|| workflow_step(line))
    {
        line = rest;
    }
    line
}

fn inner_tag(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let ends_a_tag = |at: usize| matches!(bytes.get(at + 1), Some(b':' | b'<'));
    memchr::memchr_iter(b']', bytes).any(ends_a_tag).then_some(())?;
    memchr::memchr_iter(b'[', bytes).find(|at| {
        let (tag, origin) = (&text[*at..], &mut Origin::default());
        rank_tag(tag, origin).or_else(|| output_tag(tag, origin)).is_some()
    })
}

/// Without the job and the step that `gh run view --log` puts first. [`split`] does not look for them.
pub fn without_step(line: &str) -> &str {
    workflow_step(line).unwrap_or(line)
}

fn strip<'a>(line: &'a str, origin: &mut Origin) -> &'a str {
    let mut text = line.trim_start_matches(['\0', '\u{feff}']);
    while let Some(rest) = strip_one(text, origin) {
        text = rest;
    }
    text
}

/// The first character rules out most prefixes, which keeps this cheap enough for every line.
fn strip_one<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    match text.as_bytes().first()? {
        b'[' => rank_tag(text, origin)
            .or_else(|| output_tag(text, origin))
            .or_else(|| hydra_label(text, origin))
            .or_else(|| pytorch_stamp(text, origin))
            .or_else(|| host_and_pid(text, origin))
            .or_else(|| pod(text, origin))
            .or_else(|| bracketed_time(text, origin))
            .or_else(|| clock_time(text)),
        b'0'..=b'9' => task_label(text, origin)
            .or_else(|| iso_time(text, origin))
            .or_else(|| logger(text, origin))
            .or_else(|| clock_time(text))
            .or_else(|| parallel_shell(text, origin)),
        b' ' => task_label(text, origin).or_else(|| gutter(text)),
        b'|' => gutter(text),
        b'(' => actor(text, origin),
        b'>' => quotation(text),
        b'A'..=b'Z' => level_and_time(text, origin).or_else(|| named_time(text, origin)),
        b'a'..=b'z' => parallel_shell(text, origin),
        _ => None,
    }
}

/// Matches a pattern that is anchored at the start, and gives what follows it.
fn take<'a>(pattern: &Regex, text: &'a str) -> Option<(Captures<'a>, &'a str)> {
    let found = pattern.captures(text)?;
    let rest = &text[found.get(0)?.end()..];
    Some((found, rest))
}

fn leading_number(text: &str) -> Option<(u32, &str)> {
    crate::leading(text).filter(|(number, _)| *number <= wavetrap_model::RankSet::MAX_RANK)
}

fn after_space(text: &str) -> Option<&str> {
    text.strip_prefix(' ').or(Some(text).filter(|text| text.is_empty()))
}

/// What torchrun and TorchX call a job's workers.
const ROLES: [&str; 3] = ["default", "trainer", "worker"];

/// PyTorch's `[rank3]:`, and `[default3]:` from `torchrun --tee`, which is the local rank.
fn rank_tag<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let (slot, rest) = match text.strip_prefix("[rank") {
        Some(rest) => (&mut origin.speaker.rank, rest),
        None => (
            &mut origin.speaker.local_rank,
            ROLES.iter().find_map(|role| text[1..].strip_prefix(role))?,
        ),
    };
    let (rank, rest) = leading_number(rest)?;
    let rest = rest.strip_prefix("]:")?;
    *slot = Some(rank);
    Some(if text.starts_with("[rank") { rest.strip_prefix(' ').unwrap_or(rest) } else { rest })
}

/// `[1,3]<stderr>:` from `mpirun --tag-output`.
fn output_tag<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let end = memchr::memchr(b']', text.as_bytes()).filter(|end| *end < 80)?;
    let after = text[end..].strip_prefix("]<std")?;
    let rest = ["err>:", "out>:", "diag>:"].iter().find_map(|end| after.strip_prefix(end))?;
    // Horovod's is `[3]`, and SageMaker's `[1,mpirank:3,algo-1]`.
    let tag = &text[1..end];
    let (job, rank) = tag.split_once(",mpirank:").or(tag.rsplit_once(',')).unwrap_or(("", tag));
    if job.contains('[') {
        return None;
    }
    origin.speaker.task = Some(leading_number(rank)?.0);
    // Any host so far is that of mpirun.
    origin.speaker.host = None;
    Some(rest)
}

/// `3: ` from `srun --label`, which pads it, and from `flux run --label-io`.
fn task_label<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let digits = unindented(text);
    let (task, rest) = leading_number(digits).filter(|_| text.len() - digits.len() < 7)?;
    let rest = after_space(rest.strip_prefix(':')?)?;
    // Inside a rank's own line, this is the program's numbering of something else.
    if origin.speaker.rank.is_some() && origin.speaker.task.is_some() {
        return None;
    }
    origin.speaker.task = Some(task);
    Some(rest)
}

/// `[3] ` from `mpiexec -prepend-rank`. Numbered frames, Julia's pid and a shell's job reports look alike.
fn hydra_label<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let (task, rest) = leading_number(&text[1..]).filter(|_| origin.speaker.pid.is_none())?;
    let rest = after_space(rest.strip_prefix(']')?)?;
    let is_other = rest.starts_with("0x") && !pattern!(r"^\w+ is ").is_match(rest)
        || rest.starts_with("finished collective")
        || (rest.starts_with("signal ") && rest.contains("): "))
        || pattern!(r"^ +(?:[-+] +)?[0-9]{3,} [a-zA-Z]").is_match(rest);
    if is_other || origin.speaker.task.is_some() {
        return None;
    }
    origin.speaker.task = Some(task);
    Some(rest)
}

/// Open MPI's `[host:01234] `, and UCX's, which adds thread numbers.
fn host_and_pid<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    const SOURCE_ENDINGS: [&str; 7] = [".c", ".cc", ".cpp", ".cu", ".h", ".py", ".rs"];
    let end = text.bytes().take(300).position(|byte| byte == b']')?;
    let (host, numbers) = text[1..end].split_once(':')?;
    let (pid, threads) = leading_number(numbers)?;
    let is_host = host.starts_with(|first: char| first.is_ascii_alphabetic())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && !SOURCE_ENDINGS.iter().any(|ending| host.ends_with(ending));
    let is_pid = match threads.trim_start() {
        "" => numbers.len() >= 5,
        threads => threads.starts_with(':') && !threads.contains('.'),
    };
    let rest = after_space(&text[end + 1..]).filter(|_| is_host && is_pid)?;
    origin.speaker.host = Some(host.to_owned());
    // Open MPI 5 writes 00000 where it does not know.
    origin.speaker.pid = Some(pid).filter(|pid| *pid != 0);
    Some(rest)
}

/// `[pod/name/container] ` from `kubectl logs --prefix`. A launcher's pod prints for all the others.
fn pod<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let (inside, rest) = text.strip_prefix("[pod/")?.split_once(']')?;
    let name =
        inside.split('/').next().filter(|name| !name.is_empty() && !name.contains("launcher"));
    let rest = after_space(rest)?;
    origin.speaker.host = name.map(str::to_owned);
    Some(rest)
}

/// `> ` and `>> ` from Markdown and mail.
pub fn quotation(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('>')?;
    after_space(rest.strip_prefix('>').unwrap_or(rest))
}

/// Ray's and vLLM's `(Name pid=123, ip=10.0.0.1) `.
fn actor<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let at = text.get(..text.floor_char_boundary(160))?.find("pid=")?;
    let (pid, after) = leading_number(&text[at + 4..])?;
    let (address, rest) = after.split_once(')')?;
    let address = Some(address).filter(|address| !address.is_empty());
    let address =
        address.map(|address| address.strip_prefix(", ip=").ok_or(())).transpose().ok()?;
    let rest = after_space(rest)?;
    let name = text[1..at].trim_end_matches([' ', ',']);
    let speaker = &mut origin.speaker;
    speaker.pid = Some(pid);
    speaker.name = Some(name.to_owned()).filter(|name| !name.is_empty());
    speaker.host = address.map(str::to_owned).or(speaker.host.take());
    let rank = name.split_once("rank=").and_then(|(_, rank)| leading_number(rank)).map(|it| it.0);
    // SkyPilot's `(worker1, rank=1, pid=7)` counts nodes.
    let slot = if name.contains(", rank=") { &mut speaker.task } else { &mut speaker.rank };
    *slot = rank.or_else(|| worker_rank(name.strip_prefix("Worker_")?)).or(*slot);
    Some(rest)
}

/// From vLLM's `DP0_TP2` and SGLang's `DP5 TP5 EP5`. With several stages or replicas, each has its
/// own `TP0`, and then only the name picks out the worker.
fn worker_rank(name: &str) -> Option<u32> {
    let axis = |axis| name.split([' ', '_']).find_map(|it| it.strip_prefix(axis)?.parse().ok());
    let (replica, tensor): (u32, Option<u32>) = (axis("DP").unwrap_or(0), axis("TP"));
    match (axis("PP").unwrap_or(0), tensor) {
        (stage, None) if replica == 0 => axis("PP").map(|_| stage),
        (1.., _) => None,
        // vLLM numbers its experts over all replicas, and SGLang its tensor shards.
        _ if name.contains('_') && replica > 0 => axis("EP"),
        _ => tensor.filter(|tensor| *tensor >= replica),
    }
}

/// `node1: ` from pdsh. Programs name themselves the same way, so a rank's tag must follow.
fn parallel_shell<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    let (host, rest) = text.split_at(text.bytes().take_while(is_name).count());
    if let Some(rest) = rest.strip_prefix(' ').and_then(gutter).filter(|_| is_service(host)) {
        return Some(rest);
    }
    let rest = rest.strip_prefix(": ").filter(|rest| rest.starts_with("[rank"))?;
    origin.speaker.host = Some(host.to_owned());
    Some(rest)
}

/// Docker Compose writes `name-1  | ` before a service's lines.
fn is_service(name: &str) -> bool {
    name.rsplit_once(['-', '_']).is_some_and(|(_, copy)| copy.parse::<u16>().is_ok())
}

/// `  | ` from CI runners.
fn gutter(text: &str) -> Option<&str> {
    after_space(unindented(text).strip_prefix('|')?)
}

fn unindented(text: &str) -> &str {
    &text[text.bytes().take_while(|byte| *byte == b' ').count()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> Vec<(String, Speaker)> {
        let mut parts = Vec::new();
        split(line, &Speaker::default(), &mut |text, origin| {
            parts.push((text.to_owned(), origin.speaker.clone()));
        });
        parts
    }

    #[test]
    fn stacked_prefixes_each_keep_their_meaning() {
        let line =
            "> 2026-01-02T03:04:05.0Z  1: [default3]:[rank11]:[E129 10:00:00.1 a.cpp:6] text";
        let [(text, speaker)] = &parts(line)[..] else { panic!() };
        assert_eq!(text, "text");
        assert_eq!((speaker.task, speaker.local_rank, speaker.rank), (Some(1), Some(3), Some(11)));
    }

    #[test]
    fn a_rank_can_start_inside_a_progress_bar() {
        let parts = parts("55%|###  | 18/32 [14:01<11:41][rank4]: boom");
        assert_eq!((parts[0].1.rank, &*parts[1].0, parts[1].1.rank), (None, "boom", Some(4)));
    }

    #[test]
    fn a_writers_own_tag_inside_its_line_is_dropped() {
        assert_eq!(parts("[1,1]<stderr>:by thread T2[1,1]<stderr>::")[0].0, "by thread T2:");
        assert_eq!(parts("[1,1]<stderr>:a[1,2]<stderr>:b")[1].1.task, Some(2));
    }

    #[test]
    fn hosts_and_pids_are_read() {
        for (line, host, pid) in [
            ("[node2:04257] text", Some("node2"), Some(4257)),
            ("[1613401128.440695] [nid01:118  :0] text", Some("nid01"), Some(118)),
            (
                "(W pid=40, ip=192.0.2.7) ERROR 12-03 08:30:02 [a.py:8] text",
                Some("192.0.2.7"),
                Some(40),
            ),
            ("May 15 08:57:29 node0 swap[80783]: [ 12.500000] text", Some("node0"), None),
        ] {
            let (text, speaker) = parts(line).remove(0);
            assert_eq!(
                (&*text, speaker.host.as_deref(), speaker.pid),
                ("text", host, pid),
                "{line}"
            );
        }
    }

    #[test]
    fn look_alikes_are_left_alone() {
        for line in [
            "[stream.cc:11190] text",
            "[06:43:15.209195] coredump: x",
            "[10] 0x600000036718 f",
            "[1]    1799919 IOT instruction",
            "python3: a.c:1: f: Assertion",
            "12:30:01 step",
        ] {
            assert_eq!(parts(line), [(line.to_owned(), Speaker::default())]);
        }
    }
}
