//! The tree of a dump: device, SM, block, warp, lane, and the sections that hang from each.
//!
//! A section's `link` is its parent table and its `info` the row there. Names mean nothing, and a
//! child may come before its parent.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;
use wavetrap_binary::elf::Section;
use wavetrap_binary::{Bytes, Elf, ReadAt};

use super::rows::{
    Block, ConstantBank, Context, Device, Grid, LANES_PER_WARP, Lane, Metadata, Module, Row, Sm,
    Warp, kind,
};

const SHT_STRTAB: u32 = 3;
const LANE_LEAVES: [u32; 4] =
    [kind::CALL_STACK, kind::REGISTERS, kind::PREDICATES, kind::LOCAL_MEMORY];
const CALL_STACK_ROW: u64 = 24;
/// More rows than a hundred full GPUs have warps.
const MOST_ROWS: usize = 1 << 20;

/// The rows of all tables of one kind.
pub struct Table<T> {
    pub rows: Vec<T>,
    by_section: FxHashMap<u32, Range<usize>>,
}

impl<T> Table<T> {
    /// The row that `child` hangs from.
    fn parent_of(&self, child: &Section) -> Option<usize> {
        self.by_section.get(&child.link)?.clone().nth(child.info as usize)
    }
}

impl<T> std::ops::Index<usize> for Table<T> {
    type Output = T;

    fn index(&self, row: usize) -> &T {
        &self.rows[row]
    }
}

pub struct Tables {
    pub elf: Elf,
    strings: Bytes,
    pub devices: Table<Device>,
    pub contexts: Table<Context>,
    pub modules: Table<Module>,
    pub grids: Table<Grid>,
    pub constant_banks: Table<ConstantBank>,
    pub sms: Table<Sm>,
    pub blocks: Table<Block>,
    pub warps: Table<Warp>,
    pub metadata: Option<Metadata>,
    /// Sorted by address.
    pub global_memory: Vec<Section>,
    /// By kind and parent row, the sections of modules, grids, blocks and warps.
    leaves: FxHashMap<(u32, usize), usize>,
    /// For each warp, where its lanes start in `lane_leaves`.
    first_lane: Vec<usize>,
    /// For each lane row, the section of each of [`LANE_LEAVES`], or 0.
    lane_leaves: Vec<[u32; LANE_LEAVES.len()]>,
    grid_by_id: FxHashMap<(usize, u64), usize>,
    pub truncated: bool,
    pub problems: BTreeSet<String>,
}

/// The sections, sorted by kind in one pass. Those of lanes are too many to keep.
struct Sorter<'a> {
    elf: &'a Elf,
    by_kind: FxHashMap<u32, Vec<Section>>,
    truncated: bool,
    problems: BTreeSet<String>,
}

impl<'a> Sorter<'a> {
    fn new(elf: &'a Elf) -> Self {
        let mut by_kind: FxHashMap<u32, Vec<Section>> = FxHashMap::default();
        let mut end = 0;
        // Section 0 holds the count of sections where its size would be.
        for section in elf.sections().skip(1).filter(|section| section.size != 0) {
            end = end.max(section.offset.saturating_add(section.size));
            if !LANE_LEAVES.contains(&section.kind) {
                by_kind.entry(section.kind).or_default().push(section);
            }
        }
        let truncated =
            elf.tables_cut() || elf.section_count() == 0 || end > elf.bytes().len() as u64;
        Self { elf, by_kind, truncated, problems: BTreeSet::new() }
    }

    fn take(&mut self, kind: u32) -> Vec<Section> {
        self.by_kind.remove(&kind).unwrap_or_default()
    }

