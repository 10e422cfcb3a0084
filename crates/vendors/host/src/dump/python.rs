//! The Python frames of a core's threads.

use wavetrap_debuginfo::python::{Calls, Interpreter, Woven, weave};
use wavetrap_debuginfo::unwind::StackFrame;

use super::Core;

pub struct Python {
    interpreter: Interpreter,
    /// For each thread of the core.
    calls: Vec<Option<Calls>>,
}

impl Core {
    fn read_python(&self) -> Option<Result<Python, String>> {
        let found = Interpreter::find(&self.space, self.executable(), &self.memory)?;
        Some(found.map(|interpreter| {
            let states = interpreter.threads(self.architecture, &self.memory);
            let calls = self.notes.threads.iter().map(|thread| {
                let thread = (thread.thread_pointer(self.architecture), thread.id);
                interpreter.calls(&states, thread, &self.memory)
            });
            Python { calls: calls.collect(), interpreter }
        }))
    }

    pub(super) fn calls(&self, unit: usize) -> Option<(&Interpreter, &Calls)> {
        let python = self.python.get_or_init(|| self.read_python()).as_ref()?.as_ref().ok()?;
        Some((&python.interpreter, python.calls[unit].as_ref()?))
    }

    /// `stack` is the thread's, or its outer part.
    pub(super) fn woven(&self, unit: usize, stack: &[StackFrame]) -> Woven {
        weave(&self.space, stack, self.calls(unit), &self.space.over(&self.memory))
    }
}
