//! A process of which only the stacks were kept, as a dump that lacks all else.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use wavetrap_debuginfo::variables::Activation;
use wavetrap_model::{
    Address, Fault, Fields, Frame, HOST, Missing, ProcessId, Register, Sample, Target, Thread,
    ThreadStack, Unit,
};
use wavetrap_vendor::{FunctionCode, Inspect, Region};

use super::Dump;

pub(super) const ONLY_STACKS: &str = "only this process's stacks were saved. Its variables, \
    registers and memory need a core (`ulimit -c unlimited`), or `launch` or `attach`";

struct SavedStacks {
    threads: Vec<Rc<Sample>>,
    /// The node merged equal stacks, and kept the threads' ids of another rank.
    has_own_ids: Vec<bool>,
    faults: Vec<Fault>,
    problems: Vec<String>,
}

impl Dump {
    /// Of a target with one stack for each unit.
    pub fn of_stacks(paths: Vec<String>, process: ProcessId, target: &dyn Target) -> Self {
        let mut threads = Vec::new();
        target.each_stack(&mut |stack| {
            threads.push(Rc::new(Sample {
                is_main: target.is_main(stack.thread.unit),
                vendor: Some(target.vendor()),
                state: stack.state.map(str::to_owned),
                frames: target.frames(stack.thread).into(),
                unit: target.coordinates(stack.thread),
                ..Sample::default()
            }));
        });
        let (faults, problems) = (target.faults(), target.problems());
        let has_own_ids = vec![true; threads.len()];
        Self::new(paths, process, Rc::new(SavedStacks { threads, has_own_ids, faults, problems }))
    }

    /// One for each rank, or each process that has none, as it was last seen.
    pub fn of_samples(samples: Vec<Sample>) -> Vec<Self> {
        let mut by_process = BTreeMap::<_, Vec<Rc<Sample>>>::new();
        for sample in samples.into_iter().map(Rc::new) {
            let ranked = sample.ranks.iter().map(|rank| (Some(rank), ProcessId::default()));
            let unranked = sample.ranks.is_empty().then(|| (None, sample.process.clone()));
            for key in ranked.chain(unranked) {
                by_process.entry(key).or_default().push(sample.clone());
            }
        }
        let dump = |((rank, _), mut threads): ((Option<u32>, _), Vec<Rc<Sample>>)| {
            let last = threads.iter().map(|it| it.round).max();
            threads.retain(|it| Some(it.round) == last);
            threads.sort_by_key(|it| !it.is_main);
            let has_own_ids: Vec<bool> = threads.iter().map(|it| it.process.rank == rank).collect();
            let process = match has_own_ids[0] {
                true => threads[0].process.clone(),
                false => ProcessId { rank, ..ProcessId::default() },
            };
            let path = threads[0].evidence.as_ref().map(|it| it.path.to_string());
            let (faults, problems) = Default::default();
            let target = SavedStacks { threads, has_own_ids, faults, problems };
            Self::new(vec![path.unwrap_or_default()], process, Rc::new(target))
        };
        by_process.into_iter().map(dump).collect()
    }
}

impl Target for SavedStacks {
    fn vendor(&self) -> &'static str {
        self.threads.first().and_then(|thread| thread.vendor).unwrap_or(HOST)
    }

    fn process(&self) -> ProcessId {
        ProcessId::default()
    }

    fn devices(&self) -> Vec<Fields> {
        Vec::new()
    }

    fn unit_count(&self) -> usize {
        self.threads.len()
    }

    fn unit(&self, unit: usize) -> Unit {
        Unit { kernel: self.threads[unit].kernel.clone(), ..Unit::default() }
    }

    fn is_main(&self, unit: usize) -> bool {
        self.threads[unit].is_main
    }

    fn coordinates(&self, Thread { unit, .. }: Thread) -> Fields {
        if self.has_own_ids[unit] { self.threads[unit].unit.clone() } else { Fields::new() }
    }

    fn faults(&self) -> Vec<Fault> {
        self.faults.clone()
    }

    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        for (unit, thread) in self.threads.iter().enumerate() {
            // Some frames have no PC to be told apart by.
            let mut hasher = DefaultHasher::new();
            thread.frames.hash(&mut hasher);
            let (pcs, state) = (&[hasher.finish()], thread.state.as_deref());
            visit(ThreadStack { thread: Thread::of_unit(unit), lanes: None, count: 1, pcs, state });
        }
    }

    fn frames(&self, Thread { unit, .. }: Thread) -> Vec<Frame> {
        let frames = self.threads[unit].frames.iter().cloned();
        // Each rank has its code at other addresses.
        frames.map(|it| Frame { pc: it.pc.filter(|_| self.has_own_ids[unit]), ..it }).collect()
    }

    fn registers(&self, _thread: Thread) -> Vec<Register> {
        Vec::new()
    }

    fn spaces(&self) -> &'static [&'static str] {
        &[HOST]
    }

    fn read(&self, _address: Address<'_>, _into: &mut [u8]) -> Result<(), Missing> {
        Err(Missing::NotDumped)
    }

    fn problems(&self) -> Vec<String> {
        self.problems.clone()
    }
}

impl Inspect for SavedStacks {
    fn has_only_stacks(&self) -> bool {
        true
    }

    fn activations(&self, _thread: Thread) -> Vec<Activation<'_>> {
        Vec::new()
    }

    fn regions(&self, _thread: Thread) -> Vec<Region> {
        Vec::new()
    }

    fn locate(&self, _thread: Thread, _address: u64) -> Vec<Frame> {
        Vec::new()
    }

    fn function_code(&self, _thread: Thread, _address: u64) -> Option<FunctionCode> {
        None
    }

    fn instruction_size(&self, _thread: Thread, _code: &[u8]) -> usize {
        1
    }

    fn disassemble(&self, _: Thread, _: u64, _: &[&[u8]]) -> Result<Vec<String>, String> {
        Err(ONLY_STACKS.to_owned())
    }
}
