//! The records of an exception dump. Nothing in the file is aligned.

use std::collections::BTreeMap;

use wavetrap_binary::elf::Section;
use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_model::Missing;

use crate::cause::set_bits;
use crate::core_id::{Chip, CoreId, CoreType};

pub const DEVICE_TABLE_SIZE: usize = 40;
pub const REGION_SIZE: usize = 232;
pub const BUFFER_SIZE: usize = 24;
const MOST_DIMENSIONS: usize = 25;
const COPY_FAILED: u64 = 1 << 63;

/// What a region of global memory holds. Kinds without a name here are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionKind(pub u16);

impl RegionKind {
    pub const ARGUMENTS: Self = Self(101);
    pub const STACK: Self = Self(102);
    pub const KERNEL_IMAGE: Self = Self(103);
    pub const TILING: Self = Self(7);

    /// As msDebug prints it.
    pub fn name(self) -> String {
        const FIRST: &str = "INVALID_TENSOR GENERAL_TENSOR INPUT_TENSOR OUTPUT_TENSOR WORKSPACE_TENSOR \
            ASCENDC_LOG MC2_CTX TILING_DATA L1 L2 OVERFLOW_ADDRESS FFTS_ADDRESS SHAPE_TENSOR";
        const FROM_101: &str = "ARGS STACK DEVICE_KERNEL_OBJECT SIMT_STACK";
        let (names, index) =
            self.0.checked_sub(101).map_or((FIRST, self.0), |index| (FROM_101, index));
        names.split(' ').nth(index.into()).map_or_else(|| format!("KIND_{}", self.0), str::to_owned)
    }

    /// The name of what a kernel's argument can point to.
    pub fn argument_type(self) -> Option<&'static str> {
        Some(match self.0 {
            0 | 1 => "tensor",
            2 => "input tensor",
            3 => "output tensor",
            4 => "workspace",
            6 => "MC2 context",
            7 => "tiling data",
            12 => "shape tensor",
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Region {
    pub address: u64,
    pub size: u64,
    pub kind: RegionKind,
    /// After a failed copy the section holds zeros, which are not the device's.
    pub valid: bool,
    pub shape: Vec<u64>,
    /// For a stack, its core's index.
    pub owner: Option<u32>,
    pub section: u32,
    pub data: Bytes,
}

impl Region {
    /// Without its data.
    pub fn parse(row: &[u8]) -> Option<Self> {
        let (size, kind) = (row.u64_at(8)?, RegionKind(row.u16_at(20)?));
        let rank = if kind.0 <= 3 { row.u32_at(24)? as usize } else { 0 };
        Some(Self {
            address: row.u64_at(0)?,
            size: size & !COPY_FAILED,
            kind,
            valid: size & COPY_FAILED == 0,
            shape: (0..rank.min(MOST_DIMENSIONS)).filter_map(|n| row.u64_at(32 + 8 * n)).collect(),
            owner: row.u16_at(24).filter(|_| kind == RegionKind::STACK).map(u32::from),
            section: row.u32_at(16)?,
            data: Bytes::default(),
        })
    }

    pub fn holds(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.size)
    }

    pub fn bytes(&self) -> Result<&[u8], Missing> {
        if self.valid { Ok(&self.data) } else { Err(Missing::Invalid) }
    }
}

/// One of a core's own memories, or its cached view of a region.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub kind: u32,
    pub size: u64,
    pub section: u32,
    /// For a cache, the section of the region that it mirrors.
    pub mirrors: u32,
    pub data: Bytes,
}

impl Buffer {
    pub const SPACES: [(u32, &str); 7] =
        [(1, "L0A"), (2, "L0B"), (3, "L0C"), (4, "UB"), (5, "L1"), (10, "DCACHE"), (11, "ICACHE")];

    /// Without its data.
    pub fn parse(row: &[u8]) -> Option<Self> {
        Some(Self {
            size: row.u64_at(0)?,
            section: row.u32_at(8)?,
            mirrors: row.u32_at(12)?,
            kind: row.u32_at(16)?,
            data: Bytes::default(),
        })
    }

