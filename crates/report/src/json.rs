//! The JSON document. Its fields are a promise: they may be added to, never renamed.

use serde_json::{Map, Value as Json, json};
use wavetrap_model::{
    Argument, Collective, Fields, Finding, Frame, Group, Kernel, Occurrence, RankSet, Report, Value,
};

use crate::tree::{Node, Tree};
use crate::{Style, Surroundings};

const SCHEMA: u32 = 1;

pub fn json(report: &Report, style: Style, around: &dyn Surroundings) -> Json {
    let inputs = report.inputs.iter().map(
        |input| json!({"path": input.path, "format": input.format, "problems": input.problems}),
    );
    json!({
        "schema": SCHEMA,
        "findings": list(report.findings.iter().map(|each| finding(each, around))),
        "groups": list(report.groups.iter().map(|each| group(each, around))),
        "tree": list(Tree::whole(&report.groups, style.by, style.full).nodes.iter().map(node)),
        "inputs": list(inputs),
        "passed_over": {"files": report.passed_over.files, "bytes": report.passed_over.bytes},
        "next_steps": report.next_steps,
    })
}

fn finding(finding: &Finding, around: &dyn Surroundings) -> Json {
    let event = &finding.event;
    let related =
        event.related.iter().map(|stack| (stack.label.to_owned(), frames(&stack.frames, around)));
    let evidence =
        event.evidence.iter().map(|place| json!({"path": &*place.path, "line": place.line}));
    json!({
        "role": finding.role.name(),
        "kind": event.kind.name(),
        "summary": finding.summary,
        "detail": event.detail,
        "message": event.message,
        "inferred": event.inferred,
        "vendor": event.vendor,
        "hardware": event.hardware,
        "ranks": ranks(&finding.ranks),
        "waiting_ranks": ranks(&finding.waiting_ranks),
        "pids": finding.pids,
        "hosts": finding.hosts,
        "occurrence_count": finding.occurrence_count,
        "occurrences": list(finding.occurrences.iter().map(occurrence)),
        "device": known(&event.device),
        "unit_count": Some(event.unit_count).filter(|count| *count > 0),
        "units": list(event.units.iter().map(fields_json)),
        "kernel": event.kernel.as_ref().map(kernel),
        "arguments": list(event.arguments.iter().map(argument)),
        "pc": hex(event.pc),
        "address": hex(event.address),
        "address_is_page": event.address.map(|_| event.address_is_page),
        "access": event.access.map(|access| access.name()),
        "signal": event.signal.map(|signal| signal.to_string()),
        "collective": event.collective.as_deref().map(collective),
        "source": finding.source.as_ref().map(|frame| source(frame, around)),
        "frames": frames(&event.frames, around),
        "related_stacks": related.collect::<Map<_, _>>(),
        "details": fields_json(&event.details),
        "notes": event.notes,
        "signature": finding.signature,
        "evidence": list(evidence),
    })
}

fn occurrence(occurrence: &Occurrence) -> Json {
    let process = &occurrence.process;
    without_nulls(json!({
        "rank": process.rank,
        "local_rank": process.local_rank,
        "pid": process.pid,
        "host": process.short_host(),
        "name": process.name,
        "device": known(&occurrence.device),
        "address": hex(occurrence.address),
    }))
}

fn group(group: &Group, around: &dyn Surroundings) -> Json {
    json!({
        "ranks": ranks(&group.ranks),
        "count": group.count,
        "vendor": group.vendor,
        "kernel": group.kernel.as_ref().map(kernel),
        "state": group.state,
        "main": group.is_main,
        "idle": group.is_idle,
        "waits_in": group.wait.as_ref().map(|wait| &wait.call),
        "samples": ranks(&group.rounds),
        "unit": known(&group.unit),
        "source": group.source.as_ref().map(|frame| source(frame, around)),
        "frames": frames(&group.frames, around),
    })
}

fn node(node: &Node) -> Json {
    let frame = &node.frame;
    without_nulls(json!({
        "parent": node.parent,
        "function": frame.function,
        "file": frame.file,
        "line": frame.line,
        "module": frame.module,
        "offset": hex(frame.offset),
        "ranks": ranks(&node.ranks),
        "count": node.count,
        "samples": ranks(&node.rounds),
    }))
}

fn kernel(kernel: &Kernel) -> Json {
    json!({"symbol": kernel.symbol, "name": kernel.name})
}

fn argument(argument: &Argument) -> Json {
    without_nulls(json!({
        "position": argument.position,
        "name": argument.name,
        "type": argument.type_name,
        "value": argument.value.as_ref().ok(),
        "missing": argument.value.as_ref().err().map(ToString::to_string),
        "buffer_size": argument.buffer_size,
    }))
}

fn collective(collective: &Collective) -> Json {
    without_nulls(json!({
        "operation": collective.operation,
        "sequence": collective.sequence,
        "group": collective.group,
        "waited_ms": collective.waited_ms,
    }))
}

fn source(frame: &Frame, around: &dyn Surroundings) -> Json {
    let text = around.source_text(frame);
    without_nulls(json!({"file": frame.file, "line": frame.line, "text": text}))
}

fn frames(frames: &[Frame], around: &dyn Surroundings) -> Json {
    list(frames.iter().map(|frame| {
        let mut object = frame_json(frame);
        if let Some(text) = around.source_text(frame) {
            object["text"] = text.into();
        }
        object
    }))
}

/// The first five fields are always there; the others only where they are known.
pub fn frame_json(frame: &Frame) -> Json {
    let mut object = json!({
        "function": frame.function,
        "file": frame.file,
        "line": frame.line,
        "column": frame.column,
        "inlined": frame.inlined,
    });
    let optional = [
        ("symbol", frame.symbol.clone().into()),
        ("module", frame.module.clone().into()),
        ("offset", hex(frame.offset)),
        ("function_offset", hex(frame.function_offset)),
        ("pc", hex(frame.pc)),
        ("inferred", frame.inferred.then_some(true).into()),
    ];
    for (name, value) in optional.into_iter().filter(|(_, value): &(_, Json)| !value.is_null()) {
        object[name] = value;
    }
    object
}

pub fn fields_json(fields: &Fields) -> Json {
    fields.iter().map(|(name, each)| (name.to_owned(), value(each))).collect::<Map<_, _>>().into()
}

fn value(of: &Value) -> Json {
    match of {
        Value::Flag(flag) => (*flag).into(),
        Value::Number(number) => (*number).into(),
        Value::Hex(number) => hex(Some(*number)),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => list(items.iter().map(value)),
        Value::Map(fields) => fields_json(fields),
    }
}

fn known(fields: &Fields) -> Json {
    if fields.is_empty() { Json::Null } else { fields_json(fields) }
}

fn ranks(ranks: &RankSet) -> Option<String> {
    (!ranks.is_empty()).then(|| ranks.to_string())
}

/// A string, because JavaScript rounds large integers.
fn hex(address: Option<u64>) -> Json {
    address.map(|address| format!("{address:#x}")).into()
}

fn list(items: impl Iterator<Item = Json>) -> Json {
    Json::Array(items.collect())
}

fn without_nulls(mut object: Json) -> Json {
    if let Json::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
