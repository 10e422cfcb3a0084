//! Real jobs, with `run` around their launcher and inside it.

use wavetrap_testkit::{Cluster, tool};

use super::*;
use crate::live::{NAPPING, build};

const MPIRUN: &str = "mpirun -n 3";
const SRUN: &str = "srun -N 3 -n 3 --mpi=pmix --kill-on-bad-exit";

/// `launch` starts three ranks, and has `{}` for the options of `run`.
fn every_failure(cluster: Option<Cluster>, launch: &str, host: Option<&str>) {
    let Some(cluster) = cluster.filter(|it| build(it, "mpicc", "failing").is_some()) else {
        return;
    };
    let Some(python) = tool("/usr/bin/python3") else { return };
    let start = |options: &str, command: &str| {
        std::fs::remove_dir_all(cluster.path().join("out")).ok();
        let napping = NAPPING.replace("./nap", "$PWD/nap");
        shell(
            cluster.command("sh"),
            &format!("{napping} {} {command}", launch.replace("{}", options)),
        )
    };
    let python = format!("{} -m mpi4py {}", python.display(), program("failing.py").display());
    for (kind, options, command, file) in [
        ("segfault", "", "./failing segfault", "failing.c"),
        ("abort", "", "./failing abort", "failing.c"),
        ("mpi_abort", "", "./failing mpi_abort", "failing.c"),
        ("exit_status", "", "./failing exit_status", "failing.c"),
        ("exception", "", &python, "failing.py"),
        ("hang", "--hang-after 1.5 --kill-on-hang", "./failing hang", "failing.c"),
    ] {
        let output = start(options, command);
        let cause = cause(cluster.path(), &output);
        assert_at(&cause, kind, file, kind);
        assert_eq!(cause["ranks"], "2", "{cause:#}");
        assert!(host.is_none_or(|host| cause["hosts"][0] == host), "{cause:#}");
        assert!(!output.status.success());
        let words = format!("{} {}", cause["summary"], cause["notes"]);
        assert_eq!(words.contains("no such mesh"), kind == "exit_status", "{words}");
        if kind == "hang" {
            assert_eq!((output.status.code(), &cause["waiting_ranks"]), (Some(124), &"0-1".into()));
        }
    }
    let output = start("", "./failing not");
    assert!(output.status.success() && !text(&output.stderr).contains("wavetrap"), "{output:?}");
    assert!(!cluster.path().join("out").exists());
}

#[test]
fn around_mpirun() {
    every_failure(Cluster::bare(), &format!("$RUN {{}} -- {MPIRUN}"), None);
}

#[test]
fn inside_mpirun() {
    every_failure(Cluster::bare(), &format!("{MPIRUN} $RUN {{}} --"), None);
}

#[test]
fn around_srun() {
    every_failure(Cluster::slurm(), &format!("$RUN {{}} -- {SRUN}"), Some("n3"));
}

#[test]
fn inside_srun() {
    every_failure(Cluster::slurm(), &format!("{SRUN} $RUN {{}} --"), Some("n3"));
}

#[test]
fn around_mpirun_with_nodes_that_ssh_reaches() {
    let Some(cluster) = Cluster::bare().filter(|it| build(it, "mpicc", "failing").is_some()) else {
        return;
    };
    // As ssh does, it starts the daemon with none of our variables.
    let ssh = r#"printf '#!/bin/sh\nshift; exec unshare -u env -i PATH=$PATH HOME=$HOME sh -c "hostname faraway; $*"\n' >agent"#;
    let options = "--mca plm_rsh_agent $PWD/agent --mca btl self,vader -H faraway:3";
    let line = format!("{ssh}; chmod +x agent; $RUN {MPIRUN} {options} ./failing segfault");
    let cause = cause(cluster.path(), &shell(cluster.command("sh"), &line));
    assert_at(&cause, "segfault", "failing.c", "segfault");
    assert!(cluster.path().join("out/crashes").is_dir());
}

#[test]
fn a_rank_that_raised_and_waits_to_finalize_is_found_by_the_stacks() {
    let (Some(cluster), Some(python)) = (Cluster::bare(), tool("/usr/bin/python3")) else { return };
    let Some(()) = build(&cluster, "mpicc", "failing") else { return };
    let job =
        format!("{MPIRUN} {NAPPING} {} {}", python.display(), program("failing.py").display());
    let output =
        shell(cluster.command("sh"), &format!("$RUN --hang-after 1.5 --kill-on-hang {job}"));
    let cause = cause(cluster.path(), &output);
    assert_at(&cause, "exception", "failing.py", "exception");
    assert_eq!([&cause["ranks"], &cause["waiting_ranks"]], ["2", "0-1"]);
}

