//! The wrapper, started by NEC's real libveo. The host's gdb and a host program stand in for the VE's.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use wavetrap_testkit::{eventually, root, run, tool};

use crate::support::{Job, causes, explain, wavetrap};

const FAULT_LINE: u32 = 15;

struct Offload {
    job: Job,
    libveo: PathBuf,
}

/// Ends with the test, however that ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Offload {
    fn new() -> Option<Self> {
        let (libveo, _, job) = (tool("libveo.so")?, tool("gdb")?, Job::with(&[]));
        for name in ["host", "aveorun"] {
            let source = root().join(format!("crates/wavetrap/tests/programs/ve/{name}.c"));
            run(Command::new("cc")
                .args(["-g", "-w", "-rdynamic", "-o"])
                .arg(job.path().join(name))
                .arg(source));
        }
        Some(Self { job, libveo })
    }

    /// Rank 2 offloads to card 1. The VE process faults, or exits with a number.
    fn command(&self, options: Option<&[&str]>, ending: &str) -> Command {
        let own = format!("{} {ending}", self.job.path().join("aveorun").display());
        let mut command = Command::new("env");
        command.current_dir(self.job.path()).env("MPIRANK", "2").env("WAVETRAP_VE_GDB", "gdb");
        match options {
            Some(options) => {
                command.env("VEORUN_BIN", own).arg(wavetrap().get_program());
                command.args(["run", "--out", "evidence"]).args(options).arg("--")
            }
            None => command
                .env("VEORUN_BIN", format!("{} veorun {own}", wavetrap().get_program().display())),
        };
        command.arg("./host").arg(&self.libveo).arg("1");
        command
    }

    fn script(&self, name: &str, text: &str) -> PathBuf {
        let path = self.job.write(name, format!("#!/bin/sh\n{text}\n").as_bytes());
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }
}

fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| if holds() { Ok(()) } else { Err(format!("waited until {what}")) });
}

fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code(), out, err)
}

#[test]
fn a_fault_gives_its_rank_card_and_line_and_then_reaches_aveorun() {
    let Some(offload) = Offload::new() else { return };
    let (status, out, _) =
        outcome(&mut offload.command(Some(&["--ve-ranks=1-2", "--precise"]), "fault"));
    let own_words = "debugged\n[VE] ERROR: sigactionHandler() Interrupt signal 11 received\n";
    assert_eq!((status, &*out), (Some(11), own_words));
    let (_, out, err) = outcome(&mut offload.command(None, "fault"));
    let log = offload.job.write("job.log", (err + &out).as_bytes());
    let first = root().join("crates/wavetrap/tests/logs/veorun-v1.log");
    for (evidence, is_exact) in
        [(offload.job.path().join("evidence"), true), (log, false), (first, false)]
    {
        let report = explain([evidence]);
        let [cause] = causes(&report)[..] else { panic!("{report:#}") };
        let facts = ["kind", "vendor", "ranks", "device"].map(|field| cause[field].clone());
        assert_eq!(json!(facts), json!(["illegal_address", "nec", "2", {"ordinal": 1}]));
        assert_eq!(
            (&cause["source"]["line"], &cause["frames"][1]["function"]),
            (&json!(FAULT_LINE), &json!("main"))
        );
        assert_eq!(!cause["inferred"].to_string().contains("source"), is_exact);
    }
}

#[test]
fn only_the_chosen_are_debugged_and_a_healthy_one_notices_nothing() {
    let Some(offload) = Offload::new() else { return };
    for (option, how) in
        [("--ve-cards=1", "debugged\n"), ("--ve-cards=0", "plain\n"), ("--ve-ranks=3", "plain\n")]
    {
        let expected = (Some(0), how.to_owned(), String::new());
        assert_eq!(outcome(&mut offload.command(Some(&[option]), "0")), expected);
    }
    assert_eq!(
        outcome(&mut offload.command(None, "7")),
        (Some(7), "debugged\n".into(), String::new())
    );
}

#[test]
fn without_a_working_gdb_or_terminal_the_process_still_runs() {
    let Some(offload) = Offload::new() else { return };
    for gdb in [Path::new("/absent/gdb"), &offload.script("broken", "exit 1")] {
        let (status, out, err) = outcome(offload.command(None, "0").env("WAVETRAP_VE_GDB", gdb));
        assert_eq!((status, &*out), (Some(0), "plain\n"));
        assert!(err.contains("rank 2, card 1 runs without gdb"), "{err}");
    }
    let (_, out, err) =
        outcome(offload.command(Some(&["--ve-terminal=xterm"]), "0").env_remove("DISPLAY"));
    assert!(out == "debugged\n" && err.contains("runs unattended: DISPLAY"), "{out}{err}");
}

