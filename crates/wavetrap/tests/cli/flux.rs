//! Jobs under Flux: a stand-in, and in the slow tier a real `flux`, if one is on PATH.

use std::process::Command;

use serde_json::{Value, json};
use wavetrap_testkit::{Cluster, eventually, run};

use crate::debug::assert_has;
use crate::live::*;
use crate::support::{Job, causes, explain};

#[test]
fn a_batch_job_through_a_stand_in() {
    let Some(cluster) = with_subject() else { return };
    let rank = |path: &str, rank: u32, name: &str| {
        let id = path.rsplit('/').next().unwrap();
        let job = format!("FLUX_JOB_ID={id} FLUX_JOB_ID_PATH={path} FLUX_JOB_SIZE=2 PMI_SIZE=2");
        started(&cluster, &format!("{job} FLUX_TASK_RANK={rank} PMI_RANK={rank} ./{name}")).pid
    };
    // A batch job: its own tasks are brokers, and its ranks are of a job inside it.
    for name in ["flux-broker-0", "flux-shell"] {
        std::fs::copy(cluster.path().join("subject"), cluster.path().join(name)).unwrap();
        rank("/ƒ21A", 0, name);
    }
    let (first, second) = (rank("/ƒ21A/ƒ9", 0, "subject"), rank("/ƒ21A/ƒ9", 1, "subject"));
    rank("/ƒ21B", 2, "subject");
    let in_flux = |mut command: Command| {
        let path = format!("{}:{}", program("").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).env("FLUX_URI", "local:///none").env("STAND_IN_JOB", "3373");
        command.env("STAND_IN_PIDS", format!("localhost:{first},localhost:{second}"));
        command
    };
    let look = |id: &str| in_flux(stacks(&cluster, &format!("--json --job {id}")));
    let assert_finds_both = |id| {
        let report: Value = serde_json::from_str(&run(&mut look(id))).unwrap();
        assert_eq!(report["findings"][0]["pids"], json!([first, second]), "{report:#}");
        assert_eq!(problems(&report), "");
    };
    assert_finds_both("f21A");
    assert!(refusal(&mut look("f21C")).contains("No such job"));
    rank("/ƒ21A/ƒA", 0, "subject");
    assert_finds_both("f21A/f9");

    let mut debug = in_flux(cluster.command(WAVETRAP));
    debug.args(["debug", "--batch", "-ex", "attach $a f21A/f9", "-ex", "print 6 * 7"]);
    assert_has(&run(&mut debug), &["a{0..1}: 42"]);
}

#[test]
fn its_messages_give_the_rank_and_the_reason() {
    let ended = |how: &str, status: &str| {
        let what =
            format!("eddy: task rank 5 on host cn7 exited ({how}) and exit-timeout=9s has expired");
        format!(
            "9.2s: flux-shell[0]: FATAL: task-exit: {what}\n9.1s: job.exception ƒ21A type=exec severity=0 {what}\nflux-job: task(s) {status}\n"
        )
    };
    let handler = "[cn7:00410] *** Process received signal ***\n[cn7:00410] Signal: Segmentation fault (11)\n";
    let fault = "5: Memory access fault by GPU node-1 (Agent handle: 0x10) on address 0x7000000000. Reason: Unknown.\n";
    let exception = |text: &str| format!("0.1s: job.exception ƒ21A {text}\n");
    for (log, kind, ranks, words) in [
        (
            handler.to_owned() + &ended("Segmentation fault", "Segmentation fault"),
            "segfault",
            Some("5"),
            "fault",
        ),
        (ended("Exit 3", "exited with exit code 3"), "exit_status", Some("5"), "status 3"),
        (fault.to_owned() + &ended("Aborted", "Aborted"), "illegal_address", Some("5"), "device"),
        (
            exception("type=timeout severity=0 resource allocation expired")
                + "flux-job: task(s) Alarm clock\n",
            "time_limit",
            None,
            "time limit",
        ),
        (
            exception(
                "type=exec severity=0 task 0 (host cn7): start failed: ./eddy: No such file or directory",
            ),
            "exit_status",
            None,
            "No such file",
        ),
        (
            exception(
                "type=alloc severity=0 unsatisfiable request: need 7 exclusive node(s), only 3 eligible",
            ),
            "exit_status",
            None,
            "only 3 eligible",
        ),
    ] {
        let report = Job::with(&[("job.log", &log)]).explain();
        let [cause] = causes(&report)[..] else { panic!("{log}{}", report["findings"]) };
        assert_eq!(json!([cause["kind"], cause["ranks"]]), json!([kind, ranks]), "{log}");
        assert_has(cause["summary"].as_str().unwrap(), &[words]);
    }
}

/// An instance of two brokers, each with a host name and processes of its own.
struct Flux(Cluster);

