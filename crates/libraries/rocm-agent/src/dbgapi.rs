//! amd-dbgapi, loaded at run time and attached to this process.

use std::ffi::{c_char, c_void};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::options::Level;
use crate::output;
use crate::system::{self, Library, Memory};

const FILE_NAME: &str = "librocm-dbgapi.so.0";
const NOT_AVAILABLE: Status = -4;
const INVALID_ARGUMENT: Status = -6;
const WRONG_SIZE: Status = -7;
const MEMORY_ACCESS: Status = -37;

type Status = i32;
type Result<T> = std::result::Result<T, String>;

/// The runtime's, at which a debugger would stop to see the code objects change.
static BREAKPOINT: AtomicU64 = AtomicU64::new(0);

#[repr(C)]
struct Callbacks {
    allocate: extern "C" fn(usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    client_info: unsafe extern "C" fn(&Memory, u32, usize, *mut u32) -> Status,
    insert_breakpoint: extern "C" fn(&Memory, u64, u64) -> Status,
    remove_breakpoint: extern "C" fn(&Memory, u64) -> Status,
    transfer: unsafe extern "C" fn(&Memory, u64, &mut u64, *mut u8, *const u8) -> Status,
    log: unsafe extern "C" fn(u32, *const c_char),
}

static CALLBACKS: Callbacks = Callbacks {
    allocate: system::malloc,
    free: system::free,
    client_info,
    insert_breakpoint,
    remove_breakpoint,
    transfer,
    log,
};

unsafe extern "C" fn client_info(_: &Memory, query: u32, size: usize, pid: *mut u32) -> Status {
    if (query, size) != (1, 4) {
        return NOT_AVAILABLE;
    }
    // SAFETY: the library gave room for four bytes.
    unsafe { pid.write(std::process::id()) };
    0
}

/// Nothing is written: the hooks on loading and unloading report it as hit.
extern "C" fn insert_breakpoint(_: &Memory, _address: u64, id: u64) -> Status {
    BREAKPOINT.store(id, Relaxed);
    0
}

extern "C" fn remove_breakpoint(_: &Memory, _id: u64) -> Status {
    BREAKPOINT.store(0, Relaxed);
    0
}

unsafe extern "C" fn transfer(
    memory: &Memory,
    address: u64,
    size: &mut u64,
    into: *mut u8,
    from: *const u8,
) -> Status {
    // SAFETY: one of the two buffers is given, and it has `size` bytes.
    let moved = unsafe {
        match (into.is_null(), from.is_null()) {
            (false, true) => {
                memory.0.read_at(std::slice::from_raw_parts_mut(into, *size as usize), address)
            }
            (true, false) => {
                memory.0.write_at(std::slice::from_raw_parts(from, *size as usize), address)
            }
            _ => return WRONG_SIZE,
        }
    };
    moved.map(|moved| *size = moved as u64).map_or(MEMORY_ACCESS, |()| 0)
}

unsafe extern "C" fn log(_level: u32, line: *const c_char) {
    // SAFETY: the library passes a C string.
    let line = unsafe { system::text(line) };
    std::panic::catch_unwind(|| output::say(&format!("amd-dbgapi: {line}"))).ok();
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Handles and enums are plain numbers, and pointers are references where they can be.
        #[derive(Clone, Copy)]
        struct Functions {
            $($name: extern "C" fn($($argument),*) -> Status,)*
        }

        impl Functions {
            fn find(library: Library) -> Result<Self> {
                Ok(Self {$($name: {
                    let name = concat!("amd_dbgapi_", stringify!($name));
                    let address = library.symbol(name).ok_or(format!("amd-dbgapi lacks {name}"))?;
                    // SAFETY: this is its signature in every version that `Api::load` accepts.
                    unsafe {
                        std::mem::transmute::<*mut c_void, extern "C" fn($($argument),*) -> Status>(address)
                    }
                },)*})
            }
        }
    };
}

