//! The agent's one thread, and how the job's threads reach it.

use std::fs::File;
use std::io::{Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::dbgapi::Api;
use crate::options::{Level, Options};
use crate::session::{Need, Session};
use crate::{output, system};

/// What is written to the pipe. `wavetrap run` writes the first too.
const LOOK: u8 = b'p';
const WAKE: u8 = b'w';
/// The job waits no longer than this for the thread, whatever has become of it.
const PATIENCE: Duration = Duration::from_secs(30);

struct State {
    is_running: bool,
    must_end: bool,
    /// Counts of requests. The first is to attach, and each later one tells of code objects.
    asked: u64,
    answered: u64,
}

static STATE: Mutex<State> =
    Mutex::new(State { is_running: false, must_end: false, asked: 0, answered: 0 });
static CHANGED: Condvar = Condvar::new();
/// With the process that made it: a forked child has the pipe, but no thread.
static PIPE: OnceLock<(u32, File)> = OnceLock::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pipe() -> Option<&'static File> {
    PIPE.get().filter(|(owner, _)| *owner == std::process::id()).map(|(_, pipe)| pipe)
}

fn send(byte: u8) {
    pipe().map(|mut pipe| pipe.write(&[byte]));
}

/// Safe in a signal handler.
pub fn look() {
    send(LOOK);
}

/// Returns whether the thread still runs.
fn ask(must_end: bool) -> bool {
    if pipe().is_none() {
        return false;
    }
    let mut state = state();
    state.asked += 1;
    state.must_end |= must_end;
    let own = state.asked;
    send(WAKE);
    let is_pending = |state: &mut State| state.is_running && (must_end || state.answered < own);
    CHANGED.wait_timeout_while(state, PATIENCE, is_pending).is_ok_and(|it| it.0.is_running)
}

pub fn code_objects_changed() {
    ask(false);
}

pub fn stop() {
    ask(true);
}

/// Returns whether it is watching. If not, why has been said.
pub fn start(api: Api, options: Options, debug_info: u64) -> Result<bool, String> {
    let pid = std::process::id();
    if PIPE.get().is_none() {
        let pipe = system::named_pipe(&format!("wavetrap-agent.{pid}"));
        PIPE.set((pid, pipe.map_err(|error| format!("no pipe could be made: {error}"))?)).ok();
    }
    let pipe = pipe().ok_or("this process was forked from one that had used the GPU")?;
    let work = move || {
        let work = || serve(Session::start(api, options, debug_info)?, pipe);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        if let Err(why) = outcome.unwrap_or_else(|_| Err("it failed inside".into())) {
            give_up(&why);
        }
        state().is_running = false;
        CHANGED.notify_all();
    };
    {
        let mut state = state();
        if state.is_running {
            return Ok(true);
        }
        let thread = std::thread::Builder::new().name("wavetrap-agent".into()).stack_size(8 << 20);
        system::without_signals(|| thread.spawn(work)).map_err(|error| error.to_string())?;
        (state.is_running, state.must_end) = (true, false);
    }
    Ok(ask(false))
}

pub fn give_up(why: &str) {
    output::log(Level::Error, &format!("the job goes on without the agent: {why}"));
}

fn serve(mut session: Session, mut pipe: &File) -> Result<(), String> {
    // SAFETY: the library keeps the descriptor open until we detach, and this never closes it.
    let mut notifier = ManuallyDrop::new(unsafe { File::from_raw_fd(session.process.notifier()?) });
    loop {
        let [has_request, has_event] =
            system::readable([pipe.as_raw_fd(), notifier.as_raw_fd()], None);
        let mut bytes = [0; 256];
        if has_event && !matches!(notifier.read(&mut bytes), Ok(1..)) {
            return Err("amd-dbgapi's descriptor was closed".into());
        }
        let size = match has_request.then(|| pipe.read(&mut bytes)) {
            Some(Ok(size @ 1..)) => size,
            Some(_) => return Err("its pipe was closed".into()),
            None => 0,
        };
        let (asked, answered, must_end) = {
            let state = state();
            (state.asked, state.answered, state.must_end)
        };
        if asked > answered && !must_end {
            session.code_objects_changed();
            state().answered = asked;
            CHANGED.notify_all();
        }
        session.attend(if bytes[..size].contains(&LOOK) { Need::Look } else { Need::Nothing })?;
        if must_end {
            return Ok(());
        }
    }
}
