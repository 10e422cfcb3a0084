//! A crash as it is stored: with its source lines, so that it can be read without the binaries.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use wavetrap_collect::SentFrame;
use wavetrap_model::{
    Access, Address, Event, Fault, Fields, Frame, HOST, Kind, Missing, Note, Part, ProcessId,
    RankSet, Register, Signal, Stamp, Target, Thread, ThreadStack, Unit, Witness, note,
};

const ACCESSES: [Access; 4] = [Access::Read, Access::Write, Access::Atomic, Access::Execute];
const INFERABLE: [&str; 3] = ["kind", "frames", "access"];

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Crash {
    host: String,
    pid: u32,
    /// In seconds since 1970.
    pub time: Option<f64>,
    /// At how many moments the job printed afterwards.
    #[serde(skip)]
    pub printed_after: Option<usize>,
    pub rank: Option<u32>,
    local_rank: Option<u32>,
    command: Option<String>,
    kind: String,
    signal: Option<u32>,
    /// Another process sent the signal.
    was_sent: bool,
    pc: Option<u64>,
    address: Option<u64>,
    access: Option<String>,
    detail: Option<String>,
    message: Option<String>,
    predicate: Option<String>,
    hardware: bool,
    inferred: Vec<String>,
    notes: Vec<String>,
    next_steps: Vec<String>,
    /// The one that crashed comes first.
    threads: Vec<SavedThread>,
    problems: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
struct SavedThread {
    id: u32,
    state: Option<String>,
    frames: Vec<SentFrame>,
}

impl Crash {
    pub fn new(event: Event, host: &str, thread: u32) -> Self {
        let text = |name| event.details.get(name).and_then(|it| it.text()).map(str::to_owned);
        let frames = event.frames.iter().cloned().map(SentFrame).collect();
        Self {
            host: host.to_owned(),
            pid: event.process.pid.unwrap_or(0),
            time: Some(super::now()),
            printed_after: None,
            rank: event.process.rank,
            local_rank: event.process.local_rank,
            command: text("command"),
            kind: event.kind.name().to_owned(),
            signal: event.signal.map(|signal| signal.0),
            was_sent: event.witness == Witness::Killed,
            pc: event.pc,
            address: event.address,
            access: event.access.map(|access| access.name().to_owned()),
            detail: event.detail,
            message: event.message,
            predicate: event
                .headline
                .map(|it| it.with("who", Part::own("")).to_string().trim().to_owned()),
            hardware: event.hardware,
            inferred: event.inferred.into_iter().map(str::to_owned).collect(),
            notes: event.notes.iter().map(Note::to_string).collect(),
            next_steps: event.next_steps.iter().map(Note::to_string).collect(),
            threads: vec![SavedThread { id: thread, state: None, frames }],
            problems: Vec::new(),
        }
    }

    /// Adds the threads that did not crash.
    pub fn add_threads(
        &mut self,
        stacks: Vec<wavetrap_collect::ThreadStack>,
        problems: Vec<String>,
    ) {
        let crashed = self.threads.first().map(|thread| thread.id);
        for stack in stacks.into_iter().filter(|stack| Some(stack.id) != crashed) {
            let frames = stack.frames.into_iter().map(SentFrame).collect();
            self.threads.push(SavedThread { id: stack.id, state: stack.state, frames });
        }
        self.problems = problems;
    }

    /// Whether it holds what every crash does.
    pub fn is_whole(&self) -> bool {
        !self.threads.is_empty() && self.signal.is_some()
    }
}

impl Target for Crash {
    fn vendor(&self) -> &'static str {
        HOST
    }

    fn process(&self) -> ProcessId {
        let rank = self.rank.filter(|rank| *rank <= RankSet::MAX_RANK);
        let (pid, host) = (Some(self.pid), Some(self.host.clone()));
        ProcessId { rank, local_rank: self.local_rank, pid, host, ..ProcessId::default() }
    }

    fn devices(&self) -> Vec<Fields> {
        Vec::new()
    }

    fn unit_count(&self) -> usize {
        self.threads.len()
    }

    fn unit(&self, _unit: usize) -> Unit {
        Unit::default()
    }

    fn is_main(&self, unit: usize) -> bool {
        self.threads[unit].id == self.pid
    }

    fn coordinates(&self, thread: Thread) -> Fields {
        Fields::new().with("thread", self.threads[thread.unit].id)
    }

    fn faults(&self) -> Vec<Fault> {
        let signal = self.signal.map(Signal);
        let kind = Kind::ALL.iter().copied().find(|kind| kind.name() == self.kind);
        let kind = kind.or(signal.map(Signal::kind)).unwrap_or(Kind::Killed);
        let is_listed = |field: &&str| self.inferred.iter().any(|it| it == field);
        let stored = |text| note!("run.stored", "{text}", text = own(text));
        let mut event = Event {
            vendor: Some(HOST),
            signal,
            pc: self.pc,
            address: self.address,
            access: ACCESSES.into_iter().find(|it| Some(it.name()) == self.access.as_deref()),
            detail: self.detail.clone(),
            message: self.message.clone(),
            headline: self
                .predicate
                .as_ref()
                .map(|deed| note!("run.crash", "{who} {deed}", deed = own(deed))),
            hardware: self.hardware,
            inferred: INFERABLE.into_iter().filter(is_listed).collect(),
            notes: self.notes.iter().map(stored).collect(),
            next_steps: self.next_steps.iter().map(stored).collect(),
            frames: self.frames(Thread::of_unit(0)).into(),
            details: Fields::new()
                .with_known("command", self.command.as_deref())
                .with_known(Event::PRINTED_AFTER, self.printed_after),
            time: self.time.and_then(Stamp::from_unix),
            ..Event::new(kind, if self.was_sent { Witness::Killed } else { Witness::Fault })
        };
        // Open MPI's mpirun often crashes as it cleans up after an aborted job, which is no cause.
        let is_finalizing =
            |frame: &Frame| frame.function.as_deref() == Some("PMIx_server_finalize");
        if event.frames.iter().any(is_finalizing) {
            event.witness = Witness::Remark;
            event.note("That is the launcher, shutting down after the job had ended.");
        }
        event.add_unit(self.coordinates(Thread::of_unit(0)));
        vec![Fault { event, units: vec![(0, None)] }]
    }

    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        for (unit, thread) in self.threads.iter().enumerate() {
            // Python's frames have no PC to be told apart by.
            let mut hasher = DefaultHasher::new();
            thread.frames.iter().for_each(|frame| frame.0.hash(&mut hasher));
            let (pcs, state) = (&[hasher.finish()], thread.state.as_deref());
            visit(ThreadStack { thread: Thread::of_unit(unit), lanes: None, count: 1, pcs, state });
        }
    }

    fn frames(&self, thread: Thread) -> Vec<Frame> {
        self.threads[thread.unit].frames.iter().map(|frame| frame.0.clone()).collect()
    }

    fn registers(&self, _thread: Thread) -> Vec<Register> {
        Vec::new()
    }

    fn spaces(&self) -> &'static [&'static str] {
        &["host"]
    }

    fn read(&self, _address: Address<'_>, _into: &mut [u8]) -> Result<(), Missing> {
        Err(Missing::NotDumped)
    }

    fn problems(&self) -> Vec<String> {
        self.problems.clone()
    }
}