#[test]
#[ignore = "waits 35 seconds"]
fn a_gdb_that_hangs_is_given_up_within_libveos_limit() {
    let Some(offload) = Offload::new() else { return };
    let gdb = offload.script("stuck", "[ \"$1\" = --version ] || exec sleep 100");
    let (status, out, err) = outcome(offload.command(None, "0").env("WAVETRAP_VE_GDB", gdb));
    assert_eq!((status, &*out), (Some(0), "plain\n"), "{err}");
}

#[test]
fn a_chosen_process_gets_a_prompt_in_a_tmux_pane() {
    let Some((tmux, offload)) = tool("tmux").zip(Offload::new()) else { return };
    let socket = offload.job.path().join("socket");
    let tmux = |words: &[&str]| {
        let mut command = Command::new(&tmux);
        command.args(["-f", "/dev/null", "-S"]).arg(&socket).args(words);
        command
    };
    let _server = Running(tmux(&["-D"]).stdin(Stdio::null()).spawn().unwrap());
    until("the server listens", || socket.exists());
    let server = run(&mut tmux(&[
        "new-session",
        "-dP",
        "-F#{socket_path},#{pid},0",
        "-x200",
        "-y50",
        "cat",
    ]));
    offload.job.write("breaks", b"handle SIGUSR1 nostop\nbreak scale\n");
    let mut command = offload.command(Some(&["--ve-terminal=tmux"]), "fault");
    command.env("TMUX", server.trim()).env_remove("TMUX_PANE").env("WAVETRAP_VE_SCRIPT", "breaks");
    let mut job = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let shows = |text: &str| {
        let screen = tmux(&["capture-pane", "-p", "-t", "%1"]).output().unwrap().stdout;
        String::from_utf8_lossy(&screen).contains(text)
    };
    until("the breakpoint is hit", || shows("Breakpoint 1, scale") && shows("(VE rank 2, card 1)"));
    run(&mut tmux(&["send-keys", "-t", "%1", "print n * 14", "Enter"]));
    until("gdb answers", || shows("$1 = 42"));
    run(&mut tmux(&["send-keys", "-t", "%1", "quit", "Enter", "y", "Enter"]));
    until("the job ends", || job.0.try_wait().unwrap().is_some());
}

#[test]
#[ignore = "starts an X server"]
fn a_chosen_process_gets_an_xterm() {
    let (Some(xvfb), Some(_), Some(offload)) = (tool("Xvfb"), tool("xterm"), Offload::new()) else {
        return;
    };
    let mut xvfb = Command::new(xvfb);
    xvfb.args(["-displayfd", "1", "-nolisten", "tcp", "-terminate"]).stderr(Stdio::null());
    let mut screen = Running(xvfb.stdout(Stdio::piped()).spawn().unwrap());
    let display = BufReader::new(screen.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let script = "handle SIGUSR1 nostop\nbreak scale\ncommands\nshell tty >seen\nset confirm off\nquit\nend\n";
    offload.job.write("breaks", script.as_bytes());
    let mut command = offload.command(Some(&["--ve-terminal=xterm"]), "fault");
    command.env("DISPLAY", format!(":{display}")).env("WAVETRAP_VE_SCRIPT", "breaks");
    let mut job = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    until("the job ends", || job.0.try_wait().unwrap().is_some());
    let seen = std::fs::read_to_string(offload.job.path().join("seen"));
    assert!(seen.is_ok_and(|it| it.starts_with("/dev/pts/")));
}

#[test]
fn a_space_in_our_path_and_veo_debug_do_not_keep_gdb_out() {
    let Some(offload) = Offload::new() else { return };
    let program = offload.job.path().join("my tools/wavetrap");
    std::fs::create_dir(offload.job.path().join("my tools")).unwrap();
    run(Command::new("cp").arg(wavetrap().get_program()).arg(&program));
    let mut command = Command::new(program);
    command.current_dir(offload.job.path()).env("WAVETRAP_VE_GDB", "gdb");
    command.env("VEORUN_BIN", "./aveorun 0").env("VEO_DEBUG", "console");
    command.args(["run", "--ve-gdb", "--", "./host"]).arg(&offload.libveo).arg("1");
    assert_eq!(outcome(&mut command), (Some(0), "debugged\n".to_owned(), String::new()));
}
