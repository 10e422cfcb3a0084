//! Dumps as the editor sees them: a thread for each class of equal stacks, over all ranks.

mod variables;

use std::ops::Range;

use emmy_dap_types::events::{Event, StoppedEventBody};
use emmy_dap_types::types::{StoppedEventReason, ThreadEventReason};
use rustc_hash::FxHashMap;
use wavetrap_debugger::dumps::{Dumps, Focus, disassembly, thread_rows};
use wavetrap_debugger::{Debugger, Result};
use wavetrap_model::{Address, Frame, RankSet, thousands};

use crate::subject::{At, Code, Handles, Instruction, Page, Pointer, Scope, Subject, Variable};
use crate::wire::{Editor, stopped};
use variables::Node;

#[derive(Default)]
pub struct DumpThreads {
    /// Each with its name and the member that stands for it. A thread's id is its index plus 1.
    threads: Vec<(String, Focus)>,
    /// The thread that the editor was last sent to.
    pub shown: Option<usize>,
    /// The editor's frame at the last console command.
    selected: Option<At>,
    /// The prompt's thread when the editor last heard of it.
    followed: Focus,
    nodes: Handles<Node>,
    owners: Handles<(Focus, &'static str)>,
}

struct Class {
    first: Focus,
    count: u64,
    ranks: Vec<u32>,
    function: Option<String>,
    state: Option<String>,
}

fn open(debugger: &Debugger) -> Result<&Dumps> {
    debugger.dumps.as_ref().ok_or_else(|| "the job is no longer here".into())
}

/// What is equal in two processes that are at one place, wherever their code was loaded.
fn wherever_loaded(frames: Vec<Frame>) -> Vec<Frame> {
    let place = |frame: Frame| Frame { pc: frame.pc.filter(|_| frame.offset.is_none()), ..frame };
    frames.into_iter().map(place).collect()
}

fn classes(dumps: &Dumps) -> Vec<Class> {
    let (mut classes, mut known) = (Vec::<Class>::new(), FxHashMap::default());
    for (index, dump) in dumps.all.iter().enumerate() {
        for (thread, count, state) in thread_rows(dump) {
            let frames = wherever_loaded(dump.target.frames(thread));
            let function = frames.first().and_then(|frame| frame.function.clone());
            let class = *known.entry((frames, state)).or_insert_with(|| {
                let (first, state) =
                    (Focus { dump: index, thread, frame: 0 }, state.map(str::to_owned));
                classes.push(Class { first, count: 0, ranks: Vec::new(), function, state });
                classes.len() - 1
            });
            classes[class].count += count;
            classes[class].ranks.extend(dump.process.rank);
        }
    }
    classes
}

impl Class {
    fn name(&self, dumps: &Dumps) -> String {
        let place = self.function.as_deref().unwrap_or("??");
        let state = self.state.as_ref().map(|state| format!(", {state}")).unwrap_or_default();
        let member = dumps.describe(self.first);
        if self.count == 1 {
            return format!("{member}: in {place}{state}");
        }
        let ranks: RankSet = self.ranks.iter().copied().collect();
        let ranks = if ranks.len() > 1 { format!(" of ranks {ranks}") } else { String::new() };
        format!("{} threads{ranks} in {place}{state} (showing {member})", thousands(self.count))
    }
}

impl DumpThreads {
    /// The thread that the verdict points at comes first, apart from its class.
    pub fn new(dumps: &Dumps) -> Self {
        let fault = Focus { frame: 0, ..dumps.fault };
        let (alone, others): (Vec<Class>, Vec<Class>) =
            classes(dumps).into_iter().partition(|it| it.count == 1 && it.first == fault);
        let name = alone.first().map_or_else(|| dumps.describe(fault), |it| it.name(dumps));
        let others = others.iter().map(|class| (class.name(dumps), class.first));
        let threads = std::iter::once((name, fault)).chain(others).collect();
        Self { threads, followed: fault, ..Self::default() }
    }

    /// Sends the editor to the prompt's focus, at the start and when a command has moved that.
    pub fn publish(&mut self, dumps: &Dumps, verdict: &str, editor: &mut Editor) {
        let focus = Focus { frame: 0, ..dumps.focus };
        if self.shown.is_some() && focus == self.followed {
            return;
        }
        let known = self.threads.iter().position(|(_, known)| *known == focus);
        let id = 1 + known.unwrap_or(self.threads.len());
        if known.is_none() {
            self.threads.push((dumps.describe(focus), focus));
            editor.thread(id, ThreadEventReason::Started);
        }
        // nvim-dap resumes a thread that stops while it is showing another.
        if let Some(old) = self.shown.replace(id) {
            editor.all_continued(old);
        }
        self.followed = focus;
        let fault = dumps.current().fault_of(focus.thread.unit).map(|(fault, _)| fault.event.kind);
        let reason =
            if fault.is_some() { StoppedEventReason::Exception } else { StoppedEventReason::Pause };
        let is_verdicts = focus == Focus { frame: 0, ..dumps.fault };
        editor.event(Event::Stopped(StoppedEventBody {
            all_threads_stopped: Some(true),
            description: fault.map(|kind| kind.name().to_owned()),
            text: verdict.lines().next().filter(|_| is_verdicts).map(str::to_owned),
            ..stopped(id, reason)
        }));
    }

