//! What makes two failures the same bug, on any run, rank or node.

use sha2::{Digest, Sha256};
use wavetrap_model::{Event, Frame, Kind, Witness, base_name};

use crate::Knowledge;

/// Users store signatures. Any change to [`recipe`] needs a new version.
const VERSION: u32 = 1;

pub fn of(event: &Event, vendors: &dyn Knowledge) -> String {
    let digest = Sha256::digest(recipe(event, vendors));
    let digits: String = digest[..5].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{VERSION}-{digits}")
}

/// The kind and the place. Only where there is no place do the failure's words count.
pub fn recipe(event: &Event, vendors: &dyn Knowledge) -> String {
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
    let mut users = event.frames.iter().filter(|frame| !vendors.is_runtime_frame(frame));
    let places: Vec<String> = match event.kind {
        Kind::Sanitizer => users.take(8).map(place).collect(),
        // Interleaved stacks cannot be trusted down to the line.
        _ if event.inferred.contains(&"frames") && !event.on_device() => {
            users.find_map(|frame| frame.function.clone()).into_iter().collect()
        }
        _ => vendors.source(&event.frames).or(users.next()).map(place).into_iter().collect(),
    };
    if places.is_empty() || matches!(event.kind, Kind::Exception | Kind::Sanitizer) {
        parts.extend(event.detail.clone());
    }
    if event.kind == Kind::Sanitizer {
        parts.extend(event.access.map(|access| access.name().to_owned()));
    } else if places.is_empty() {
        let words = [&event.message, &event.predicate].into_iter().flatten();
        parts.extend(words.map(|words| without_numbers(words)));
    }
    parts.extend(places);
    parts.join("\n")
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
