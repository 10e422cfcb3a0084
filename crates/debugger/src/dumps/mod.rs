//! The open dumps, and which thread of them is looked at.

pub(crate) mod across;
mod axes;
mod census;
pub mod disassembly;
pub(crate) mod fold;
pub(crate) mod info;
pub(crate) mod memory;
pub(crate) mod registers;
pub(crate) mod save;
mod saved_stacks;
pub(crate) mod stack;
pub(crate) mod tensor;
pub(crate) mod variables;
mod view;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use wavetrap_model::{Fault, Fields, Finding, ProcessId, RankSet, Thread, Value};
use wavetrap_vendor::{Command, Inspect};

use crate::{Console, Debugger, Result, options};
pub use census::{Census, Class};
pub use info::thread_rows;
pub use variables::{Printed, Row};
pub use view::View;

pub struct Dump {
    pub paths: Vec<String>,
    /// With what the job's other evidence says of it.
    pub process: ProcessId,
    pub target: Rc<dyn Inspect>,
    /// What a snapshot says that it had asked of MPI.
    pub mpi: Option<std::sync::Arc<wavetrap_model::MpiState>>,
    faults: OnceCell<Vec<Fault>>,
    census: OnceCell<Census>,
    /// The vendor's caveat has been printed.
    has_warned: Cell<bool>,
}

impl Dump {
    pub fn new(paths: Vec<String>, process: ProcessId, target: Rc<dyn Inspect>) -> Self {
        let (faults, census, has_warned) = Default::default();
        Self { paths, process, target, mpi: None, faults, census, has_warned }
    }

    fn faults(&self) -> &[Fault] {
        self.faults.get_or_init(|| self.target.faults())
    }

    /// The fault that stopped a unit, and the lanes concerned.
    pub fn fault_of(&self, unit: usize) -> Option<(&Fault, Option<u64>)> {
        self.faults()
            .iter()
            .find_map(|fault| Some((fault, fault.units.iter().find(|it| it.0 == unit)?.1)))
    }

    pub fn census(&self) -> &Census {
        self.census.get_or_init(|| Census::of(&*self.target))
    }

    /// The lane of a unit that tells most: one that faulted, or else the first.
    pub fn thread_of(&self, unit: usize) -> Thread {
        let lanes = self.target.unit(unit).lanes.filter(|lanes| *lanes != 0);
        let faulted = self.fault_of(unit).and_then(|(_, lanes)| lanes).filter(|lanes| *lanes != 0);
        Thread { unit, lane: lanes.map(|lanes| faulted.unwrap_or(lanes).trailing_zeros()) }
    }

    /// Where it starts: on its first fault.
    fn start(&self) -> Thread {
        self.thread_of(
            self.faults().iter().find_map(|fault| fault.units.first()).map_or(0, |it| it.0),
        )
    }

    /// The thread that a finding points at, if it is in this dump.
    fn thread_in(&self, finding: &Finding) -> Option<Thread> {
        let mut cited = finding.event.evidence.iter();
        let is_cited = cited.any(|place| self.paths.iter().any(|path| **path == *place.path));
        // One file may hold the stacks of every rank.
        match self
            .process
            .rank
            .filter(|_| self.target.has_only_stacks() && self.faults().is_empty())
        {
            Some(rank) => finding.ranks.contains(rank).then_some(())?,
            None => is_cited.then_some(())?,
        }
        let named = |axes: &Fields| {
            let mut faulted = self.faults().iter().flat_map(|fault| &fault.units).map(|it| it.0);
            let unit = faulted
                .find(|unit| !self.target.coordinates(Thread::of_unit(*unit)).contradicts(axes))?;

            let thread = self.thread_of(unit);
            let suspect = match finding.event.details.get("inferred_suspect") {
                Some(Value::Map(suspect)) => suspect,
                _ => axes,
            };
            let lane = suspect.get("lanes").and_then(|it| RankSet::parse(&it.to_string())?.first());
            Some(Thread { lane: thread.lane.and(lane).or(thread.lane), ..thread })
        };
        finding.event.units.first().and_then(named).or(Some(self.start()))
    }

    /// Fails if only its stacks were saved.
    fn need_state(&self) -> Result<()> {
        if self.target.has_only_stacks() { Err(saved_stacks::ONLY_STACKS.into()) } else { Ok(()) }
    }

