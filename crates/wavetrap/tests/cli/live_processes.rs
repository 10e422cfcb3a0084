//! Sampling single processes that make it hard, and leaving them as they were.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use wavetrap_testkit::{Cluster, eventually, run, tool};

use crate::live::*;
use crate::support::explain;

fn is_at(group: &Value, name: &str, mark: &str) -> bool {
    group["source"]["line"] == marked(name, mark)
}

fn assert_runs_free(cluster: &Cluster, pid: u32) {
    eventually(|| {
        let row = |name| cluster.status(pid, name).expect("the process ended");
        let (state, tracer) = (row("State"), row("TracerPid"));
        assert!(!state.starts_with('Z'), "the process ended");
        let is_free = state.starts_with(['R', 'S']) && tracer == "0";
        is_free.then_some(()).ok_or(format!("{state}, traced by {tracer}"))
    });
}

#[test]
fn no_signal_is_lost_and_nothing_stays_stopped_however_we_end() {
    let Some(cluster) = with_subject() else { return };
    // It exits if it misses one of the signals that it keeps sending itself.
    let subject = started(&cluster, "./subject signals").pid;
    report(&cluster, &format!("{subject} --samples 200 --interval 0"));
    for signal in ["KILL", "INT", "TERM"] {
        let line = format!("{WAVETRAP} stacks {subject} --samples 10000 --interval 0");
        let mut sampler = cluster.launch(&format!("--default-signal=INT {line}"));
        // Frozen at random moments, until one finds it holding the subject.
        let is_held = || cluster.status(subject, "State").unwrap().starts_with('t');
        let pid = sampler.pid;
        let catch = format!(
            "while kill -STOP {pid}; do sleep 0.002; grep -q '^State:.t' /proc/{subject}/status && \
             sleep 0.05 && grep -q '^State:.t' /proc/{subject}/status && break; kill -CONT {pid}; \
             sleep 0.001; done"
        );
        run(cluster.command("sh").args(["-c", &catch]));
        assert!(is_held(), "the sampler was never caught");
        let end = format!("kill -{signal} {pid}; kill -CONT {pid} 2>/dev/null; true");
        run(cluster.command("sh").args(["-c", &end]));
        eventually(|| sampler.has_ended().then_some(()).ok_or("the sampler lives on".into()));
        std::thread::sleep(Duration::from_millis(50));
        assert_runs_free(&cluster, subject);
    }
}

#[test]
fn collectors_do_not_outlive_a_killed_front_end() {
    let Some(cluster) = with_subject() else { return };
    let subject = started(&cluster, "./subject").pid;
    let via = "--via 'echo $$ >collector; exec'";
    let front =
        cluster.launch(&format!("{WAVETRAP} stacks {subject} {via} --samples 2 --interval 1000"));
    let collector: u32 = eventually(|| {
        let text = std::fs::read_to_string(cluster.path().join("collector")).unwrap_or_default();
        text.trim().parse().map_err(|_| "no collector started".to_owned())
    });
    cluster.signal("KILL", &[front.pid]);
    eventually(|| cluster.status(collector, "State").map_or(Ok(()), Err));
    assert_runs_free(&cluster, subject);
}

#[test]
fn a_wait_is_not_cut_short_and_a_stopped_process_stays_so() {
    let Some(cluster) = with_subject() else { return };
    let waiting = started(&cluster, "./subject epoll").pid;
    let stopped = started(&cluster, "./subject").pid;
    cluster.signal("STOP", &[stopped]);
    let is_stopped = || cluster.status(stopped, "State").filter(|state| state.starts_with('T'));
    eventually(|| is_stopped().ok_or("not stopped".into()));
    let report = report(&cluster, &format!("{waiting} {stopped} --samples 3 --interval 0.05"));
    assert!(report["groups"].to_string().contains("stopped by a signal"), "{report:#}");
    if cfg!(target_arch = "x86_64") {
        assert_runs_free(&cluster, waiting);
    }
    eventually(|| is_stopped().ok_or("it was resumed".into()));
}

#[test]
fn uninterruptible_sleep_is_reported_with_its_line() {
    let Some(cluster) = with_subject() else { return };
    let subject = started(&cluster, "RANK=0 ./subject uninterruptible").pid;
    let report = settled(&cluster, &subject.to_string(), |it| main_group(it)["state"].is_string());
    let main = main_group(&report);
    assert!(main["state"].as_str().unwrap().starts_with("in uninterruptible sleep in "), "{main}");
    assert!(is_at(main, "subject.c", "uninterruptible"), "{main:#}");
}

#[test]
fn a_process_whose_first_thread_has_exited() {
    let Some(cluster) = with_subject() else { return };
    let subject = started(&cluster, "RANK=5 ./subject headless").pid;
    settled(&cluster, &subject.to_string(), |report| {
        matches!(&report["groups"].as_array().unwrap()[..],
            [only] if only["ranks"] == "5" && is_at(only, "subject.c", "idle"))
    });
}