impl Flux {
    fn start() -> Option<Self> {
        if Command::new("flux").arg("version").output().is_err() {
            return wavetrap_testkit::skip("no flux is on PATH");
        }
        let cluster = Cluster::bare().filter(|it| build(it, "mpicc", "ring").is_some())?;
        let node = "#!/bin/sh\nexec unshare --uts --pid --fork --mount-proc sh -c 'hostname node$PMI_RANK; exec \"$@\"' sh \"$@\"\n";
        let config = "[resource]\nnoverify = true\n[[resource.config]]\nhosts = \"node[0-1]\"\ncores = \"0-15\"\n";
        std::fs::write(cluster.path().join("node"), node).unwrap();
        std::fs::write(cluster.path().join("flux.toml"), config).unwrap();
        std::fs::write(cluster.path().join("hosts"), "127.0.0.1 localhost node0 node1\n").unwrap();
        run(cluster.command("mount").args(["--bind", "hosts", "/etc/hosts"]));
        let hold = "sh -c 'echo $FLUX_URI >uri; echo ready 1; exec sleep 9999'";
        let start = "flux start --test-size=2 --wrap=sh,node --config-path=flux.toml";
        cluster.launch(&format!("{start} {hold}")).ready(1);
        Some(Self(cluster))
    }

    /// `$W` is wavetrap.
    fn shell(&self, script: &str) -> Command {
        let mut shell = self.0.command("timeout");
        shell
            .args(["-k", "5", "90", "sh"])
            .args(["-c", &format!("export FLUX_URI=$(cat uri); {script}")])
            .env("W", WAVETRAP);
        shell
    }

    fn say(&self, script: &str) -> String {
        run(&mut self.shell(script)).trim().to_owned()
    }

    fn stuck(&self, job: &str) -> Value {
        eventually(|| {
            let output = self.shell(&format!("$W stacks --json --job {job}")).output().unwrap();
            let report =
                serde_json::from_slice(&output.stdout).map_err(|_| format!("{output:?}"))?;
            if is_stuck(&report, "1", "ring.c") {
                Ok(report)
            } else {
                Err(report["findings"].to_string())
            }
        })
    }
}

const FOUR: &str = "-N 2 -n 4 -o cpu-affinity=off";

#[test]
#[ignore = "needs Flux"]
fn stacks_attach_and_launch_on_two_nodes() {
    let Some(flux) = Flux::start() else { return };
    let job = flux.say(&format!("flux submit {FOUR} {NAPPING} ./ring"));
    let report = flux.stuck(&job);
    assert_eq!((&causes(&report)[0]["hosts"], &*problems(&report)), (&json!(["node0"]), ""));
    let attached = flux.say(&format!("$W debug --batch -ex 'attach $a {job}' -ex bt"));
    assert_has(&attached, &["a{1}: #", &format!("ring.c:{}", marked("ring.c", "stuck"))]);
    flux.stuck(&job);
    flux.say(&format!("flux cancel {job}"));

    let launch = "launch $a{4} ./ring --launcher-args=-N2 --env=LD_PRELOAD=./nap.so";
    let script = format!("-ex '{launch}' -ex 'break read_input' -ex continue -ex 'print rank'");
    assert_has(&flux.say(&format!("$W debug --batch {script}")), &["a{0}: 0", "a{3}: 3"]);
}

#[test]
#[ignore = "needs Flux"]
fn a_batch_job_with_two_jobs_inside() {
    let Some(flux) = Flux::start() else { return };
    let inside = format!("flux submit -n 1 sleep 999; flux run {FOUR} {NAPPING} ./ring");
    let job = flux.say(&format!(
        "flux batch -N 2 -o cpu-affinity=off --conf=resource.noverify=true --wrap '{inside}'"
    ));
    let report = flux.stuck(&job);
    assert_eq!(causes(&report)[0]["waiting_ranks"], "0,2-3");
    assert!(problems(&report).starts_with("2 jobs are running inside it"), "{}", problems(&report));
}

#[test]
#[ignore = "needs Flux"]
fn run_around_and_inside() {
    let Some(flux) = Flux::start() else { return };
    let (watch, start) = ("$W run --hang-after 5 --kill-on-hang --out", format!("flux run {FOUR}"));
    for (name, line) in [
        ("around", format!("{watch} around -- {start}")),
        ("inside", format!("{start} {watch} inside --")),
    ] {
        let output = flux.shell(&format!("{line} {NAPPING} ./ring")).output().unwrap();
        let report = explain([flux.0.path().join(name)]);
        assert!(is_stuck(&report, "1", "ring.c"), "{name}: {}\n{output:?}", report["findings"]);
        flux.say("flux cancel --all");
    }
    let exit =
        "flux run -N 2 -n 4 -o exit-timeout=1s sh -c '[ $FLUX_TASK_RANK = 3 ] && exit 7; sleep 99'";
    flux.shell(&format!("{exit} 2>job.log")).output().unwrap();
    let report = explain([flux.0.path().join("job.log")]);
    assert_eq!(
        (&causes(&report)[0]["ranks"], &causes(&report)[0]["hosts"]),
        (&json!("3"), &json!(["node1"]))
    );
}