    fn caution(&self, console: &mut Console<'_>) -> Result<()> {
        let caveat = self.target.caveat().filter(|_| !self.has_warned.replace(true));
        caveat.map_or(Ok(()), |caveat| console.warn(caveat))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Focus {
    pub dump: usize,
    pub thread: Thread,
    pub frame: usize,
}

pub struct Dumps {
    /// Each has at least one unit.
    pub all: Vec<Dump>,
    pub focus: Focus,
    /// Where the verdict points.
    pub fault: Focus,
    /// What a bare `x` prints next.
    examined: Option<memory::Request>,
}

impl Dumps {
    /// `None` if no dump has a thread to look at.
    pub fn new(mut all: Vec<Dump>, findings: &[Finding]) -> Option<Self> {
        all.retain(|dump| dump.target.unit_count() > 0);
        all.sort_by_key(|dump| dump.process.rank);
        // A finding may rest on a device's dump and on its host's core. The device's says more.
        let in_finding = |finding: &Finding| {
            let threads = all
                .iter()
                .enumerate()
                .filter_map(|(index, dump)| Some((index, dump.thread_in(finding)?)));
            threads
                .min_by_key(|(index, _)| Some(all[*index].target.vendor()) != finding.event.vendor)
        };
        let (dump, thread) =
            findings.iter().find_map(in_finding).or_else(|| Some((0, all.first()?.start())))?;
        let fault = Focus { dump, thread, frame: all[dump].target.users_frame(thread) };
        Some(Self { all, focus: fault, fault, examined: None })
    }

    pub fn current(&self) -> &Dump {
        &self.all[self.focus.dump]
    }

    pub fn view(&self) -> View<'_> {
        self.view_of(self.focus)
    }

    pub fn view_of(&self, focus: Focus) -> View<'_> {
        View::new(&self.all[focus.dump], focus.thread, focus.frame)
    }

    /// A thread that comes into focus starts in the user's frame.
    fn entered(&self, focus: Focus) -> Focus {
        let own = || self.all[focus.dump].target.users_frame(focus.thread);
        Focus { frame: if focus.frame == 0 { own() } else { focus.frame }, ..focus }
    }

    pub fn problems(&self) -> Vec<String> {
        let Dump { paths, target, .. } = self.current();
        target.problems().iter().map(|problem| format!("{}: {problem}", paths[0])).collect()
    }

    /// `rank 3, device 0, sm 124, warp 3, lane 5, kernel gather`
    pub fn describe(&self, focus: Focus) -> String {
        let dump = &self.all[focus.dump];
        let unit = dump.target.unit(focus.thread.unit);
        let mut axes = Fields::new()
            .with_known("dump", (self.all.len() > 1).then_some(focus.dump + 1))
            .with_known("rank", dump.process.rank)
            .with_known(
                "device",
                unit.device.map(|index| axes::device_number(&*dump.target, index)),
            );
        axes.complete(&dump.target.coordinates(focus.thread));
        if unit.lanes.is_some() {
            axes = axes.with_known("lane", focus.thread.lane);
        }
        axes.with_known("kernel", unit.kernel.map(|kernel| kernel.name)).to_string()
    }

