//! Dumps, code, archives, traces, and the record in a rank's memory.

use std::path::{Path, PathBuf};

use wavetrap::evidence::gather::archive;
use wavetrap::evidence::sniff::Stream;
use wavetrap::vendors::VENDORS;
use wavetrap_binary::{Bytes, Elf};
use wavetrap_cerebras::ctf::{Metadata, read_stream};
use wavetrap_debuginfo::mpi;
use wavetrap_model::Thread;
use wavetrap_vendor::{Context, InputFile};

pub fn dump(bytes: &[u8]) {
    let Ok(elf) = Elf::parse(Bytes::from(bytes.to_vec())) else { return };
    let (cores, context) = ([(PathBuf::from("core"), elf)], Context::default());
    let opened = VENDORS.iter().flat_map(|vendor| vendor.open_dumps(&cores, &context));
    for dump in opened.filter_map(|it| it.target.ok()) {
        let faults = dump.faults();
        dump.each_stack(&mut |_| {});
        if dump.unit_count() > 0 {
            let thread = Thread { unit: bytes.len() % dump.unit_count(), lane: None };
            drop((dump.registers(thread), dump.arguments(thread.unit), dump.regions(thread)));
        }
        drop((faults, dump.devices(), dump.problems()));
    }
}

pub fn object(bytes: &[u8]) {
    let file = InputFile { path: "input".into(), bytes: bytes.to_vec().into() };
    for code in VENDORS.iter().flat_map(|vendor| vendor.code_objects(&file)).flatten() {
        for function in code.functions().iter().take(4) {
            code.frames(function.address.wrapping_add(function.size / 2));
        }
    }
}

pub fn archive(bytes: &[u8]) {
    Stream::new(bytes).and_then(|stream| archive::open(Path::new("logs.tar"), stream, None)).ok();
    wavetrap::files::close_archives();
}

/// The metadata, a zero, and a stream.
pub fn trace(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == 0);
    if let Ok(metadata) =
        Metadata::parse(&String::from_utf8_lossy(parts.next().unwrap_or_default()))
    {
        read_stream(&metadata, parts.next().unwrap_or_default(), |_, _, _| {}).ok();
    }
}

/// The record is large and mostly empty, so the input lists only some of its words.
struct Sparse<'a>(&'a [u8]);

impl mpi::Process for Sparse<'_> {
    fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        if size < 64 {
            return Some(b"MPI_Recv\0".to_vec());
        }
        let mut memory = vec![0; size];
        for [low, high, value] in self.0.as_chunks().0 {
            let at = (8 * u64::from(u16::from_le_bytes([*low, *high]))).wrapping_sub(address);
            let word = i64::from(*value as i8) << if *value % 16 == 15 { 56 } else { 0 };
            let place = memory.get_mut(at as usize..).and_then(<[u8]>::first_chunk_mut);
            place.into_iter().for_each(|it| *it = word.to_le_bytes());
        }
        Some(memory)
    }
}

pub fn mpi_record(bytes: &[u8]) {
    mpi::read(&Sparse(bytes), 0);
}
