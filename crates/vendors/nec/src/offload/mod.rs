//! Offloaded code. libveo starts each VE process with the words of `VEORUN_BIN`, so a wrapper
//! there can put gdb in front of it. It has 50 seconds to get the real `aveorun` running.

pub mod command;
pub(crate) mod record;
mod terminal;
mod unattended;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use wavetrap_model::{ProcessId, RankSet};
use wavetrap_vendor::check::{Check, Node};
use wavetrap_vendor::{Arming, Capture, Merge};

pub use terminal::{Terminal, enter_pane};

/// Paths travel in variables, because libveo splits the command at every space.
pub const GDB_VARIABLE: &str = "WAVETRAP_VE_GDB";
pub const SCRIPT_VARIABLE: &str = "WAVETRAP_VE_SCRIPT";
const PROGRAM_VARIABLE: &str = "WAVETRAP_VE_PROGRAM";
const EVIDENCE_VARIABLE: &str = "WAVETRAP_VE_EVIDENCE";
pub(crate) const GDBS: [&str; 2] = ["/opt/nec/ve/bin/ve-gdb", "/opt/nec/ve/bin/gdb"];

/// Which VE processes are debugged. What is `None` excludes none.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub ranks: Option<RankSet>,
    pub cards: Option<RankSet>,
}

impl Choice {
    /// A job without a launcher has only rank 0.
    pub fn includes(&self, process: &VeProcess) -> bool {
        let has = |set: &Option<RankSet>, number: Option<u32>| {
            set.as_ref().is_none_or(|set| set.contains(number.unwrap_or(0)))
        };
        has(&self.ranks, process.host.rank) && has(&self.cards, process.card)
    }
}

/// The VE process that libveo has asked this wrapper for.
#[derive(Clone, Debug)]
pub struct VeProcess {
    /// The process that offloads.
    pub host: ProcessId,
    pub card: Option<u32>,
    /// `aveorun` and its arguments. Never empty.
    pub command: Vec<OsString>,
}

impl VeProcess {
    /// With no `command`, the one that libveo or VEDA would have chosen.
    pub fn this(node: &Node, command: &[OsString]) -> Self {
        let number = |name| node.variable(name)?.trim().parse().ok();
        let mut host = ProcessId::from_environment(|name| node.variable(name));
        host.rank = number("MPIRANK").or(host.rank);
        host.pid = Some(std::os::unix::process::parent_id());
        host.host = host.host.or_else(|| node.text("/proc/sys/kernel/hostname"));
        let card = number("VE_NODE_NUMBER");
        let default = || vec![aveorun(node, card, host.pid).into()];
        Self { card, command: if command.is_empty() { default() } else { command.to_vec() }, host }
    }

    /// `rank 3, card 1`
    pub fn title(&self) -> String {
        let rank = self.host.rank.map(|rank| format!("rank {rank}"));
        let who = rank.unwrap_or(format!("pid {}", self.host.pid.unwrap_or(0)));
        self.card.map_or(who.clone(), |card| format!("{who}, card {card}"))
    }

    /// Becomes the VE process. Returns only if it cannot be started.
    pub fn exec_plainly(&self) -> String {
        let error = Command::new(&self.command[0]).args(&self.command[1..]).exec();
        let program = self.command[0].display();
        format!("{program}: {error}; name your aveorun in VEORUN_BIN, or after the wrapper's `--`")
    }

    /// gdb with this process as its program, not yet started. `options` come before that.
    pub fn under(&self, gdb: &Path, options: &[impl AsRef<std::ffi::OsStr>]) -> Command {
        let mut command = Command::new(gdb);
        command.arg("-q").args(options).arg("--args").args(&self.command);
        // gdb starts its program through the shell, whose own start-up files could be slow.
        command.env("SHELL", "/bin/sh").env_remove("DEBUGINFOD_URLS");
        // Our crash handler would wait for a tracer, and gdb is one already.
        if let Ok(libraries) = std::env::var("LD_PRELOAD") {
            let others = libraries.split([':', ' ']).filter(|it| !it.contains("/libwavetrap_"));
            command.env("LD_PRELOAD", others.collect::<Vec<_>>().join(":"));
        }
        command
    }
}

fn aveorun(node: &Node, card: Option<u32>, host: Option<u32>) -> PathBuf {
    // The number is a slot's, which links to the card's device.
    let slot = std::fs::read_link(node.path(&format!("/dev/veslot{}", card.unwrap_or(0))));
    let device = slot.ok().and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
    let device = device.unwrap_or(format!("ve{}", card.unwrap_or(0)));
    let class = node.text(&format!("/sys/class/ve/{device}/ve_arch_class"));
    let generation = if class.as_deref() == Some("ve3") { "_ve3" } else { "_ve1" };

    let maps = host.and_then(|pid| node.text(&format!("/proc/{pid}/maps"))).unwrap_or_default();
    let mut libraries = maps.lines().filter_map(|row| Some(&row[row.find('/')?..]));
    let veda = libraries.find(|path| wavetrap_model::base_name(path).starts_with("libveda.so"));
    let traces = veda.is_some() && node.variables.contains_key("VEDA_FTRACE");
    let name = if traces { "aveorun-ftrace" } else { "aveorun" };
    let of_veda = veda.and_then(|path| Some(Path::new(path).parent()?.parent()?.join("libexec")));
    let system = node.path("/opt/nec/ve/veos/libexec");
    let folders = of_veda.iter().chain([&system]);
    let mut paths =
        folders.flat_map(|it| [generation, ""].map(|end| it.join(format!("{name}{end}"))));
    paths.find(|path| path.is_file()).unwrap_or(system.join(format!("{name}{generation}")))
}

