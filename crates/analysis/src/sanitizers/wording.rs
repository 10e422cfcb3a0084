//! A sanitizer's bug in a sentence or two.

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Event, Fields, Finding, Frame, HOST, Kind, Nature, Note, Part, RankSet, Role, Value, Witness,
    base_name, counted, note, thousands,
};

use super::{tally, tally_mut};
use crate::Knowledge;
use crate::signature::{is_placed, plain_name};

/// The fields of `details` in JSON.
pub fn details(event: &Event) -> Fields {
    let tally = tally(event);
    let mut details = Fields::new().with("tool", tally.tool).with("reports", tally.reports());
    details.set("incomplete", tally.incomplete >= tally.reports());
    details.set("incomplete_reports", tally.incomplete);
    for (name, (least, greatest)) in &tally.ranges {
        details.set(name, Fields::new().with("min", *least).with("max", *greatest));
    }
    details.complete(&event.details);
    details
}

fn reports(event: &Event) -> u64 {
    event.details.get("reports").and_then(Value::number).unwrap_or(1)
}

pub fn describe(bugs: &mut [Finding], vendors: &dyn Knowledge) {
    let mut at_place: FxHashMap<_, usize> = FxHashMap::default();
    let key = |bug: &Finding| {
        (bug.event.detail.clone(), bug.source.as_ref().and_then(Frame::short_place))
    };
    bugs.iter().for_each(|bug| *at_place.entry(key(bug)).or_default() += 1);
    for bug in bugs {
        bug.summary = summary(bug, at_place[&key(bug)] > 1, vendors);
        let said = std::mem::take(&mut bug.event.notes);
        let sentences = [particulars(&bug.event, vendors), extent(&bug.event), caveat(&bug.event)];
        bug.event.notes = sentences.into_iter().flatten().chain(said).collect();
        let steps = advice(bug, vendors);
        bug.event.next_steps.extend(steps.into_iter().map(Note::from));
    }
}

fn who(bug: &Finding) -> Part {
    let processes = || bug.occurrences.iter().map(|occurrence| &occurrence.process);
    let local_ranks: RankSet = processes().filter_map(|process| process.local_rank).collect();
    Part::own(match bug.occurrence_count {
        _ if !bug.ranks.is_empty() && processes().all(|it| it.rank.is_some()) => {
            bug.ranks.describe("rank")
        }
        count if local_ranks.len() == count => local_ranks.describe("local rank"),
        count @ 2..=4 if bug.ranks.is_empty() && bug.pids.len() as u64 == count => {
            let pids: Vec<String> = bug.pids.iter().map(u32::to_string).collect();
            format!("processes {}", pids.join(", "))
        }
        // Nameless reports may be of one process or of many.
        _ if !processes().any(|it| it.is_known()) => "the program".to_owned(),
        1 if bug.event.process.name.is_none() && bug.pids.len() == 1 => {
            format!("process {}", bug.pids[0])
        }
        _ => return crate::wording::who(bug),
    })
}

