//! The prefixes that tell the time.

use wavetrap_model::Stamp;

use super::{Origin, after_space, leading_number, take, worker_rank};
use crate::{Level, pattern, text_of, time};

/// By the first letter of its name.
fn level(name: &str) -> Level {
    match name.as_bytes().first() {
        Some(b'I') => Level::Info,
        Some(b'W' | b'D' | b'V') => Level::Warning,
        Some(b'E' | b'C') => Level::Error,
        Some(b'F') => Level::Fatal,
        _ => Level::Unmarked,
    }
}

/// `[E1023 07:17:14.560383507 File.cpp:616] `. The date is not padded, and old builds have no time.
pub fn pytorch_stamp<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let inside = text[1..].strip_prefix(['I', 'W', 'E', 'F'])?;
    let (stamp, rest) = crate::around!(inside, "] ")?;
    let first_space = stamp.bytes().position(|byte| byte == b' ')?;
    let (date, after_date) = (&stamp[..first_space], &stamp[first_space + 1..]);
    let colon = after_date.bytes().rposition(|byte| matches!(byte, b':' | b' '))?;
    leading_number(after_date[colon..].strip_prefix(':')?)?;
    let clock = memchr::memchr(b' ', after_date.as_bytes()).map(|end| &after_date[..end]);
    if date.len() > 4 || !date.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    if let (Some(clock), Some(month)) = (clock, date.len().checked_sub(2)) {
        origin.time = time::stamp(None, &date[..month], &date[month..], clock).or(origin.time);
    }
    origin.level = level(&text[1..]);
    Some(rest)
}

/// `2026-01-02 03:04:05,678 `, and the name and level that Python's loggers often add.
pub fn logger<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    if text.as_bytes().get(10) != Some(&b' ') || text.as_bytes()[4] != b'-' {
        return None;
    }
    let rest = after_space(time::after_fraction(text.get(19..)?))?;
    origin.time = Some(time::iso(text)?);
    let named = pattern!(r"^- (?:[^ ]+ - )?(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) -(?: |$)");
    let Some(named) = rest.starts_with('-').then(|| named.find(rest)).flatten() else {
        origin.level = Level::Unmarked;
        return Some(rest);
    };
    let name = named.as_str().trim_end_matches([' ', '-']).rsplit(' ').next();
    origin.level = name.map_or(origin.level, level);
    Some(&rest[named.end()..])
}

/// dmesg's two stamps, UCX's, and SGLang's, which names the worker.
pub fn bracketed_time<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let end = text.bytes().take(48).position(|byte| byte == b']')?;
    let (stamp, rest) = (text[1..end].trim_start(), after_space(&text[end + 1..])?);
    if stamp.contains('.') && stamp.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        // The kernel counts from its start, and UCX from 1970.
        match stamp.parse::<f64>() {
            Ok(seconds @ 1e9..) => origin.time = Stamp::from_unix(seconds),
            _ => origin.level = Level::System,
        }
        return Some(rest);
    }
    if stamp.as_bytes().get(4) == Some(&b'-') {
        let worker = stamp.get(19..)?.split_once(' ').map(|(_, worker)| worker);
        let is_axis =
            |it: &str| it.starts_with(char::is_uppercase) && it.ends_with(char::is_numeric);
        worker.is_none_or(|it| it.split(' ').all(is_axis)).then_some(())?;
        origin.time = Some(time::iso(stamp)?);
        if let Some(worker) = worker {
            origin.speaker.name = Some(worker.to_owned());
            origin.speaker.rank = origin.speaker.rank.or(worker_rank(worker));
        }
    } else {
        let dated = pattern!(r"^[A-Z][a-z]{2} ([A-Z][a-z]{2}) +([0-9]+) ([0-9:]{8}) ([0-9]{4})$");
        let found = dated.captures(stamp)?;
        origin.time = time::stamp(text_of(&found, 4), &found[1], &found[2], &found[3]);
        origin.level = Level::System;
    }
    Some(rest)
}