    fn focus(&self, At { thread, frame }: At) -> Result<Focus> {
        let found = thread.checked_sub(1).and_then(|index| self.threads.get(index));
        Ok(Focus { frame, ..found.ok_or(format!("there is no thread {thread}"))?.1 })
    }

    fn owner(&self, dumps: &Dumps, pointer: Pointer) -> Result<(Focus, &'static str)> {
        match pointer.owner {
            Some(owner) => self.owners.get(owner).copied(),
            None => Ok((dumps.focus, dumps.view().scope().ordinary_space())),
        }
    }
}

impl Subject for DumpThreads {
    fn threads(&self) -> Vec<(usize, String)> {
        (1..).zip(self.threads.iter().map(|(name, _)| name.clone())).collect()
    }

    fn stack(&mut self, debugger: &Debugger, thread: usize) -> Result<(Vec<Frame>, usize)> {
        let focus = self.focus(At { thread, frame: 0 })?;
        let view = open(debugger)?.view_of(focus);
        let owner = self.owners.number((focus, view.scope().ordinary_space()));
        // Without a frame an editor has no way to the registers.
        let frames = if view.frames.is_empty() { vec![Frame::default()] } else { view.frames };
        Ok((frames, owner))
    }

    fn exception(&self, debugger: &Debugger, thread: usize) -> Result<(String, String)> {
        let (dumps, focus) = (open(debugger)?, self.focus(At { thread, frame: 0 })?);
        let fault = dumps.all[focus.dump].fault_of(focus.thread.unit);
        let event = &fault.ok_or("this thread has no fault")?.0.event;
        let story = match debugger.verdict.lines().next().filter(|_| focus == dumps.fault) {
            Some(verdict) => verdict.to_owned(),
            None => event.detail.clone().unwrap_or_else(|| dumps.describe(focus)),
        };
        Ok((event.kind.name().to_owned(), story))
    }

    fn scopes(&mut self, debugger: &mut Debugger, at: At) -> Result<Vec<Scope>> {
        Ok(self.scopes_of(open(debugger)?, self.focus(at)?))
    }

    fn variables(
        &mut self,
        debugger: &mut Debugger,
        handle: usize,
        page: Page,
    ) -> Result<Vec<Variable>> {
        self.children(open(debugger)?, self.nodes.get(handle)?.clone(), page)
    }

    fn evaluate(
        &mut self,
        debugger: &mut Debugger,
        at: Option<At>,
        text: &str,
    ) -> Result<Variable> {
        let dumps = open(debugger)?;
        self.expression(dumps, at.map_or(Ok(dumps.focus), |at| self.focus(at))?, text)
    }

    /// While the editor stays on one frame, the console's own `up` and `down` hold.
    fn select(&mut self, debugger: &mut Debugger, at: At) -> Result<()> {
        let focus = self.focus(at)?;
        if let Some(dumps) = debugger.dumps.as_mut().filter(|_| self.selected != Some(at)) {
            (dumps.focus, self.followed) = (focus, Focus { frame: 0, ..focus });
        }
        self.selected = Some(at);
        Ok(())
    }

    fn read(&self, debugger: &mut Debugger, start: Pointer, size: u64) -> Result<Vec<u8>> {
        let dumps = open(debugger)?;
        let (focus, space) = self.owner(dumps, start)?;
        let mut bytes = vec![0; size as usize];
        if size > 0 {
            let address = Address { space, owner: focus.thread, offset: start.address };
            dumps.all[focus.dump]
                .target
                .read(address, &mut bytes)
                .map_err(|why| why.to_string())?;
        }
        Ok(bytes)
    }

    fn code(&self, debugger: &mut Debugger, middle: Pointer, window: Range<i64>) -> Result<Code> {
        let dumps = open(debugger)?;
        let (view, mut first) = (dumps.view_of(self.owner(dumps, middle)?.0), 0);
        let listing = disassembly::listing(&view, middle.address, |all, at| {
            let index = |offset: i64| (at as i64 + offset).clamp(0, all.len() as i64) as usize;
            let start = index(window.start).min(all.len() - 1);
            first = start as i64 - at as i64;
            start..index(window.end)
        })?;
        let instruction = |it: disassembly::Instruction| {
            let mut chain = view.dump.target.locate(view.thread, it.address);
            let with_line = chain.iter().find(|frame| frame.line.is_some()).cloned();
            let function = chain.pop().and_then(|outermost| outermost.function);
            let bytes: Vec<String> = it.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            let place = Frame { function, ..with_line.unwrap_or_default() };
            Instruction { address: it.address, bytes: bytes.join(" "), text: it.text, place }
        };
        Ok(Code {
            first,
            instructions: listing.instructions.into_iter().map(instruction).collect(),
        })
    }
}
