//! A trace in the Trace Event Format, which Perfetto opens. A PE is a process, and a cycle is drawn
//! as a microsecond.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};

use super::steps::Step;
use super::{Format, Wavelet};
use crate::fabric::{Fabric, Pe, Side};
use crate::layout::Layout;
use crate::program::users_frame;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Track {
    Tasks,
    Lines,
    Uthread(u8),
    Color(u8),
}

impl Track {
    fn number_and_name(self) -> (u32, String) {
        match self {
            Self::Tasks => (1, "tasks".into()),
            Self::Lines => (2, "source lines".into()),
            Self::Uthread(id) => (10 + u32::from(id), format!("microthread {id}")),
            Self::Color(color) => (20 + u32::from(color), format!("color {color}")),
        }
    }
}

struct Slice {
    name: Rc<str>,
    start: u64,
    end: u64,
    /// What must stay the same for the slice to go on.
    owner: Option<u32>,
    /// The instruction that ends its task has been dispatched.
    is_over: bool,
}

pub struct Writer<'a, W> {
    out: W,
    error: Option<io::Error>,
    count: u64,
    fabric: Fabric,
    layout: Option<&'a Layout>,
    named: FxHashSet<(Pe, Option<Track>)>,
    open: BTreeMap<(Pe, Track), Slice>,
    lines: FxHashMap<(Option<usize>, u32), Rc<str>>,
    tasks: FxHashMap<(Option<usize>, Option<u8>), Rc<str>>,
}

impl<'a, W: Write> Writer<'a, W> {
    pub fn new(mut out: W, fabric: Fabric, layout: Option<&'a Layout>) -> Self {
        let error = out.write_all(b"{\"traceEvents\":[").err();
        let (named, open, lines, tasks) = Default::default();
        Self { out, error, count: 0, fabric, layout, named, open, lines, tasks }
    }

    pub fn step(&mut self, step: &Step) {
        let instruction = &step.instruction;
        let (pe, pc) = (instruction.pe, instruction.pc);
        let index = self.layout.and_then(|layout| layout.program_index(pe));
        let program = self.layout.and_then(|layout| layout.program(pe));
        let line = self.lines.entry((index, pc)).or_insert_with(|| {
            let frames = program.map(|program| program.frames(pc)).unwrap_or_default();
            let frame = users_frame(&frames).or(frames.last());
            frame.map_or_else(|| format!("{pc:#x}"), ToString::to_string).into()
        });
        let line = line.clone();
        let is_dispatch = step.cycle == instruction.cycle;
        let ends_task = is_dispatch && instruction.ends_task == Some(true);
        if let Some(id) = instruction.uthread {
            let name = format!("{} {line}", instruction.name).into();
            self.extend((pe, Track::Uthread(id)), name, Some(instruction.uid), step);
            if !ends_task {
                return;
            }
        }
        let task = self.tasks.entry((index, instruction.task)).or_insert_with(|| {
            let Some(id) = instruction.task else { return "unknown task".into() };
            match program.and_then(|it| it.tasks().remove(&id.into()).or(it.function(pc))) {
                Some(function) => format!("task {id}: {function}").into(),
                None => format!("task {id}").into(),
            }
        });
        for (track, name) in [(Track::Tasks, task.clone()), (Track::Lines, line)] {
            let owner = instruction.task.map(u32::from);
            self.extend((pe, track), name, owner, step).is_over |= ends_task;
        }
    }

    fn extend(
        &mut self,
        key: (Pe, Track),
        name: Rc<str>,
        owner: Option<u32>,
        step: &Step,
    ) -> &mut Slice {
        let is_dispatch = step.cycle == step.instruction.cycle;
        // An element that is still in the pipeline starts nothing on the main thread.
        let is_new = self.open.get(&key).is_some_and(|old| {
            (is_dispatch || matches!(key.1, Track::Uthread(_)))
                && (old.is_over || old.owner != owner || old.name != name)
        });
        if is_new && let Some(old) = self.open.remove(&key) {
            self.close(key, &Slice { end: old.end.min(step.cycle), ..old });
        }
        let start = step.cycle;
        let slice =
            self.open.entry(key).or_insert(Slice { name, start, end: 0, owner, is_over: false });
        slice.end = slice.end.max(start.saturating_add(1));
        slice
    }

    fn close(&mut self, (pe, track): (Pe, Track), slice: &Slice) {
        let length = slice.end.saturating_sub(slice.start);
        self.on_track(
            pe,
            track,
            json!({"ph": "X", "name": &*slice.name, "ts": slice.start, "dur": length}),
        );
    }

    pub fn wavelet(&mut self, wavelet: &Wavelet) {
        let details = json!({
            "value": wavelet.payload(Format::Hex),
            "control": wavelet.is_control,
            "ident": wavelet.ident.map(|ident| format!("{ident:#x}")),
        });
        let name = format!("from {}", wavelet.link.map_or("?", Side::name));
        let event =
            json!({"ph": "i", "s": "t", "name": name, "ts": wavelet.cycle, "args": details});
        self.on_track(wavelet.pe, Track::Color(wavelet.color), event);
    }

    fn on_track(&mut self, pe: Pe, track: Track, mut event: Json) {
        // Perfetto keeps process 0 for the idle task, and wants thread ids that no two PEs share.
        let process = 1 + pe.y * self.fabric.width + pe.x;
        let (number, name) = track.number_and_name();
        let thread = (1 << 22) + process * 512 + number;
        let label = |what: &str, name: String| json!({"ph": "M", "name": what, "pid": process, "tid": thread, "args": {"name": name}});
        if self.named.insert((pe, None)) {
            self.write(&label("process_name", pe.to_string()));
        }
        if self.named.insert((pe, Some(track))) {
            self.write(&label("thread_name", name));
        }
        (event["pid"], event["tid"]) = (process.into(), thread.into());
        self.write(&event);
    }

    fn write(&mut self, event: &Json) {
        if self.error.is_none() {
            let comma = if self.count == 0 { "" } else { "," };
            self.error = write!(self.out, "{comma}\n{event}").err();
            self.count += 1;
        }
    }

    /// Returns the number of events.
    pub fn finish(mut self) -> io::Result<u64> {
        for (key, slice) in std::mem::take(&mut self.open) {
            self.close(key, &slice);
        }
        self.error.map_or(Ok(()), Err)?;
        self.out.write_all(b"\n]}\n")?;
        self.out.flush().map(|()| self.count)
    }
}
