//! Makes an event of what an entry has captured.

use wavetrap_model::{
    Collective, Ending, Event, Fields, Frame, Kind, Nature, Note, Part, ProcessId, RankSet, Signal,
    Tally, Witness,
};

use crate::entry::{Several, all};
use crate::pattern::placeholders;
use crate::{Entry, Found, Role, Status};

impl Entry {
    /// `event` has the writer, time and place of the line `text`. `is_handled` says that the line
    /// reads like that of an error which the program gets past.
    pub fn event(&self, mut event: Event, text: &str, found: &Found, is_handled: bool) -> Event {
        event.entry = Some(self.id.0);
        event.witness = self.role().witness().unwrap_or(event.witness);
        event.is_echo = self.role() == Role::Echo;
        if self.about_others == Some(true) {
            event.process = ProcessId::default();
        }
        self.set_ending(&mut event, found);
        self.describe(&mut event, text, found);
        event.hardware = self.is_of_hardware();
        event.access = self.access.map(|it| it.0);
        event.went_on = self.handled.as_ref().is_some_and(|it| it.is_match(text))
            || self.fatal.as_ref().is_some_and(|it| is_handled || !it.is_match(text));
        let first = |templates| all(templates).find_map(|it: &String| found.fill(it));
        event.detail = first(&self.detail).or(event.detail);
        event.message = first(&self.message);
        for (name, template) in self.details.iter().flatten() {
            found.fill(template).into_iter().for_each(|text| event.details.set(name.0, text));
        }
        all(&self.inferred).for_each(|field| event.infer(field.0));
        if matches!(self.role(), Role::Waited) {
            event.collective = Some(Box::new(collective(found)));
        }
        if let Some(tool) = self.tool {
            let is_unchecked = event.detail.as_deref() == Some("not-checked");
            let nature = if is_unchecked { Nature::Unchecked } else { Nature::Fatal };
            event.tally = Some(Box::new(Tally::new(tool.0, nature)));
        }
        event
    }

    /// Adds who, where, what it means and what to do. A reason and its hints have no more than this.
    pub fn describe(&self, event: &mut Event, text: &str, found: &Found) {
        event.kind = self.kind.map_or(event.kind, |it| it.0);
        event.vendor = self.vendor_of(text).or(event.vendor);
        event.action = event.action.or(self.action());
        set_process(&mut event.process, found);
        set_place(event, found);
        let words = all(&self.words).find_map(|it| found.fill(it));
        event.words = words.or(found.get("words").map(str::to_owned)).or(event.words.take());
        if let Some(template) = &self.headline {
            // For a sanitizer that checked nothing, the signature hashes the headline's template.
            let by_sentence = self.tool.map(|_| template.as_str());
            let id = self.signed_as.as_deref().or(by_sentence).unwrap_or(self.id.0);
            event.headline = sentence(id, template, found);
        }
        let sentences = |templates: &Option<Several<String>>| -> Vec<Note> {
            all(templates).filter_map(|it| sentence(self.id.0, it, found)).collect()
        };
        sentences(&self.note).into_iter().for_each(|note| event.note(note));
        event.next_steps.extend(sentences(&self.advice));
    }

    fn set_ending(&self, event: &mut Event, found: &Found) {
        let named = |name: &str| name.parse().ok().map(Signal).or_else(|| Signal::from_text(name));
        let signal = found.get("signal").and_then(named).or(self.signal.map(|it| it.0));
        if let Some(stop) = self.stop {
            (event.signal, event.ending) = (signal, Some(Ending::Stopped(stop.0)));
        } else if self.role() == Role::Exit {
            let code = Status::of_return_code(found.number("status"));
            signal.map_or(code, Status::Signal).tell(event);
        } else if let Some(signal) = signal {
            (event.kind, event.signal) = (signal.kind(), Some(signal));
            event.detail = Some(signal.to_string());
        } else if self.kind.is_some_and(|it| it.0 == Kind::MpiAbort) {
            event.ending = Some(Ending::MpiAbort);
        } else if event.witness == Witness::Context {
            event.kind = Kind::Notice;
        }
    }
}

fn set_process(process: &mut ProcessId, found: &Found) {
    let rank = |name| found.number(name).filter(|rank| *rank <= RankSet::MAX_RANK);
    process.rank = rank("rank").or(process.rank);
    process.local_rank = rank("local_rank").or(process.local_rank);
    process.task = rank("task").or(process.task);
    process.pid = found.number("pid").filter(|pid| *pid != 0).or(process.pid);
    process.host = found.get("host").map(str::to_owned).or(process.host.take());
}

fn set_place(event: &mut Event, found: &Found) {
    found.number::<u32>("gpu").into_iter().for_each(|it| event.device.set("ordinal", it));
    found.number::<u32>("kfd_node").into_iter().for_each(|it| event.device.set("kfd_node", it));
    found.get("pci").into_iter().for_each(|it| event.device.set("pci", it.to_lowercase()));
    event.address = found.hex("page").or(found.hex("address")).or(event.address);
    event.address_is_page |= found.get("page").is_some();
    event.pc = found.hex("pc").or(event.pc);
    // The kernel names the thread, whose number is the pid only if it is the main one.
    if let Some(thread) = found.number::<u32>("thread") {
        event.process.pid = Some(thread);
        event.infer("pids");
        event.add_unit(Fields::new().with("thread", thread).with_known("name", found.get("name")));
    }
    let function = found.get("function").or(found.get("declaration"));
    let at = |file| Frame::at(function, file, found.number("line").unwrap_or(0));
    if let Some(frame) = found.get("file").map(at).or(function.map(Frame::named)) {
        event.frames = [frame].into();
    }
}

fn collective(found: &Found) -> Collective {
    let group = found.get("group");
    let whole_job = matches!(group, Some("0" | "default_pg"));
    Collective {
        group: group.map(str::to_owned),
        whole_job,
        group_rank: found.number("group_rank").filter(|rank| *rank <= RankSet::MAX_RANK),
        operation: found.get("operation").map(str::to_owned),
        waited_ms: found.number("waited_ms"),
        absent: found.get("absent").and_then(RankSet::parse).unwrap_or_default(),
        ..Collective::default()
    }
}

/// A group's name says what it holds, and so what `--redact` does with it.
fn sentence(id: &str, template: &str, found: &Found) -> Option<Note> {
    placeholders(template).try_fold(Note::new(id.to_owned(), template.to_owned()), |note, name| {
        let text = found.get(name)?;
        let part = match name {
            "host" | "node" | "peer" => Part::host(text),
            "file" | "path" | "library" => Part::path(text),
            "function" | "name" => Part::name(text),
            _ if name == "pci" || text.bytes().all(|byte| byte.is_ascii_digit()) => Part::own(text),
            _ => Part::quote(text),
        };
        Some(note.with(name.to_owned(), part))
    })
}