pub fn find_gdb(node: &Node) -> Result<PathBuf, String> {
    let named = node.variable(GDB_VARIABLE);
    let found = match named {
        Some(name) if !name.contains('/') => node.program(name),
        Some(path) => Some(node.folder.join(path)).filter(|path| path.is_file()),
        None => GDBS.iter().map(|path| node.path(path)).find(|path| path.is_file()),
    };
    let tried = named.unwrap_or(GDBS[0]);
    found.ok_or(format!("NEC's gdb is not at {tried}; set {GDB_VARIABLE} to its path"))
}

/// Runs a chosen process under gdb, in a terminal if one is asked for, and any other plainly.
/// Whatever goes wrong with the terminal or gdb, the process still runs.
pub fn wrap(
    choice: &Choice,
    terminal: Option<Terminal>,
    command: &[OsString],
) -> Result<ExitCode, String> {
    let node = Node::this();
    let process = VeProcess::this(&node, command);
    if choice.includes(&process) {
        let warn = |what: &str, why: String| {
            let line = format!("wavetrap: the VE process of {} {what}: {why}\n", process.title());
            std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).ok();
        };
        let debugged = find_gdb(&node).and_then(|gdb| {
            let attended = terminal.map(|terminal| terminal.run(&node, &process, &gdb));
            match attended {
                Some(Ok(())) => return Ok(ExitCode::SUCCESS),
                Some(Err(why)) => warn("runs unattended", why),
                None => {}
            }
            unattended::run(&process, &gdb, node.variable(EVIDENCE_VARIABLE).map(Path::new))
        });
        match debugged {
            Ok(status) => return Ok(status),
            Err(why) => warn("runs without gdb", why),
        }
    }
    Err(process.exec_plainly())
}

/// Whether libveo is still waiting for its VE process to attach to their shared memory.
fn is_awaited() -> bool {
    let segment = std::env::var("URPC_SHM_SEGID").unwrap_or_default();
    let table = std::fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.any(|row| matches!(row[..], [_, id, _, _, _, _, "1", ..] if id == segment))
}

/// The variable that names the VE process's command.
pub(crate) fn wrapper_variable(node: &Node) -> &'static str {
    if node.variable("URPC_VE_BIN").is_some() { "URPC_VE_BIN" } else { "VEORUN_BIN" }
}

/// `wrapper` is the command that calls [`wrap`], and the user's own `aveorun` follows it.
pub fn arm(wrapper: &[String], capture: &Capture, arming: &mut Arming) {
    let (node, mut words) = (Node::this(), wrapper.to_vec());
    if let Some(program) = words.first_mut().filter(|program| program.contains(' ')) {
        arming.set(PROGRAM_VARIABLE, &*program, "libveo would split this path at its spaces");
        *program = format!(r#"/bin/sh -c exec${{IFS}}"${PROGRAM_VARIABLE}"${{IFS}}"$@" sh"#);
    }
    if node.variables.contains_key("VEO_DEBUG") {
        arming.set("VEO_DEBUG", "", "its gdb would keep ours out").merge = Merge::Remove;
    }
    let reason = "the chosen VE processes run under gdb";
    arming.set(wrapper_variable(&node), words.join(" ") + " --", reason).merge = Merge::Before(' ');
    arming.set(EVIDENCE_VARIABLE, capture.path(Capture::SANITIZERS, ""), "where their faults go");
}

pub(crate) fn check_node(node: &Node) -> Vec<Check> {
    if !node.path("/sys/class/ve").exists() {
        return Vec::new();
    }
    let gdb = match find_gdb(node) {
        Ok(gdb) => Check::ok("ve_gdb", format!("--ve-gdb can use {}", gdb.display())),
        Err(why) => {
            let (cause, fix) = why.split_once("; ").unwrap_or_default();
            Check::problem("ve_gdb", format!("{cause}, so offloaded code leaves no stack"), fix)
        }
    };
    let rival = node.variables.contains_key("VEO_DEBUG").then(|| {
        let summary = "VEO_DEBUG starts a gdb that keeps ours out, except under `run --ve-gdb`";
        Check::note("veo_debug", summary, "unset VEO_DEBUG")
    });
    [gdb].into_iter().chain(rival).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aveorun_suits_the_card_and_the_library() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let mut node = Node { root: root.path().into(), variables: [].into(), ..Node::this() };
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, text).unwrap();
            path
        };
        write("sys/class/ve/ve0/ve_arch_class", "ve1\n");
        write("sys/class/ve/ve1/ve_arch_class", "ve3\n");
        std::os::unix::fs::symlink(write("dev/ve1", ""), node.path("/dev/veslot4")).unwrap();
        assert!(aveorun(&node, Some(4), Some(7)).ends_with("veos/libexec/aveorun_ve3"));
        assert!(aveorun(&node, None, Some(7)).ends_with("veos/libexec/aveorun_ve1"));

        let own = write("veda/libexec/aveorun-ftrace_ve3", "");
        let library = node.path("/veda/lib64/libveda.so.0");
        write("proc/7/maps", &format!("1-2 r-xp 0 0:0 9 {}\n", library.display()));
        node.variables.insert("VEDA_FTRACE".into(), "1".into());
        assert_eq!(aveorun(&node, Some(4), Some(7)), own);
        assert!(check_node(&node)[0].summary.contains("gdb is not at /opt/nec"));
    }
}