/// The stamps of CI services and container runtimes, and the journal's ISO form.
pub fn iso_time<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    if text.as_bytes().get(10) != Some(&b'T') || text.as_bytes()[4] != b'-' {
        return None;
    }
    let (stamp, rest) = text.split_once(' ').unwrap_or((text, ""));
    origin.time = Some(time::iso(stamp)?);
    let streams = ["stdout F", "stderr F", "stdout P", "stderr P"];
    let container = streams.iter().find_map(|stream| after_space(rest.strip_prefix(stream)?));
    // GitLab numbers its streams: `01O `, `01E+`.
    let container = container.or_else(|| match rest.as_bytes() {
        [b'0', b'0'..=b'9', b'O' | b'E', b' ' | b'+', ..] | [b'0', b'0'..=b'9', b'O' | b'E'] => {
            Some(rest.get(4..).unwrap_or(""))
        }
        _ => None,
    });
    let is_journal = !stamp.ends_with('Z');
    Some(container.or_else(|| journal_unit(rest, origin).filter(|_| is_journal)).unwrap_or(rest))
}

/// Jenkins's `03:04:05  `, and `[03:04:05] ` from other CI services. They have no date.
pub fn clock_time(text: &str) -> Option<&str> {
    let (inner, end) = text.strip_prefix('[').map_or((text, "  "), |inner| (inner, "] "));
    let (clock, rest) = inner.split_at_checked(8)?;
    let is_clock =
        |(at, byte): (usize, u8)| if at % 3 == 2 { byte == b':' } else { byte.is_ascii_digit() };
    clock.bytes().enumerate().all(is_clock).then_some(())?;
    rest.strip_prefix(end).or((rest == end.trim_end()).then_some(""))
}

/// `gh run view --log` puts the job and the step, each with a tab, before the time.
pub fn workflow_step(text: &str) -> Option<&str> {
    let mut tabs = memchr::memchr_iter(b'\t', &text.as_bytes()[..text.len().min(400)]);
    let rest = text[tabs.nth(1)? + 1..].trim_start_matches('\u{feff}');
    let is_one_line = !text[..text.len() - rest.len()].contains('\n');
    iso_time(rest, &mut Origin::default()).filter(|_| is_one_line).map(|_| rest)
}

/// The journal's `May 15 08:57:29 `, and the stamp of `mpirun --timestamp-output`.
pub fn named_time<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    if text.as_bytes().get(3) != Some(&b' ') {
        return None;
    }
    let stamp = pattern!(r"^([A-Z][a-z]{2} )?([A-Z][a-z]{2}) +([0-9]+) ([0-9:]{8})[0-9.]* ");
    let (found, rest) = take(stamp, text)?;
    let year = found.get(1).and(rest.get(..4));
    let rest = match found.get(1) {
        Some(_) => {
            let after_year = rest.get(4..)?;
            let streams = ["<stdout>:", "<stderr>:"];
            let untagged = streams.iter().find_map(|stream| after_year.strip_prefix(stream));
            untagged.or(Some(after_year).filter(|tag| tag.starts_with('[')))?
        }
        None => journal_unit(rest, origin)?,
    };
    origin.time = time::stamp(year, &found[2], &found[3], &found[4]);
    Some(rest)
}

/// `node0 unit[123]: `. The pid is whoever holds the unit's output, which need not be the writer.
fn journal_unit<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let unit = pattern!(r"^([A-Za-z0-9._-]+) (?:kernel|[A-Za-z0-9._/@-]+\[[0-9]+\]):(?: |$)");
    let (found, rest) = take(unit, text)?;
    origin.speaker.host = Some(found[1].to_owned());
    origin.level = Level::System;
    Some(rest)
}

/// torchrun's `W1023 07:21:31.612000 955787 file.py:793] `, and vLLM's `ERROR 12-03 08:30:02 [f.py:1] `.
pub fn level_and_time<'a>(text: &'a str, origin: &mut Origin) -> Option<&'a str> {
    let length = text.bytes().take_while(u8::is_ascii_uppercase).count();
    let after = &text[length..];
    let (month, day, clock) = match after.as_bytes() {
        [b' ', _, _, b'-', _, _, b' ', ..] => (after.get(1..3)?, after.get(4..6)?, after.get(7..)?),
        [_, _, _, _, b' ', ..] if length == 1 => {
            (after.get(..2)?, after.get(2..4)?, after.get(5..)?)
        }
        _ => return None,
    };
    let stamp = time::stamp(None, month, day, clock)?;
    let (place, rest) = clock.split_once(']')?;
    leading_number(place.rsplit_once(':')?.1)?;
    (origin.time, origin.level) = (Some(stamp), level(text));
    origin.logger = place.split_whitespace().nth(1).and_then(|pid| pid.parse().ok());
    after_space(rest)
}
