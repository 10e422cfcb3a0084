//! Where each CPython release keeps what a stack needs, on 64-bit Linux.
//!
//! Up to 3.12 the offsets are those of the release's headers. From 3.13 on the interpreter
//! publishes them at the start of `_PyRuntime`, in a table whose own order changes by release.

use crate::unwind::Memory;

#[derive(Clone, Copy, Debug)]
pub enum GilPlace {
    /// At this offset in the runtime.
    Runtime(u64),
    /// Behind a pointer at this offset in each interpreter.
    Interpreter(u64),
}

/// How the frames that one call of the evaluation loop runs are told from the next call's.
#[derive(Clone, Copy, Debug)]
pub enum Entry {
    EveryFrame,
    /// The outermost has a flag at this offset.
    Flagged(u64),
    /// A frame without code lies between them, on the C stack. Its owner is at this offset.
    Shim(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub minor: u8,
    pub is_free_threaded: bool,
    pub first_interpreter: u64,
    pub gil: GilPlace,
    pub gil_holder: u64,
    pub gil_locked: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub pthread: u64,
    pub native_thread: Option<u64>,
    /// The thread's pointer to a record on the C stack, and that record's to its caller's.
    pub c_frame: Option<(u64, u64)>,
    /// In the thread, or in 3.11 and 3.12 in its record on the C stack.
    pub current_frame: u64,
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    pub entry: Entry,
    /// Without a GIL a thread has its own bytecode: a frame's index, and the code's array.
    pub own_bytecode: Option<(u64, u64)>,
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub bytecode: u64,
}

const V3_8: Layout = Layout {
    minor: 8,
    is_free_threaded: false,
    first_interpreter: 32,
    gil: GilPlace::Runtime(1152),
    gil_holder: 8,
    gil_locked: 16,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    pthread: 176,
    native_thread: None,
    c_frame: None,
    current_frame: 24,
    caller: 24,
    code: 32,
    instruction: 104,
    entry: Entry::EveryFrame,
    own_bytecode: None,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    bytecode: 0,
};

const V3_9: Layout = Layout { minor: 9, gil: GilPlace::Runtime(352), ..V3_8 };

const V3_10: Layout = Layout { minor: 10, c_frame: Some((48, 8)), instruction: 96, ..V3_9 };

const V3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    gil: GilPlace::Runtime(360),
    first_thread: 16,
    pthread: 152,
    native_thread: Some(160),
    c_frame: Some((56, 16)),
    current_frame: 8,
    caller: 48,
    instruction: 56,
    entry: Entry::Flagged(68),
    file: 112,
    name: 120,
    first_line: 72,
    line_table: 136,
    bytecode: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    gil: GilPlace::Interpreter(384),
    first_thread: 72,
    pthread: 136,
    native_thread: Some(144),
    c_frame: Some((56, 8)),
    current_frame: 0,
    caller: 8,
    code: 0,
    entry: Entry::Shim(70),
    first_line: 68,
    bytecode: 192,
    ..V3_11
};

impl Layout {
    pub fn of(minor: u8, runtime: u64, memory: &dyn Memory) -> Option<Self> {
        match minor {
            8 => Some(V3_8),
            9 => Some(V3_9),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 | 14 => Self::published(minor, runtime, memory),
            _ => None,
        }
    }

    fn published(minor: u8, runtime: u64, memory: &dyn Memory) -> Option<Self> {
        const LARGEST_OFFSET: u64 = 1 << 24;
        if memory.word(runtime)?.to_le_bytes() != *b"xdebugpy" {
            return None;
        }
        let entry = |in_3_13: u64, in_3_14: u64| {
            let place = if minor == 13 { in_3_13 } else { in_3_14 };
            memory.word(runtime.wrapping_add(place)).filter(|offset| *offset < LARGEST_OFFSET)
        };
        let is_free_threaded = entry(16, 16)? != 0;
        let gil = entry(120, 128)?;
        Some(Self {
            minor,
            is_free_threaded,
            first_interpreter: entry(40, 40)?,
            gil: GilPlace::Interpreter(entry(112, 120)?),
            gil_holder: entry(144, 152)?.checked_sub(gil)?,
            gil_locked: entry(136, 144)?.checked_sub(gil)?,
            next_interpreter: entry(64, 64)?,
            first_thread: entry(72, 72)?,
            next_thread: entry(168, 192)?,
            pthread: entry(192, 216)?,
            native_thread: Some(entry(200, 224)?),
            c_frame: None,
            current_frame: entry(184, 208)?,
            caller: entry(232, 256)?,
            code: entry(240, 264)?,
            instruction: entry(248, 272)?,
            entry: Entry::Shim(entry(264, 288)?),
            own_bytecode: entry(0, 304)
                .zip(entry(0, 392))
                .filter(|_| minor == 14 && is_free_threaded),
            file: entry(280, 320)?,
            name: entry(288, 328)?,
            first_line: entry(312, 352)?,
            line_table: entry(304, 344)?,
            bytecode: entry(344, 384)?,
        })
    }
}