    fn table<T: Row>(&mut self, parent_of: impl Fn(&Section) -> Option<usize>) -> Table<T> {
        let mut table = Table { rows: Vec::new(), by_section: FxHashMap::default() };
        for section in self.take(T::KIND) {
            let Some(parent) = parent_of(&section) else {
                self.damaged(T::NAME, "has no parent");
                continue;
            };
            let data = self.elf.section_data(&section);
            let rows = data.chunks_exact(section.entry_size.max(1) as usize);
            let (first, count) = (table.rows.len(), rows.len());
            table.rows.extend(rows.take(MOST_ROWS - first).map_while(|row| T::parse(parent, row)));
            if table.rows.len() - first < count || section.entry_size > section.size {
                let size = section.entry_size;
                self.damaged(T::NAME, &format!("has rows of {size} bytes, which no driver writes"));
            }
            table.by_section.insert(section.index as u32, first..table.rows.len());
        }
        table
    }

    fn damaged(&mut self, table: &str, how: &str) {
        // In a truncated dump, the truncation says it all.
        if !self.truncated {
            self.problems.insert(format!("a {table} table {how}, and was left out"));
        }
    }

    fn leaves<T>(&mut self, kind: u32, parents: &Table<T>) -> Vec<((u32, usize), usize)> {
        let leaf = |section: Section| Some(((kind, parents.parent_of(&section)?), section.index));
        self.take(kind).into_iter().filter_map(leaf).collect()
    }
}

impl Tables {
    pub fn read(elf: &Elf) -> Self {
        let mut sorter = Sorter::new(elf);
        let devices: Table<Device> = sorter.table(|_| Some(0));
        let contexts: Table<Context> = sorter.table(|section| devices.parent_of(section));
        let modules: Table<Module> = sorter.table(|section| contexts.parent_of(section));
        let grids: Table<Grid> = sorter.table(|section| devices.parent_of(section));
        let constant_banks = sorter.table(|section| grids.parent_of(section));
        let sms: Table<Sm> = sorter.table(|section| devices.parent_of(section));
        let blocks: Table<Block> = sorter.table(|section| sms.parent_of(section));
        let warps: Table<Warp> = sorter.table(|section| blocks.parent_of(section));

        let mut leaves = FxHashMap::default();
        leaves.extend(sorter.leaves(kind::LOADED_CUBIN, &modules));
        leaves.extend(sorter.leaves(kind::ARGUMENTS, &grids));
        leaves.extend(sorter.leaves(kind::SHARED_MEMORY, &blocks));
        leaves.extend(sorter.leaves(kind::LANES, &warps));
        leaves.extend(sorter.leaves(kind::UNIFORM_REGISTERS, &warps));
        leaves.extend(sorter.leaves(kind::UNIFORM_PREDICATES, &warps));
        leaves.extend(sorter.leaves(kind::CONVERGENCE_BARRIERS, &warps));

        let mut global_memory = sorter.take(kind::GLOBAL_MEMORY);
        global_memory.extend(sorter.take(kind::MANAGED_MEMORY));
        global_memory.sort_by_key(|section| section.address);
        let strings = sorter.take(SHT_STRTAB);
        let strings = strings.iter().find(|section| elf.section_name(section) == ".strtab");
        let grid_ids = grids.rows.iter().map(|grid| (grid.device, grid.id));

        let mut tables = Self {
            elf: elf.clone(),
            strings: strings.map(|section| elf.section_bytes(section)).unwrap_or_default(),
            metadata: sorter.table(|_| Some(0)).rows.pop(),
            grid_by_id: grid_ids.zip(0..).collect(),
            devices,
            contexts,
            modules,
            grids,
            constant_banks,
            sms,
            blocks,
            warps,
            global_memory,
            leaves,
            first_lane: Vec::new(),
            lane_leaves: Vec::new(),
            truncated: sorter.truncated,
            problems: sorter.problems,
        };
        tables.index_lanes();
        tables
    }

