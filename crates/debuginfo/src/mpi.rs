//! The record of MPI's calls that `run`'s library keeps in each rank, live or in a core.
//!
//! `mpi_record.h` declares it. Every field there is one word.

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Channel, CollectiveCall, MpiCall, MpiGroup, MpiState, Operation, Posted, Site, base_name,
};

use crate::process::AddressSpace;
use crate::unwind::Memory;

pub const VARIABLE: &str = "wavetrap_mpi";
/// The start of the library's file name.
pub const LIBRARY: &str = "libwavetrap_crash_handler";

const VERSION: i64 = 1;
const OPEN_MPI: i64 = 1;
const SEND: i64 = 1;
const RECEIVE: i64 = 2;
const PROBE: i64 = 3;
const COLLECTIVE: i64 = 4;
const UNCOUNTED_SEND: i64 = 5;
const ANY_OF_THEM: i64 = 2;
const ANY: i64 = -1;
const SHARED_REQUEST: i64 = 2;

/// The sizes of its parts, in words, and how many there are of each.
const HEADER: usize = 8;
const OPERATION: usize = 5;
const CALL: usize = 5 + 2 * OPERATION;
const COLLECTIVE_CALL: usize = 6;
const RECENT_COLLECTIVES: usize = 4;
const GROUP: usize = 8 + RECENT_COLLECTIVES * COLLECTIVE_CALL;
const CHANNEL: usize = 6;
const REQUEST: usize = 4 + OPERATION;
const RECENT_TRANSFERS: usize = 256;
const PARTS: [usize; 5] =
    [16 * CALL, 128 * GROUP, RECENT_TRANSFERS * OPERATION, 1024 * CHANNEL, 1024 * REQUEST];
/// Of a channel, in each direction.
const MOST_RECENT: usize = 8;

/// Each with its size, its handle in MPICH's ABI, and its variable in Open MPI.
const TYPES: [(&str, u64, i64, &str); 15] = [
    ("MPI_CHAR", 1, 0x4c00_0101, "ompi_mpi_char"),
    ("MPI_BYTE", 1, 0x4c00_010d, "ompi_mpi_byte"),
    ("MPI_SHORT", 2, 0x4c00_0203, "ompi_mpi_short"),
    ("MPI_INT", 4, 0x4c00_0405, "ompi_mpi_int"),
    ("MPI_UNSIGNED", 4, 0x4c00_0406, "ompi_mpi_unsigned"),
    ("MPI_LONG", 8, 0x4c00_0807, "ompi_mpi_long"),
    ("MPI_UNSIGNED_LONG", 8, 0x4c00_0808, "ompi_mpi_unsigned_long"),
    ("MPI_LONG_LONG", 8, 0x4c00_0809, "ompi_mpi_long_long_int"),
    ("MPI_FLOAT", 4, 0x4c00_040a, "ompi_mpi_float"),
    ("MPI_DOUBLE", 8, 0x4c00_080b, "ompi_mpi_double"),
    ("MPI_INTEGER", 4, 0x4c00_041b, "ompi_mpi_integer"),
    ("MPI_REAL", 4, 0x4c00_041c, "ompi_mpi_real"),
    ("MPI_DOUBLE_PRECISION", 8, 0x4c00_081f, "ompi_mpi_dblprec"),
    ("MPI_INT32_T", 4, 0x4c00_0439, "ompi_mpi_int32_t"),
    ("MPI_INT64_T", 8, 0x4c00_083a, "ompi_mpi_int64_t"),
];
const REDUCTIONS: [(&str, i64, &str); 4] = [
    ("MPI_MAX", 0x5800_0001, "ompi_mpi_op_max"),
    ("MPI_MIN", 0x5800_0002, "ompi_mpi_op_min"),
    ("MPI_SUM", 0x5800_0003, "ompi_mpi_op_sum"),
    ("MPI_PROD", 0x5800_0004, "ompi_mpi_op_prod"),
];

/// A process, however it is reached.
pub trait Process {
    fn read(&self, address: u64, size: usize) -> Option<Vec<u8>>;

    /// The line of the call that returns to this address.
    fn site(&self, _return_address: u64) -> Option<Site> {
        None
    }

    /// Whether one of Open MPI's variables is at this address.
    fn has_variable_at(&self, _name: &'static str, _address: u64) -> bool {
        false
    }
}

pub struct Mapped<'a> {
    pub space: &'a AddressSpace,
    pub memory: &'a dyn Memory,
}

impl Mapped<'_> {
    /// `None` unless the process was started under `run`.
    pub fn record(&self) -> Option<u64> {
        let mut modules = self.space.modules().iter();
        let library = modules.find(|module| base_name(&module.path).starts_with(LIBRARY))?;
        Some(library.bias().wrapping_add(self.space.binary(library)?.variable(VARIABLE)?))
    }

    /// Where its count of the calls that it has begun is.
    pub fn counter(&self) -> Option<u64> {
        Some(self.record()? + 4 * 8)
    }

    pub fn call_count(&self) -> Option<u64> {
        self.memory.word(self.counter()?)
    }

    pub fn state(&self) -> Option<MpiState> {
        let has_mpi = |module: &_| base_name(module).starts_with("libmpi");
        self.space.modules().iter().find(|module| has_mpi(&module.path))?;
        read(self, self.record()?)
    }
}

