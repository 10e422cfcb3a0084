//! Says in a sentence which parts of a finding were reasoned to, and not read.

use wavetrap_model::{Event, Finding, Kind};

pub fn sentence(finding: &Finding) -> Option<String> {
    let event = &finding.event;
    // A remark on one look at a job does not say that it is stuck.
    let is_claimed = |field: &&&str| **field != "kind" || finding.is_failure();
    let mut parts: Vec<&str> = Vec::new();
    for part in event.inferred.iter().filter(is_claimed).map(|field| in_words(field, event)) {
        parts.extend((!parts.contains(&part)).then_some(part));
    }
    let last = parts.pop()?;
    let (list, it) = match &parts[..] {
        [] => (last.to_owned(), "that"),
        others => (format!("{} or {last}", others.join(", ")), "those"),
    };
    Some(format!("The evidence does not state {list}; we inferred {it}."))
}

fn in_words(field: &str, event: &Event) -> &'static str {
    match field {
        "kind" if [Kind::Hang, Kind::Deadlock].contains(&event.kind) => "that it is stuck",
        "kind" | "detail" => "what sort of failure it is",
        "ranks" => "which rank is at fault",
        "waiting_ranks" => "which ranks only wait",
        "role" => "that this is the cause",
        "pids" => "which process it was",
        "hosts" => "which node it was",
        "device" => "which device it was",
        "units" | "unit_count" => "which threads or cores it was",
        "kernel" => "which kernel it was",
        "message" => "that this message is the reason",
        "frames" | "related_stacks" => "which calls led there",
        "source" => "the source line",
        "pc" => "the exact instruction",
        "address" => "the address",
        "access" => "whether it read or wrote",
        "hardware" => "that the hardware is at fault",
        _ => "every detail",
    }
}
