//! A truncated dump. The section table comes last, so it is the first thing to be lost.
//!
//! The writer packs its sections in a fixed order, and each table of records follows the sections
//! that it lists. A table is therefore known by sizes that add up to its own position.

use memchr::memmem;
use wavetrap_binary::{Bytes, ReadAt};

use super::contents::{
    BUFFER_SIZE, Buffer, Contents, CoreState, DEVICE_TABLE_SIZE, REGION_SIZE, Region, kernel_name,
};
use super::registers;
use crate::core_id::{CoreId, CoreType};
use crate::object;

const FIRST_SECTION: usize = 64;
const FIRST_REGION: usize = FIRST_SECTION + DEVICE_TABLE_SIZE;
/// Bytes 16 on of the first global record: section 2, which holds the arguments.
const FIRST_REGION_MARK: [u8; 6] = [2, 0, 0, 0, 101, 0];

pub fn read(file: &Bytes) -> Result<Contents, String> {
    let table = file.slice_clamped(FIRST_SECTION as u64, DEVICE_TABLE_SIZE as u64);
    let mut contents = Contents::from_device_table(&table)?;
    contents.truncated = true;
    let mut recovered = 0;
    let marks = memmem::find_iter(file, &FIRST_REGION_MARK);
    if let Some((regions, end)) =
        marks.filter_map(|at| regions_at(file, at.checked_sub(16)?)).next()
    {
        contents.regions = regions;
        let end = read_kernel(file, end, &mut contents);
        recovered = read_cores(file, end, &mut contents);
    }
    contents.problems.push(format!(
        "it is truncated at {} bytes: the registers of {recovered} of its {} cores survive; copy \
         it again, or give the job's plog as well",
        file.len(),
        contents.cores.len()
    ));
    Ok(contents)
}

/// The global records, if they start at `table`, and where they end.
fn regions_at(file: &Bytes, table: usize) -> Option<(Vec<Region>, usize)> {
    let mut regions = Vec::new();
    let mut position = FIRST_REGION as u64;
    for (section, row) in (2..).zip(file[table..].chunks_exact(REGION_SIZE)) {
        let Some(region) = Region::parse(row).filter(|region| region.section == section) else {
            break;
        };
        let data = file.slice(position, region.size)?;
        position += region.size;
        regions.push(Region { data, ..region });
    }
    let end = table + regions.len() * REGION_SIZE;
    (position == table as u64).then_some((regions, end))
}

fn read_kernel(file: &Bytes, mut position: usize, contents: &mut Contents) -> usize {
    if let Some(object) = object::elf_at(file, position) {
        position += object.len();
        contents.objects.push(object);
    }
    contents.kernel = kernel_name(&file[position..]);
    position
}

/// Returns how many cores were found.
fn read_cores(file: &Bytes, mut position: usize, contents: &mut Contents) -> usize {
    let stalled: Vec<CoreId> = contents.cores.keys().copied().collect();
    for (count, &expected) in stalled.iter().enumerate() {
        let Some((buffers, end)) = next_buffers(file, position, expected.kind) else {
            return count;
        };
        let stride = registers::record_size(contents.chip);
        let rows = file[end..].chunks_exact(stride).take_while(|row| registers::is_record(row));
        let size = rows.count() * stride;
        position = end + size;
        // The error registers come last: without them a failed core would pass for a sound one.
        if file.len() < position + stride {
            return count;
        }
        let mirrored = |buffer: &Buffer| {
            contents.regions.iter().find(|region| region.section == buffer.mirrors)?.owner
        };
        let owner = buffers.iter().find_map(mirrored);
        let core = owner.map_or(expected, |index| CoreId::from_index(contents.chip, index));
        let registers = file.slice_clamped(end as u64, size as u64);
        contents.cores.insert(core, CoreState { registers, buffers });
    }
    stalled.len()
}

/// The next table of local records after `from`, and where it ends.
fn next_buffers(file: &Bytes, from: usize, kind: CoreType) -> Option<(Vec<Buffer>, usize)> {
    // Bytes 12 on of the first record: it mirrors nothing, and is L0A or UB.
    let first_kind = if kind == CoreType::Cube { 1 } else { 4 };
    let mark = [0, 0, 0, 0, first_kind, 0, 0, 0, 0, 0, 0, 0];
    memmem::find_iter(&file[from..], &mark).find_map(|at| {
        let table = from + at.checked_sub(12)?;
        let first = file.u32_at(table + 8)?;
        let rows =
            file[table..].chunks_exact(BUFFER_SIZE).filter_map(Buffer::parse).zip(first..=u32::MAX);
        let listed = |(buffer, section): (Buffer, u32)| {
            (buffer.section == section && buffer.space().is_some()).then_some(buffer)
        };
        let mut buffers: Vec<Buffer> = rows.map_while(listed).collect();
        let total = buffers.iter().try_fold(0_u64, |sum, buffer| sum.checked_add(buffer.size))?;
        let mut position = (table as u64).checked_sub(total).filter(|at| *at >= from as u64)?;
        for buffer in &mut buffers {
            buffer.data = file.slice_clamped(position, buffer.size);
            position += buffer.size;
        }
        let end = table + buffers.len() * BUFFER_SIZE;
        (buffers.len() > 1 && total > 0).then_some((buffers, end))
    })
}
