//! The JSON document. Its fields are a promise: they may be added to, never renamed.

mod document;

use serde_json::{Value as Json, json};
use wavetrap_model::{
    Argument, Comparison, Fields, Finding, Frame, Group, Kernel, Note, Occurrence, RankSet, Report,
    Value,
};

use crate::tree::{Node, Tree};
use crate::{Style, Surroundings};
use document::{Document, Hex, Named, Set};

const SCHEMA: u32 = 1;

pub fn json(report: &Report, style: Style, around: &dyn Surroundings) -> Json {
    let inputs = report.inputs.iter().map(|input| document::Input {
        path: &input.path,
        format: input.format,
        problems: &input.problems,
    });
    let tree = Tree::whole(&report.groups, style.by, style.full);
    let passed = report.passed_over;
    json!(Document {
        schema: SCHEMA,
        failed: report.found_failure(),
        job_count: report.several_jobs.as_ref().map(|(count, _)| *count),
        findings: report.findings.iter().map(|each| finding(each, around)).collect(),
        groups: report.groups.iter().map(|each| group(each, around)).collect(),
        tree: tree.nodes.iter().map(node).collect(),
        comparisons: report.comparisons.iter().map(comparison).collect(),
        inputs: inputs.collect(),
        passed_over: document::PassedOver { files: passed.files, bytes: passed.bytes },
        next_steps: report
            .several_jobs
            .iter()
            .map(|it| &it.1)
            .chain(&report.next_steps)
            .map(Note::to_string)
            .collect(),
    })
}

fn finding<'a>(finding: &'a Finding, around: &dyn Surroundings) -> document::Finding<'a> {
    let event = &finding.event;
    let related = event.related.iter();
    let related = related.map(|it| (it.label.to_owned(), json!(frames(&it.frames, around))));
    let evidence = event.evidence.iter();
    document::Finding {
        role: finding.role.name(),
        kind: event.kind.name(),
        summary: finding.summary.to_string(),
        action: event.action.unwrap_or_default().name(),
        failure: finding.is_failure(),
        ending: event.ending.map(|ending| ending.name()),
        detail: event.detail.as_deref(),
        message: event.message.as_deref().or(event.words.as_deref()),
        inferred: &event.inferred,
        vendor: event.vendor,
        hardware: event.hardware,
        ranks: set(&finding.ranks),
        waiting_ranks: set(&finding.waiting_ranks),
        pids: &finding.pids,
        hosts: &finding.hosts,
        occurrence_count: finding.occurrence_count,
        occurrences: finding.occurrences.iter().map(occurrence).collect(),
        device: known(&event.device),
        unit_count: Some(event.unit_count).filter(|count| *count > 0),
        units: event.units.iter().map(named).collect(),
        kernel: event.kernel.as_ref().map(kernel),
        arguments: event.arguments.iter().map(argument).collect(),
        pc: event.pc.map(hex),
        address: event.address.map(hex),
        address_is_page: event.address.map(|_| event.address_is_page),
        access: event.access.map(|access| access.name()),
        signal: event.signal.map(|signal| signal.to_string()),
        collective: event.collective.as_deref().map(|it| document::Collective {
            operation: it.operation.as_deref(),
            sequence: it.sequence,
            group: it.group.as_deref(),
            waited_ms: it.waited_ms,
        }),
        waits: event.waits.iter().map(wait).collect(),
        source: finding.source.as_ref().map(|frame| source(frame, around)),
        frames: frames(&event.frames, around),
        related_stacks: related.collect(),
        details: named(&event.details),
        notes: sentences(&event.notes),
        signature: &finding.signature,
        why: finding
            .why
            .iter()
            .map(|it| document::Why { rule: it.id(), reason: it.to_string() })
            .collect(),
        evidence: evidence.map(|it| document::Evidence { path: &it.path, line: it.line }).collect(),
    }
}

fn wait(edge: &wavetrap_model::WaitEdge) -> document::Wait<'_> {
    document::Wait {
        ranks: set(&edge.ranks),
        thread: edge.thread.as_deref(),
        call: &edge.call,
        r#for: edge.for_thread.clone().unwrap_or_else(|| edge.for_ranks.to_string()),
        any: edge.is_for_any.then_some(true),
        tag: edge.tag,
        communicator: edge.communicator.as_deref(),
        lock: edge.lock.as_deref(),
    }
}

fn sentences(notes: &[Note]) -> Vec<String> {
    notes.iter().map(Note::to_string).collect()
}

fn occurrence(occurrence: &Occurrence) -> document::Occurrence<'_> {
    let process = &occurrence.process;
    document::Occurrence {
        rank: process.rank,
        local_rank: process.local_rank,
        pid: process.pid,
        host: process.short_host(),
        name: process.name.as_deref(),
        device: known(&occurrence.device),
        address: occurrence.address.map(hex),
    }
}