    pub(crate) fn vendor_commands(&self) -> Vec<&'static Command> {
        let mut commands: Vec<&Command> = Vec::new();
        for command in self.all.iter().flat_map(|dump| dump.target.commands()) {
            if commands.iter().all(|known| known.name != command.name) {
                commands.push(command);
            }
        }
        commands
    }

    /// What may follow `typed` in a command that takes these `arguments`.
    pub(crate) fn completions(&self, arguments: &str, typed: &str) -> Vec<String> {
        let view = self.view();
        match typed.split_whitespace().last() {
            Some("-m") => {
                view.dump.target.spaces().iter().map(|space| (*space).to_owned()).collect()
            }
            Some("-f") => {
                wavetrap_debuginfo::variables::Scalar::names().map(str::to_owned).collect()
            }
            _ if arguments.contains("AXIS") => {
                axes::names(self).iter().map(|axis| format!("{axis}=")).collect()
            }
            _ if arguments.contains("NAME...") => {
                view.registers().into_iter().map(|it| it.name).collect()
            }
            Some(last) if last.ends_with('.') || last.ends_with("->") => {
                view.member_names(last.trim_end_matches(['.', '-', '>']))
            }
            _ if ["EXPRESSION", "ADDRESS", "NAME", "TENSOR"]
                .iter()
                .any(|it| arguments.contains(it)) =>
            {
                let registers = view.registers().into_iter().map(|it| format!("${}", it.name));
                view.names().into_iter().chain(registers).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Says where the focus is.
pub(crate) fn announce(debugger: &mut Debugger, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    console.line(&format!("[Focus on {}]", dumps.describe(dumps.focus)))?;
    stack::stop_reason(&dumps.view(), console)?;
    stack::show_selected(debugger, console)
}

pub(crate) fn focus(
    debugger: &mut Debugger,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let dumps = debugger.dumps_mut()?;
    dumps.focus = match arguments {
        "" => dumps.focus,
        "fault" => dumps.fault,
        _ => dumps.entered(axes::select(dumps, &axes::parse(arguments)?)?),
    };
    announce(debugger, console)
}

/// `thread apply`. The focus stays where it was.
pub(crate) fn in_all_threads(
    debugger: &mut Debugger,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let dumps = debugger.dumps()?;
    let before = dumps.focus;
    let threads: Vec<Thread> = info::thread_rows(dumps.current()).iter().map(|row| row.0).collect();
    let listed = arguments.trim_start_matches(|it: char| it.is_ascii_digit() || " -".contains(it));
    let (numbers, command) = match arguments.strip_prefix("all ") {
        Some(command) => (RankSet::parse(&format!("1-{}", threads.len())), command),
        None => {
            let numbers = arguments[..arguments.len() - listed.len()].split_whitespace();
            (RankSet::parse(&numbers.collect::<Vec<_>>().join(",")), listed)
        }
    };
    let numbers =
        numbers.filter(|it| !it.is_empty() && !command.is_empty() && !command.contains("apply"));
    let numbers =
        numbers.ok_or("give `all` or numbers, and one command, as in `thread apply all bt`")?;
    let outcome = numbers.iter().try_for_each(|number| {
        console.go_on()?;
        let thread = (number as usize).checked_sub(1).and_then(|index| threads.get(index));
        let thread = *thread.ok_or(format!("no thread {number}; `info threads` lists them"))?;
        let dumps = debugger.dumps_mut()?;
        // In a native frame a Python variable's name would mean nothing, or something else.
        let is_python = !dumps.current().target.python_frames(thread).is_empty();
        let innermost = Focus { thread, frame: 0, ..before };
        dumps.focus = if is_python { dumps.entered(innermost) } else { innermost };
        let place = dumps.current().target.coordinates(thread);
        console.line(&format!("Thread {number} ({place}):"))?;
        debugger.execute(command, console)
    });
    debugger.dumps_mut()?.focus = before;
    outcome
}

pub(crate) fn thread(
    debugger: &mut Debugger,
    number: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let dumps = debugger.dumps_mut()?;
    if !number.is_empty() {
        let rows = info::thread_rows(dumps.current());
        let row =
            (options::number(number)? as usize).checked_sub(1).and_then(|index| rows.get(index));
        let thread = row
            .ok_or(format!(
                "no thread {number}; `info threads` numbers them from 1 to {}",
                rows.len()
            ))?
            .0;
        dumps.focus = dumps.entered(Focus { thread, frame: 0, ..dumps.focus });
    }
    announce(debugger, console)
}

pub(crate) fn vendor_command(
    debugger: &mut Debugger,
    name: &str,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let dumps = debugger.dumps_mut()?;
    let has_it = |index: &usize| {
        dumps.all[*index].target.commands().iter().any(|command| command.name == name)
    };
    let dump =
        std::iter::once(dumps.focus.dump).chain(0..dumps.all.len()).find(has_it).unwrap_or(0);
    let thread =
        if dump == dumps.focus.dump { dumps.focus.thread } else { dumps.all[dump].start() };
    let answer = dumps.all[dump].target.run(name, arguments, thread)?;
    console.lines(&answer.lines)?;
    let Some(thread) = answer.focus else { return Ok(()) };
    dumps.focus = Focus { dump, thread, frame: 0 };
    if answer.lines.is_empty() {
        return announce(debugger, console);
    }
    stack::stop_reason(&dumps.view(), console)?;
    stack::show_selected(debugger, console)
}
