//! Live jobs as the editor sees them. As at the prompt, some ranks may run while others are stopped.

mod classes;
mod code;
mod fortran;
mod news;
mod objects;
mod variables;

use std::ops::Range;
use std::time::Instant;

use wavetrap_debugger::live::Live;
use wavetrap_debugger::{Debugger, Result};
use wavetrap_model::Frame;

use crate::subject::{At, Code, Handles, Page, Pointer, Scope, Subject, Variable};
use classes::{Class, Member, NEVER, Reason};
use variables::Tree;

/// Each process that is there, and if it is stopped, for which time that is.
type States = Vec<(usize, Option<u64>)>;

#[derive(Default)]
pub struct JobThreads {
    /// What the editor has been told, by id. A class keeps its id while it keeps its name.
    classes: Vec<(usize, Class)>,
    ids: Handles<String>,
    /// What `classes` was made from.
    published: States,
    /// The editor is to be told again, even if those have not changed.
    is_stale: bool,
    /// The latest states, and since when they have held.
    latest: Option<(States, Instant)>,
    /// Those that were last set running, whose stops belong together.
    moved: Vec<usize>,
    tree: Tree,
}

fn states(live: &Live) -> States {
    let state = |index: usize| {
        let process = &live.jobs.processes[index];
        (!process.is_gone()).then_some((index, process.is_stopped().then_some(process.stops)))
    };
    live.members(&live.all()).into_iter().filter_map(state).collect()
}

/// Some ranks, each with its own number for one frame.
#[derive(Clone)]
struct Audience(Vec<(Member, usize)>);

impl Audience {
    fn processes(&self) -> Vec<usize> {
        self.0.iter().map(|(member, _)| member.process).collect()
    }

    fn first(&self) -> Self {
        Self(self.0[..1].to_vec())
    }

    /// Turns each gdb to its thread and frame.
    fn select(&self, live: &mut Live) -> Result<()> {
        let commands = self.0.iter().flat_map(|(member, level)| {
            let thread = member.detour.iter().map(|(there, _)| there.clone());
            thread.chain([format!("-stack-select-frame {level}")]).map(|it| (member.process, it))
        });
        self.check(live)?;
        live.jobs
            .ask_each(&commands.collect::<Vec<_>>(), &NEVER)
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
        Ok(())
    }

    fn check(&self, live: &Live) -> Result<()> {
        let mut others = self.processes();
        others.retain(|process| !live.jobs.processes[*process].is_stopped());
        if others.is_empty() {
            Ok(())
        } else {
            Err(format!("{} is not stopped", live.label(&others)).into())
        }
    }

    /// Runs `action` with the frame selected, and turns back from a device's thread.
    fn visit<T>(&self, live: &mut Live, action: impl FnOnce(&mut Live) -> Result<T>) -> Result<T> {
        self.check(live)?;
        let outcome = self.select(live).and_then(|()| action(live));
        let ways_back = self.0.iter().flat_map(|(member, _)| {
            member.detour.iter().flat_map(|(_, back)| back).map(|it| (member.process, it.clone()))
        });
        live.jobs.ask_each(&ways_back.collect::<Vec<_>>(), &NEVER);
        outcome
    }
}

impl JobThreads {
    fn class(&self, thread: usize) -> Result<&Class> {
        let found = self.classes.iter().find(|(id, _)| *id == thread);
        Ok(&found.ok_or(format!("there is no thread {thread} at this stop"))?.1)
    }

    /// A library's inner frames are only the first rank's.
    fn audience(&self, At { thread, frame }: At) -> Result<Audience> {
        let members = &self.class(thread)?.members;
        Ok(Audience(match frame.checked_sub(members[0].depth) {
            Some(outer) => members.iter().map(|it| (it.clone(), it.depth + outer)).collect(),
            None => vec![(members[0].clone(), frame)],
        }))
    }

    /// The innermost frame that all of the leading class share.
    fn start(&self) -> Result<At> {
        let (thread, class) = self.classes.first().ok_or("no rank is stopped")?;
        Ok(At { thread: *thread, frame: class.members[0].depth })
    }

    /// Without a thread, every rank that is stopped.
    pub fn resume(&mut self, live: &mut Live, thread: Option<usize>, command: &str) -> Result<()> {
        self.is_stale = true;
        self.moved = match thread.map(|thread| self.class(thread)).transpose()? {
            Some(class) => {
                let innermost = Audience(class.members.iter().map(|it| (it.clone(), 0)).collect());
                innermost.check(live)?;
                // A stack that cannot be read is no reason not to run.
                innermost.select(live).ok();
                innermost.processes()
            }
            None => states(live).into_iter().filter_map(|(it, stop)| stop.and(Some(it))).collect(),
        };
        let outcomes = live.jobs.resume(&self.moved, command, &NEVER);
        let mut refusals = self.moved.iter().zip(outcomes);
        let refusal = refusals.find_map(|(it, outcome)| {
            Some((*it, outcome.err().filter(|_| !live.jobs.processes[*it].is_gone())?))
        });
        refusal.map_or(Ok(()), |(it, why)| Err(format!("{}: {why}", live.label(&[it])).into()))
    }

