//! The notes of a Linux core, as the kernel, gdb and qemu write them.

use std::ops::Range;

use wavetrap_binary::{Cursor, Elf, ReadAt};
use wavetrap_debuginfo::process::Mapping;
use wavetrap_debuginfo::unwind::{Architecture, Registers};
use wavetrap_model::{Missing, Register};

const NT_PRSTATUS: u32 = 1;
const NT_FPREGSET: u32 = 2;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_ARM_TLS: u32 = 0x401;
const NT_ARM_PAC_MASK: u32 = 0x406;
const NT_SIGINFO: u32 = 0x5349_4749;
const NT_FILE: u32 = 0x4649_4c45;

pub const AT_PHDR: u64 = 3;
pub const AT_ENTRY: u64 = 9;
pub const AT_EXECFN: u64 = 31;
pub const AT_SYSINFO_EHDR: u64 = 33;

/// The start of a `siginfo_t`.
#[derive(Clone, Copy, Debug)]
pub struct SignalInfo {
    pub number: u32,
    pub code: i32,
    /// For a fault its address. For a signal that a process sent, that process's pid and uid.
    pub payload: u64,
}

impl SignalInfo {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self { number: bytes.u32_at(0)?, code: bytes.i32_at(8)?, payload: bytes.u64_at(16)? })
    }

    /// The process that sent it with `kill`, `sigqueue` or `tgkill`.
    pub fn sender(&self) -> Option<u32> {
        matches!(self.code, 0 | -1 | -6).then_some(self.payload as u32)
    }
}

pub struct HostThread {
    pub id: u32,
    /// Every thread of a core repeats the signal that one of them got.
    pub signal: u32,
    pub info: Option<SignalInfo>,
    general: Vec<u8>,
    floating: Vec<u8>,
    /// aarch64's thread pointer, which is in a note of its own.
    tls: Option<u64>,
}

impl HostThread {
    fn parse(status: &[u8]) -> Option<Self> {
        Some(Self {
            id: status.u32_at(32)?,
            signal: status.u16_at(12)?.into(),
            info: None,
            general: status.get(112..)?.to_vec(),
            floating: Vec::new(),
            tls: None,
        })
    }

    /// A thread as a signal found it.
    pub fn interrupted(
        id: u32,
        info: SignalInfo,
        registers: &Registers,
        thread_pointer: u64,
    ) -> Self {
        let layout = registers.architecture.status_layout().into_iter();
        let words = layout.map(|(_, number)| number.and_then(|it| registers.get(it)).unwrap_or(0));
        let general = words.flat_map(u64::to_le_bytes).collect();
        let (signal, tls) = (info.number, Some(thread_pointer));
        Self { id, signal, info: Some(info), general, floating: Vec::new(), tls }
    }

    /// A thread that a debugger has stopped, with those of its registers that are named.
    pub fn stopped(id: u32, architecture: Architecture, registers: &[(String, u64)]) -> Self {
        let named = |name: &str| registers.iter().find(|it| it.0 == name).map(|it| it.1);
        let layout = architecture.status_layout().into_iter();
        let general =
            layout.flat_map(|(name, _)| named(&name).unwrap_or(0).to_le_bytes()).collect();
        Self { id, signal: 0, info: None, general, floating: Vec::new(), tls: named("tpidr") }
    }

    pub fn thread_pointer(&self, architecture: Architecture) -> Option<u64> {
        architecture.thread_pointer(&self.general).or(self.tls)
    }

    pub fn registers(&self, architecture: Architecture) -> Registers {
        let mut registers = Registers::from_status(architecture, &self.general);
        if architecture == Architecture::Aarch64 {
            (8..16).for_each(|n| registers.set(64 + n, self.floating.u64_at(usize::from(n) * 16)));
        }
        registers
    }

    pub fn named_registers(&self, architecture: Architecture) -> Vec<Register> {
        let register = |name, class, bytes: &[u8], place: Range<usize>| {
            let value = bytes.get(place).map(<[u8]>::to_vec).ok_or(Missing::NotDumped);
            Register { name, class, value }
        };
        let general = architecture.status_layout().into_iter().enumerate();
        let general = general
            .map(|(n, (name, _))| register(name, "general", &self.general, n * 8..n * 8 + 8));
        let (prefix, start, count) = match architecture {
            Architecture::X86_64 => ("xmm", 160, 16),
            Architecture::Aarch64 => ("v", 0, 32),
        };
        let vectors = (0..count).map(|n| {
            let at = start + n * 16;
            register(format!("{prefix}{n}"), "vector", &self.floating, at..at + 16)
        });
        general.chain(vectors).collect()
    }
}

#[derive(Default)]
pub struct Notes {
    /// The one that got the signal comes first.
    pub threads: Vec<HostThread>,
    pub pid: Option<u32>,
    /// The first 80 bytes of the command line.
    pub command: Option<String>,
    pub auxiliary: Vec<u8>,
    pub mappings: Vec<Mapping>,
    pub signature_mask: Option<u64>,
    /// gdb wrote it, of a process that may have gone on running.
    pub by_debugger: bool,
}

impl Notes {
    pub fn read(elf: &Elf) -> Self {
        // The kernel's cores have no sections, bar one that holds a large segment count.
        let mut notes = Self { by_debugger: elf.section_count() > 1, ..Self::default() };
        for note in elf.notes() {
            match (note.name, note.kind, notes.threads.last_mut()) {
                (b"CORE", NT_PRSTATUS, _) => notes.threads.extend(HostThread::parse(note.data)),
                (b"CORE", NT_SIGINFO, Some(thread)) => thread.info = SignalInfo::parse(note.data),
                (b"CORE", NT_FPREGSET, Some(thread)) => thread.floating = note.data.to_vec(),
                (b"CORE", NT_PRPSINFO, _) => {
                    notes.pid = note.data.u32_at(24).filter(|pid| *pid != 0);
                    notes.command = note.data.text_at(56).map(|text| text.trim().to_owned());
                }
                (b"CORE", NT_AUXV, _) => notes.auxiliary = note.data.to_vec(),
                (b"CORE", NT_FILE, _) => notes.mappings = mappings(note.data).unwrap_or_default(),
                (b"LINUX", NT_ARM_TLS, Some(thread)) => thread.tls = note.data.u64_at(0),
                (b"LINUX", NT_ARM_PAC_MASK, _) => notes.signature_mask = note.data.u64_at(8),
                (b"GDB", ..) => notes.by_debugger = true,
                _ => {}
            }
        }
        notes
    }

    /// A value of the auxiliary vector.
    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        self.auxiliary.chunks_exact(16).find(|pair| pair.u64_at(0) == Some(key))?.u64_at(8)
    }
}

fn mappings(note: &[u8]) -> Option<Vec<Mapping>> {
    let mut cursor = Cursor::new(note, "the list of mapped files");
    let (count, page_size) = (cursor.u64().ok()?, cursor.u64().ok()?);
    let rows = cursor.records(count, 24).ok()?;
    let mapping = |row: &[u8]| {
        Some(Mapping {
            range: row.u64_at(0)?..row.u64_at(8)?,
            file_offset: row.u64_at(16)?.saturating_mul(page_size),
            path: String::from_utf8_lossy(cursor.c_string().ok()?).into_owned(),
        })
    };
    Some(rows.map_while(mapping).collect())
}
