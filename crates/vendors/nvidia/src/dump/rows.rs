//! The rows of a dump's tables.
//!
//! Each driver branch appends fields, so a field past the end of a row is `None`, never zero.

use wavetrap_binary::ReadAt;

use crate::exception::Exception;

/// A section's type.
pub mod kind {
    const BASE: u32 = 0x8000_0000;
    pub const MANAGED_MEMORY: u32 = BASE + 1;
    pub const GLOBAL_MEMORY: u32 = BASE + 2;
    pub const LOCAL_MEMORY: u32 = BASE + 3;
    pub const SHARED_MEMORY: u32 = BASE + 4;
    pub const REGISTERS: u32 = BASE + 5;
    pub const LOADED_CUBIN: u32 = BASE + 7;
    pub const CALL_STACK: u32 = BASE + 8;
    pub const DEVICES: u32 = BASE + 9;
    pub const CONTEXTS: u32 = BASE + 10;
    pub const SMS: u32 = BASE + 11;
    pub const GRIDS: u32 = BASE + 12;
    pub const BLOCKS: u32 = BASE + 13;
    pub const WARPS: u32 = BASE + 14;
    pub const LANES: u32 = BASE + 15;
    pub const MODULES: u32 = BASE + 16;
    pub const PREDICATES: u32 = BASE + 17;
    pub const ARGUMENTS: u32 = BASE + 18;
    pub const UNIFORM_REGISTERS: u32 = BASE + 19;
    pub const UNIFORM_PREDICATES: u32 = BASE + 20;
    pub const CONSTANT_BANKS: u32 = BASE + 21;
    pub const METADATA: u32 = BASE + 22;
    pub const CONVERGENCE_BARRIERS: u32 = BASE + 23;
}

pub const LANES_PER_WARP: usize = 32;

/// A row of a table whose section names a row of another table as its parent.
pub trait Row: Sized {
    const KIND: u32;
    const NAME: &str;

    /// `None` if the row is shorter than any driver's.
    fn parse(parent: usize, row: &[u8]) -> Option<Self>;
}

fn triple(row: &[u8], at: usize) -> Option<[u32; 3]> {
    Some([row.u32_at(at)?, row.u32_at(at + 4)?, row.u32_at(at + 8)?])
}

fn pc_if_valid(row: &[u8], pc_at: usize, flag_at: usize) -> Option<u64> {
    row.u64_at(pc_at).filter(|_| row.u32_at(flag_at).is_some_and(|valid| valid != 0))
}

pub struct Device {
    /// Offsets into the string table.
    pub name: u64,
    pub architecture: u64,
    pub ordinal: u32,
    pub pci_bus: u32,
    pub pci_device: u32,
    /// A result code of the debugger API: 0 if the state was read.
    pub status: u32,
}

impl Row for Device {
    const KIND: u32 = kind::DEVICES;
    const NAME: &str = "device";

    fn parse(_: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            name: row.u64_at(0)?,
            architecture: row.u64_at(16)?,
            ordinal: row.u32_at(24)?,
            pci_bus: row.u32_at(28)?,
            pci_device: row.u32_at(32)?,
            status: row.u32_at(68)?,
        })
    }
}

pub struct Context {
    pub device: usize,
    pub handle: u64,
    /// Where shared and local memory appear among generic addresses.
    pub shared_window: u64,
    pub local_window: u64,
}

impl Row for Context {
    const KIND: u32 = kind::CONTEXTS;
    const NAME: &str = "context";

    fn parse(device: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            device,
            handle: row.u64_at(0)?,
            shared_window: row.u64_at(8)?,
            local_window: row.u64_at(16)?,
        })
    }
}

pub struct Module {
    pub context: usize,
    pub handle: u64,
}

impl Row for Module {
    const KIND: u32 = kind::MODULES;
    const NAME: &str = "module";

    fn parse(context: usize, row: &[u8]) -> Option<Self> {
        Some(Self { context, handle: row.u64_at(0)? })
    }
}

/// One launch of a kernel.
pub struct Grid {
    pub device: usize,
    pub id: u64,
    pub context_handle: u64,
    pub entry: u64,
    pub module_handle: u64,
    /// Where the arguments start in constant bank 0.
    pub arguments_offset: u64,
    pub size: [u32; 3],
    pub block_size: [u32; 3],
}

impl Row for Grid {
    const KIND: u32 = kind::GRIDS;
    const NAME: &str = "grid";

