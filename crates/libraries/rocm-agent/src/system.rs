//! The C library, as glibc has it on x86-64 and aarch64.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;
const O_NONBLOCK: c_int = 0o4000;
const POLLIN: i16 = 1;
const SIGQUIT: c_int = 3;
const SIG_SETMASK: c_int = 2;
const SA_SIGINFO: c_int = 4;
const SA_RESTART: c_int = 0x1000_0000;
/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV: a thread that blocks these dies of them.
const FAULTS: u64 = 0b100_1111_1000;

#[repr(C)]
struct Poll(RawFd, i16, i16);

#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

type Handler = extern "C" fn(c_int, *mut c_void, *mut c_void);

unsafe extern "C" {
    pub safe fn malloc(size: usize) -> *mut c_void;
    pub fn free(block: *mut c_void);
    pub safe fn getuid() -> u32;
    pub safe fn getgid() -> u32;
    safe fn __errno_location() -> *mut c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlvsym(library: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
    fn poll(rows: *mut Poll, count: u64, milliseconds: c_int) -> c_int;
    fn mkfifo(path: *const c_char, mode: u32) -> c_int;
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn pthread_sigmask(how: c_int, new: &[u64; 16], old: *mut [u64; 16]) -> c_int;
}

/// One that is never closed.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::with_flags(path, RTLD_NOW)
    }

    /// Only if the process has it already.
    pub fn loaded(path: &Path) -> Option<Self> {
        Self::with_flags(path, RTLD_NOW | RTLD_NOLOAD).ok()
    }

    fn with_flags(path: &Path, flags: c_int) -> Result<Self, String> {
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|it| it.to_string())?;
        // SAFETY: the name ends in a zero, and so does the text that `dlerror` has after a failure.
        unsafe {
            match dlopen(name.as_ptr(), flags) {
                library if library.is_null() => Err(text(dlerror())),
                library => Ok(Self(library)),
            }
        }
    }

    pub fn symbol(self, name: &str) -> Option<*mut c_void> {
        let name = CString::new(name).ok()?;
        // SAFETY: the library is open, and the name ends in a zero.
        Some(unsafe { dlsym(self.0, name.as_ptr()) }).filter(|address| !address.is_null())
    }

    pub fn has_version(self, name: &CStr, version: &CStr) -> bool {
        // SAFETY: as above.
        !unsafe { dlvsym(self.0, name.as_ptr(), version.as_ptr()) }.is_null()
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// The file that holds this code.
pub fn own_path() -> Option<PathBuf> {
    let here = own_path as *const () as u64;
    let maps = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|row| {
        let (start, end) = row.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap_or(0));
        (start..end).contains(&here).then(|| Some(row[row.find('/')?..].into()))?
    })
}

/// Which of the descriptors can be read, once one can or the time is up.
pub fn readable<const N: usize>(descriptors: [RawFd; N], limit: Option<Duration>) -> [bool; N] {
    let mut rows = descriptors.map(|descriptor| Poll(descriptor, POLLIN, 0));
    let limit = limit.map_or(-1, |limit| limit.as_millis().try_into().unwrap_or(c_int::MAX));
    // SAFETY: there are `N` rows.
    unsafe { poll(rows.as_mut_ptr(), N as u64, limit) };
    rows.map(|row| row.2 != 0)
}

/// A pipe that never blocks. Its name is gone at once, but shows in `/proc/PID/fd`, where
/// `wavetrap run` finds it to ask for a snapshot.
pub fn named_pipe(name: &str) -> std::io::Result<File> {
    let open =
        |path: &Path| File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(path);
    let path = std::env::temp_dir().join(name);
    let text = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends in a zero.
    if unsafe { mkfifo(text.as_ptr(), 0o600) } == 0 {
        let pipe = open(&path);
        std::fs::remove_file(&path).ok();
        return pipe;
    }
    let (nameless, _writer) = std::io::pipe()?;
    open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&nameless)).as_ref())
}

/// The job's signals do not interrupt `start`, nor reach a thread that it makes.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut old) = ([u64::MAX; 16], [0; 16]);
    all[0] &= !FAULTS;
    // SAFETY: both sets have the size of a `sigset_t`.
    unsafe { pthread_sigmask(SIG_SETMASK, &all, &raw mut old) };
    let started = start();
    // SAFETY: as above.
    unsafe { pthread_sigmask(SIG_SETMASK, &old, std::ptr::null_mut()) };
    started
}

/// What SIGQUIT calls, and the handler that the job had for it.
static QUIT: OnceLock<(fn(), usize)> = OnceLock::new();

/// `notify` must be safe in a signal handler. The job's own handler still runs after it.
pub fn on_quit(notify: fn()) {
    extern "C" fn handle(signal: c_int, info: *mut c_void, context: *mut c_void) {
        let Some((notify, earlier)) = QUIT.get() else { return };
        // SAFETY: `errno` is this thread's own. Above SIG_DFL and SIG_IGN a handler is a function,
        // and one that takes a single argument ignores the others.
        unsafe {
            let error = *__errno_location();
            notify();
            *__errno_location() = error;
            if *earlier > 1 {
                std::mem::transmute::<usize, Handler>(*earlier)(signal, info, context);
            }
        }
    }
    let mut earlier = Action::default();
    // SAFETY: `Action` has the layout of `struct sigaction`.
    unsafe { sigaction(SIGQUIT, std::ptr::null(), &raw mut earlier) };
    if QUIT.set((notify, earlier.handler)).is_ok() {
        let handler = handle as Handler as usize;
        let action = Action { handler, flags: SA_SIGINFO | SA_RESTART, ..earlier };
        // SAFETY: as above.
        unsafe { sigaction(SIGQUIT, &raw const action, std::ptr::null_mut()) };
    }
}

/// This process's memory, the device's included. A bad address is an error, never a fault.
pub struct Memory(pub File);

impl Memory {
    pub fn open() -> std::io::Result<Self> {
        File::options().read(true).write(true).open("/proc/self/mem").map(Self)
    }

    pub fn bytes(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        read_part(&self.0, address, size)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(field::<8>(&self.bytes(address, 8)?, 0))
    }

    /// Without its zero.
    pub fn text(&self, address: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; 8192];
        let size = self.0.read_at(&mut bytes, address).ok()?;
        bytes.truncate(bytes[..size].iter().position(|byte| *byte == 0)?);
        bytes.shrink_to_fit();
        Some(bytes)
    }
}

/// `None` too if there is no memory to hold it, which must not end the job.
pub fn read_part(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    let size = usize::try_from(size).ok().filter(|size| *size <= 1 << 30)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).ok()?;
    bytes.resize(size, 0);
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// A little-endian number of `N` bytes. One past the end is 0, as in the driver's own tables.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> u64 {
    let bytes = bytes.get(offset..).and_then(<[u8]>::first_chunk::<N>).unwrap_or(&[0; N]);
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
