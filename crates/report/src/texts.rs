//! Visits every text of a report that came from the evidence.
//!
//! No pattern here ends in `..`, so a new field does not compile until it is visited, or declared
//! with `_` to hold none of the evidence's text.

use std::collections::HashMap;

use wavetrap_model::{
    Argument, Collective, Comparison, Difference, Event, Fields, Finding, Frame, Frames, Group,
    HostCount, Input, JobFailure, JobNode, Kernel, LaneClass, MappedUnit, Note, Occurrence, Origin,
    Outcome, ProcessId, Report, Survey, Suspect, UnitMap, Value,
};

use crate::{Block, CheckRow, Listing};

pub enum Text<'a> {
    /// A message or sentence, which may mention anything.
    Words(&'a mut String),
    Path(&'a mut String),
    /// The path of a source file or a binary.
    Code(&'a mut String),
    Host(&'a mut String),
    /// Of a function, variable, type or process, or a line made of such.
    Name(&'a mut String),
    /// A program with its arguments.
    Command(&'a mut String),
    Frame(&'a mut Frame),
}

pub type Visit<'a> = &'a mut dyn FnMut(Text<'_>);

/// Visits the parts of a frame, and any other text as it is.
pub fn flatten(text: Text<'_>, visit: Visit<'_>) {
    let Text::Frame(frame) = text else { return visit(text) };
    let Frame {
        function,
        symbol,
        file,
        module,
        line: _,
        column: _,
        inlined: _,
        build_id: _,
        offset: _,
        function_offset: _,
        pc: _,
        inferred: _,
    } = frame;
    function.iter_mut().chain(symbol).for_each(|it| visit(Text::Name(it)));
    file.iter_mut().chain(module).for_each(|it| visit(Text::Code(it)));
}

/// Only the findings and the advice, without their stacks.
pub fn of_messages(report: &mut Report, visit: Visit<'_>) {
    let mut walk = Walk { visit, stacks: None };
    report.findings.iter_mut().for_each(|finding| walk.finding(finding));
    walk.notes(&mut report.next_steps);
}

pub fn of_report(report: &mut Report, visit: Visit<'_>) {
    let mut walk = Walk { visit, stacks: Some(HashMap::new()) };
    let Report {
        findings,
        groups,
        inputs,
        next_steps,
        several_jobs,
        comparisons,
        nodes,
        unit_maps,
        pictures: _,
        passed_over: _,
        ranks: _,
    } = report;
    findings.iter_mut().for_each(|finding| walk.finding(finding));
    groups.iter_mut().for_each(|group| walk.group(group));
    for Input { path, problems, format: _ } in inputs {
        (walk.visit)(Text::Path(path));
        walk.words(problems);
    }
    for Comparison { left, right, rows, compared: _, different: _, within_tolerance: _ } in
        comparisons
    {
        walk.names([left, right]);
        for Difference { index, left, right, ranks: _ } in rows {
            walk.names([index]);
            walk.values([left, right]);
        }
    }
    for UnitMap { path, device, classes, units, left_out: _ } in unit_maps {
        (walk.visit)(Text::Path(path));
        walk.fields(device);
        for LaneClass { frame, state, has_faulted: _ } in classes {
            walk.frame(frame);
            walk.terms(state);
        }
        units.iter_mut().for_each(|MappedUnit { place, lanes: _, named: _ }| walk.fields(place));
    }
    walk.hosts(nodes.iter_mut().map(|JobNode { name, ranks: _ }| name));
    walk.notes(next_steps);
    walk.notes(several_jobs.iter_mut().map(|(_, note)| note));
}

pub fn of_survey(survey: &mut Survey, visit: Visit<'_>) {
    let mut walk = Walk { visit, stacks: None };
    let Survey { jobs, suspects, hosts, problems, failures: _, passed_over: _ } = survey;
    for job in jobs {
        let Outcome {
            id,
            paths,
            hosts,
            failure,
            hardware_errors: _,
            hosts_from: _,
            time: _,
            is_time_inferred: _,
        } = job;
        paths.iter_mut().chain([id]).for_each(|path| (walk.visit)(Text::Path(path)));
        walk.hosts(hosts);
        if let Some(failure) = failure {
            let JobFailure {
                summary,
                hosts,
                evidence,
                source,
                key: _,
                signature: _,
                kind: _,
                ending: _,
                action: _,
                is_of_rank_zero: _,
                is_bare: _,
            } = failure;
            walk.notes([summary]);
            walk.hosts(hosts);
            source.iter_mut().for_each(|it| (walk.visit)(Text::Code(it)));
            for place in evidence.iter_mut() {
                let mut path = place.path.to_string();
                (walk.visit)(Text::Path(&mut path));
                place.path = path.into();
            }
        }
    }
    for Suspect { count, devices, reason, hardware_errors: _ } in suspects {
        walk.hosts([&mut count.host]);
        devices.iter_mut().for_each(|(device, _)| walk.fields(device));
        walk.notes([reason]);
    }
    walk.hosts(hosts.iter_mut().map(|HostCount { host, ran: _, failed: _ }| host));
    for Input { path, problems, format: _ } in problems {
        (walk.visit)(Text::Path(path));
        walk.words(problems);
    }
}

/// A listing tells of a binary or a trace, and holds nothing that a job printed.
pub fn of_listing(listing: &mut Listing, visit: Visit<'_>) {
    let mut walk = Walk { visit, stacks: None };
    let Listing { title, subject, blocks, notes, problems } = listing;
    (walk.visit)(Text::Path(subject));
    walk.names([title]);
    walk.words(notes.iter_mut().chain(problems));
    for block in blocks {
        match block {
            Block::Heading(text) | Block::Sentence(text) => walk.names([text]),
            Block::Lines(lines) => walk.names(lines),
            Block::Table { rows, columns: _ } => walk.names(rows.iter_mut().flatten()),
            Block::Frames(frames) => frames.iter_mut().for_each(|it| (walk.visit)(Text::Frame(it))),
            Block::Checks(checks) => {
                for CheckRow { summary, fix, status: _ } in checks {
                    walk.words(fix.iter_mut().chain([summary]));
                }
            }
            Block::Picture(_) => {}
        }
    }
}

struct Walk<'a> {
    visit: Visit<'a>,
    /// Each stack's rewritten copy, so that shared stacks stay shared. `None` skips the stacks.
    stacks: Option<HashMap<Frames, Frames>>,
}

impl Walk<'_> {
    fn words<'a>(&mut self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| (self.visit)(Text::Words(text)));
    }

    fn notes<'a>(&mut self, notes: impl IntoIterator<Item = &'a mut Note>) {
        for note in notes {
            note.visit(&mut |origin, text| match origin {
                Origin::Own => {}
                Origin::Host => (self.visit)(Text::Host(text)),
                Origin::Path => (self.visit)(Text::Path(text)),
                Origin::Name => (self.visit)(Text::Name(text)),
                Origin::Quote => (self.visit)(Text::Words(text)),
            });
        }
    }

    fn names<'a>(&mut self, names: impl IntoIterator<Item = &'a mut String>) {
        names.into_iter().for_each(|name| (self.visit)(Text::Name(name)));
    }

    /// Visits what looks like an identifier as a name, and anything else as free text.
    fn terms<'a>(&mut self, terms: impl IntoIterator<Item = &'a mut String>) {
        for term in terms {
            let is_name = term.chars().all(|it| it.is_ascii_alphanumeric() || "_-.:".contains(it));
            (self.visit)(if is_name { Text::Name(term) } else { Text::Words(term) });
        }
    }

    /// Visits variables' values, but for numbers, which stay however long they are.
    fn values<'a>(&mut self, values: impl IntoIterator<Item = &'a mut String>) {
        self.words(values.into_iter().filter(|value| value.parse::<f64>().is_err()));
    }

    fn hosts<'a>(&mut self, hosts: impl IntoIterator<Item = &'a mut String>) {
        hosts.into_iter().for_each(|host| (self.visit)(Text::Host(host)));
    }

    fn frame(&mut self, frame: &mut Option<Frame>) {
        frame.iter_mut().for_each(|frame| (self.visit)(Text::Frame(frame)));
    }

    fn frames(&mut self, frames: &mut Frames) {
        let Some(stacks) = &mut self.stacks else { return };
        let visited = stacks.entry(frames.clone()).or_insert_with(|| {
            let mut copy = frames.to_vec();
            copy.iter_mut().for_each(|frame| (self.visit)(Text::Frame(frame)));
            copy.into()
        });
        *frames = visited.clone();
    }

    fn kernel(&mut self, kernel: &mut Option<Kernel>) {
        self.names(kernel.iter_mut().flat_map(|Kernel { symbol, name }| [symbol, name]));
    }

    fn process(&mut self, process: &mut ProcessId) {
        let ProcessId { host, name, rank: _, local_rank: _, task: _, pid: _ } = process;
        self.hosts(host);
        self.terms(name);
    }

    fn fields(&mut self, fields: &mut Fields) {
        for (name, value) in fields.clone().iter() {
            let mut value = value.clone();
            self.value(name, &mut value);
            fields.set(name, value);
        }
    }

    fn value(&mut self, name: &str, value: &mut Value) {
        match value {
            Value::Text(text) => (self.visit)(match name {
                "file" | "missing_code_object" => Text::Code(text),
                "dump" | "artifact_dir" => Text::Path(text),
                "command" => Text::Command(text),
                _ if name.ends_with("host") || name == "pod" => Text::Host(text),
                _ => Text::Words(text),
            }),
            Value::List(items) => items.iter_mut().for_each(|item| self.value(name, item)),
            Value::Map(fields) => self.fields(fields),
            Value::Flag(_) | Value::Number(_) | Value::Hex(_) => {}
        }
    }

    fn group(&mut self, group: &mut Group) {
        let Group {
            state,
            wait,
            kernel,
            unit,
            frames,
            source,
            vendor: _,
            ranks: _,
            count: _,
            rounds: _,
            is_main: _,
            is_idle: _,
        } = group;
        self.terms(state);
        self.names(wait.as_mut().map(|wait| &mut wait.call));
        self.kernel(kernel);
        self.fields(unit);
        self.frames(frames);
        self.frame(source);
    }

    fn finding(&mut self, finding: &mut Finding) {
        let Finding {
            summary,
            event,
            hosts,
            source,
            occurrences,
            role: _,
            ranks: _,
            waiting_ranks: _,
            pids: _,
            occurrence_count: _,
            signature: _,
            why,
        } = finding;
        self.notes(why.iter_mut().chain([summary]));
        self.event(event);
        self.hosts(hosts);
        self.frame(source);
        for Occurrence { process, device, address: _ } in occurrences {
            self.process(process);
            self.fields(device);
        }
    }

    fn event(&mut self, event: &mut Event) {
        let Event {
            process,
            device,
            units,
            kernel,
            arguments,
            detail,
            message,
            words,
            headline,
            frames,
            related,
            collective,
            waits,
            details,
            notes,
            next_steps,
            evidence,
            // No view shows the processes and registers in these two.
            tally: _,
            pointers: _,
            kind: _,
            witness: _,
            vendor: _,
            unit_count: _,
            pc: _,
            address: _,
            address_is_page: _,
            access: _,
            signal: _,
            ending: _,
            action: _,
            hardware: _,
            went_on: _,
            is_echo: _,
            inferred: _,
            time: _,
            entry: _,
            weight: _,
            attempt: _,
            last_line: _,
            repeats: _,
        } = event;
        self.process(process);
        self.kernel(kernel);
        self.terms(detail);
        self.words(message.iter_mut().chain(words));
        self.notes(notes.iter_mut().chain(next_steps).chain(headline));
        for edge in waits {
            let wavetrap_model::WaitEdge {
                thread,
                call,
                for_thread,
                communicator,
                lock,
                ranks: _,
                for_ranks: _,
                is_for_any: _,
                tag: _,
            } = edge;
            self.names(
                [thread, for_thread, communicator, lock].into_iter().flatten().chain([call]),
            );
        }
        for argument in arguments {
            let Argument {
                name,
                type_name,
                value,
                position: _,
                bytes: _,
                pointer: _,
                buffer_size: _,
            } = argument;
            self.names(name.iter_mut().chain(type_name));
            self.values(value.as_mut());
        }
        if let Some(collective) = collective {
            let Collective {
                group,
                operation,
                whole_job: _,
                group_rank: _,
                sequence: _,
                last_enqueued: _,
                last_completed: _,
                sizes: _,
                waited_ms: _,
                absent: _,
            } = &mut **collective;
            self.words(group);
            self.terms(operation);
        }
        units.iter_mut().chain([device, details]).for_each(|fields| self.fields(fields));
        self.frames(frames);
        related.iter_mut().for_each(|related| self.frames(&mut related.frames));
        for place in evidence {
            let mut path = place.path.to_string();
            (self.visit)(Text::Path(&mut path));
            place.path = path.into();
        }
    }
}