    fn parse(device: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            device,
            id: row.u64_at(0)?,
            context_handle: row.u64_at(8)?,
            entry: row.u64_at(24)?,
            module_handle: row.u64_at(32)?,
            arguments_offset: row.u64_at(48)?,
            size: triple(row, 72)?,
            block_size: triple(row, 84)?,
        })
    }
}

pub struct ConstantBank {
    pub grid: usize,
    pub address: u64,
    pub size: u32,
    pub number: u32,
}

impl Row for ConstantBank {
    const KIND: u32 = kind::CONSTANT_BANKS;
    const NAME: &str = "constant bank";

    fn parse(grid: usize, row: &[u8]) -> Option<Self> {
        Some(Self { grid, address: row.u64_at(0)?, size: row.u32_at(8)?, number: row.u32_at(12)? })
    }
}

pub struct Sm {
    pub device: usize,
    pub id: u32,
    pub exception: Option<Exception>,
    pub error_pc: Option<u64>,
    /// The block that a faulting cluster access aimed at.
    pub target_block: Option<[u32; 3]>,
    /// An offset into the string table.
    pub exception_text: Option<u64>,
}

impl Row for Sm {
    const KIND: u32 = kind::SMS;
    const NAME: &str = "SM";

    fn parse(device: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            device,
            id: row.u32_at(0)?,
            exception: row.u32_at(8).and_then(Exception::from_code),
            error_pc: pc_if_valid(row, 16, 12),
            target_block: triple(row, 28).filter(|_| row.u32_at(24) != Some(0)),
            exception_text: row.u64_at(40).filter(|offset| *offset != 0),
        })
    }
}

pub struct Block {
    pub sm: usize,
    pub grid_id: u64,
    pub index: [u32; 3],
}

impl Row for Block {
    const KIND: u32 = kind::BLOCKS;
    const NAME: &str = "block";

    fn parse(sm: usize, row: &[u8]) -> Option<Self> {
        Some(Self { sm, grid_id: row.u64_at(0)?, index: triple(row, 8)? })
    }
}

pub struct Warp {
    pub block: usize,
    pub error_pc: Option<u64>,
    /// The hardware's slot in the SM, which says nothing of thread indexes.
    pub slot: u32,
    pub valid_lanes: u32,
    /// A valid lane that is not active has diverged.
    pub active_lanes: u32,
    /// Stopped at a trap or a breakpoint.
    pub broken: bool,
    pub barrier: Option<u32>,
}

impl Row for Warp {
    const KIND: u32 = kind::WARPS;
    const NAME: &str = "warp";

    fn parse(block: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            block,
            error_pc: pc_if_valid(row, 0, 24),
            slot: row.u32_at(8)?,
            valid_lanes: row.u32_at(12)?,
            active_lanes: row.u32_at(16)?,
            broken: row.u32_at(20)? != 0,
            barrier: row.u32_at(64),
        })
    }
}

/// Read in place, since a GPU holds 270,000 of them.
#[derive(Clone, Copy)]
pub struct Lane {
    /// Its place in the table, which may hold only the live lanes.
    pub row: usize,
    pub id: u32,
    pub pc: u64,
    pub function_offset: u64,
    pub thread: [u32; 3],
    pub exception: Option<Exception>,
    pub call_depth: u32,
    /// How many of the innermost frames are in the driver's own code.
    pub system_call_depth: u32,
    pub state: Option<u32>,
}

impl Lane {
    pub const SHORTEST_ROW: u64 = 48;

    #[inline]
    pub fn parse(index: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            row: index,
            system_call_depth: row.u32_at(40)?,
            pc: row.u64_at(0)?,
            function_offset: row.u64_at(8)?,
            id: row.u32_at(16).filter(|id| (*id as usize) < LANES_PER_WARP)?,
            thread: triple(row, 20)?,
            exception: Exception::from_code(row.u32_at(32)?),
            call_depth: row.u32_at(36)?,
            state: row.u32_at(48),
        })
    }

    pub fn bit(&self) -> u32 {
        1 << self.id
    }
}

pub struct Metadata {
    pub driver: [u32; 2],
    pub cuda: [u32; 2],
}

impl Row for Metadata {
    const KIND: u32 = kind::METADATA;
    const NAME: &str = "metadata";

    fn parse(_: usize, row: &[u8]) -> Option<Self> {
        Some(Self {
            driver: [row.u32_at(8)?, row.u32_at(12)?],
            cuda: [row.u32_at(16)?, row.u32_at(20)?],
        })
    }
}
