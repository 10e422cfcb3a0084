//! gdb with nobody at its prompt. It starts the process, and at a fault prints the stacks and lets
//! the signal go on. Its own words go to a pipe, so the job's output stays the job's.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use wavetrap_logs::pattern;

use super::{VeProcess, is_awaited, record};

/// Leaves a third of libveo's 50 seconds for starting plainly.
const START_PATIENCE: Duration = Duration::from_secs(35);
const FAULTS: &str = "SIGSEGV SIGBUS SIGFPE SIGILL SIGABRT";
const RECORDED: &str = "wavetrap: recorded";
const MOST_LINES: usize = 4096;

/// NEC's gdb is 7.12, and gdb 12 warns of the spelling that it needs.
fn logging_on(gdb: &Path) -> &'static str {
    let mut asking = Command::new(gdb);
    let text = asking.arg("--version").output().map(|it| it.stdout).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let version = text.lines().next().and_then(|line| line.rsplit_once(") "));
    match version.and_then(|(_, it)| pattern!("[0-9]+").find(it)?.as_str().parse().ok()) {
        Some(12_u32..) => "set logging enabled on",
        _ => "set logging on",
    }
}

/// Each is an option of its own, since one that fails would end a script.
fn commands(gdb: &Path, log: &str, gate: &str) -> Vec<String> {
    let before_loading =
        [&format!("set logging file {log}"), "set logging redirect on", logging_on(gdb)];
    let after = [
        "set width 0",
        "set print frame-arguments scalars",
        "set disable-randomization off",
        "unset environment LINES",
        "unset environment COLUMNS",
        "handle all nostop noprint pass",
        &format!("handle {FAULTS} stop print"),
        "run",
        "backtrace 128",
        "info locals",
        "thread apply all backtrace 32",
        &format!("echo \\n{RECORDED}\\n"),
        // The host ends us once it hears of the fault, so the record must be on disk by then.
        &format!("shell cat {gate}"),
        &format!("handle {FAULTS} nostop noprint"),
        "continue",
    ];
    let early = before_loading.into_iter().flat_map(|command| ["-iex", command]);
    let late = after.into_iter().flat_map(|command| ["-ex", command]);
    let flags = ["-nx", "-batch"];
    flags.into_iter().chain(early).chain(late).map(str::to_owned).collect()
}

/// libveo signals only its own child, and may use SIGKILL.
#[allow(unsafe_code)]
pub(super) fn spawn_dependent(command: &mut Command) -> io::Result<Child> {
    let depend = || Ok(set_pdeathsig(Signal::SIGTERM)?);
    // SAFETY: it makes one system call, which a forked child may.
    unsafe { command.pre_exec(depend) }.spawn()
}

/// Fails only if the process was never started.
pub fn run(process: &VeProcess, gdb: &Path, folder: Option<&Path>) -> Result<ExitCode, String> {
    let start = Instant::now();
    let failure = |error: io::Error| format!("{}: {error}", gdb.display());
    let (log, log_writer) = io::pipe().map_err(failure)?;
    let (gate, gate_holder) = io::pipe().map_err(failure)?;
    let path = |descriptor| format!("/proc/{}/fd/{descriptor}", std::process::id());
    let options = commands(gdb, &path(log_writer.as_raw_fd()), &path(gate.as_raw_fd()));
    let mut command = process.under(gdb, &options);
    // gdb would take the terminal from the host program, and give it to the VE's.
    if io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    let mut child = spawn_dependent(&mut command).map_err(failure)?;

    let (process, folder) = (process.clone(), folder.map(Path::to_owned));
    let (told, heard) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let lines = BufReader::new(log).split(b'\n').map_while(Result::ok);
        let mut lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
        let mut said = std::collections::VecDeque::new();
        let mut has_stopped = false;
        for line in lines.by_ref().take_while(|line| line != RECORDED) {
            // Before a fault the last lines matter, and after it the first.
            has_stopped |= record::signal_in(&line).is_some();
            if said.len() == MOST_LINES / 2 && !has_stopped {
                said.pop_front();
            }
            said.extend((said.len() < MOST_LINES).then_some(line));
        }
        let said = Vec::from(said);
        if let Some(text) = record::write(&process, &said) {
            save(&text, &process, folder.as_deref());
        }
        told.send(said).ok();
        drop(gate_holder);
        lines.for_each(|line| drop(told.send(vec![line])));
    });

    while is_awaited() && child.try_wait().is_ok_and(|status| status.is_none()) {
        if start.elapsed() > START_PATIENCE {
            child.kill().and_then(|()| child.wait()).ok();
            return Err(format!("gdb had not started it after {} s", START_PATIENCE.as_secs()));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    let status = child.wait().map_err(failure)?;
    drop(log_writer);
    let said: Vec<String> =
        std::iter::from_fn(|| heard.recv_timeout(Duration::from_secs(1)).ok()).flatten().collect();
    let ran = pattern!(r" received signal SIG|^Program terminated with signal |^\[Inferior 1 ");
    if is_awaited() && !said.iter().any(|line| ran.is_match(line)) {
        let cause = pattern!(r"ptrace|No such file|not in executable format|During startup");
        let words = said.iter().find(|line| cause.is_match(line));
        return Err(
            words.map_or(format!("gdb ended with {status}"), |it| format!("gdb says: {it}"))
        );
    }
    let code = said.iter().find_map(|line| exit_status(line));
    Ok(ExitCode::from(code.unwrap_or(1)))
}

/// As a shell would give it. gdb prints it in octal.
fn exit_status(line: &str) -> Option<u8> {
    if line.starts_with("Program terminated") {
        return record::signal_in(line).map(|signal| 128 + signal.0 as u8);
    }
    let found =
        pattern!(r"^\[Inferior 1 .* exited (?:normally|with code ([0-7]+))").captures(line)?;
    found.get(1).map_or(Some(0), |code| u8::from_str_radix(code.as_str(), 8).ok())
}

/// On stderr, if there is no folder or it cannot be written.
fn save(text: &str, process: &VeProcess, folder: Option<&Path>) {
    let host = process.host.host.as_deref().unwrap_or_default();
    let in_folder = folder.and_then(|folder| {
        let path = folder.join(format!("ve.{host}.{}.log", std::process::id()));
        let file = std::fs::File::options().append(true).create(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).ok()
    });
    in_folder.or_else(|| io::stderr().write_all(text.as_bytes()).ok());
}
