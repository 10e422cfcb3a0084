//! A stand-in for AMD's debug agent, which ROCm's runtime loads through `HSA_TOOLS_LIB`.
//!
//! At a fault or a SIGQUIT it saves the waves as a small GPU core, and has wavetrap print that.

// It lives between two C interfaces: the runtime's and amd-dbgapi's.
#![allow(unsafe_code)]

mod code;
mod dbgapi;
mod options;
mod output;
mod process;
mod reporter;
mod session;
mod snapshot;
mod system;
mod waves;
mod worker;

use std::ffi::{c_char, c_void};
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dbgapi::Api;
use options::{Options, USAGE};
use system::Library;

/// In words: the core table in the runtime's table, and two functions in the core table.
const CORE_TABLE: usize = 2;
const DESTROY: usize = 86;
const FREEZE: usize = 88;

type Freeze = extern "C" fn(u64, *const c_char) -> u32;
type Destroy = extern "C" fn(u64) -> u32;

static NEXT_FREEZE: AtomicUsize = AtomicUsize::new(0);
static NEXT_DESTROY: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> i32;
}

extern "C" fn freeze(executable: u64, options: *const c_char) -> u32 {
    // SAFETY: it is the function that this one took the place of.
    let next = unsafe { std::mem::transmute::<usize, Freeze>(NEXT_FREEZE.load(Relaxed)) };
    let status = next(executable, options);
    catch_unwind(worker::code_objects_changed).ok();
    status
}

extern "C" fn destroy(executable: u64) -> u32 {
    // SAFETY: as above.
    let next = unsafe { std::mem::transmute::<usize, Destroy>(NEXT_DESTROY.load(Relaxed)) };
    let status = next(executable);
    catch_unwind(worker::code_objects_changed).ok();
    status
}

fn load() -> Result<(), String> {
    let text = std::env::var_os("ROCM_DEBUG_AGENT_OPTIONS").unwrap_or_default();
    let options = Options::parse(&text.to_string_lossy()).unwrap_or_else(|mistake| {
        output::say(&format!("ROCM_DEBUG_AGENT_OPTIONS is ignored: {mistake}; try --help"));
        Options::default()
    });
    if options.help {
        output::write(USAGE.as_bytes());
        std::process::abort();
    }
    output::open(&options);
    let api = Api::load()?;
    // The runtime unloads its tools, and the thread and the signal handler would outlive that.
    system::own_path().map(|path| Library::loaded(&path));
    let runtime = Library::loaded("libhsa-runtime64.so.1".as_ref());
    let debug_info = runtime.and_then(|it| it.symbol("_amdgpu_r_debug")).map_or(0, |it| it as u64);
    let has_signals = !options.no_signals;
    worker::start(api, options, debug_info)?;
    if has_signals {
        system::on_quit(worker::look);
    }
    // Few programs shut the runtime down, and the library's statics must outlast the thread.
    atexit(OnUnload);
    Ok(())
}

/// # Safety
/// `table` is the runtime's `HsaApiTable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(
    table: *const *mut usize,
    _: u64,
    _: u64,
    _: *const c_void,
) -> bool {
    let outcome = catch_unwind(|| load().inspect_err(|why| worker::give_up(why)));
    if !matches!(outcome, Ok(Ok(()))) {
        return false;
    }
    let hooks = [
        (FREEZE, &NEXT_FREEZE, freeze as Freeze as usize),
        (DESTROY, &NEXT_DESTROY, destroy as Destroy as usize),
    ];
    for (index, next, hook) in hooks {
        // SAFETY: the tables only ever grow at their ends, and tools are meant to change them.
        let earlier = unsafe { table.add(CORE_TABLE).read().add(index).replace(hook) };
        if earlier != hook {
            next.store(earlier, Relaxed);
        }
    }
    true
}

#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    catch_unwind(worker::stop).ok();
}
