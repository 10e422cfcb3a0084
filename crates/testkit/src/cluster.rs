//! A place to run live jobs: `scripts/test-cluster`, for as long as a test lasts.
//!
//! Each has its own network, with only loopback, and its own pids. So tests that run at once never
//! see each other's ranks, and however a test ends, its processes end with it. Every pid here is
//! as the cluster numbers it, and means something only to a [`Cluster::command`].

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use crate::{TempDir, root, run, skip, tempdir, tool};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Cluster {
    holder: Child,
    folder: TempDir,
}

/// A command that is running in a cluster.
pub struct Launched {
    pub pid: u32,
    child: Child,
    lines: Receiver<String>,
}

/// Tries until `attempt` succeeds, and fails with its last error if it never does.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > PATIENCE => panic!("it never happened: {last}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20) + start.elapsed() / 10),
        }
    }
}

impl Cluster {
    /// One node with no scheduler. `None`, having said so, where namespaces are not allowed.
    pub fn bare() -> Option<Self> {
        Self::start(&["--bare"])
    }

    /// Real Slurm with the nodes n1 to n4. Its first job is number 1.
    pub fn slurm() -> Option<Self> {
        tool("/usr/sbin/slurmd")?;
        Self::start(&[])
    }

    fn start(options: &[&str]) -> Option<Self> {
        let folder = tempdir().unwrap();
        let mut script = Command::new(root().join("scripts/test-cluster"));
        script.arg("hold").arg(folder.path()).args(options);
        let mut holder = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answer = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let cluster = Self { holder, folder };
        if answer.is_some() {
            return Some(cluster);
        }
        let is_root = run(Command::new("id").arg("-u")).trim() == "0";
        assert!(!is_root && std::env::var_os("CI").is_none(), "the test cluster did not start");
        skip("the test cluster needs root")
    }

    /// A scratch folder, in which commands start.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(root().join("scripts/test-cluster"));
        command.arg("run").arg(self.path()).arg(program).current_dir(self.path());
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Starts a simple shell command, such as `X=1 srun -n 8 ./ring`. It lasts as the cluster does.
    pub fn launch(&self, line: &str) -> Launched {
        let mut shell = self.command("sh");
        shell.args(["-c", &format!("echo $$; exec env {line}")]);
        let mut child = shell.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            output.map_while(Result::ok).for_each(|it| drop(sender.send(it)))
        });
        let mut launched = Launched { pid: 0, child, lines };
        launched.pid = launched.line().parse().unwrap();
        launched
    }

    /// `signal` is a name, such as `STOP`.
    pub fn signal(&self, signal: &str, pids: &[u32]) {
        let mut kill = self.command("sh");
        run(kill
            .args(["-c", "kill -s \"$@\"", "sh", signal])
            .args(pids.iter().map(u32::to_string)));
    }

    /// A process's folder in the cluster's `/proc`, as the test can read it.
    pub fn process(&self, pid: u32) -> PathBuf {
        format!("/proc/{}/root/proc/{pid}", self.holder.id()).into()
    }

    /// A row of a process's status, such as `State`. `None` once it is gone.
    pub fn status(&self, pid: u32, row: &str) -> Option<String> {
        let status = std::fs::read_to_string(self.process(pid).join("status")).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(row)?.strip_prefix(':'));
        Some(value?.trim().to_owned())
    }

    /// The pid of a node's Slurm daemon. Stopping it makes the node silent.
    pub fn node(&self, name: &str) -> u32 {
        let file = self.path().join(format!("slurmd-{name}.pid"));
        std::fs::read_to_string(file).unwrap().trim().parse().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its input first.
        self.holder.wait().ok();
    }
}

impl Launched {
    /// The next line of its standard output.
    pub fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the job ended, or printed too little")
    }

    /// Waits for `count` lines that end in `ready PID`, and returns the pids.
    pub fn ready(&self, count: usize) -> Vec<u32> {
        let pid = |line: String| line.rsplit_once("ready ")?.1.parse().ok();
        std::iter::repeat_with(|| self.line()).filter_map(pid).take(count).collect()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}