functions! {
    get_version(&mut u32, &mut u32, &mut u32);
    get_status_string(Status, &mut *const c_char);
    set_log_level(u32);
    initialize(&'static Callbacks);
    finalize();
    process_attach(*const Memory, &mut u64);
    process_detach(u64);
    process_get_info(u64, u32, usize, *mut c_void);
    process_set_progress(u64, u32);
    process_set_wave_creation(u64, u32);
    process_freeze(u64);
    process_unfreeze(u64);
    process_next_pending_event(u64, &mut u64, &mut u32);
    process_wave_list(u64, &mut usize, &mut *mut u64, *mut c_void);
    event_get_info(u64, u32, usize, *mut c_void);
    event_processed(u64);
    report_breakpoint_hit(u64, usize, &mut u32);
    set_memory_precision(u64, u32);
    wave_get_info(u64, u32, usize, *mut c_void);
    wave_stop(u64);
    wave_resume(u64, u32, u32);
}

/// Calls a function of the library, and words its failure.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        $api.checked(stringify!($name), ($api.functions.$name)($($argument),*))
    };
}

#[derive(Clone, Copy)]
pub struct Api {
    functions: Functions,
    /// From version 0.77 on.
    set_arithmetic_precision: Option<extern "C" fn(u64, u32) -> Status>,
    pub minor_version: u32,
}

impl Api {
    pub fn load() -> Result<Self> {
        let rocm = std::env::var_os("ROCM_PATH").map(PathBuf::from);
        let folders = rocm.into_iter().chain(["/opt/rocm".into()]);
        let library = Library::open(FILE_NAME.as_ref()).or_else(|error| {
            let mut paths = folders.map(|rocm| rocm.join("lib").join(FILE_NAME));
            let found = paths.find_map(|path| Library::open(&path).ok());
            found.ok_or(format!("{error}; install rocm-dbgapi, or set ROCM_PATH"))
        })?;
        // The library gives a function a new version whenever its meaning changes.
        if !library.has_version(c"amd_dbgapi_initialize", c"AMD_DBGAPI_0.76") {
            return Err("amd-dbgapi lacks the interface of ROCm 6.2 to 7; use AMD's agent".into());
        }
        let functions = Functions::find(library)?;
        let mut minor_version = 0;
        (functions.get_version)(&mut 0, &mut minor_version, &mut 0);
        let precision = library.symbol("amd_dbgapi_set_alu_exceptions_precision");
        // SAFETY: that is its signature.
        let set_arithmetic_precision = precision.map(|address| unsafe {
            std::mem::transmute::<*mut c_void, extern "C" fn(u64, u32) -> Status>(address)
        });
        Ok(Self { functions, set_arithmetic_precision, minor_version })
    }

    fn checked(&self, name: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut words = std::ptr::null();
        (self.functions.get_status_string)(status, &mut words);
        // SAFETY: it is still null, or the library's own string.
        Err(format!("amd_dbgapi_{name} failed ({status}): {}", unsafe { system::text(words) }))
    }
}

pub enum Event {
    WaveStopped(u64),
    QueueError,
    Runtime { is_restricted: bool },
    Other,
}

/// Dropping it detaches, and the library then lets every wave go.
pub struct Process {
    pub api: Api,
    id: u64,
    /// Boxed, since the library keeps its address.
    pub memory: Box<Memory>,
}

impl Process {
    pub fn attach(api: Api, level: Level) -> Result<Self> {
        let memory = Box::new(Memory::open().map_err(|error| format!("/proc/self/mem: {error}"))?);
        (api.functions.set_log_level)(level as u32);
        call!(api, initialize(&CALLBACKS))?;
        let mut process = Self { api, id: 0, memory };
        call!(api, process_attach(&raw const *process.memory, &mut process.id))
            .map_err(|error| format!("{error}; only one debugger or agent can hold a process"))?;
        Ok(process)
    }

    pub fn notifier(&self) -> Result<RawFd> {
        let mut descriptor: RawFd = -1;
        call!(self.api, process_get_info(self.id, 1, 4, (&raw mut descriptor).cast()))?;
        Ok(descriptor)
    }

    pub fn set_precise_memory(&self) -> Result<()> {
        call!(self.api, set_memory_precision(self.id, 1))
    }