    pub fn space(&self) -> Option<&'static str> {
        Self::SPACES.iter().find(|(kind, _)| *kind == self.kind).map(|(_, name)| *name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CoreState {
    pub registers: Bytes,
    pub buffers: Vec<Buffer>,
}

#[derive(Debug)]
pub struct Contents {
    pub chip: Chip,
    pub device: Option<u32>,
    /// Those that stalled, which is not to say that they failed.
    pub cores: BTreeMap<CoreId, CoreState>,
    pub regions: Vec<Region>,
    pub kernel: Option<String>,
    /// The kernel's ELF as the host loaded it, and as it lay on disk.
    pub objects: Vec<Bytes>,
    pub truncated: bool,
    pub problems: Vec<String>,
}

impl Contents {
    pub fn read(elf: &Elf) -> Result<Self, String> {
        let named = |name| elf.section_by_name(name).map(|section| elf.section_bytes(&section));
        if elf.tables_cut() || elf.section_count() == 0 {
            return super::recover::read(elf.bytes());
        }
        let mut contents = match named(".ascend.devtbl") {
            Some(table) => Self::from_device_table(&table)?,
            None => Self::without_device_table(elf)?,
        };
        let data = |index: u32| {
            elf.section(index as usize).map(|it| elf.section_bytes(&it)).unwrap_or_default()
        };
        match named(".ascend.auxinfo.global") {
            Some(table) => contents.regions.extend(
                (table.chunks_exact(REGION_SIZE).filter_map(Region::parse))
                    .map(|region| Region { data: data(region.section), ..region }),
            ),
            None => contents.problems.push("it has no table of global memory".to_owned()),
        }
        contents.kernel = named(".ascend.kernel_info").and_then(|info| kernel_name(&info));
        let objects = [".ascend.host_kernel_object", ".ascend.file_kernel_object"];
        contents.objects = objects.into_iter().filter_map(named).collect();
        for section in elf.sections() {
            if let Some(core) = contents.core_of(elf, &section, ".ascend.regs.") {
                core.registers = elf.section_bytes(&section);
            } else if let Some(core) = contents.core_of(elf, &section, ".ascend.auxinfo.local.") {
                let rows = elf.section_data(&section).chunks_exact(BUFFER_SIZE);
                let buffers = rows.filter_map(Buffer::parse);
                core.buffers = buffers.map(|it| Buffer { data: data(it.section), ..it }).collect();
            }
        }
        Ok(contents)
    }

    pub fn from_device_table(table: &[u8]) -> Result<Self, String> {
        let chip = match table.u32_at(36) {
            Some(5) => Chip::A2,
            Some(15) => Chip::A5,
            Some(other) => {
                return Err(format!(
                    "it is a dump of Ascend chip type {other}, and only types 5 (A2/A3) and 15 \
                     (A5) can be decoded; give the job's plog instead"
                ));
            }
            None => {
                return Err("this Ascend dump is truncated inside its device table, so nothing \
                            survives; give the job's plog instead"
                    .to_owned());
            }
        };
        let mut contents = Self::empty(chip);
        contents.device = table.u32_at(32);
        for (kind, at) in [(CoreType::Cube, 0), (CoreType::Vector, 16)] {
            let bitmap = [at, at + 8].map(|at| table.u64_at(at).unwrap_or(0));
            let cores = set_bits(&bitmap, 64).into_iter().map(|number| CoreId { kind, number });
            contents.cores.extend(cores.map(|core| (core, CoreState::default())));
        }
        Ok(contents)
    }

    /// Only A2 and A3 have register records of 32 bytes. Several chips have those of 48.
    fn without_device_table(elf: &Elf) -> Result<Self, String> {
        let registers = elf.sections().find(|it| elf.section_name(it).starts_with(".ascend.regs."));
        if registers.is_none_or(|section| section.entry_size != 32) {
            return Err("this Ascend dump has no device table, so its chip is unknown; give the \
                        job's plog instead"
                .to_owned());
        }
        let mut contents = Self::empty(Chip::A2);
        contents.problems.push("it has no device table, so its device is unknown".to_owned());
        Ok(contents)
    }

    fn empty(chip: Chip) -> Self {
        Self {
            chip,
            device: None,
            cores: BTreeMap::new(),
            regions: Vec::new(),
            kernel: None,
            objects: Vec::new(),
            truncated: false,
            problems: Vec::new(),
        }
    }

    fn core_of(&mut self, elf: &Elf, section: &Section, prefix: &str) -> Option<&mut CoreState> {
        let index: u8 = elf.section_name(section).strip_prefix(prefix)?.parse().ok()?;
        Some(self.cores.entry(CoreId::from_index(self.chip, index.into())).or_default())
    }

    pub fn region(&self, kind: RegionKind) -> Option<&Region> {
        self.regions.iter().find(|region| region.kind == kind)
    }

    /// Why something that a whole dump has is not there.
    pub fn absence(&self) -> Missing {
        if self.truncated { Missing::Truncated } else { Missing::NotDumped }
    }
}

pub fn kernel_name(info: &[u8]) -> Option<String> {
    let name = info.get(4..)?.get(..info.u32_at(0)? as usize)?;
    let is_name = !name.is_empty() && name.iter().all(u8::is_ascii_graphic);
    is_name.then(|| String::from_utf8_lossy(name).into_owned())
}