fn summary(bug: &Finding, shares_place: bool, vendors: &dyn Knowledge) -> Note {
    let (event, who) = (&bug.event, who(bug));
    let (tally, name) = (tally(event), event.detail.as_deref().unwrap_or_default());
    let deed = match (tally.nature, &event.headline) {
        (Nature::Unchecked, why) => {
            let is_named = bug.occurrences.iter().any(|it| it.process.is_known());
            let whom = if is_named { who } else { Part::own("the run") };
            return note!(
                "sanitizer.unchecked",
                "{tool} did not check {whom}: {why}",
                tool = own(tally.tool),
                whom = part(whom),
                why = note(why.clone())
            );
        }
        (_, Some(headline)) => {
            headline.clone().with("who", Part::own("")).to_string().trim_start().to_owned()
        }
        (Nature::FailedCall | Nature::Aftermath, _) => format!("got {name}"),
        (Nature::Leak, _) => {
            let how = if name == "indirect-leak" { "indirectly leaked" } else { "leaked" };
            // The sizes are those of one report, and a process may have printed several.
            let each = if reports(event) > bug.occurrence_count { " per report" } else { "" };
            let size = bytes(event, "leaked_bytes").map(|size| size + each);
            format!("{how} {}", size.as_deref().unwrap_or("memory"))
        }
        (Nature::Survived, _) if tally.tool.starts_with("Undefined") => {
            format!("had undefined behaviour ({name})")
        }
        _ if ["SEGV", "BUS", "FPE", "ILL", "TRAP"].contains(&name) => format!("got SIG{name}"),
        _ if name.starts_with("invalid-")
            && name.ends_with("-access")
            && event.access.is_some() =>
        {
            let space = name.trim_start_matches("invalid-").trim_end_matches("-access");
            let access = event.access.map_or("access", |it| it.name());
            let is_outside = event
                .message
                .as_deref()
                .is_some_and(|it| it.contains("out of bounds"))
                || ["bytes_after", "bytes_before"].iter().any(|it| tally.ranges.contains_key(it));
            format!(
                "made an invalid {space} {access}{}",
                if is_outside { ", out of bounds," } else { "" }
            )
        }
        _ if name.starts_with("unused-") => format!("left {}", name.replace('-', " ")),
        _ => {
            let has_vowel = name.starts_with(['a', 'e', 'i', 'o', 'u']) && !name.starts_with("use");
            format!("had {} {name}", if has_vowel { "an" } else { "a" })
        }
    };
    let mut users = users(&event.frames, vendors);
    let innermost = users.next();
    let mut place = match (&event.kernel, innermost) {
        (Some(kernel), frame) => {
            let frame =
                frame.filter(|it| it.line.is_none() && it.function.as_ref() == Some(&kernel.name));
            let offset = frame.and_then(|frame| frame.function_offset.or(frame.offset));
            let offset = offset.map_or(String::new(), |offset| format!("+{offset:#x}"));
            format!(" in kernel {}{offset}", short(&kernel.name))
        }
        (None, Some(frame)) if frame.function.is_some() || frame.file.is_none() => {
            format!(" in {}", label(frame))
        }
        _ => String::new(),
    };
    if let Some(caller) = users.next().filter(|_| shares_place && event.kernel.is_none()) {
        place += &format!(" (called from {})", label(caller));
    }
    let cut = if tally.incomplete >= reports(event) { " (incomplete report)" } else { "" };
    note!(
        "sanitizer.bug",
        "{who} {deed}{place}{cut}",
        who = part(who),
        deed = own(deed),
        place = name(place),
        cut = own(cut)
    )
}

fn users<'a>(frames: &'a [Frame], vendors: &'a dyn Knowledge) -> impl Iterator<Item = &'a Frame> {
    frames.iter().filter(|frame| is_placed(frame) && !vendors.is_runtime_frame(frame))
}

fn short(name: &str) -> String {
    if name.len() > 100 { plain_name(name) } else { name.to_owned() }
}

fn label(frame: &Frame) -> String {
    let in_module =
        || Some(format!("{}+{:#x}", base_name(frame.module.as_deref()?), frame.offset?));
    frame
        .function
        .as_deref()
        .map(short)
        .or_else(|| frame.short_place())
        .or_else(in_module)
        .unwrap_or_default()
}

/// `8` or `832-960`.
fn range(event: &Event, quantity: &str) -> Option<String> {
    Some(match *tally(event).ranges.get(quantity)? {
        (least, greatest) if least == greatest => thousands(least),
        (least, greatest) => format!("{}-{}", thousands(least), thousands(greatest)),
    })
}

fn bytes(event: &Event, quantity: &str) -> Option<String> {
    range(event, quantity)
        .map(|range| if range == "1" { "1 byte".to_owned() } else { range + " bytes" })
}

/// `Write of 8 bytes, 0 bytes after a block of 64 bytes; allocated at a.c:9.`
fn particulars(event: &Event, vendors: &dyn Knowledge) -> Option<Note> {
    let variable = event.details.get("variable").map(|name| format!("`{name}`"));
    let size = bytes(event, "region_size").map_or(String::new(), |size| format!(" of {size}"));
    let object = format!("{}{size}", variable.as_deref().unwrap_or("a block"));
    let access = event.access.map(|access| {
        let size = bytes(event, "access_size").map_or(String::new(), |size| format!(" of {size}"));
        match event.address.filter(|_| size.is_empty()) {
            Some(address) => format!("{} at {address:#x}", access.name()),
            None => format!("{}{size}", access.name()),
        }
    });
    let sides = [
        ("bytes_after", "after"),
        ("bytes_before", "before"),
        ("bytes_inside", "into"),
        ("unused_bytes", "unused in"),
    ];
    let sides =
        sides.iter().filter_map(|(name, side)| Some(format!("{} {side}", bytes(event, name)?)));
    let place = match sides.collect::<Vec<_>>().join(" or ") {
        sides if sides.is_empty() => variable.map(|name| format!("in {name}")),
        sides if sides == "0 bytes into" && access.is_none() => Some(object),
        sides => Some(format!("{sides} {object}")),
    };
    let what = [access, place].into_iter().flatten().collect::<Vec<_>>().join(", ");
    let stacks = event.related.iter().filter(|stack| stack.label != "launched_at").map(|stack| {
        let label = stack.label.replace('_', " ");
        match users(&stack.frames, vendors).next() {
            Some(frame) => {
                format!("{label} {}", frame.short_place().unwrap_or_else(|| self::label(frame)))
            }
            None => format!("{label} an unknown place"),
        }
    });
    let parts: Vec<String> =
        Some(what).filter(|what| !what.is_empty()).into_iter().chain(stacks).collect();
    let sentence = parts.join("; ");
    let sentence = sentence.get(..1)?.to_uppercase() + &sentence[1..];
    Some(note!("sanitizer.particulars", "{particulars}.", particulars = name(sentence)))
}