#[test]
fn binaries_that_only_a_container_has_or_that_were_deleted() {
    let Some(cluster) = with_subject() else { return };
    let inside = "mkdir app; mount -t tmpfs app app; cp subject app/contained; exec app/contained";
    let contained = started(&cluster, &format!("unshare --mount --pid --fork sh -c '{inside}'"));
    let deleted = started(&cluster, "./subject");
    std::fs::remove_file(cluster.path().join("subject")).unwrap();
    for pid in [contained.pid, deleted.pid] {
        let is_idle = |report: &Value| is_at(main_group(report), "subject.c", "idle");
        assert_eq!(problems(&settled(&cluster, &pid.to_string(), is_idle)), "");
    }
}

#[test]
fn pid_0_does_not_stand_for_every_process() {
    let Some(cluster) = Cluster::bare() else { return };
    assert!(refusal(&mut stacks(&cluster, "0")).contains("pid 0: no such process"));
}

#[test]
fn a_forked_worker_is_not_where_its_parent_started_it() {
    let (Some(cluster), Some(python)) = (Cluster::bare(), tool("/usr/bin/python3")) else { return };
    let script = "import multiprocessing as m, time; \
        m.get_context('fork').Process(target=time.sleep, args=[999]).start(); print('ready 0')";
    let rank = started(&cluster, &format!("RANK=0 {} -uc \"{script}\"", python.display()));
    settled(&cluster, &rank.pid.to_string(), |report| {
        let mut groups = report["groups"].as_array().unwrap().iter();
        groups.any(|group| {
            let outermost = group["frames"].as_array().unwrap().last().unwrap();
            group["idle"] == true && group["ranks"] == "0" && outermost["function"] == "_bootstrap"
        })
    });
}

#[test]
fn a_refusal_names_its_cause_and_the_fix() {
    let Some(cluster) = with_subject() else { return };
    let traced = started(&cluster, "sh -c './subject traced; true'").pid;
    let report = report(&cluster, &traced.to_string());
    let expected = format!("sh (pid {traced}) is tracing it already; detach that first");
    assert!(problems(&report).contains(&expected), "{report:#}");

    let private = started(&cluster, "setpriv --bounding-set -sys_ptrace ./subject private").pid;
    let mut unprivileged = cluster.command("setpriv");
    unprivileged.args(["--bounding-set", "-sys_ptrace", WAVETRAP, "stacks", &private.to_string()]);
    let said = refusal(&mut unprivileged);
    assert!(said.contains("not dumpable") && said.contains("--cap-add SYS_PTRACE"), "{said}");
}

/// The Python frames of `threads.py`, live and in a core, each at its line.
fn check_python(python: &Path) {
    let (Some(cluster), Some(gcore)) = (Cluster::bare(), tool("gcore")) else { return };
    let script = program("threads.py");
    let pid = started(&cluster, &format!("{} {}", python.display(), script.display())).pid;
    let is_asleep = |report: &Value| main_group(report)["frames"].to_string().contains("nanosleep");
    let live = settled(&cluster, &pid.to_string(), is_asleep);
    run(cluster.command(gcore).args(["-o", "core", &pid.to_string()]));
    for report in [live, explain([cluster.path().join(format!("core.{pid}"))])] {
        let main = main_group(&report);
        let frames = main["frames"].as_array().unwrap();
        let own = frames.iter().filter(|frame| frame["file"].as_str() == script.to_str());
        let own: Vec<_> = own.map(|it| (it["function"].clone(), it["line"].clone())).collect();
        let expected = [
            ("größe_大", "innermost"),
            ("batches", "generator"),
            ("__init__", "constructor"),
            ("<module>", "module"),
        ];
        let expected =
            expected.map(|(name, mark)| (name.into(), marked("threads.py", mark).into()));
        assert_eq!(own, expected, "{python:?}: {main:#}");
        let has_gil = !python.ends_with("cpython-3.14t");
        assert_eq!(main["state"].as_str(), has_gil.then_some("holding the GIL"), "{python:?}");
        let position = |text| frames.iter().position(|it| it.to_string().contains(text)).unwrap();
        assert!(position("ffi_call") < position("größe_大"), "{python:?}: {main:#}");
        let mut groups = report["groups"].as_array().unwrap().iter();
        let is_worker = |it: &Value| is_at(it, "threads.py", "worker") && it["state"].is_null();
        assert!(groups.any(is_worker), "{python:?}: {report:#}");
    }
}

#[test]
fn python_frames_are_woven_in_live_and_in_cores() {
    tool("/usr/bin/python3").iter().for_each(|python| check_python(python));
}

#[test]
#[ignore = "needs eight interpreters"]
fn every_supported_python() {
    for version in ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"] {
        tool(&format!("cpython-{version}")).iter().for_each(|python| check_python(python));
    }
}
