//! Walking a host thread's stack: signal frames, then unwind tables, then frame pointers.

pub(crate) mod cfi;
mod frame_pointer;
mod guess;
mod registers;
mod signal;

use wavetrap_model::Missing;

use crate::process::{AddressSpace, Overlay};
pub use registers::{Architecture, Registers};
pub use signal::SignalFrame;

/// A stack deeper than this is runaway recursion, of which only the ends are kept.
const MOST_FRAMES: usize = 1024;
const KEPT_AT_EACH_END: usize = 12;
/// Bounds on a walk through damaged data.
const MOST_STEPS: u64 = 1 << 23;
const MOST_SIGNAL_FRAMES: usize = 64;

/// A process's memory: a core, or a copy taken from a live process.
pub trait Memory {
    /// All of `into`, or the reason why not.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Missing>;

    /// Whether an address is known to be in an executable mapping, readable or not.
    fn is_executable(&self, address: u64) -> bool;

    fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word).ok().map(|()| u64::from_le_bytes(word))
    }

    /// The text at an address, up to a NUL within `limit` bytes.
    fn c_string(&self, address: u64, limit: usize) -> Option<String> {
        const STEP: u64 = 64;
        let mut text = Vec::new();
        while text.len() < limit {
            // An aligned piece never runs off the end of a mapping.
            let at = address.checked_add(text.len() as u64)?;
            let piece = &mut [0; STEP as usize][..(STEP - at % STEP) as usize];
            self.read(at, piece).ok()?;
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Some(String::from_utf8_lossy(&text).into_owned());
            }
        }
        None
    }
}

/// How a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The thread's own registers, or those that a signal saved. Its PC is no return address.
    Interrupted,
    Tables,
    /// By a frame pointer, or by a value that looks like a return address.
    Guessed,
}

/// One frame as the machine has it: no inlining, no tail calls.
#[derive(Clone, Debug)]
pub struct StackFrame {
    pub pc: u64,
    pub found: Found,
    /// Those that are known here: in a caller, the ones that calls preserve.
    pub registers: Registers,
    /// The canonical frame address, where tables give it.
    pub cfa: Option<u64>,
    /// This is the kernel's frame between a handler and the code that it interrupted.
    pub signal: Option<SignalFrame>,
    /// How many callers were left out after this frame.
    pub omitted: u64,
}

impl StackFrame {
    fn new(registers: Registers, found: Found) -> Option<Self> {
        Some(Self { pc: registers.pc()?, found, registers, cfa: None, signal: None, omitted: 0 })
    }

    /// The address to look up: a return address may belong to the next line or function.
    pub fn instruction(&self) -> u64 {
        self.pc.saturating_sub((self.found != Found::Interrupted).into())
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Outermost,
    /// The last frame has no unwind table and no usable frame pointer.
    NoTables,
    /// The stack's memory is not there.
    Unreadable,
    /// The next frame made no sense.
    Corrupt,
}

#[derive(Clone, Debug)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    pub end: End,
}

struct Walk<'a> {
    space: &'a AddressSpace,
    memory: &'a Overlay<'a>,
}

pub fn unwind(space: &AddressSpace, memory: &dyn Memory, registers: Registers) -> Stack {
    let walk = Walk { space, memory: &space.over(memory) };
    let Some(mut frame) = StackFrame::new(registers, Found::Interrupted) else {
        return Stack { frames: Vec::new(), end: End::Unreadable };
    };
    // `start` is the first frame below all signal handlers so far.
    let (mut frames, mut start, mut signal_frames, mut steps) = (Vec::new(), 0, 0, 0);
    let end = loop {
        let caller = walk.caller(&mut frame);
        let is_signal_frame = frame.signal.is_some();
        frames.push(frame);
        if is_signal_frame || frames.len() - start > MOST_FRAMES {
            fold(&mut frames, start);
        }
        if is_signal_frame {
            (start, signal_frames) = (frames.len(), signal_frames + 1);
        }
        steps += 1;
        frame = match caller {
            Ok(_) if steps > MOST_STEPS || signal_frames > MOST_SIGNAL_FRAMES => {
                break End::Corrupt;
            }
            Ok(caller) => caller,
            Err(end) => break end,
        };
    };
    fold(&mut frames, start);
    Stack { frames, end }
}

/// Drops the middle of the frames from `start` on, if they are or were too many.
fn fold(frames: &mut Vec<StackFrame>, start: usize) {
    let (from, to) = (start + KEPT_AT_EACH_END, frames.len().saturating_sub(KEPT_AT_EACH_END));
    if from < to && (frames.len() - start > MOST_FRAMES || frames[from - 1].omitted > 0) {
        frames[from - 1].omitted += (to - from) as u64;
        frames.drain(from..to);
    }
}

impl Walk<'_> {
    fn caller(&self, frame: &mut StackFrame) -> Result<StackFrame, End> {
        let rules = self.space.rules(frame.instruction());
        // Only x86-64's C library describes the kernel's frame, so the code itself decides.
        if rules.as_ref().is_none_or(|rules| rules.is_signal_frame)
            && let Some(signal) = SignalFrame::at(&frame.registers, self.memory)
        {
            frame.signal = Some(signal);
            let interrupted = signal.interrupted(self.memory);
            return StackFrame::new(interrupted, Found::Interrupted).ok_or(End::Unreadable);
        }
        let is_interrupted = frame.found == Found::Interrupted;
        let architecture = frame.registers.architecture;
        // After a frame pointer, aarch64's stack pointer is too vague for tables to start from.
        let is_vague = architecture == Architecture::Aarch64 && frame.found == Found::Guessed;
        let is_vague = is_vague && frame.registers.get(19).is_none();
        let lost = rules.as_ref().and_then(|rules| self.without_lost_register(frame, rules));
        let (mut caller, found) = match rules {
            _ if let Some(found) = lost => found,
            Some(rules) if rules.is_outermost() => {
                frame.cfa = rules.apply(&frame.registers, self.memory).map(|(cfa, _)| cfa);
                return Err(End::Outermost);
            }
            Some(rules) if !is_vague => {
                let (cfa, caller) =
                    rules.apply(&frame.registers, self.memory).ok_or(End::Unreadable)?;
                frame.cfa = Some(cfa);
                (caller, if rules.is_signal_frame { Found::Interrupted } else { Found::Tables })
            }
            _ => (
                self.guess(&frame.registers, is_interrupted).ok_or_else(|| self.dead_end(frame))?,
                Found::Guessed,
            ),
        };
        let pc = self.strip(caller.pc().ok_or(End::Unreadable)?);
        caller.set(architecture.program_counter(), Some(pc));
        let is_further_out = caller.sp() > frame.registers.sp()
            || (is_interrupted && caller.sp() == frame.registers.sp());
        match pc {
            0 => Err(End::Outermost),
            // A stack switch, as coroutines make, has tables that say where the other stack is.
            _ if !is_further_out && (found == Found::Guessed || pc == frame.pc) => {
                Err(End::Corrupt)
            }
            _ => StackFrame::new(caller, found).ok_or(End::Unreadable),
        }
    }

    fn dead_end(&self, frame: &StackFrame) -> End {
        let is_mapped =
            self.space.module_at(frame.pc).is_some() || self.memory.is_executable(frame.pc);
        if is_mapped || frame.found == Found::Interrupted { End::NoTables } else { End::Corrupt }
    }

    /// Removes a return address's pointer authentication code.
    fn strip(&self, address: u64) -> u64 {
        address & !self.space.signature_mask
    }
}
