//! Registers and memory.

use wavetrap_binary::ReadAt;
use wavetrap_binary::elf::Section;
use wavetrap_model::{Address, Missing, Register, Thread};

use super::Dump;
use super::rows::{Lane, kind};

/// `generic` is what a pointer in CUDA C++ holds. `param` counts as constant bank 0 does.
pub const SPACES: &[&str] = &["generic", "global", "shared", "local", "param", "constant"];
/// The bank of `__constant__` variables, which is the space `constant`.
pub const USERS_BANK: u32 = 3;
const WINDOW_SIZE: u64 = 16 << 20;
/// More than any GPU has of one kind.
const MOST_REGISTERS: usize = 256;

impl Dump {
    /// The lane of a thread, or for a whole warp its first active lane.
    pub(super) fn lane(&self, thread: Thread) -> Option<Lane> {
        let active = self.tables.warps.rows.get(thread.unit)?.active_lanes;
        let mut lanes = self.tables.lanes(thread.unit);
        match thread.lane {
            Some(id) => lanes.find(|lane| lane.id == id),
            None => lanes.min_by_key(|lane| (lane.bit() & active == 0, lane.id)),
        }
    }

    /// One value for each register that was allocated.
    pub(super) fn words(&self, section: Option<Section>) -> Vec<Result<u32, Missing>> {
        let Some(section) = section else { return Vec::new() };
        let data = self.tables.elf.section_data(&section);
        let count = (section.size as usize / 4).min(MOST_REGISTERS);
        (0..count).map(|index| data.u32_at(index * 4).ok_or(Missing::Truncated)).collect()
    }

    fn general_registers(&self, warp: usize, lane: &Lane) -> Vec<Result<u32, Missing>> {
        self.words(self.tables.lane_leaf(kind::REGISTERS, warp, lane))
    }

    /// The value of the pair that starts at `low`.
    pub(super) fn register_pair(&self, warp: usize, lane: &Lane, low: u32) -> Option<u64> {
        let section = self.tables.lane_leaf(kind::REGISTERS, warp, lane)?;
        self.tables.elf.section_data(&section).u64_at(low as usize * 4)
    }

    pub(super) fn all_registers(&self, thread: Thread) -> Vec<Register> {
        let Some(lane) = self.lane(thread) else { return Vec::new() };
        let (tables, warp) = (&self.tables, thread.unit);
        let pcs = [("pc", Some(lane.pc)), ("errorpc", tables.warps[warp].error_pc)];
        let pcs = pcs.into_iter().filter_map(|(name, pc)| {
            let value = Ok(pc?.to_le_bytes().to_vec());
            Some(Register { name: name.to_owned(), class: "system", value })
        });
        let files = [
            ("R", "general", tables.lane_leaf(kind::REGISTERS, warp, &lane)),
            ("P", "predicate", tables.lane_leaf(kind::PREDICATES, warp, &lane)),
            ("UR", "uniform", tables.leaf(kind::UNIFORM_REGISTERS, warp)),
            ("UP", "predicate", tables.leaf(kind::UNIFORM_PREDICATES, warp)),
            ("B", "barrier", tables.leaf(kind::CONVERGENCE_BARRIERS, warp)),
        ];
        let rest = files.into_iter().flat_map(|(prefix, class, section)| {
            self.words(section).into_iter().enumerate().map(move |(number, word)| Register {
                name: format!("{prefix}{number}"),
                class,
                value: word.map(|word| word.to_le_bytes().to_vec()),
            })
        });
        pcs.chain(rest).collect()
    }

    /// An address is always in an even register and the next. A pair whose upper half is 0 is far
    /// more often a small number than a pointer.
    pub(super) fn register_pointers(&self, thread: Thread) -> Vec<(String, u64)> {
        let Some(lane) = self.lane(thread) else { return Vec::new() };
        let uniform = self.words(self.tables.leaf(kind::UNIFORM_REGISTERS, thread.unit));
        let mut pointers = Vec::new();
        for (prefix, words) in [("R", self.general_registers(thread.unit, &lane)), ("UR", uniform)]
        {
            for (number, pair) in (0..).step_by(2).zip(words.chunks_exact(2)) {
                if let [Ok(low), Ok(high @ 1..)] = *pair {
                    let name = format!("{prefix}{}:{prefix}{number}", number + 1);
                    pointers.push((name, u64::from(high) << 32 | u64::from(low)));
                }
            }
        }
        pointers
    }

