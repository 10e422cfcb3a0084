//! The causes as SARIF 2.1.0, for code scanning in CI.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use wavetrap_model::{Finding, Frame, Kind, Nature, Report, Role, Value};

/// `root` is the checkout: files under it are named relative to it, as code scanning needs.
pub fn sarif(report: &Report, root: &Path) -> Json {
    let findings: Vec<&Finding> = report.findings.iter().filter(|it| is_result(it)).collect();
    let mut rules: Vec<String> = findings.iter().map(|finding| rule(finding)).collect();
    rules.sort();
    rules.dedup();
    let describe =
        |id: &String| json!({"id": id, "shortDescription": {"text": id.replace('/', ": ")}});
    let notifications: Vec<Json> = (report.findings.iter().filter(|finding| is_unchecked(finding)))
        .map(|finding| json!({"level": "error", "message": {"text": finding.summary.to_string()}}))
        .collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "wavetrap",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": rules.iter().map(describe).collect::<Vec<_>>(),
            }},
            "invocations": [{
                "executionSuccessful": notifications.is_empty(),
                "toolExecutionNotifications": notifications,
            }],
            "results": findings.iter().map(|finding| result(finding, root)).collect::<Vec<_>>(),
        }],
    })
}

fn is_unchecked(finding: &Finding) -> bool {
    finding.event.tally.as_ref().is_some_and(|tally| tally.nature == Nature::Unchecked)
}

fn is_result(finding: &Finding) -> bool {
    finding.role == Role::Cause || finding.is_accepted()
}

fn rule(finding: &Finding) -> String {
    let kind = finding.event.kind;
    match finding.event.detail.as_deref().filter(|_| kind == Kind::Sanitizer) {
        Some(detail) => format!("{}/{}", kind.name(), detail.replace(' ', "-")),
        None => kind.name().to_owned(),
    }
}

fn result(finding: &Finding, root: &Path) -> Json {
    let event = &finding.event;
    let notes = event.notes.iter().map(ToString::to_string);
    let lines = [finding.summary.to_string()].into_iter().chain(event.message.clone()).chain(notes);
    // Every result needs a place. Without a source line, that is the evidence's.
    let in_evidence = event.evidence.first().map(|evidence| {
        let line = evidence.line.and_then(|line| u32::try_from(line).ok());
        Frame::at(None, &evidence.path, line.unwrap_or(0))
    });
    let in_file = event.frames.iter().find(|frame| frame.file.is_some());
    let place = finding.source.as_ref().or(in_file).or(in_evidence.as_ref());
    let related = event.related.iter().map(|stack| (stack.label.replace('_', " "), &stack.frames));
    let stacks = [("where it happened".to_owned(), &event.frames)].into_iter().chain(related);
    let stacks = stacks.filter(|(_, frames)| !frames.is_empty()).map(|(label, frames)| {
        let frames = frames.iter().map(|frame| json!({"location": location(frame, root)}));
        json!({"message": {"text": label}, "frames": frames.collect::<Vec<_>>()})
    });
    let mut result = json!({
        "ruleId": rule(finding),
        "level": "error",
        "message": {"text": lines.collect::<Vec<_>>().join("\n")},
        "locations": place.iter().map(|frame| location(frame, root)).collect::<Vec<_>>(),
        "stacks": stacks.collect::<Vec<_>>(),
        "partialFingerprints": {"wavetrapSignature/v1": finding.signature},
        "occurrenceCount": finding.occurrence_count.max(1),
        "properties": {"pids": finding.pids},
    });
    if !finding.ranks.is_empty() {
        result["properties"]["ranks"] = finding.ranks.to_string().into();
    }
    if let Some(rule) = event.details.get("suppressed_by").and_then(Value::text) {
        result["suppressions"] = json!([{"kind": "external", "justification": rule}]);
    }
    if event.details.get("known").is_some() {
        result["baselineState"] = "unchanged".into();
    }
    result
}

fn location(frame: &Frame, root: &Path) -> Json {
    let mut location = json!({"message": {"text": frame.to_string()}});
    if let Some(file) = &frame.file {
        let mut physical = json!({"artifactLocation": {"uri": uri(file, root)}});
        if let Some(line) = frame.line {
            physical["region"] = json!({"startLine": line});
            if let Some(column) = frame.column.filter(|column| *column > 0) {
                physical["region"]["startColumn"] = column.into();
            }
        }
        location["physicalLocation"] = physical;
    }
    location
}

fn uri(file: &str, root: &Path) -> String {
    let path = Path::new(file);
    let path = path.strip_prefix(root).or(path.strip_prefix(".")).unwrap_or(path).to_string_lossy();
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    format!("{scheme}{}", utf8_percent_encode(&path, RESERVED))
}