impl Process for Mapped<'_> {
    fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.space.over(self.memory).read(address, &mut bytes).ok().map(|()| bytes)
    }

    fn site(&self, return_address: u64) -> Option<Site> {
        let (binary, linked) = self.space.locate(return_address.checked_sub(1)?)?;
        // A binding for Fortran or Python made the call, and its line is not the user's.
        let path = binary.path.to_string_lossy();
        (!base_name(&path).starts_with("libmpi") && !path.contains("/mpi4py/")).then_some(())?;
        let frame = binary.frames(linked).first()?.clone();
        Some(Site(frame.function, frame.file?, frame.line?))
    }

    fn has_variable_at(&self, name: &'static str, address: u64) -> bool {
        // A variable of zeros may lie just beyond its module's mapping.
        let below = self.space.modules().iter().filter(|module| module.range.start <= address);
        below.max_by_key(|module| module.range.start).is_some_and(|module| {
            let linked = self.space.binary(module).and_then(|binary| binary.variable(name));
            linked == Some(address.wrapping_sub(module.bias()))
        })
    }
}

fn words(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).collect()
}

/// `None` where the record is of another version, or its MPI is not one that is recorded.
pub fn read(process: &dyn Process, record: u64) -> Option<MpiState> {
    let header = words(&process.read(record, HEADER * 8)?);
    let [version, abi, is_partial, is_threaded, _, transfers, _, group_count] = header[..] else {
        return None;
    };
    if version != VERSION {
        // It has made no call yet.
        return (version == 0 && abi == 0).then(MpiState::default);
    }
    let body = process.read(record + HEADER as u64 * 8, PARTS.iter().sum::<usize>() * 8)?;
    let mut body = words(&body);
    let mut rest = &mut body[..];
    let [threads, groups, recent, channels, requests] =
        PARTS.map(|size| rest.split_off_mut(..size).unwrap_or_default());
    let groups: Vec<&[i64]> = groups.chunks_exact(GROUP).take(group_count as usize).collect();
    let places = groups.iter().map(|row| (row[1], row[2])).collect();
    let reader = Reader { process, is_open_mpi: abi == OPEN_MPI, places };
    let sends = count_sends(threads, &groups, channels);
    let calls = threads.chunks_exact(CALL).filter_map(|row| reader.call(row, requests));
    let in_order = (transfers.saturating_sub(RECENT_TRANSFERS as i64).max(0)..transfers)
        .filter_map(|at| recent.chunks_exact(OPERATION).nth(at as usize % RECENT_TRANSFERS));
    let recent: Vec<&[i64]> = in_order.chain(sends.iter().map(|it| &it[..])).collect();
    let channels = channels.chunks_exact(CHANNEL).filter_map(|row| reader.channel(row, &recent));
    let mut channels: Vec<Channel> = channels.collect();
    channels.sort_by_key(|channel| (channel.group, channel.offset));
    Some(MpiState {
        is_partial: is_partial != 0,
        is_threaded: is_threaded != 0,
        calls: calls.collect(),
        groups: groups.iter().filter_map(|row| reader.group(row)).collect(),
        channels,
    })
}

/// The library counts a blocking send when it has returned. This counts those that have not.
fn count_sends(
    threads: &mut [i64],
    groups: &[&[i64]],
    channels: &mut [i64],
) -> Vec<[i64; OPERATION]> {
    let count = |row: &mut [i64]| {
        let is_in_call = row[0] != 0;
        let send = row[CALL - 2 * OPERATION..].first_chunk_mut::<OPERATION>()?;
        let [kind, handle, peer, tag, site] = *send;
        (is_in_call && kind == UNCOUNTED_SEND && peer >= 0).then_some(())?;
        let group = groups.iter().find(|group| group[0] == handle)?[1];
        *send = [SEND, group, peer, tag, site];
        let rows = || channels.chunks_exact(CHANNEL);
        let own = rows().position(|it| it[..2] == [group, peer]);
        let at = own.or_else(|| rows().position(|it| it[0] == 0))?;
        let channel = &mut channels[at * CHANNEL..][..4];
        let tags = channel[3].wrapping_add(Posted::mixed(tag as i32) as i64);
        let counted = [group, peer, channel[2].wrapping_add(1), tags];
        channel.copy_from_slice(&counted);
        Some(*send)
    };
    threads.chunks_exact_mut(CALL).filter_map(count).collect()
}

struct Reader<'a> {
    process: &'a dyn Process,
    is_open_mpi: bool,
    /// The process's own number in each group.
    places: FxHashMap<i64, i64>,
}