    pub(super) fn read_memory(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        let (tables, Address { space, owner, offset }) = (&self.tables, address);
        let warp = tables.warps.rows.get(owner.unit).ok_or(Missing::NotDumped);
        match space {
            "generic" => self.read_memory(self.resolve_generic(address), into),
            "global" => self.read_global(offset, into),
            "shared" => self.copy(tables.leaf(kind::SHARED_MEMORY, warp?.block), offset, into),
            "local" => {
                let lane = self.lane(owner).ok_or(Missing::NotDumped)?;
                let section = tables.lane_leaf(kind::LOCAL_MEMORY, owner.unit, &lane);
                let offset = section.and_then(|section| offset.checked_sub(section.address));
                self.copy(section, offset.ok_or(Missing::NotDumped)?, into)
            }
            "param" => {
                let grid = warp.map(|_| tables.grid_of(owner.unit))?.ok_or(Missing::NotDumped)?;
                let offset = offset.checked_sub(tables.grids[grid].arguments_offset);
                self.read_arguments(grid, offset.ok_or(Missing::NotDumped)?, into)
            }
            // As in cuda-gdb, a constant may be named by its global address.
            "constant" if offset >= WINDOW_SIZE => self.read_global(offset, into),
            "constant" => {
                let grid = warp.map(|_| tables.grid_of(owner.unit))?.ok_or(Missing::NotDumped)?;
                self.read_bank(grid, USERS_BANK, offset, into)
            }
            _ => Err(Missing::Unsupported(format!("the memory space `{space}`"))),
        }
    }

    fn resolve_generic<'a>(&self, address: Address<'a>) -> Address<'a> {
        let tables = &self.tables;
        let within_window = || {
            tables.warps.rows.get(address.owner.unit)?;
            let grid = &tables.grids[tables.grid_of(address.owner.unit)?];
            let mut contexts = tables.contexts.rows.iter();
            let context = contexts.find(|context| context.handle == grid.context_handle)?;
            let windows = [("shared", context.shared_window), ("local", context.local_window)];
            windows.into_iter().filter(|(_, base)| *base != 0).find_map(|(space, base)| {
                let offset = address.offset.checked_sub(base).filter(|at| *at < WINDOW_SIZE)?;
                Some(Address { space, offset, ..address })
            })
        };
        within_window().unwrap_or(Address { space: "global", ..address })
    }

    /// The dumped range of global memory that holds `address`.
    pub(super) fn global_range(&self, address: u64) -> Option<Section> {
        let ranges = &self.tables.global_memory;
        let range = ranges[..ranges.partition_point(|range| range.address <= address)].last()?;
        (address - range.address < range.size).then_some(*range)
    }

    fn read_global(&self, mut address: u64, mut into: &mut [u8]) -> Result<(), Missing> {
        while !into.is_empty() {
            let range = self.global_range(address).ok_or(Missing::NotDumped)?;
            let offset = address - range.address;
            let size = (range.size - offset).min(into.len() as u64);
            let (part, rest) = into.split_at_mut(size as usize);
            self.copy(Some(range), offset, part)?;
            (address, into) = (address.saturating_add(size), rest);
        }
        Ok(())
    }

    /// `offset` counts from the first argument.
    pub(super) fn read_arguments(
        &self,
        grid: usize,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Missing> {
        if let Some(section) = self.tables.leaf(kind::ARGUMENTS, grid) {
            return self.copy(Some(section), offset, into);
        }
        let in_bank = offset.saturating_add(self.tables.grids[grid].arguments_offset);
        self.read_bank(grid, 0, in_bank, into)
    }

    fn read_bank(
        &self,
        grid: usize,
        number: u32,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Missing> {
        let end = offset.saturating_add(into.len() as u64);
        let mut banks = self.tables.constant_banks.rows.iter();
        let bank = banks
            .find(|bank| bank.grid == grid && bank.number == number && end <= bank.size.into())
            .ok_or(Missing::NotDumped)?;
        self.read_global(bank.address.saturating_add(offset), into)
    }

    fn copy(&self, section: Option<Section>, offset: u64, into: &mut [u8]) -> Result<(), Missing> {
        let end = offset.saturating_add(into.len() as u64);
        let section = section.filter(|section| end <= section.size).ok_or(Missing::NotDumped)?;
        let data = self.tables.elf.section_data(&section).get(offset as usize..end as usize);
        into.copy_from_slice(data.ok_or(Missing::Truncated)?);
        Ok(())
    }
}