    pub fn set_precise_arithmetic(&self) -> Result<()> {
        let set = self.api.set_arithmetic_precision.ok_or("it needs amd-dbgapi 0.77")?;
        self.api.checked("set_alu_exceptions_precision", set(self.id, 1))
    }

    pub fn code_objects_changed(&self) -> Result<()> {
        match BREAKPOINT.load(Relaxed) {
            0 => Ok(()),
            id => call!(self.api, report_breakpoint_hit(id, 0, &mut 0)),
        }
    }

    /// Takes an event, and marks it as processed.
    pub fn next_event(&self) -> Result<Option<Event>> {
        let (mut id, mut kind, mut value) = (0, 0, 0_u64);
        call!(self.api, process_next_pending_event(self.id, &mut id, &mut kind))?;
        let mut ask = |query, size| {
            call!(self.api, event_get_info(id, query, size, (&raw mut value).cast()))
                .map(|()| value)
        };
        let event = match kind {
            0 => return Ok(None),
            1 => ask(3, 8).map_or(Event::Other, Event::WaveStopped),
            5 => Event::Runtime { is_restricted: ask(6, 4) == Ok(3) },
            6 => Event::QueueError,
            _ => Event::Other,
        };
        call!(self.api, event_processed(id)).map(|()| Some(event))
    }

    /// While a process is held, its waves may stay paused and no new one starts.
    pub fn hold(&self, is_held: bool) -> Result<()> {
        let progress = || call!(self.api, process_set_progress(self.id, is_held.into()));
        let creation = || call!(self.api, process_set_wave_creation(self.id, is_held.into()));
        if is_held { progress().and(creation()) } else { creation().and(progress()) }
    }

    /// Has the driver save every wave to memory, and gives `read` the note that describes them.
    pub fn frozen<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        call!(self.api, process_freeze(self.id))?;
        let outcome = self.core_state().map(|note| read(&note));
        call!(self.api, process_unfreeze(self.id)).and(outcome)
    }

    fn core_state(&self) -> Result<Vec<u8>> {
        #[repr(C)]
        struct State(u32, usize, *mut u8);
        let mut state = State(0, 0, null_mut());
        // The query's number differs by version, so try each: only it has an answer of this size.
        let get = self.api.functions.process_get_info;
        let mut refusal = INVALID_ARGUMENT;
        for query in 6..16 {
            match get(self.id, query, size_of::<State>(), (&raw mut state).cast()) {
                INVALID_ARGUMENT | WRONG_SIZE => {}
                status => refusal = status,
            }
            if refusal == 0 {
                break;
            }
        }
        self.api.checked("process_get_info", refusal)?;
        // SAFETY: the library allocated that many bytes for us.
        Ok(unsafe { take(state.2, state.1) })
    }

    pub fn waves(&self) -> Result<Vec<u64>> {
        let (mut count, mut list) = (0, null_mut());
        call!(self.api, process_wave_list(self.id, &mut count, &mut list, null_mut()))?;
        // SAFETY: the library allocated that many handles for us.
        Ok(unsafe { take(list, count) })
    }

    /// An answer of `N` words. `None` if the wave has ended, or does not record it.
    pub fn wave_info<const N: usize>(&self, wave: u64, query: u32) -> Option<[u32; N]> {
        #[repr(align(8))]
        struct Aligned<T>(T);
        let mut answer = Aligned([0; N]);
        let into = answer.0.as_mut_ptr().cast();
        ((self.api.functions.wave_get_info)(wave, query, 4 * N, into) == 0).then_some(answer.0)
    }

    pub fn stop(&self, wave: u64) -> Result<()> {
        call!(self.api, wave_stop(wave))
    }

    pub fn resume(&self, wave: u64, exceptions: u32) -> Result<()> {
        call!(self.api, wave_resume(wave, 0, exceptions))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.id != 0 {
            (self.api.functions.process_detach)(self.id);
        }
        (self.api.functions.finalize)();
    }
}

/// # Safety
/// `list` is null, or has `count` items and came from `malloc`.
unsafe fn take<T: Copy>(list: *mut T, count: usize) -> Vec<T> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe {
        let items = std::slice::from_raw_parts(list, count).to_vec();
        system::free(list.cast());
        items
    }
}
