//! The `AMDGPU` note of a core: the driver's snapshot of GPUs and queues.

use wavetrap_binary::{Cursor, Elf, ReadAt};
use wavetrap_model::Fields;

use crate::chip::{self, Family, bit, bits};

const CORE_STATE: u32 = 33;
const ALWAYS_IDENTIFIES_WAVES: u32 = 10;
const AQL_QUEUE: u32 = 2;
const RUNTIME_ENABLED: u32 = 1;

#[derive(Clone, Debug)]
pub struct Gpu {
    pub id: u32,
    pub name: String,
    pub family: Option<Family>,
    pub exceptions: u64,
    pub lds_aperture: (u64, u64),
    pub scratch_aperture: (u64, u64),
    location: u32,
    pub engines: u32,
    pub xcc_count: u32,
    /// Whether its waves' trap registers say which group and dispatch they belong to.
    pub identifies_waves: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub id: u32,
    /// An index into [`Snapshot::gpus`].
    pub gpu: usize,
    pub exceptions: u64,
    pub ring: u64,
    pub ring_size: u32,
    pub write_index_at: u64,
    pub read_index_at: u64,
    pub save_area: u64,
    /// Of one XCC.
    pub save_area_size: u32,
    pub has_waves: bool,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The address of the runtime's `r_debug`.
    pub debug_info: u64,
    pub runtime_is_up: bool,
    pub gpus: Vec<Gpu>,
    pub queues: Vec<Queue>,
}

/// Any core can have it: a debugger puts it among the host's notes.
pub fn find(core: &Elf) -> Option<&[u8]> {
    // Without segments it is another vendor's dump, which may have a million sections to search.
    core.segments().next()?;
    core.notes().find(|note| note.name == b"AMDGPU" && note.kind == CORE_STATE).map(|it| it.data)
}

impl Snapshot {
    pub fn parse(note: &[u8]) -> Result<Self, String> {
        match (note.u64_at(0), note.u32_at(8), note.u32_at(12)) {
            (Some(1), Some(1), Some(13..)) => {}
            (Some(version), Some(major), Some(minor)) => {
                return Err(format!(
                    "its AMDGPU note has version {version} and driver interface {major}.{minor}, \
                     and only version 1 with 1.13 or a later 1.x can be decoded; open it in ROCgdb"
                ));
            }
            _ => {}
        }
        Self::read(note).map_err(|error| format!("{error}; copy the core again"))
    }

    /// Entries may grow, so they are stepped by their stated sizes.
    fn read(note: &[u8]) -> wavetrap_binary::Result<Self> {
        let mut cursor = Cursor::new(note, "the AMDGPU note");
        cursor.take(16)?;
        let runtime_size = cursor.u64()?;
        let (gpu_count, gpu_size) = (cursor.u32()?, cursor.u32()?);
        let (queue_count, queue_size) = (cursor.u32()?, cursor.u32()?);
        let runtime = cursor.take(runtime_size)?;
        let sets_up_identity = runtime.u32_at(12).is_some_and(|flag| flag != 0);
        let gpus = cursor.records(gpu_count.into(), gpu_size.into())?;
        let gpus: Vec<Gpu> = gpus.filter_map(|row| Gpu::parse(row, sets_up_identity)).collect();
        let queues = cursor.records(queue_count.into(), queue_size.into())?;
        Ok(Self {
            debug_info: runtime.u64_at(0).unwrap_or(0),
            runtime_is_up: runtime.u32_at(8) == Some(RUNTIME_ENABLED),
            queues: queues.filter_map(|row| Queue::parse(row, &gpus)).collect(),
            gpus,
        })
    }
}

impl Gpu {
    fn parse(row: &[u8], sets_up_identity: bool) -> Option<Self> {
        let word = |offset| row.u32_at(offset).unwrap_or(0);
        let name = chip::name_from_version(row.u32_at(88)?);
        Some(Self {
            id: word(56),
            family: Family::of(&name),
            name,
            exceptions: row.u64_at(0)?,
            lds_aperture: (row.u64_at(8)?, row.u64_at(16)?),
            scratch_aperture: (row.u64_at(24)?, row.u64_at(32)?),
            location: word(60),
            engines: word(100).checked_div(word(104)).unwrap_or(0),
            xcc_count: word(108).clamp(1, 64),
            identifies_waves: sets_up_identity || bit(word(116), ALWAYS_IDENTIFIES_WAVES),
        })
    }

    /// The note lacks the PCI domain, so it cannot give `pci` as the kernel's log does.
    pub fn fields(&self) -> Fields {
        let bus = format!("{:02x}:{:02x}", bits(self.location, 15, 8), bits(self.location, 7, 3));
        (Fields::new().with("gpu_id", self.id))
            .with_known("pci_bus", (self.location != 0).then_some(bus))
            .with("name", self.name.as_str())
    }
}

impl Queue {
    fn parse(row: &[u8], gpus: &[Gpu]) -> Option<Self> {
        Some(Self {
            id: row.u32_at(40)?,
            gpu: gpus.iter().position(|gpu| Some(gpu.id) == row.u32_at(44))?,
            exceptions: row.u64_at(0)?,
            ring: row.u64_at(8)?,
            ring_size: row.u32_at(48)?,
            write_index_at: row.u64_at(16)?,
            read_index_at: row.u64_at(24)?,
            save_area: row.u64_at(32)?,
            save_area_size: row.u32_at(56)?,
            has_waves: row.u32_at(52)? == AQL_QUEUE,
        })
    }
}
