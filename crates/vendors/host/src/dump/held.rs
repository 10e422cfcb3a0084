//! A live process that the crash handler or a debugger holds, read as its core would be.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use wavetrap_binary::elf::{PT_LOAD, Segment};
use wavetrap_debuginfo::binaries::Binaries;
use wavetrap_debuginfo::process::{AddressSpace, Mapping, Module};
use wavetrap_debuginfo::unwind::{Architecture, Memory, SignalFrame};
use wavetrap_model::Event;
use wavetrap_vendor::Inspect;

use super::Core;
use super::memory::{CoreMemory, PF_R, PF_W, PF_X};
use super::notes::{HostThread, Notes, SignalInfo};

/// What a signal handler knows.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub pid: u32,
    pub thread: u32,
    /// The addresses of its `siginfo_t` and `ucontext_t`.
    pub info: u64,
    pub context: u64,
    pub thread_pointer: u64,
}

/// The process, with the one thread that `thread` makes.
fn open(
    (pid, id): (u32, u32),
    binaries: &Arc<Binaries>,
    thread: impl FnOnce(Architecture, &CoreMemory) -> Result<HostThread, String>,
) -> Result<Core, String> {
    let machine = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
    let architecture = Architecture::of_machine(machine).ok_or("this machine is not supported")?;
    let folder = format!("/proc/{pid}/task/{id}");
    let unreadable = |error| format!("its memory cannot be read: {error}");
    let maps = fs::read(format!("{folder}/maps")).map_err(unreadable)?;
    let rows: Vec<_> = String::from_utf8_lossy(&maps).lines().filter_map(parse_row).collect();
    let file = File::open(format!("{folder}/mem")).map_err(unreadable)?;
    let memory = CoreMemory::live(file, rows.iter().map(|(segment, _)| *segment).collect());
    // Other mappings may be a device's, where even a read does something.
    let binaries_only = (rows.chunk_by(|one, next| one.1.path == next.1.path)).filter(|rows| {
        rows[0].1.path.starts_with('/') && rows.iter().any(|it| it.0.flags & PF_X != 0)
    });
    let mappings: Vec<Mapping> = binaries_only.flatten().map(|(_, row)| row.clone()).collect();

    let command = fs::read(format!("{folder}/cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command[..command.len().min(80)]).replace('\0', " ");
    let notes = Notes {
        threads: vec![thread(architecture, &memory)?],
        pid: Some(pid),
        command: Some(command.trim().to_owned()),
        auxiliary: fs::read(format!("{folder}/auxv")).unwrap_or_default(),
        mappings,
        ..Notes::default()
    };
    let mut modules = Module::of_mappings(&notes.mappings, &memory);
    let root = Path::new(&folder).join("root");
    let loader = super::Loader { notes: &notes, memory: &memory, binaries, machine, folder: &root };
    modules.extend(loader.vdso());
    let space = AddressSpace::new(binaries.clone(), machine, root, modules);
    Ok(Core::new(architecture, notes, memory, space, Vec::new()))
}

/// One thread of a process that a debugger has stopped, and has read the registers of.
pub fn open_stopped(
    pid: u32,
    thread: u32,
    registers: &[(String, u64)],
    binaries: &Arc<Binaries>,
) -> Result<Box<dyn Inspect>, String> {
    let stopped = |architecture, _: &_| Ok(HostThread::stopped(thread, architecture, registers));
    Ok(Box::new(open((pid, thread), binaries, stopped)?))
}

/// The crash, with its process. The error is the cause.
pub fn read_crash(held: Held, binaries: &Arc<Binaries>) -> Result<Event, String> {
    let frame = |architecture| SignalFrame::of_handler(architecture, held.info, held.context);
    let core = open((held.pid, held.thread), binaries, |architecture, memory| {
        let mut info = [0; 24];
        memory.read(held.info, &mut info).map_err(|why| format!("its signal is {why}"))?;
        let info = SignalInfo::parse(&info).ok_or("its signal was not understood")?;
        let registers = frame(architecture).interrupted(memory);
        Ok(HostThread::interrupted(held.thread, info, &registers, held.thread_pointer))
    })?;
    let frame = frame(core.architecture);
    let registers = frame.interrupted(&core.memory);
    let mut event = core.fault().ok_or("its signal is not that of a crash")?.event;
    // A core does not record whether it was a read or a write, but the signal's frame does.
    let trap = core.recorded(frame, &registers, Some(core.notes.threads[0].signal));
    if let Some(trap) = trap.filter(|it| it.address.is_some() && it.address == event.address) {
        event.access = trap.access.or(event.access);
        event.inferred.retain(|field| *field != "access" || trap.access.is_none());
    }
    event.process = core.identify();
    Ok(event)
}

fn parse_row(line: &str) -> Option<(Segment, Mapping)> {
    let mut fields = line.splitn(6, ' ');
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = fields.next()?.split_once('-')?;
    let (address, end, rights) = (hex(start)?, hex(end)?, fields.next()?);
    let allowed = [('r', PF_R), ('w', PF_W), ('x', PF_X)].into_iter();
    let flags = allowed.filter(|(letter, _)| rights.contains(*letter)).map(|it| it.1).sum();
    let file_offset = hex(fields.next()?)?;
    let path = fields.nth(2).unwrap_or_default().trim_start().to_owned();
    let size = end.checked_sub(address)?;
    let segment = Segment {
        kind: PT_LOAD,
        flags,
        offset: address,
        address,
        file_size: size,
        memory_size: size,
        physical_address: 0,
        alignment: 0,
    };
    Some((segment, Mapping { range: address..end, file_offset, path }))
}
