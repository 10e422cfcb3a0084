//! A mapped file that is cut short while it is read raises SIGBUS, at any read of its bytes.

use std::ffi::{c_int, c_void};
use std::sync::Once;

/// From here on, that ends the program as any unreadable file does: with its name, and status 2.
#[allow(unsafe_code)]
pub fn watch() {
    static INSTALLED: Once = Once::new();
    // SAFETY: all zeros is a valid `sigaction`, and the handler is of the type that the flag says.
    INSTALLED.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND;
        libc::sigaction(libc::SIGBUS, &raw const action, std::ptr::null_mut());
    });
}

#[allow(unsafe_code)]
extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. It is safe to allocate after BUS_ADRERR, since
    // that comes from this thread's own read of a file, which the allocator never makes.
    unsafe {
        if (*info).si_code == libc::BUS_ADRERR
            && let Some(path) = file_at((*info).si_addr() as u64)
        {
            let message = format!(
                "wavetrap: {path}: it shrank or its disk failed while it was read; \
                 wait until it is written, or read a copy\n"
            );
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(2);
        }
        libc::raise(signal);
    }
}

fn file_at(address: u64) -> Option<String> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        let path = &line[line.find('/')?..];
        (start?..end?).contains(&address).then(|| path.replace(char::is_control, "?"))
    })
}