    pub fn halt(&mut self, live: &mut Live) -> Result<()> {
        self.moved = states(live).into_iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        live.jobs.pause(&self.moved, &NEVER);
        self.is_stale = true;
        Ok(())
    }

    /// After a console command, which may have turned some gdb to another thread.
    pub fn notice_selection(&mut self, live: &mut Live) {
        let leaders = self.classes.iter().map(|(_, class)| (&class.members[0], &class.frames));
        let leaders = leaders
            .filter(|(it, _)| it.detour.is_none() && live.jobs.processes[it.process].is_stopped());
        let (processes, known): (Vec<usize>, Vec<_>) =
            leaders.map(|(it, frames)| (it.process, frames)).unzip();
        let answers = live.jobs.ask(&processes, "-stack-list-frames 0 999", &NEVER);
        let stacks = answers
            .into_iter()
            .map(|it| it.map(|it| wavetrap_gdb::frames(&it.fields)).unwrap_or_default());
        if stacks.zip(known).any(|(now, known)| now != *known) {
            self.is_stale = true;
        }
    }

    pub fn assign(
        &mut self,
        live: &mut Live,
        parent: usize,
        name: &str,
        value: &str,
    ) -> Result<String> {
        self.tree.assign(live, parent, name, value)
    }

    /// The stopped rank whose memory a pointer is in.
    fn owner(&self, live: &Live, pointer: Pointer) -> Result<usize> {
        let leader = self.classes.first().map(|(_, class)| class.members[0].process);
        let is_stopped =
            |it: &usize| live.jobs.processes.get(*it).is_some_and(|it| it.is_stopped());
        pointer.owner.or(leader).filter(is_stopped).ok_or_else(|| "that rank is not stopped".into())
    }
}

impl Subject for JobThreads {
    fn threads(&self) -> Vec<(usize, String)> {
        self.classes.iter().map(|(id, class)| (*id, class.name.clone())).collect()
    }

    fn stack(&mut self, debugger: &Debugger, thread: usize) -> Result<(Vec<Frame>, usize)> {
        let class = self.class(thread)?;
        let process = class.members[0].process;
        let is_stopped = debugger.live.jobs.processes[process].is_stopped();
        Ok((if is_stopped { class.frames.clone() } else { Vec::new() }, process))
    }

    fn exception(&self, _: &Debugger, thread: usize) -> Result<(String, String)> {
        let class = self.class(thread)?;
        let Some(Reason::Signal(name, meaning)) = &class.reason else {
            return Err("these ranks had no signal".into());
        };
        Ok((name.clone(), format!("{}: {meaning}", class.name)))
    }

    fn scopes(&mut self, debugger: &mut Debugger, at: At) -> Result<Vec<Scope>> {
        let audience = self.audience(at)?;
        Ok(self.tree.scopes(&debugger.live, audience))
    }

    fn variables(
        &mut self,
        debugger: &mut Debugger,
        handle: usize,
        page: Page,
    ) -> Result<Vec<Variable>> {
        self.tree.children(&mut debugger.live, handle, page)
    }

    fn evaluate(
        &mut self,
        debugger: &mut Debugger,
        at: Option<At>,
        text: &str,
    ) -> Result<Variable> {
        let audience = self.audience(at.map_or_else(|| self.start(), Ok)?)?;
        self.tree.evaluate(&mut debugger.live, &audience, text)
    }

    fn select(&mut self, debugger: &mut Debugger, at: At) -> Result<()> {
        let audience = self.audience(at)?;
        // The console has `focus` for a device's threads, and a detour would undo that.
        if audience.0[0].0.detour.is_some() { Ok(()) } else { audience.select(&mut debugger.live) }
    }

    fn read(&self, debugger: &mut Debugger, start: Pointer, size: u64) -> Result<Vec<u8>> {
        let process = self.owner(&debugger.live, start)?;
        if size == 0 {
            return Ok(Vec::new());
        }
        Ok(debugger.live.jobs.read_memory(&[(process, (start.address, size))], &NEVER).remove(0)?)
    }

    fn code(&self, debugger: &mut Debugger, middle: Pointer, window: Range<i64>) -> Result<Code> {
        let process = self.owner(&debugger.live, middle)?;
        code::around(&mut debugger.live, process, middle.address, window.end)
    }
}
