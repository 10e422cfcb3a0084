//! What a launched program prints: lines for the front end, or once it is released, its own output.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use crate::protocol::Event;
use crate::station::Send;

const LONGEST_LINE: usize = 1 << 16;
/// How often, in milliseconds, a line without an end looks whether its program has stopped.
const GLANCE: u16 = 10;

#[derive(Default)]
pub struct Printer {
    is_stopped: AtomicBool,
    is_released: AtomicBool,
}

impl Printer {
    /// `send`, through which this learns when the program stops.
    pub fn watching(self: Arc<Self>, send: Send) -> Send {
        Arc::new(move |event| {
            match &event {
                Event::Said(line) if line.starts_with("*stopped") => {
                    self.is_stopped.store(true, Relaxed)
                }
                Event::Said(line) if line.starts_with("*running") => {
                    self.is_stopped.store(false, Relaxed)
                }
                _ => {}
            }
            send(event);
        })
    }

    pub fn release(&self) {
        self.is_released.store(true, Relaxed);
    }

    /// Returns when `output` ends.
    pub fn run(&self, mut output: impl Read + AsFd, send: &Send) {
        let pass_on = |line: &[u8]| match self.is_released.load(Relaxed) {
            _ if line.is_empty() => {}
            true => {
                drop(std::io::stdout().write_all(line).and_then(|()| std::io::stdout().flush()))
            }
            false => send(Event::Printed(
                String::from_utf8_lossy(line).trim_end_matches('\n').to_owned(),
            )),
        };
        let (mut line, mut chunk) = (Vec::new(), [0; 4096]);
        loop {
            let more = || poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], GLANCE);
            if !line.is_empty() && matches!(more(), Ok(0) | Err(Errno::EINTR)) {
                if self.is_stopped.load(Relaxed) || self.is_released.load(Relaxed) {
                    pass_on(&std::mem::take(&mut line));
                }
                continue;
            }
            let size = match output.read(&mut chunk) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return pass_on(&line),
                Ok(size) => size,
            };
            for part in chunk[..size].split_inclusive(|byte| *byte == b'\n') {
                line.extend(part);
                if line.ends_with(b"\n") || line.len() >= LONGEST_LINE {
                    pass_on(&std::mem::take(&mut line));
                }
            }
        }
    }
}