impl Reader<'_> {
    fn name(&self, address: i64) -> Option<String> {
        let bytes = self.process.read(Some(address).filter(|it| *it != 0)? as u64, 40)?;
        let name = String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into_owned();
        name.starts_with("MPI_").then_some(name)
    }

    fn offset(&self, group: i64, number: i64) -> Option<i64> {
        number.checked_sub(*self.places.get(&group)?)
    }

    fn operation(&self, row: &[i64], name: &str) -> Option<Operation> {
        let [kind, id, peer, tag, _] = *row else { return None };
        let group = self.places.contains_key(&id).then_some(id as u64);
        let offset = self.offset(id, peer).unwrap_or(0);
        Some(match kind {
            SEND => Operation::Send { group, offset, tag: tag as i32 },
            RECEIVE | PROBE => Operation::Receive {
                group,
                offset: (peer != ANY).then_some(offset),
                tag: (tag != ANY).then_some(tag as i32),
                is_probe: kind == PROBE,
            },
            COLLECTIVE => {
                let (name, root) = (name.to_owned(), peer.try_into().ok());
                Operation::Collective { group, name, number: tag as u64, root }
            }
            _ => return None,
        })
    }

    fn call(&self, row: &[i64], requests: &[i64]) -> Option<MpiCall> {
        let (&[name, _, number, awaits, has_unknown], own) = row.split_first_chunk()?;
        let name = self.name(name)?;
        let own = own.chunks_exact(OPERATION).filter_map(|it| self.operation(it, &name));
        let awaited = requests.chunks_exact(REQUEST).filter(|it| awaits != 0 && it[1] == number);
        let awaited = awaited.filter_map(|it| self.operation(&it[4..], &self.name(it[3])?));
        let mut operations: Vec<Operation> = own.chain(awaited).collect();
        // The table's order follows the handles, which differ from rank to rank.
        operations.sort_by_cached_key(|operation| format!("{operation:?}"));
        let is_open = |it: &&[i64]| awaits != 0 && it[0] != 0 && it[1] != number && it[2] == 0;
        let open = requests.chunks_exact(REQUEST).filter(is_open);
        let rivals = open.filter_map(|it| self.operation(&it[4..], ""));
        Some(MpiCall {
            rivals: rivals.filter(|it| operations.contains(it)).collect(),
            name,
            needs_any: awaits == ANY_OF_THEM,
            has_unknown: has_unknown != 0,
            shares_request: has_unknown & SHARED_REQUEST != 0,
            operations,
        })
    }

    fn group(&self, row: &[i64]) -> Option<MpiGroup> {
        let (&[_, id, rank, size, count, wildcards, maker, site], recent) =
            row.split_first_chunk()?;
        let numbers = count.saturating_sub(RECENT_COLLECTIVES as i64).max(0)..count;
        let collective = |index: i64| {
            let row = recent.chunks_exact(COLLECTIVE_CALL).nth(index as usize % RECENT_COLLECTIVES);
            self.collective(row?, index as u64 + 1)
        };
        Some(MpiGroup {
            id: id as u64,
            offset: self.offset(MpiState::WORLD as i64, rank)?,
            size: size.try_into().ok()?,
            maker: self.name(maker).map(|name| (name, self.process.site(site as u64))),
            wildcards: wildcards as u64,
            collectives: numbers.filter_map(collective).collect(),
        })
    }

    fn collective(&self, row: &[i64], number: u64) -> Option<CollectiveCall> {
        let [name, root, count, of_type, reduction, site] = *row else { return None };
        let is = |handle: i64, in_mpich: i64, variable| match self.is_open_mpi {
            true => handle != 0 && self.process.has_variable_at(variable, handle as u64),
            false => handle == in_mpich,
        };
        let of_type = TYPES.iter().find(|it| is(of_type, it.2, it.3));
        let reduction = REDUCTIONS.iter().find(|it| is(reduction, it.1, it.2));
        Some(CollectiveCall {
            number,
            name: self.name(name)?,
            root: root.try_into().ok(),
            data: of_type.zip(count.try_into().ok()).map(|(it, count)| (count, it.0.into(), it.1)),
            reduction: reduction.map(|it| it.0.to_owned()),
            site: self.process.site(site as u64),
        })
    }

    fn channel(&self, row: &[i64], recent: &[&[i64]]) -> Option<Channel> {
        let [group, peer, sent, sent_tags, received, received_tags] = *row else { return None };
        let offset = self.offset(group, peer)?;
        let posted = |kind: i64, count: i64, tags: i64| {
            let own = recent.iter().rev().filter(|it| it[..3] == [kind, group, peer]);
            let described = |it: &&[i64]| (it[3] as i32, self.process.site(it[4] as u64));
            let mut recent: Vec<_> = own.take(MOST_RECENT).map(described).collect();
            recent.reverse();
            Posted { count: count as u64, tags: tags as u64, recent }
        };
        let (sent, received) =
            (posted(SEND, sent, sent_tags), posted(RECEIVE, received, received_tags));
        Some(Channel { group: group as u64, offset, sent, received })
    }
}