/// `12 reports from AddressSanitizer; thread x 0-63, block x 3.`
fn extent(event: &Event) -> Option<Note> {
    let tally = Some(tally(event)).filter(|_| event.headline.is_none())?;
    let units = [("thread", "threads"), ("block_x", "block x"), ("hazards", "hazards")];
    let units = units.iter().filter(|(name, _)| *name == "hazards" || event.unit_count > 1);
    let units =
        units.filter_map(|(name, words)| Some(format!("; {words} {}", range(event, name)?)));
    Some(note!(
        "sanitizer.extent",
        "{reports} from {tool}{units}.",
        reports = own(counted(reports(event), "report")),
        tool = own(tally.tool),
        units = own(units.collect::<String>())
    ))
}

fn caveat(event: &Event) -> Option<Note> {
    let tally = tally(event);
    Some(match tally.incomplete {
        0 if tally.nature == Nature::Aftermath => {
            "The call only returned this error: it is that of a kernel launched earlier.".into()
        }
        0 => return None,
        cut if cut >= reports(event) => {
            "The report was cut short, or mixed with another's, so some of it is missing.".into()
        }
        cut => note!(
            "sanitizer.some-cut",
            "Of these, {cut} came cut short or mixed, and matched by the place alone.",
            cut = own(cut)
        ),
    })
}

fn advice(bug: &Finding, vendors: &dyn Knowledge) -> Vec<&'static str> {
    let (event, tally) = (&bug.event, tally(&bug.event));
    let is_llvms = tally.tool.ends_with("Sanitizer");
    let innermost = users(&event.frames, vendors).next().filter(|frame| frame.file.is_none());
    let is_untagged =
        bug.ranks.is_empty() && bug.occurrence_count > 1 || event.inferred.contains(&"pids");
    let steps = [
        (
            tally.incomplete > 0 && is_llvms && event.vendor == Some(HOST),
            "for whole reports, add log_path=FILE:exitcode=0 to the tool's options, such as ASAN_OPTIONS: the launcher then ends no rank early",
        ),
        (
            innermost.is_some_and(|frame| frame.module.is_some()),
            "for source lines, build with -g, and give the program beside the log or its folder with --search-path",
        ),
        (
            is_untagged,
            "to learn the ranks, label the output: `srun --label`, `mpirun --tag-output` or `flux run --label-io`",
        ),
        (
            tally.tool.starts_with("Undefined") && event.frames.len() <= 1,
            "for stacks, set UBSAN_OPTIONS=print_stacktrace=1",
        ),
        (
            innermost.is_some() && event.kernel.is_some(),
            "for source lines, build the kernel with line information: -lineinfo for nvcc, -g for others",
        ),
    ];
    steps.into_iter().filter_map(|(holds, step)| holds.then_some(step)).collect()
}

/// The one note for all that runtimes leak, and for the calls that they mean to fail.
pub fn noise(mut all: Finding) -> Finding {
    let (count, tool) = (reports(&all.event), tally(&all.event).tool);
    let mut event = Event::new(Kind::Notice, Witness::Remark);
    event.details = Fields::new().with("tool", tool).with("reports", count);
    event.detail = Some("runtime-noise".to_owned());
    event.evidence = std::mem::take(&mut all.event.evidence);
    if tally_mut(&mut all.event).tool == "LeakSanitizer" {
        event.note("Their stacks end in a library. If it allocates for the program, fast_unwind_on_malloc=0 in LSAN_OPTIONS shows the caller.");
    }
    Finding {
        role: Role::Note,
        summary: note!(
            "sanitizer.noise",
            "left out: {reports} of leaks or failed calls inside MPI and other runtimes",
            reports = own(counted(count, "report"))
        ),
        source: None,
        signature: String::new(),
        event,
        ..all
    }
}
