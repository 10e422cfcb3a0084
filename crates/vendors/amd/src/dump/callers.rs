//! The registers of each call on a wave's stack. Upstream clang writes no unwind rules, so they are
//! worked out from what each function's code does.

use wavetrap_model::Register;

use super::Dump;
use super::wave::Wave;
use crate::isa::{Class, FIRST_VECTOR, FRAME_POINTER, Instruction, STACK_POINTER, StackEffect};

/// A function, and how far it has come.
struct Call<'a> {
    code: &'a [Instruction],
    done: &'a [Instruction],
}

impl Dump {
    /// For each of `pcs`, the registers that are known to hold what they held there.
    pub(super) fn registers_by_call(&self, wave: &Wave, pcs: &[u64]) -> Vec<Vec<Register>> {
        let mut registers = self.registers_of(wave).list(None);
        let mut levels = Vec::new();
        for (level, &pc) in pcs.iter().enumerate() {
            let inside = pc.wrapping_sub((level > 0).into());
            let code = self.function_at(inside).and_then(|_| self.instructions(wave, inside));
            let code = code.unwrap_or_default();
            let call =
                Call { code: &code, done: &code[..code.partition_point(|it| it.address < pc)] };
            let entry = word(&registers, STACK_POINTER).and_then(|top| call.stack_at_entry(top));
            let frame = match self.kernel_at(inside) {
                Some(_) if level > 0 => Some(0),
                None if call.has(StackEffect::SetFrame) && entry.is_some() => entry,
                None if call.is_leaving(StackEffect::ReplaceFrame) => None,
                _ => word(&registers, FRAME_POINTER),
            };
            set(&mut registers, FRAME_POINTER, frame);
            let mut callers = call.callers_registers(&registers, level > 0);
            set(&mut callers, STACK_POINTER, entry);
            levels.push(std::mem::replace(&mut registers, callers));
        }
        levels
    }
}

impl Call<'_> {
    fn has(&self, effect: StackEffect) -> bool {
        self.code.iter().any(|it| it.effects.stack == Some(effect))
    }

    /// What it has done since its last branch or call. An epilogue has neither.
    fn latest(&self) -> impl Iterator<Item = StackEffect> {
        let is_straight = |it: &&Instruction| {
            !matches!(it.class, Class::Branch { .. } | Class::Leave | Class::Call)
        };
        self.done.iter().rev().take_while(is_straight).filter_map(|it| it.effects.stack)
    }

    fn is_leaving(&self, effect: StackEffect) -> bool {
        self.latest().next() == Some(effect) && self.has_released()
    }

    fn has_released(&self) -> bool {
        self.latest().any(|it| matches!(it, StackEffect::Release | StackEffect::Grow(..0)))
    }

    /// The stack grows upwards, so this is also where its frame starts.
    fn stack_at_entry(&self, top: u32) -> Option<u32> {
        let growth = |code: &[Instruction]| -> Vec<u32> {
            let size = |it: &Instruction| match it.effects.stack {
                Some(StackEffect::Grow(size)) => u32::try_from(size).ok(),
                _ => None,
            };
            code.iter().filter_map(size).collect()
        };
        if self.code.is_empty() || self.has(StackEffect::Move) || growth(self.code).len() > 1 {
            return None;
        }
        top.checked_sub(if self.has_released() { 0 } else { growth(self.done).into_iter().sum() })
    }

    /// Those that it never writes, and scalars that it has put aside in a vector's lanes.
    fn callers_registers(&self, own: &[Register], is_calling: bool) -> Vec<Register> {
        let mut is_written = vec![self.code.is_empty(); 1024];
        let spans = self.code.iter().flat_map(|it| it.effects.writes);
        spans.flat_map(|span| span.registers()).for_each(|it| is_written[it as usize] = true);
        // A call that has returned may have used any register that the convention lets it.
        let calls = self.code.iter().filter(|it| it.class == Class::Call).count();
        let is_safe = |number| calls <= usize::from(is_calling) || is_preserved(number);
        let restore = |register: &Register| {
            let number = number_of(&register.name)?;
            let is_untouched = !is_written[number as usize] && is_safe(number);
            let value =
                if is_untouched { register.value.clone() } else { Ok(self.saved(own, number)?) };
            Some(Register { value, ..register.clone() })
        };
        own.iter().filter_map(restore).collect()
    }

    /// A prologue saves a register before anything writes it, and an epilogue reloads the vector.
    fn saved(&self, own: &[Register], number: u32) -> Option<Vec<u8>> {
        let is_save = |it: &Instruction| matches!(it.class, Class::SaveScalar { scalar, .. } if scalar == number);
        let at = self.done.iter().position(|it| is_save(it) || it.effects.may_write(number))?;
        let Class::SaveScalar { vector, lane, .. } = self.done[at].class else { return None };
        let is_reloaded = self.done[at..].iter().any(|it| {
            !matches!(it.class, Class::SaveScalar { .. })
                && it.effects.may_write(FIRST_VECTOR + vector)
        });
        let holder = own.iter().find(|it| number_of(&it.name) == Some(FIRST_VECTOR + vector))?;
        let value = holder.value.as_ref().ok()?.chunks(4).nth(lane as usize)?;
        (is_preserved(number) && !is_reloaded).then(|| value.to_vec())
    }
}

/// By clang's calling convention. Of the vectors from v40 on, it is every other eight.
fn is_preserved(number: u32) -> bool {
    match number.checked_sub(FIRST_VECTOR) {
        Some(vector) => vector >= 40 && vector % 16 >= 8,
        None => number > FRAME_POINTER,
    }
}

fn number_of(name: &str) -> Option<u32> {
    let numbered = |file| name.strip_prefix(file)?.parse::<u8>().ok().map(u32::from);
    numbered('s').or(numbered('v').map(|vector| FIRST_VECTOR + vector))
}

fn word(registers: &[Register], number: u32) -> Option<u32> {
    let register = registers.iter().find(|it| number_of(&it.name) == Some(number))?;
    Some(u32::from_le_bytes(*register.value.as_ref().ok()?.first_chunk()?))
}

fn set(registers: &mut Vec<Register>, number: u32, value: Option<u32>) {
    registers.retain(|it| number_of(&it.name) != Some(number));
    let register = |value: u32| Register {
        name: format!("s{number}"),
        class: "scalar",
        value: Ok(value.to_le_bytes().to_vec()),
    };
    registers.extend(value.map(register));
}
