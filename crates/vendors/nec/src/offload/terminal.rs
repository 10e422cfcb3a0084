//! gdb at a prompt of its own for each VE process. It issues `run` itself: libveo will not wait
//! for a person to type that.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wavetrap_vendor::check::Node;

use super::unattended::spawn_dependent;
use super::{SCRIPT_VARIABLE, VeProcess, is_awaited};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terminal {
    Xterm,
    Tmux,
}

impl Terminal {
    /// Returns when its gdb has ended. Fails only if the process was never started.
    pub(super) fn run(self, node: &Node, process: &VeProcess, gdb: &Path) -> Result<(), String> {
        let prompt = format!("set prompt (VE {}) ", process.title());
        let mut options = vec!["-ex", "set breakpoint pending on", "-ex", "set pagination off"];
        options.extend(["-ex", &prompt]);
        options.extend(node.variable(SCRIPT_VARIABLE).into_iter().flat_map(|path| ["-x", path]));
        options.extend(["-ex", "run"]);
        let gdb = process.under(gdb, &options);
        let mut inner = Command::new("env");
        for (name, value) in gdb.get_envs() {
            inner.arg([name, value.unwrap_or_default()].join(OsStr::new("=")));
        }
        let words: Vec<&OsStr> =
            inner.get_args().chain([gdb.get_program()]).chain(gdb.get_args()).collect();
        match self {
            Self::Xterm if node.variable("DISPLAY").is_none() => {
                return Err("DISPLAY is not set; log in with X forwarding, or use tmux".into());
            }
            Self::Tmux if node.variable("TMUX").is_none() => {
                return Err("TMUX is not set; start the job inside tmux, on the same node".into());
            }
            Self::Xterm => xterm(&process.title(), &words)?,
            Self::Tmux => tmux(&words)?,
        }
        if is_awaited() {
            Err("its terminal closed before gdb had started it".into())
        } else {
            Ok(())
        }
    }
}

fn xterm(title: &str, words: &[&OsStr]) -> Result<(), String> {
    let mut xterm = Command::new("xterm");
    xterm.args(["-T", &format!("VE {title}"), "-e", "env"]).args(words);
    let ended = spawn_dependent(&mut xterm).and_then(|mut xterm| xterm.wait());
    ended.map(drop).map_err(|error| format!("xterm: {error}; install it, or use tmux"))
}

fn tmux(words: &[&OsStr]) -> Result<(), String> {
    let program = std::env::current_exe().map_err(|error| error.to_string())?;
    let open = |how: &str| {
        let mut tmux = Command::new("tmux");
        tmux.args([how, "-d", "-P", "-F", "#{pane_id} #{pane_pid}"]).arg(&program);
        tmux.args(["veorun", "--pane-of", &std::process::id().to_string(), "--", "env"]);
        let output = tmux.args(words).output().map_err(|error| format!("tmux: {error}"))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let pane = text.trim().split_once(' ').map(|(id, pid)| (id.to_owned(), pid.to_owned()));
        pane.ok_or_else(|| format!("tmux: {}", String::from_utf8_lossy(&output.stderr).trim()))
    };
    // A window has room for only so many.
    let (pane, pid) = open("split-window").or_else(|_| open("new-window"))?;
    Command::new("tmux").args(["select-layout", "-t", &pane, "tiled"]).output().ok();
    // The pane is the server's child. This closes it when our end of the pipe goes, however we die.
    let mut closer = Command::new("/bin/sh");
    closer.args(["-c", "read line; exec tmux kill-pane -t \"$0\"", &pane]).process_group(0);
    let closer = closer.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    while std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok() {
        std::thread::sleep(Duration::from_millis(200));
    }
    closer.and_then(|mut closer| closer.wait()).ok();
    Ok(())
}

/// Becomes `command`, with the environment and folder of the wrapper that opened this pane. They
/// are read from `/proc`, so that no value shows on a command line. Returns only on failure.
pub fn enter_pane(wrapper: u32, command: &[impl AsRef<OsStr>]) -> String {
    let (Ok(variables), [program, arguments @ ..]) =
        (std::fs::read(format!("/proc/{wrapper}/environ")), command)
    else {
        return format!("the VE wrapper, pid {wrapper}, is gone");
    };
    let variables = variables.split(|byte| *byte == 0).filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let mut gdb = Command::new(program);
    gdb.args(arguments)
        .env_clear()
        .envs(variables)
        .envs(std::env::var_os("TERM").map(|it| ("TERM", it)));
    gdb.current_dir(format!("/proc/{wrapper}/cwd")).exec().to_string()
}
