//! Running the commands that reach other nodes, and reading their output until time is up.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

/// A longer line is no reply, and is cut.
const LONGEST_LINE: u64 = 1 << 16;
const MOST_COMPLAINTS: usize = 4;
/// How long a launcher gets to end what it started.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

struct Running {
    name: String,
    child: Child,
    open_streams: usize,
    complaints: Vec<String>,
}

/// Whole lines from a command, or `None` at the end of one of its streams.
type Output = (usize, Option<Vec<u8>>);

/// Runs named commands at once, and gives each line that they print to `read`, which says whether
/// it was a reply. Returns a sentence for each command that failed or had to be ended.
pub fn fan_out(
    commands: Vec<(String, Command)>,
    timeout: Duration,
    read: &mut dyn FnMut(&str) -> bool,
) -> Vec<String> {
    let (start, (sender, receiver)) = (Instant::now(), mpsc::sync_channel::<Output>(64));
    let (mut running, mut failures) = (Vec::new(), Vec::new());
    for (name, mut command) in commands {
        end_with_this_thread(&mut command);
        match command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(mut child) => {
                let open_streams =
                    usize::from(forward(child.stdout.take(), running.len(), &sender))
                        + usize::from(forward(child.stderr.take(), running.len(), &sender));
                running.push(Running { name, child, open_streams, complaints: Vec::new() });
            }
            Err(error) => failures.push(format!("{name} could not be started: {error}")),
        }
    }
    let mut quiet_since = Instant::now();
    while start.elapsed() < timeout {
        match receiver.recv_timeout(POLL) {
            Ok((index, Some(lines))) => {
                let complaints = &mut running[index].complaints;
                for line in String::from_utf8_lossy(&lines).lines() {
                    if !read(line) && !line.trim().is_empty() && complaints.len() < MOST_COMPLAINTS
                    {
                        complaints.push(line.trim().chars().take(200).collect());
                    }
                }
                quiet_since = Instant::now();
            }
            Ok((index, None)) => running[index].open_streams -= 1,
            Err(_) => {
                // A leftover process, such as ssh's shared connection, may hold the pipes open.
                let is_over = quiet_since.elapsed() > GRACE;
                if running.iter_mut().all(|it| it.has_exited() && (is_over || it.open_streams == 0))
                {
                    break;
                }
            }
        }
    }
    drop(receiver);
    let late: Vec<bool> = running.iter_mut().map(|it| !it.has_exited() && it.terminate()).collect();
    let ending = Instant::now();
    while ending.elapsed() < GRACE && !running.iter_mut().all(Running::has_exited) {
        thread::sleep(POLL);
    }
    for (Running { name, mut child, complaints, .. }, is_late) in running.into_iter().zip(late) {
        child.kill().ok();
        let what = match child.wait() {
            _ if is_late => format!("was ended after {timeout:?}; --timeout gives it longer"),
            Ok(status) if status.success() => continue,
            Ok(status) => format!("failed ({status})"),
            Err(error) => format!("failed ({error})"),
        };
        let said = if complaints.is_empty() { "" } else { "; it said: " };
        failures.push(format!("{name} {what}{said}{}", complaints.join(" / ")));
    }
    failures
}

/// So that collectors do not go on sampling for a front end that was killed.
#[allow(unsafe_code)]
fn end_with_this_thread(command: &mut Command) {
    // SAFETY: both calls are safe between `fork` and `exec`, and all zeros is an empty set.
    unsafe {
        command.pre_exec(|| {
            // A helper of `run` has all signals blocked, which the command would inherit.
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
            Ok(())
        });
    }
}

/// Returns whether the stream is being read.
fn forward(
    stream: Option<impl Read + Send + 'static>,
    index: usize,
    sender: &SyncSender<Output>,
) -> bool {
    let (Some(stream), sender) = (stream, sender.clone()) else { return false };
    let read = move || {
        let mut stream = BufReader::with_capacity(1 << 16, stream);
        loop {
            let mut lines = Vec::new();
            stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut lines).ok();
            let whole =
                stream.buffer().iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            lines.extend_from_slice(&stream.buffer()[..whole]);
            stream.consume(whole);
            let has_ended = lines.is_empty();
            if sender.send((index, (!has_ended).then_some(lines))).is_err() || has_ended {
                break;
            }
        }
    };
    thread::Builder::new().spawn(read).is_ok()
}

impl Running {
    fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Unlike `SIGKILL`, this lets a launcher end its tasks.
    #[allow(unsafe_code)]
    fn terminate(&self) -> bool {
        // SAFETY: `kill` takes no pointer, and the child has not been reaped, so the pid is its.
        unsafe { libc::kill(self.child.id() as libc::pid_t, libc::SIGTERM) == 0 }
    }
}
