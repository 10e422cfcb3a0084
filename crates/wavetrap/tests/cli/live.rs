//! What the tests of running jobs share.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use wavetrap_testkit::{Cluster, Launched, eventually, root, run, tool};

use crate::support::causes;

pub const WAVETRAP: &str = env!("CARGO_BIN_EXE_wavetrap");
/// Put before an Open MPI program, this keeps its waiting ranks from taking the machine's cores.
pub const NAPPING: &str = "env LD_PRELOAD=./nap.so OMPI_MCA_mpi_yield_when_idle=1";

pub fn program(name: &str) -> PathBuf {
    root().join("crates/wavetrap/tests/programs").join(name)
}

/// The number of the line of a test program that ends in this comment.
pub fn marked(name: &str, mark: &str) -> usize {
    let source = std::fs::read_to_string(program(name)).unwrap();
    let is_marked = |line: &str| {
        [format!("/* {mark} */"), format!("# {mark}"), format!("! {mark}")]
            .iter()
            .any(|it| line.ends_with(it))
    };
    source.lines().position(is_marked).unwrap() + 1
}

/// Compiles `NAME.c` to `NAME` in the cluster's folder, with `nap.so` beside it.
pub fn build(cluster: &Cluster, compiler: &str, name: &str) -> Option<()> {
    let mut compile = Command::new(tool(compiler)?);
    compile.current_dir(cluster.path()).args(["-g", "-O1", "-pthread", "-o", name]);
    run(compile.arg(program(&format!("{name}.c"))));
    let mut nap = Command::new(tool("gcc")?);
    run(nap
        .current_dir(cluster.path())
        .args(["-shared", "-fPIC", "-o", "nap.so"])
        .arg(program("nap.c")));
    Some(())
}

/// A cluster without Slurm, with `subject.c` built.
pub fn with_subject() -> Option<Cluster> {
    Cluster::bare().filter(|cluster| build(cluster, "gcc", "subject").is_some())
}

pub fn started(cluster: &Cluster, line: &str) -> Launched {
    let process = cluster.launch(line);
    process.ready(1);
    process
}

/// `wavetrap stacks`, with arguments as a shell would split them.
pub fn stacks(cluster: &Cluster, arguments: &str) -> Command {
    let mut shell = cluster.command("sh");
    shell.args(["-c", &format!("exec \"$0\" stacks {arguments} \"$@\""), WAVETRAP]);
    shell
}

pub fn report(cluster: &Cluster, arguments: &str) -> Value {
    serde_json::from_str(&run(stacks(cluster, arguments).arg("--json"))).unwrap()
}

/// The first report that passes `is_settled`: a job takes a moment to reach its hang.
pub fn settled(cluster: &Cluster, arguments: &str, is_settled: impl Fn(&Value) -> bool) -> Value {
    eventually(|| {
        let report = report(cluster, arguments);
        if is_settled(&report) { Ok(report) } else { Err(format!("{:#}", report["findings"])) }
    })
}

/// What a command that can make no report says.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(2), "{said}");
    said
}

pub fn problems(report: &Value) -> String {
    let problems = report["inputs"][0]["problems"].as_array().unwrap().iter();
    problems.map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

/// Whether the only cause is `rank`, hanging at the line of the program that is marked `stuck`.
pub fn is_stuck(report: &Value, rank: &str, name: &str) -> bool {
    matches!(causes(report)[..], [cause] if cause["ranks"] == rank
        && cause["kind"] == "hang"
        && cause["source"]["line"] == marked(name, "stuck")
        && cause["source"]["file"].as_str() == program(name).to_str())
}

/// The first group of main threads.
pub fn main_group(report: &Value) -> &Value {
    report["groups"].as_array().unwrap().iter().find(|group| group["main"] == true).unwrap()
}