#[test]
fn a_rank_that_leaves_without_finalizing_has_its_line() {
    let Some(cluster) = Cluster::bare() else { return };
    let Some(()) = build(&cluster, "mpicc", "failing") else { return };
    let start = |launch: String| {
        shell(cluster.command("sh"), &format!("rm -rf out; {launch} ./failing unfinished"))
    };
    let around = cause(cluster.path(), &start(format!("$RUN {MPIRUN}")));
    // On a busy machine, mpirun kills the `run` inside it before that has given its verdict.
    start(format!("{MPIRUN} $RUN"));
    let inside = causes(&explain([cluster.path().join("out")]))[0].clone();
    for cause in [around, inside] {
        assert_at(&cause, "exit_status", "failing.c", "unfinished");
        assert_eq!(cause["summary"], "rank 2 exited without calling MPI_Finalize in fail");
    }
}

#[test]
fn a_call_that_mpi_refuses_and_an_abort_with_status_0_have_their_lines() {
    let Some(cluster) = Cluster::bare() else { return };
    let Some(()) = build(&cluster, "mpicc", "failing") else { return };
    for way in ["bad_call", "quiet_abort"] {
        let line = format!("rm -rf out; $RUN {MPIRUN} ./failing {way}");
        let output = shell(cluster.command("sh"), &line);
        let cause = cause(cluster.path(), &output);
        assert_at(&cause, "mpi_abort", "failing.c", way);
        let words = format!("{} {}", cause["summary"], cause["notes"]);
        assert_eq!(words.contains("MPI_Send"), way == "bad_call", "{words}");
        assert!(!text(&output.stderr).contains("to see the caller"), "{output:?}");
    }
}

#[test]
fn a_task_that_is_ended_after_the_verdict_does_not_change_it() {
    let job = Job::with(&[]);
    let late = "until [ -e out/.scratch/verdict-given ]; do sleep 0.05; done; kill $$";
    let line = format!(
        "export SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2; \
         SLURM_PROCID=0 $RUN sh -c '{late}' & SLURM_PROCID=1 $RUN sh -c 'exit 3'; wait"
    );
    let cause = cause(job.path(), &within(&job, &line));
    assert_eq!(cause["summary"], "rank 1 ended with exit status 3");
}

#[test]
fn a_silent_loop_of_collectives_is_no_hang() {
    let Some(cluster) = Cluster::bare() else { return };
    let Some(()) = build(&cluster, "mpicc", "iterating") else { return };
    let line = format!("$RUN --hang-after 1.5 --kill-on-hang {MPIRUN} {NAPPING} ./iterating");
    let output = shell(cluster.command("sh"), &line);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn where_second_threads_wait_the_odd_ranks_second_thread_is_shown() {
    let (Some(cluster), Some(python)) = (Cluster::bare(), tool("/usr/bin/python3")) else { return };
    let Some(()) = build(&cluster, "mpicc", "failing") else { return };
    let job = format!("{NAPPING} {} {}", python.display(), program("threaded.py").display());
    let line = format!("$RUN --hang-after 1.5 --kill-on-hang {MPIRUN} {job}");
    let cause = cause(cluster.path(), &shell(cluster.command("sh"), &line));
    assert_at(&cause, "hang", "threaded.py", "hang");
    assert_eq!([&cause["ranks"], &cause["waiting_ranks"]], ["1", "0,2"]);
}

#[test]
fn ranks_that_poll_and_sleep_in_turn_stand_still() {
    let Some(cluster) = Cluster::bare() else { return };
    let Some(()) = build(&cluster, "mpicc", "polling") else { return };
    let line = format!("$RUN --hang-after 4 --kill-on-hang {MPIRUN} ./polling");
    let cause = cause(cluster.path(), &shell(cluster.command("sh"), &line));
    assert_at(&cause, "hang", "polling.c", "hang");
    assert_eq!([&cause["ranks"], &cause["waiting_ranks"]], ["1", "0,2"]);
}

#[test]
fn one_rank_that_prints_keeps_a_job_from_being_called_hung() {
    let Some(cluster) = Cluster::bare().filter(|_| tool("mpirun").is_some()) else { return };
    let ranks =
        "[ $PMIX_RANK = 1 ] || exec sleep 3; for i in $(seq 30); do echo $i; sleep 0.1; done";
    let line = format!("{MPIRUN} $RUN --hang-after 1.5 --kill-on-hang -- sh -c '{ranks}'");
    let output = shell(cluster.command("sh"), &line);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