    fn index_lanes(&mut self) {
        let mut by_section = FxHashMap::default();
        let mut total = 0;
        let mut incomplete = 0;
        for warp in 0..self.warps.rows.len() {
            self.first_lane.push(total);
            let rows = self.lane_rows(warp).len();
            incomplete += usize::from(rows < self.warps[warp].valid_lanes.count_ones() as usize);
            if let Some(table) = self.leaf(kind::LANES, warp) {
                by_section.insert(table.index as u32, total..total + rows);
            }
            total += rows;
        }
        if incomplete > 0 {
            self.problems.insert(format!("threads are missing from {incomplete} of its warps"));
        }
        let lanes = Table::<()> { rows: Vec::new(), by_section };
        self.lane_leaves = vec![[0; LANE_LEAVES.len()]; total];
        for section in self.elf.sections().filter(|section| section.size != 0) {
            if let Some(slot) = LANE_LEAVES.iter().position(|kind| *kind == section.kind)
                && let Some(lane) = lanes.parent_of(&section)
            {
                self.lane_leaves[lane][slot] = section.index as u32;
            }
        }
    }

    /// The section of that kind under a module, grid, block or warp.
    pub fn leaf(&self, kind: u32, parent: usize) -> Option<Section> {
        self.elf.section(*self.leaves.get(&(kind, parent))?)
    }

    #[inline]
    pub fn lane_leaf(&self, kind: u32, warp: usize, lane: &Lane) -> Option<Section> {
        let slot = LANE_LEAVES.iter().position(|known| *known == kind)?;
        let index = self.lane_leaves[self.first_lane[warp] + lane.row][slot];
        if index == 0 { None } else { self.elf.section(index as usize) }
    }

    fn lane_rows(&self, warp: usize) -> impl ExactSizeIterator<Item = &[u8]> {
        let table = self.leaf(kind::LANES, warp);
        let table = table.filter(|table| table.entry_size >= Lane::SHORTEST_ROW);
        let (data, stride) =
            table.map_or((&[][..], 1), |table| (self.elf.section_data(&table), table.entry_size));
        data.chunks_exact(stride as usize).take(LANES_PER_WARP)
    }

    /// The lanes of a warp that have not exited.
    pub fn lanes(&self, warp: usize) -> impl Iterator<Item = Lane> {
        let valid = self.warps[warp].valid_lanes;
        let lanes = self.lane_rows(warp).enumerate().filter_map(|(at, row)| Lane::parse(at, row));
        lanes.filter(move |lane| lane.bit() & valid != 0)
    }

    /// Replaces `pcs` with the lane's PC and its return addresses, which the driver has unwound.
    #[inline]
    pub fn stack(&self, warp: usize, lane: &Lane, pcs: &mut Vec<u64>) {
        const DEEPEST: usize = 4096;
        pcs.clear();
        pcs.push(lane.pc);
        let Some(table) = self.lane_leaf(kind::CALL_STACK, warp, lane) else { return };
        let stride = table.entry_size.max(CALL_STACK_ROW) as usize;
        let rows = self.elf.section_data(&table).chunks_exact(stride).take(DEEPEST);
        pcs.resize(1 + rows.len(), 0);
        for row in rows {
            if let (Some(address), Some(level)) = (row.u64_at(8), row.u32_at(16))
                && let Some(slot) = pcs.get_mut(1 + level as usize)
            {
                *slot = address;
            }
        }
        // The stack ends at a level that has no row.
        let known = pcs[1..].iter().take_while(|address| **address != 0).count();
        pcs.truncate(1 + known);
    }

    pub fn string(&self, offset: u64) -> Option<String> {
        self.strings.text_at(offset as usize).filter(|text| !text.is_empty())
    }

    pub fn block_of(&self, warp: usize) -> &Block {
        &self.blocks[self.warps[warp].block]
    }

    pub fn sm_of(&self, warp: usize) -> &Sm {
        &self.sms[self.block_of(warp).sm]
    }

    pub fn grid_of(&self, warp: usize) -> Option<usize> {
        self.grid_by_id.get(&(self.sm_of(warp).device, self.block_of(warp).grid_id)).copied()
    }
}
