//! Joins each instruction with the values that it computed some cycles later.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Element, Instruction, Record, Trace};
use crate::Problem;
use crate::fabric::Pe;

/// How long a step is held back for its values. A pipeline is far shorter.
const PATIENCE: u64 = 64;
const MOST_HELD: usize = 1 << 16;
const IN_FLIGHT: usize = 16;

/// An instruction with its first element, or one of its later elements.
pub struct Step {
    pub instruction: Rc<Instruction>,
    pub cycle: u64,
    pub element: Option<u32>,
    /// Of dest and src0 to src2.
    pub values: [Option<u32>; 4],
    /// The vendor counts one for each element. 0 for a first element that came too late to be
    /// joined, since the dispatch was counted for it.
    pub cycles: u64,
}

struct Running {
    instruction: Rc<Instruction>,
    /// The number of its first step, until an element has come.
    waiting: Option<u64>,
}

#[derive(Default)]
struct Joiner {
    held: VecDeque<Step>,
    /// The number of the first step in `held`.
    released: u64,
    running: FxHashMap<Pe, Vec<Running>>,
}

/// Each PE's steps come in the order of time.
pub fn read(trace: &Trace<'_>, mut visit: impl FnMut(Step)) -> Vec<Problem> {
    let mut joiner = Joiner::default();
    let problems = trace.read(|record| {
        let now = match record {
            Record::Dispatch(instruction @ Instruction { cycle, .. }) => {
                joiner.dispatch(instruction);
                cycle
            }
            Record::Execute(element @ Element { cycle, .. }) => {
                joiner.execute(element);
                cycle
            }
            Record::Landing(_) => return,
        };
        while let Some(first) = joiner.held.front()
            && (first.element.is_some()
                || first.cycle.abs_diff(now) > PATIENCE
                || joiner.held.len() > MOST_HELD)
        {
            joiner.released += 1;
            joiner.held.pop_front().into_iter().for_each(&mut visit);
        }
    });
    joiner.held.into_iter().for_each(visit);
    problems
}

impl Joiner {
    fn dispatch(&mut self, instruction: Instruction) {
        let instruction = Rc::new(instruction);
        let running = self.running.entry(instruction.pe).or_default();
        running.retain(|old| old.instruction.uid != instruction.uid);
        // Each thread has its own, since a microthread's outlives any number of the main thread's.
        let is_same_thread = |old: &Running| old.instruction.uthread == instruction.uthread;
        if running.iter().filter(|old| is_same_thread(old)).count() >= IN_FLIGHT
            && let Some(oldest) = running.iter().position(is_same_thread)
        {
            running.remove(oldest);
        }
        let waiting = Some(self.released + self.held.len() as u64);
        running.push(Running { instruction: instruction.clone(), waiting });
        let cycle = instruction.cycle;
        self.held.push_back(Step {
            instruction,
            cycle,
            element: None,
            values: [None; 4],
            cycles: 1,
        });
    }

    fn execute(&mut self, mut element: Element) {
        let running = self.running.get_mut(&element.pe).into_iter().flatten();
        let Some(running) = running.rev().find(|it| it.instruction.uid == element.uid) else {
            if let Some(instruction) = element.instruction.take() {
                self.dispatch(instruction);
                self.execute(element);
            }
            return;
        };
        let Element { cycle, index, values, .. } = element;
        let first = running.waiting.take();
        let place = first.and_then(|number| number.checked_sub(self.released));
        match place.and_then(|place| self.held.get_mut(place as usize)) {
            Some(step) => (step.element, step.values) = (Some(index), values),
            None => self.held.push_back(Step {
                instruction: running.instruction.clone(),
                cycle,
                element: Some(index),
                values,
                cycles: first.is_none().into(),
            }),
        }
    }
}
