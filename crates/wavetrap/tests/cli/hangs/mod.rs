//! Who waits for whom, in real jobs that hang and in healthy ones that look like them.

mod locks;
mod mpi;
mod pytorch;
mod saved;
mod time_limit;

use std::process::{Command, Output};

use serde_json::Value;
use wavetrap_testkit::{Cluster, run, tool};

use crate::live::{WAVETRAP, build, marked, program};
use crate::support::{causes, explain};

const WATCH: &str = "--hang-after 1.5 --kill-on-hang";

/// A cluster with one of the programs in `hangs` built as `job`.
fn with_job(compiler: &str, source: &str, options: &str) -> Option<Cluster> {
    let cluster = Cluster::bare()?;
    compile(&cluster, compiler, source, options)?;
    Some(cluster)
}

fn compile(cluster: &Cluster, compiler: &str, source: &str, options: &str) -> Option<()> {
    build(cluster, "gcc", "subject")?;
    let mut compile = Command::new(tool(compiler)?);
    compile.current_dir(cluster.path()).args(["-g", "-pthread", "-o", "job"]);
    run(compile.args(options.split_whitespace()).arg(program(&format!("hangs/{source}"))));
    Some(())
}

/// In the line, `$RUN` is `wavetrap run`. Its waiting ranks sleep.
fn shell(cluster: &Cluster, line: &str) -> Output {
    let napping = "export LD_PRELOAD=$PWD/nap.so OMPI_MCA_mpi_yield_when_idle=1";
    let mut sh = cluster.command("sh");
    sh.args(["-c", &format!("{napping}; {line}")]).env("RUN", format!("{WAVETRAP} run"));
    sh.env("WAVETRAP", WAVETRAP).output().unwrap()
}

/// The report of a job that `run` has ended for hanging. Its evidence is in the folder `name`.
fn hung(cluster: &Cluster, name: &str, options: &str, job: &str) -> Value {
    let output = shell(cluster, &format!("$RUN --out {name} {options} {job}"));
    assert_eq!(output.status.code(), Some(124), "{name}: {output:?}");
    explain([cluster.path().join(name)])
}

/// Each `@mark` in the words becomes the line of `source` that ends in that comment.
fn with_lines(words: &str, source: &str) -> String {
    let line = |rest: &str| {
        let end = rest.find([' ', ',', ':']).unwrap_or(rest.len());
        format!("{source}:{}{}", marked(&format!("hangs/{source}"), &rest[..end]), &rest[end..])
    };
    let mut parts = words.split('@');
    parts.next().into_iter().map(str::to_owned).chain(parts.map(line)).collect()
}

/// The report's only cause, which must blame just these ranks in these words.
fn assert_cause<'a>(report: &'a Value, source: &str, ranks: &str, words: &str) -> &'a Value {
    let [cause] = causes(report)[..] else { panic!("{words}: {:#}", report["findings"]) };
    assert_eq!(cause["summary"], with_lines(words, source));
    assert_eq!(cause["ranks"].as_str().unwrap_or_default(), ranks, "{words}");
    cause
}

/// Jobs mostly sleep, so three run at a time.
fn in_threes<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for share in cases.chunks(cases.len().div_ceil(3)) {
            scope.spawn(|| share.iter().for_each(&check));
        }
    });
}