fn group<'a>(group: &'a Group, around: &dyn Surroundings) -> document::Group<'a> {
    document::Group {
        ranks: set(&group.ranks),
        count: group.count,
        vendor: group.vendor,
        kernel: group.kernel.as_ref().map(kernel),
        state: group.state.as_deref(),
        main: group.is_main,
        idle: group.is_idle,
        waits_in: group.wait.as_ref().map(|wait| wait.call.as_str()),
        samples: set(&group.rounds),
        unit: known(&group.unit),
        source: group.source.as_ref().map(|frame| source(frame, around)),
        frames: frames(&group.frames, around),
    }
}

fn node(node: &Node) -> document::Node<'_> {
    let frame = &node.frame;
    document::Node {
        parent: node.parent,
        function: frame.function.as_deref(),
        file: frame.file.as_deref(),
        line: frame.line,
        module: frame.module.as_deref(),
        offset: frame.offset.map(hex),
        ranks: set(&node.ranks),
        count: node.count,
        samples: set(&node.rounds),
    }
}

fn comparison(comparison: &Comparison) -> document::Comparison<'_> {
    let rows = comparison.rows.iter().map(|row| document::Difference {
        ranks: row.ranks,
        index: &row.index,
        left: &row.left,
        right: &row.right,
    });
    document::Comparison {
        left: &comparison.left,
        right: &comparison.right,
        compared: comparison.compared,
        different: comparison.different,
        within_tolerance: comparison.within_tolerance,
        rows: rows.collect(),
    }
}

fn kernel(kernel: &Kernel) -> document::Kernel<'_> {
    document::Kernel { symbol: &kernel.symbol, name: &kernel.name }
}

fn argument(argument: &Argument) -> document::Argument<'_> {
    document::Argument {
        position: argument.position,
        name: argument.name.as_deref(),
        type_name: argument.type_name.as_deref(),
        value: argument.value.as_deref().ok(),
        missing: argument.value.as_ref().err().map(ToString::to_string),
        buffer_size: argument.buffer_size,
    }
}

fn source<'a>(frame: &'a Frame, around: &dyn Surroundings) -> document::Source<'a> {
    let text = around.source_text(frame);
    document::Source { file: frame.file.as_deref(), line: frame.line, text }
}

fn frames<'a>(frames: &'a [Frame], around: &dyn Surroundings) -> Vec<document::Frame<'a>> {
    frames.iter().map(|each| frame(each, around.source_text(each))).collect()
}

fn frame(frame: &Frame, text: Option<String>) -> document::Frame<'_> {
    document::Frame {
        function: frame.function.as_deref(),
        file: frame.file.as_deref(),
        line: frame.line,
        column: frame.column,
        inlined: frame.inlined,
        symbol: frame.symbol.as_deref(),
        module: frame.module.as_deref(),
        offset: frame.offset.map(hex),
        function_offset: frame.function_offset.map(hex),
        pc: frame.pc.map(hex),
        inferred: frame.inferred.then_some(true),
        text,
    }
}

/// The first five fields are always there; the others only where they are known.
pub fn frame_json(of: &Frame) -> Json {
    json!(frame(of, None))
}

pub fn fields_json(fields: &Fields) -> Json {
    named(fields).into()
}

fn named(fields: &Fields) -> Named {
    fields.iter().map(|(name, each)| (name.to_owned(), value(each))).collect()
}

fn value(of: &Value) -> Json {
    match of {
        Value::Flag(flag) => (*flag).into(),
        Value::Number(number) => (*number).into(),
        Value::Hex(number) => hex(*number).0.into(),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(value).collect(),
        Value::Map(fields) => fields_json(fields),
    }
}

fn known(fields: &Fields) -> Option<Named> {
    (!fields.is_empty()).then(|| named(fields))
}

fn set(numbers: &RankSet) -> Option<Set> {
    (!numbers.is_empty()).then(|| Set(numbers.to_string()))
}

fn hex(address: u64) -> Hex {
    Hex(format!("{address:#x}"))
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;
    use wavetrap_model::Kind;

    use super::*;

    pub fn kinds() -> Vec<&'static str> {
        Kind::ALL.iter().map(|kind| kind.name()).collect()
    }

    #[test]
    fn the_committed_schema_is_current() {
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        let schema = format!("{:#}\n", json!(generator.into_root_schema_for::<Document<'_>>()));
        let path = wavetrap_testkit::root().join("docs/report.schema.json");
        if std::env::var_os("WAVETRAP_UPDATE_DOCS").is_some() {
            std::fs::write(&path, &schema).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).is_ok_and(|committed| committed == schema),
            "{} is stale: run WAVETRAP_UPDATE_DOCS=1 cargo test -p wavetrap-report",
            path.display()
        );
    }
}
