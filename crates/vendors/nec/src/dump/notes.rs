//! The notes of a VE core. They have Linux's types, and layouts of their own.

use std::ops::Range;

use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_model::{Missing, Register};

const NT_PRSTATUS: u32 = 1;
const NT_FPREGSET: u32 = 2;
const NT_AUXV: u32 = 6;
const NT_SIGINFO: u32 = 0x5349_4749;
const NT_FILE: u32 = 0x4649_4c45;
const AT_HWCAP: u64 = 16;

const STATUS_SIZE: usize = 6264;
const REGISTERS_IN_STATUS: u64 = 112;
const MASK_SIZE: usize = 32;
const VECTORS_AT: usize = 0x3e800;
const VECTOR_SIZE: usize = 2048;

/// The block that a thread's note and a signal frame both hold.
#[derive(Clone)]
pub struct Registers(Bytes);

impl Registers {
    pub const SIZE: u64 = 6144;
    const SCALARS_AT: usize = 0x1400;
    const SYSTEM: [(&str, usize); 9] = [
        ("usrcc", 0),
        ("psw", 0x1000),
        ("exs", 0x1008),
        ("ic", 0x1010),
        ("ice", 0x1018),
        ("vixr", 0x1020),
        ("vl", 0x1028),
        ("sar", 0x1030),
        ("pmmr", 0x1038),
    ];

    pub fn new(bytes: &Bytes, at: u64) -> Option<Self> {
        bytes.slice(at, Self::SIZE).map(Self)
    }

    fn word(&self, at: usize) -> u64 {
        self.0.u64_at(at).expect("the block is whole")
    }

    pub fn exception_status(&self) -> u64 {
        self.word(0x1008)
    }

    /// IC.
    pub fn pc(&self) -> u64 {
        self.word(0x1010)
    }

    /// ICE: the instruction that raised the last exception.
    pub fn exception_pc(&self) -> u64 {
        self.word(0x1018)
    }

    pub fn scalar(&self, number: u8) -> u64 {
        self.word(Self::SCALARS_AT + usize::from(number % 64) * 8)
    }
}

pub struct ThreadState {
    pub id: u32,
    /// Every thread carries the signal, though only the first received it.
    pub signal: u32,
    pub registers: Registers,
    vectors: Bytes,
}

impl ThreadState {
    pub fn all_registers(&self) -> Vec<Register> {
        let word = |name: String, class, value: u64| Register {
            name,
            class,
            value: Ok(value.to_le_bytes().to_vec()),
        };
        let wide = |name: String, class, at: usize, size: usize| {
            let value = self.vectors.get(at..at + size).map(<[u8]>::to_vec);
            Register { name, class, value: value.ok_or(Missing::NotDumped) }
        };
        let system = Registers::SYSTEM.iter();
        let system =
            system.map(|(name, at)| word((*name).into(), "system", self.registers.word(*at)));
        system
            .chain((0..64).map(|n| word(format!("s{n}"), "scalar", self.registers.scalar(n))))
            .chain((0..16).map(|n| wide(format!("vm{n}"), "mask", n * MASK_SIZE, MASK_SIZE)))
            .chain((0..64).map(|n| {
                wide(format!("v{n}"), "vector", VECTORS_AT + n * VECTOR_SIZE, VECTOR_SIZE)
            }))
            .collect()
    }
}

pub struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub path: String,
}

#[derive(Clone, Copy)]
pub struct SignalInfo {
    pub code: i32,
    /// For a hardware fault, the instruction. Unlike on Linux it is never the data address.
    pub address: u64,
}

#[derive(Default)]
pub struct Notes {
    /// The one that crashed is first.
    pub threads: Vec<ThreadState>,
    pub signal: Option<SignalInfo>,
    /// The flags of a core are always 0, so only this tells a VE1 from a VE3.
    pub architecture: Option<u32>,
    pub mappings: Vec<Mapping>,
}

impl Notes {
    pub fn read(elf: &Elf) -> Result<Self, String> {
        let mut notes = Self::default();
        for note in elf.notes().filter(|note| note.name == b"CORE") {
            let start = note.data.as_ptr().addr() - elf.bytes().as_ptr().addr();
            let data = elf.bytes().slice_clamped(start as u64, note.data.len() as u64);
            match note.kind {
                NT_PRSTATUS => notes.threads.push(thread(&data).ok_or_else(|| {
                    format!(
                        "its threads' notes have {} bytes, where the known versions of VEOS \
                         write {STATUS_SIZE}; try a newer wavetrap",
                        data.len()
                    )
                })?),
                NT_FPREGSET => {
                    if let Some(thread) = notes.threads.last_mut() {
                        thread.vectors = data;
                    }
                }
                NT_SIGINFO => {
                    let fields = data.i32_at(8).zip(data.u64_at(16));
                    notes.signal = fields.map(|(code, address)| SignalInfo { code, address });
                }
                NT_AUXV => {
                    let entry = data.chunks_exact(16).find(|it| it.u64_at(0) == Some(AT_HWCAP));
                    notes.architecture = entry.and_then(|entry| entry.u32_at(8));
                }
                NT_FILE => notes.mappings = mappings(&data).unwrap_or_default(),
                _ => {}
            }
        }
        Ok(notes)
    }
}

fn thread(status: &Bytes) -> Option<ThreadState> {
    Some(ThreadState {
        id: status.u32_at(32).filter(|_| status.len() == STATUS_SIZE)?,
        signal: status.u16_at(12)?.into(),
        registers: Registers::new(status, REGISTERS_IN_STATUS)?,
        vectors: Bytes::default(),
    })
}

/// As on Linux, but the offsets are in bytes, not pages.
fn mappings(note: &[u8]) -> Option<Vec<Mapping>> {
    let table_size = usize::try_from(note.u64_at(0)?.checked_mul(24)?).ok()?;
    let (table, names) = note.get(16..)?.split_at_checked(table_size)?;
    let mapping = |(row, name): (&[u8], &[u8])| {
        Some(Mapping {
            addresses: row.u64_at(0)?..row.u64_at(8)?,
            file_offset: row.u64_at(16)?,
            path: String::from_utf8_lossy(name).into_owned(),
        })
    };
    table.chunks_exact(24).zip(names.split(|byte| *byte == 0)).map(mapping).collect()
}
