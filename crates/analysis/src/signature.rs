//! What makes two failures the same bug, on any run, rank or node.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use sha2::{Digest, Sha256};
use wavetrap_model::{Event, Frame, Kind, Nature, Tally, Witness, base_name};

use crate::Knowledge;

/// Users store signatures. Any change to [`recipe`] needs a new version.
const VERSION: u32 = 1;
const MOST_PLACES: usize = 8;

pub fn of(event: &Event, vendors: &dyn Knowledge) -> String {
    let digest = Sha256::digest(recipe(event, vendors));
    let digits: String = digest[..5].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{VERSION}-{digits}")
}

/// Whether a stored signature was made by this recipe.
pub fn is_current(signature: &str) -> bool {
    signature.split_once('-').is_some_and(|(version, _)| version == VERSION.to_string())
}

/// The kind and the place. Only where there is no place do the failure's words count.
pub fn recipe(event: &Event, vendors: &dyn Knowledge) -> String {
    recipe_with(event, vendors, Recursion::Kept)
}

/// What a sanitizer's reports of one bug share, at whatever depth of a recursion each was.
pub fn recipe_at_any_depth(event: &Event, vendors: &dyn Knowledge) -> String {
    recipe_with(event, vendors, Recursion::Folded)
}

#[derive(Clone, Copy, PartialEq)]
enum Recursion {
    Kept,
    Folded,
}

fn recipe_with(event: &Event, vendors: &dyn Knowledge, recursion: Recursion) -> String {
    let mut parts = vec![event.kind.name().to_owned()];
    if matches!(event.witness, Witness::Waited | Witness::PeerLost) {
        parts.extend(event.collective.as_ref().and_then(|collective| collective.operation.clone()));
        return parts.join("\n");
    }
    parts.extend(event.vendor.map(str::to_owned));
    // Memory runs out wherever the next allocation happens to be.
    if event.kind == Kind::OutOfMemory {
        return parts.join("\n");
    }
    parts.extend(event.kernel.as_ref().map(|kernel| plain_name(&kernel.name)));
    if let Some(tally) = &event.tally {
        parts.extend(of_sanitizer(event, tally, vendors, recursion));
        return parts.join("\n");
    }
    let mut users = event.frames.iter().filter(|frame| !vendors.is_runtime_frame(frame));
    // Interleaved stacks cannot be trusted down to the line.
    let places: Vec<String> = if event.inferred.contains(&"frames") && !event.on_device() {
        users.find_map(|frame| frame.function.clone()).into_iter().collect()
    } else {
        vendors.source(&event.frames).or(users.next()).map(place).into_iter().collect()
    };
    if places.is_empty() || event.kind == Kind::Exception {
        parts.extend(event.detail.clone());
    }
    if places.is_empty() {
        let words = [event.message.clone(), frozen_headline(event)].into_iter().flatten();
        parts.extend(words.map(|words| without_numbers(&words)));
    }
    parts.extend(places);
    parts.join("\n")
}

/// A headline as recipe 1 words it, whatever it says today. The table never changes.
fn frozen_headline(event: &Event) -> Option<String> {
    let headline = event.headline.as_ref()?;
    let mut rows = include_str!("recipe-1.tsv").lines().filter_map(|row| row.split_once('\t'));
    let (_, wording) = rows.find(|(id, _)| headline.is(id))?;
    Some(headline.clone().reworded(wording).to_string())
}

/// The tool, its name for the bug, the kind of access, and the user's frames.
fn of_sanitizer(
    event: &Event,
    tally: &Tally,
    vendors: &dyn Knowledge,
    recursion: Recursion,
) -> Vec<String> {
    // Without a line, only its offset tells one of a kernel's accesses from the next.
    let place = |frame: &Frame| match frame.function_offset.or(frame.offset) {
        Some(offset) if event.kernel.is_some() && frame.line.is_none() => {
            format!("{}+{offset:x}", place(frame))
        }
        _ => place(frame),
    };
    let stack = |frames: &[Frame]| {
        let placed = frames.iter().filter(|frame| is_placed(frame));
        let has_users = placed.clone().any(|frame| !vendors.is_runtime_frame(frame));
        let telling = placed.filter(|frame| !has_users || !vendors.is_runtime_frame(frame));
        let places = telling.map(place);
        match recursion {
            Recursion::Kept => places.take(MOST_PLACES).collect(),
            Recursion::Folded if event.detail.as_deref() == Some("stack-overflow") => cycle(places),
            Recursion::Folded => distinct(places),
        }
        .join(" ")
    };
    let mut parts = vec![stack(&event.frames)];
    match tally.nature {
        // Either access may come first, and a block may be leaked directly or through another.
        Nature::Race => {
            let other = event.related.iter().find(|stack| stack.label == "other_access_at");
            parts.extend(other.map(|other| stack(&other.frames)));
            parts.sort();
            parts.push("race".to_owned());
        }
        Nature::Leak => parts.push("leak".to_owned()),
        Nature::Unchecked => parts.extend(event.headline.as_ref().map(|it| it.id().to_owned())),
        _ => {
            parts.extend(event.detail.clone());
            parts.extend(event.access.map(|access| access.name().to_owned()));
        }
    }
    if event.frames.is_empty() {
        parts.extend(event.pc.map(|pc| format!("{:x}", pc & 0xfff)));
    }
    parts.push(tally.tool.to_owned());
    parts
}

fn distinct(places: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = FxHashSet::default();
    places.filter(|place| seen.insert(place.clone())).take(MOST_PLACES).collect()
}

/// The calls of an endless recursion. In which of them the stack runs out is chance.
fn cycle(places: impl Iterator<Item = String>) -> Vec<String> {
    let (places, mut seen): (Vec<String>, _) = (places.collect(), FxHashSet::default());
    let repeated: BTreeSet<&String> = places.iter().filter(|place| !seen.insert(*place)).collect();
    match repeated.is_empty() {
        true => distinct(places.iter().cloned()),
        false => repeated.into_iter().cloned().collect(),
    }
}

/// A library that was unloaded leaves frames with nothing but an address.
pub fn is_placed(frame: &Frame) -> bool {
    frame.function.is_some() || frame.file.is_some() || frame.module.is_some()
}

/// A name without its template arguments, which each tool spells its own way.
pub fn plain_name(name: &str) -> String {
    name.split(['<', '(']).find(|part| !part.is_empty()).unwrap_or(name).to_owned()
}

fn place(frame: &Frame) -> String {
    match (frame.line, &frame.function, &frame.module) {
        (Some(_), ..) => frame.short_place().unwrap_or_default(),
        (None, Some(function), _) => plain_name(function),
        (None, None, Some(module)) => format!("{}+{:x?}", base_name(module), frame.offset),
        (None, None, None) => String::new(),
    }
}

/// Drops every word with a digit in it: sizes, addresses, pids and ranks differ between runs.
fn without_numbers(text: &str) -> String {
    let words = text.split(|character: char| !character.is_alphanumeric());
    let words =
        words.filter(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()));
    words.take(24).collect::<Vec<_>>().join(" ")
}
