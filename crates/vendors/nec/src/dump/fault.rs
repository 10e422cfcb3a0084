//! The account of the fault in a core.
//!
//! A VE runs on after an exception, so IC is late. The hardware keeps the instruction in ICE.

use wavetrap_model::{Event, Fields, Kind, Signal, Target, Thread, Value, Witness, note};

use super::Core;
use super::notes::Registers;
use crate::VENDOR;
use crate::exception::{self, Cause};
use crate::instruction::{INSTRUCTION_SIZE, Instruction};

/// Beyond this many instructions, the registers are not trusted to be those of the fault.
const LONGEST_RUN_ON: u64 = 32;

impl Core {
    /// The causes in the status word, if they explain the signal. One sent by a process has a code
    /// of 0 or less, and then the word may be left over from something else.
    fn recorded_causes(&self) -> Vec<&'static Cause> {
        let first = &self.threads[0];
        let causes = exception::causes(first.registers.exception_status(), first.signal);
        let raised = causes.first().is_some_and(|cause| cause.raises(first.signal));
        if raised && self.signal.is_none_or(|info| info.code > 0) { causes } else { Vec::new() }
    }

    fn possible_causes(&self) -> Vec<&'static Cause> {
        let code = self.signal.map_or(0, |info| info.code);
        exception::causes_of_signal(self.threads[0].signal, code)
    }

    /// The instruction that faulted, if the hardware raised the signal.
    pub(super) fn fault_pc(&self) -> Option<u64> {
        if self.recorded_causes().is_empty() {
            self.signal.filter(|_| !self.possible_causes().is_empty()).map(|info| info.address)
        } else {
            Some(self.threads[0].registers.exception_pc())
        }
    }

    pub(super) fn fault(&self) -> Event {
        let first = &self.threads[0];
        let (signal, recorded, possible) =
            (Signal(first.signal), self.recorded_causes(), self.possible_causes());
        let kind = recorded.first().or(possible.first()).map_or(signal.kind(), |cause| cause.kind);
        let witness = if kind == Kind::Killed { Witness::Killed } else { Witness::Fault };
        let mut event = Event::new(kind, witness);
        event.vendor = Some(VENDOR);
        event.signal = Some(signal);
        event.device = self.device();
        event.add_unit(self.coordinates(Thread::of_unit(0)));
        event.frames = self.frames(Thread::of_unit(0)).into();
        event.pc = self.fault_pc().or(Some(first.registers.pc()));
        let names: Vec<_> = recorded.iter().map(|cause| cause.name).collect();
        event.detail = match (&names[..], &possible[..]) {
            ([], [only]) => Some(only.name.to_owned()),
            ([], _) => None,
            _ => Some(names.join(", ")),
        };
        event.details = Fields::new()
            .with("exs", Value::Hex(first.registers.exception_status()))
            .with("ic", Value::Hex(first.registers.pc()));
        if let Some(pc) = self.fault_pc()
            && let Some(instruction) = self.memory.instruction(pc)
        {
            self.explain_operands(&mut event, pc, instruction);
        }
        event
    }

    fn explain_operands(&self, event: &mut Event, pc: u64, instruction: Instruction) {
        let registers = &self.threads[0].registers;
        let value = |register| self.value_at(registers, pc, register);
        if event.kind == Kind::Arithmetic
            && let Some(divisor) = instruction.divisor()
            && value(divisor) == Some(0)
        {
            event.note(note!(
                "nec.zero-divisor",
                "The divisor, s{divisor}, is 0.",
                divisor = own(divisor)
            ));
        }
        if !matches!(event.kind, Kind::IllegalAddress | Kind::MisalignedAddress) {
            return;
        }
        event.access = instruction.access();
        let Some(operand) = instruction.operand() else { return };
        let used: Vec<u8> = operand.base.into_iter().chain(operand.index).collect();
        let start = operand.displacement.cast_unsigned();
        event.address = used.iter().try_fold(start, |sum, it| Some(sum.wrapping_add(value(*it)?)));
        if let Some(address) = event.address {
            event.infer("address");
            let names: Vec<_> = used.iter().map(|register| format!("s{register}")).collect();
            let source =
                if used.is_empty() { "the instruction".into() } else { names.join(" and ") };
            event.note(note!(
                "nec.address",
                "The address, {address}, is inferred from {source}.",
                address = hex(address),
                source = own(source)
            ));
        }
    }

    /// What a register held at `pc`, unless an instruction since then may have changed it.
    fn value_at(&self, registers: &Registers, pc: u64, register: u8) -> Option<u64> {
        let ran_on = registers.pc().checked_sub(pc)? / INSTRUCTION_SIZE;
        let leaves_it = |step: u64| {
            let instruction = self.memory.instruction(pc + step * INSTRUCTION_SIZE);
            instruction.is_some_and(|instruction| !instruction.may_write(register))
        };
        (ran_on <= LONGEST_RUN_ON && (0..ran_on).all(leaves_it)).then(|| registers.scalar(register))
    }
}
