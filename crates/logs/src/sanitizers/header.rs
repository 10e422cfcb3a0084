//! The first line of a report.

use wavetrap_model::{Event, Fields, Frame, HOST, Nature, ProcessId};

use super::report::Report;
use super::{DeviceReports, event, frame};
use crate::{Line, hex, number, pattern, text_of};

/// Each tool that heads its reports with `==PID==ERROR: NAME: `, as its trigger.
const TOOLS: [&str; 7] = [
    "HWAddressSanitizer: ",
    "AddressSanitizer: ",
    "LeakSanitizer: ",
    "MemorySanitizer: ",
    "ThreadSanitizer: ",
    "UndefinedBehaviorSanitizer: ",
    "TypeSanitizer: ",
];
pub const LEAK_TOOL: &str = "LeakSanitizer";
pub const THREAD_TOOL: &str = "ThreadSanitizer";
const UNDEFINED_TOOL: &str = "UndefinedBehaviorSanitizer";
const UNDEFINED: &str = ": runtime error: ";

/// Headings that are sentences, and the names that their tool's summary gives them.
const NAMES: [(&str, &str); 8] = [
    ("attempting double-free", "double-free"),
    ("attempting free on address", "bad-free"),
    ("attempting to call malloc_usable_size", "bad-malloc_usable_size"),
    ("requested allocation size", "allocation-size-too-big"),
    ("allocator is out of memory", "out-of-memory"),
    ("out of memory", "out-of-memory"),
    ("calloc parameters overflow", "calloc-overflow"),
    ("invalid alignment requested", "invalid-allocation-alignment"),
];

/// Words of UBSan's messages, and the check that prints them.
const CHECKS: [(&str, &str); 22] = [
    ("unsigned integer overflow", "unsigned-integer-overflow"),
    ("signed integer overflow", "signed-integer-overflow"),
    ("negation of", "signed-integer-overflow"),
    ("division of", "signed-integer-overflow"),
    ("division by zero", "divide-by-zero"),
    ("shift exponent", "shift-exponent"),
    ("left shift of", "shift-base"),
    ("out of bounds for type", "out-of-bounds-index"),
    ("misaligned address", "misaligned-pointer-use"),
    ("with insufficient space", "insufficient-object-size"),
    ("null pointer passed as", "nonnull-attribute"),
    ("null pointer returned", "returns-nonnull-attribute"),
    ("applying ", "pointer-overflow"),
    ("null pointer", "null-pointer-use"),
    ("overflowed to", "pointer-overflow"),
    ("outside the range of representable", "float-cast-overflow"),
    ("is not a valid value for type", "invalid-value-load"),
    ("does not point to an object of type", "dynamic-type-mismatch"),
    ("through pointer to incorrect function type", "function-type-mismatch"),
    ("implicit conversion", "implicit-conversion"),
    ("variable length array bound", "non-positive-vla-index"),
    ("execution reached", "unreachable"),
];

pub enum Header {
    Report(Box<Report>),
    /// A list of leaks follows.
    Leaks(ProcessId),
}

pub fn triggers() -> impl Iterator<Item = &'static str> {
    TOOLS.into_iter().chain([UNDEFINED])
}

pub fn read(line: &Line<'_>, devices: &[DeviceReports]) -> Option<Header> {
    if line.text.contains(UNDEFINED) {
        return undefined(line).map(|event| Header::Report(Report::new(event)));
    }
    if !line.text.contains("ERROR: ") && !line.text.contains("WARNING: ") {
        return None;
    }
    let found = pattern!(r"(?:==([0-9]+)== ?)?(?:ERROR|WARNING): ([A-Za-z-]+: )>?(.+)")
        .captures(line.text)?;
    let tool = TOOLS.into_iter().find(|tool| *tool == &found[2])?.trim_end_matches(": ");
    let (text, pid) = match found[3].rsplit_once(" (pid=") {
        Some((text, pid)) => (text, pid.trim_end_matches(')').parse().ok()),
        None => (&found[3], number(&found, 1)),
    };
    // Without a pid it is a script or a test that quotes the words.
    let process = ProcessId { pid: Some(pid?), ..line.speaker.clone() };
    if text.starts_with("detected memory leaks") {
        return Some(Header::Leaks(process));
    }
    let device = devices.iter().find_map(|it| Some((it.vendor, text.split_once(it.words)?.1)));
    let name = name(text);
    let nature = match tool {
        THREAD_TOOL if name.starts_with("data-race") => Nature::Race,
        THREAD_TOOL if found.get(1).is_none() => Nature::Survived,
        _ => Nature::Fatal,
    };
    let vendor = device.map_or(HOST, |(vendor, _)| vendor);
    let mut event = Event { process, ..event(line, vendor, tool, nature, &name) };
    let ordinal = device.and_then(|(_, rest)| rest.split(' ').next()?.parse::<u32>().ok());
    event.device = Fields::new().with_known("ordinal", ordinal);
    let after = |words: &[&str]| {
        let rest = words.iter().find_map(|words| Some(text.split_once(words)?.1))?;
        hex(rest.split([' ', ')']).next()?)
    };
    event.pc = after(&["pc 0x"]);
    event.address = after(&["address 0x", " on 0x", "-ed: 0x"]);
    if event.pc.or(event.address).is_none() && text.contains([':', '(']) || text.contains(" vs ") {
        event.message = Some(text.to_owned());
    }
    Some(Header::Report(Report::new(event)))
}

fn name(text: &str) -> String {
    if let Some((_, name)) = NAMES.iter().find(|(start, _)| text.starts_with(start)) {
        return (*name).to_owned();
    }
    let end = [" on ", " (", ":", " 0x"].iter().filter_map(|mark| text.find(mark)).min();
    let words = text[..end.unwrap_or(text.len())].split(' ');
    words
        .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
        .take(8)
        .collect::<Vec<_>>()
        .join("-")
}

fn undefined(line: &Line<'_>) -> Option<Event> {
    let found = pattern!(
        r"(?:([^\s:]+:[0-9]+(?::[0-9]+)?)|(<unknown>|\S+\+0x[0-9a-f]+\)?)): runtime error: (.+)"
    )
    .captures(line.text)?;
    let check = CHECKS.iter().find(|(words, _)| found[3].contains(words)).map(|(_, check)| *check);
    // Go's logger and some interpreters have the same words, but no column.
    let has_column = text_of(&found, 1).is_some_and(|place| place.matches(':').count() == 2);
    let check = check.or(has_column.then_some("undefined-behavior"))?;
    let mut event = event(line, HOST, UNDEFINED_TOOL, Nature::Survived, check);
    event.message = Some(found[3].to_owned());
    if let Some(place) = text_of(&found, 1) {
        let mut frame = Frame::default();
        frame::set_place(&mut frame, place);
        event.frames = [frame].into();
    }
    Some(event)
}

pub fn is_undefined_behaviour(event: &Event) -> bool {
    event
        .tally
        .as_ref()
        .is_some_and(|it| (it.tool, it.nature) == (UNDEFINED_TOOL, Nature::Survived))
}
