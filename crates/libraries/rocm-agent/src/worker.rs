//! The agent's one thread, and how the job's threads reach it.

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::dbgapi::Api;
use crate::options::{Level, Options};
use crate::session::{Need, Session};
use crate::{output, system};

/// The requests that are written to the pipe. `wavetrap run` writes `LOOK` too.
const LOOK: u8 = b'p';
const WAKE: u8 = b'w';
/// The job waits no longer than this for the session, whatever has become of it.
const PATIENCE: Duration = Duration::from_secs(30);

/// One thread at a time works with the session. The job's threads do their own errands, since they
/// may hold the loader's lock, and a new thread cannot start until that is free.
struct State {
    /// Absent while it is lent.
    session: Option<Session>,
    is_attached: bool,
    /// Counts the sessions, so that an earlier one's thread leaves a later one alone.
    number: u64,
    /// The job's threads that wait for the session. They have it before the agent's thread.
    waiting: usize,
}

static STATE: Mutex<State> =
    Mutex::new(State { session: None, is_attached: false, number: 0, waiting: 0 });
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

/// Lends the session to `work`, and detaches unless that returns `Ok(true)`. The agent's thread
/// gives its session's number. Returns whether that session lasts.
fn with_session(
    number: Option<u64>,
    work: impl FnOnce(&mut Session) -> Result<bool, String>,
) -> bool {
    let is_meant = |state: &State| state.is_attached && number.is_none_or(|it| it == state.number);
    let is_jobs = number.is_none();
    let is_lent = |state: &mut State| {
        is_meant(state) && (state.session.is_none() || (!is_jobs && state.waiting > 0))
    };
    let mut held = state();
    held.waiting += usize::from(is_jobs);
    let waited = CHANGED.wait_timeout_while(held, PATIENCE, is_lent);
    let mut held = waited.unwrap_or_else(PoisonError::into_inner).0;
    held.waiting -= usize::from(is_jobs);
    let is_wanted = is_meant(&held);
    let Some(mut session) = held.session.take_if(|_| is_wanted) else { return is_wanted };
    drop(held);
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut session)));
    let outcome = outcome.unwrap_or_else(|_| Err("it failed inside".into()));
    let lasts = outcome.inspect_err(|why| give_up(why)).unwrap_or(false);
    let session = Some(session).filter(|_| lasts);
    let mut held = state();
    (held.session, held.is_attached) = (session, lasts);
    CHANGED.notify_all();
    lasts
}

/// On a thread of the job's. The agent's thread then sees to what has changed.
fn errand(work: impl FnOnce(&mut Session) -> bool) {
    if pipe().is_some() {
        system::without_signals(|| with_session(None, |session| Ok(work(session))));
        send(WAKE);
    }
}

pub fn code_objects_changed() {
    errand(|session| {
        session.code_objects_changed();
        true
    });
}

pub fn stop() {
    errand(|session| {
        // A wave that has just faulted is still reported.
        session.attend(Need::Nothing).map_err(|why| give_up(&why)).ok();
        false
    });
}

/// Attaches on the caller's thread, and does not wait for the agent's.
pub fn start(api: Api, options: Options, debug_info: u64) -> Result<(), String> {
    let pid = std::process::id();
    if PIPE.get().is_none() {
        let pipe = system::named_pipe(&format!("wavetrap-agent.{pid}"));
        PIPE.set((pid, pipe.map_err(|error| format!("no pipe could be made: {error}"))?)).ok();
    }
    let pipe = pipe().ok_or("this process was forked from one that had used the GPU")?;
    let mut state = state();
    if state.is_attached {
        return Ok(());
    }
    system::without_signals(|| {
        let mut session = Session::start(api, options, debug_info)?;
        session.code_objects_changed();
        let (number, notifier) = (state.number + 1, session.process.notifier()?);
        let thread = std::thread::Builder::new().name("wavetrap-agent".into()).stack_size(8 << 20);
        thread.spawn(move || serve(number, pipe, notifier)).map_err(|error| error.to_string())?;
        *state =
            State { session: Some(session), is_attached: true, number, waiting: state.waiting };
        Ok(())
    })
}

pub fn give_up(why: &str) {
    output::log(Level::Error, &format!("the job goes on without the agent: {why}"));
}

fn serve(number: u64, mut pipe: &File, notifier: RawFd) {
    let requests = pipe.as_raw_fd();
    // SAFETY: it is read only while we are attached, and the library keeps it open for that long.
    let mut events = ManuallyDrop::new(unsafe { File::from_raw_fd(notifier) });
    // A look holds the waves, so the job then gets as long again before the next, however often
    // it is asked for. A fault never waits.
    let (is_asked, rests_until) = (Cell::new(false), Cell::new(Instant::now()));
    let rest = || rests_until.get().saturating_duration_since(Instant::now());
    let mut attend = |session: &mut Session| {
        // Again, since a thread of the job's may have had the session meanwhile.
        let [has_request, has_event] = system::readable([requests, notifier], Some(Duration::ZERO));
        let mut bytes = [0; 1 << 16];
        if has_event && !matches!(events.read(&mut bytes), Ok(1..)) {
            return Err("amd-dbgapi's descriptor was closed".into());
        }
        let size = match has_request.then(|| pipe.read(&mut bytes)) {
            Some(Ok(size @ 1..)) => size,
            Some(_) => return Err("its pipe was closed".into()),
            None => 0,
        };
        is_asked.set(is_asked.get() || bytes[..size].contains(&LOOK));
        if !(rest().is_zero() && is_asked.take()) {
            return session.attend(Need::Nothing).map(|()| true);
        }
        let start = Instant::now();
        session.attend(Need::Look)?;
        rests_until.set(Instant::now() + start.elapsed());
        Ok(true)
    };
    while with_session(Some(number), &mut attend) {
        let limit = is_asked.get().then(|| rest() + Duration::from_millis(1));
        system::readable([requests, notifier], limit);
    }
}
