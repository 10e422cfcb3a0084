//! What the launcher starts in the place of each rank: a station, whose gdb starts the program.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::termios;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use wavetrap_model::{ProcessId, shell_word};
use wavetrap_vendor::engine::Engine;
use wavetrap_vendor::mi::{console, quoted};

use crate::agent::{address, is_own};
use crate::printer::Printer;
use crate::protocol::{self, Event, Hold};
use crate::station::{self, Oracle, Subject, wait_until};

/// The program writes to a terminal, so that a line that it printed is seen at the next stop.
/// Returns our side, and the program's with its path.
fn terminal() -> std::io::Result<(nix::pty::PtyMaster, File, String)> {
    use std::os::unix::fs::OpenOptionsExt;
    let ours = nix::pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    nix::pty::grantpt(&ours).and_then(|()| nix::pty::unlockpt(&ours))?;
    let path = nix::pty::ptsname_r(&ours)?;
    let theirs =
        File::options().read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits()).open(&path)?;
    let mut modes = termios::tcgetattr(&theirs)?;
    termios::cfmakeraw(&mut modes);
    termios::tcsetattr(&theirs, termios::SetArg::TCSANOW, &modes)?;
    Ok((ours, theirs, path))
}

/// `word` is what the front end put on the command line. The front end names a rank's program
/// later. That of an offloaded process comes from `command` and its `engine`. Returns its exit status.
pub fn run(
    word: &str,
    command: &[OsString],
    engine: Option<&dyn Engine>,
    oracle: Oracle,
) -> Result<u8, String> {
    let Hold { socket, gdb, rank, is_offload } = protocol::from_word(word)?;
    let offloaded = engine.filter(|_| is_offload).map(|engine| engine.offloaded(command));
    let (hosts_rank, command) = offloaded.unwrap_or_default();
    let command: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let mut stream = None;
    wait_until(Duration::from_secs(40), || {
        stream = address(&socket).and_then(|it| UnixStream::connect_addr(&it)).ok().filter(is_own);
        stream.is_some()
    });
    let stream =
        stream.ok_or("the debugger does not answer on this node; reach it with `launch --via`")?;
    let failure = |error: std::io::Error| format!("the rank cannot be held: {error}");
    let writer = Mutex::new(stream.try_clone().map_err(failure)?);
    let send: station::Send = Arc::new(move |event| {
        writer
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(protocol::line(&event).as_bytes())
            .ok();
    });
    let variables: Vec<(String, String)> = ProcessId::rank_variables()
        .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)))
        .collect();
    let own = ProcessId::from_environment(|name| {
        variables.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    });
    let rank = rank.or(hosts_rank).or(own.rank);
    send(Event::Joined { rank, pid: None, host: wavetrap_collect::node_name(), is_offload });

    let (output, terminal, path) = terminal().map_err(failure)?;
    let printer = Arc::new(Printer::default());
    let send = printer.clone().watching(send);
    let printing = std::thread::spawn({
        let (printer, send) = (printer.clone(), send.clone());
        move || printer.run(output, &send)
    });
    let (sender, requests) = mpsc::channel();
    let mut orders = station::lines(stream).filter_map(|line| serde_json::from_str(&line).ok());
    std::thread::spawn(move || orders.try_for_each(|request| sender.send(request)));

    let mut setup = vec![format!("-inferior-tty-set {path}")];
    setup.extend(
        std::env::var("SHELL").map(|shell| console(&format!("set environment SHELL={shell}"))),
    );
    if let [program, arguments @ ..] = &command[..] {
        let arguments: Vec<String> = arguments.iter().map(|word| shell_word(word)).collect();
        setup.extend([
            format!("-file-exec-and-symbols {}", quoted(program)),
            console(&format!("set args {}", arguments.join(" "))),
        ]);
    }
    // The launcher takes our end for the rank's, so a program that outlives gdb becomes our child.
    nix::sys::prctl::set_child_subreaper(true).ok();
    let watched = station::run(&gdb, Subject::Launched, &setup, &requests, &send, oracle);
    printer.release();
    let status = match watched.released.map(|pid| waitpid(Pid::from_raw(pid.cast_signed()), None)) {
        Some(Ok(WaitStatus::Exited(_, status))) => status as u8,
        Some(Ok(WaitStatus::Signaled(_, signal, _))) => 128 + signal as u8,
        _ => watched.status.unwrap_or(1),
    };
    drop(terminal);
    wait_until(Duration::from_secs(1), || printing.is_finished());
    Ok(status)
}
