//! Building a program, crashing it, and opening its core.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_host::Host;
use wavetrap_model::{Event, Frame, Target};
use wavetrap_testkit::{TempDir, run, tempdir, tool};
use wavetrap_vendor::{Context, Vendor};

pub struct Program {
    pub folder: TempDir,
    pub path: PathBuf,
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cores/programs").join(name)
}

impl Program {
    /// `None` if a tool is missing.
    pub fn build(compiler: &str, name: &str, flags: &str) -> Option<Self> {
        let (compiler, _) = (tool(compiler)?, tool("gdb")?);
        let folder = tempdir().unwrap();
        let path = folder.path().join("crash");
        let mut command = Command::new(compiler);
        command.current_dir(&folder).arg(source(name)).args(["-pthread", "-o"]).arg(&path);
        run(command.args(flags.split_whitespace()));
        Some(Self { folder, path })
    }

    pub fn c(flags: &str) -> Option<Self> {
        Self::build("gcc", "crash.c", flags)
    }

    /// Runs a shell command in its folder.
    pub fn shell(&self, script: &str) {
        run(Command::new("sh").current_dir(&self.folder).args(["-ec", script]));
    }

    pub fn crash(&self, how: &str) -> PathBuf {
        self.crash_with(how, &[])
    }

    /// The kernel's core, or gdb's where the kernel writes none in the working folder.
    pub fn crash_with(&self, how: &str, variables: &[(&str, &str)]) -> PathBuf {
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
        let by_kernel = || dump(&format!("exec {} {how}", self.path.display()), self, variables);
        let is_local = !pattern.contains(['|', '/', '@']);
        // A handler sees the first signal, and the second ends the process.
        let is_handled = ["reraise", "handle"].iter().any(|word| how.contains(word));
        let steps: &[&str] = if is_handled { &["run", "continue"] } else { &["run"] };
        is_local.then(by_kernel).flatten().unwrap_or_else(|| self.gcore(how, steps, variables))
    }

    pub fn gcore(&self, how: &str, steps: &[&str], variables: &[(&str, &str)]) -> PathBuf {
        let folder = self.new_folder();
        let mut gdb = crate::gdb::command("gdb");
        gdb.current_dir(&folder).envs(variables.iter().copied());
        gdb.args(steps.iter().chain(&["gcore core"]).flat_map(|step| ["-ex", step]));
        run(gdb.arg("--args").arg(&self.path).args(how.split_whitespace()));
        folder.join("core")
    }

    fn new_folder(&self) -> PathBuf {
        let folder = self
            .folder
            .path()
            .join(format!("run{}", self.folder.path().read_dir().unwrap().count()));
        fs::create_dir(&folder).unwrap();
        folder
    }
}

/// Runs a script with cores on, in a folder of its own, and returns the file that it leaves.
pub fn dump(script: &str, program: &Program, variables: &[(&str, &str)]) -> Option<PathBuf> {
    let folder = program.new_folder();
    let mut shell = Command::new("/bin/sh");
    shell.current_dir(&folder).env_clear().envs(variables.iter().copied());
    shell.args(["-c", &format!("ulimit -s 1024; ulimit -c unlimited; {script}")]).output().unwrap();
    Some(folder.read_dir().unwrap().next()?.unwrap().path())
}

pub fn try_open(
    path: &Path,
    bytes: Bytes,
    context: &Context,
) -> Option<Result<Box<dyn wavetrap_vendor::Inspect>, String>> {
    let cores = [(path.to_owned(), Elf::parse(bytes).ok()?)];
    Some(Host.open_dumps(&cores, context).pop()?.target)
}

pub fn open_with(core: &Path, context: &Context) -> Box<dyn Target> {
    try_open(core, Bytes::map(core).unwrap(), context).unwrap().unwrap()
}

pub fn open(core: &Path) -> Box<dyn Target> {
    open_with(core, &Context::default())
}

pub fn fault(target: &dyn Target) -> Event {
    let mut faults = target.faults();
    assert_eq!(faults.len(), 1);
    faults.remove(0).event
}

pub fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.function.as_deref().unwrap_or("??")).collect()
}

/// The line of `crash.c` that ends in a marker.
pub fn line(marker: &str) -> Option<u32> {
    let text = fs::read_to_string(source("crash.c")).unwrap();
    Some(
        text.lines().position(|line| line.ends_with(&format!("/* {marker} */"))).unwrap() as u32
            + 1,
    )
}

/// The innermost frame that is not a runtime's.
pub fn own_frame(event: &Event) -> &Frame {
    event.frames.iter().find(|frame| !Host.is_runtime_frame(frame)).unwrap()
}
