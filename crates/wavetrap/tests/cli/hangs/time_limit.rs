//! A job that the scheduler ends leaves its stacks, with no option given.

use super::*;

const WORDS: &str =
    "deadlock: rank 1 waits in MPI_Recv at @tail for rank 2, and 2 for 1, with tag 2";
/// Until all ranks are in their last calls.
const WAIT: &str = "until $WAVETRAP stacks $target 2>&1 | grep -q -e ^deadlock -e '^rank 3 is'; do sleep 0.3; done; sleep 2";

#[test]
fn sigterm_to_run_alone_or_to_every_process() {
    let Some(cluster) = with_job("mpicc", "messages.c", "") else { return };
    for (name, whom) in [("alone", "$!"), ("all", "$(pgrep --session $!)")] {
        let line = format!(
            "setsid $RUN --out {name} mpirun -n 4 ./job tail & target=$!; {WAIT}; kill {whom}; wait $!"
        );
        let said = String::from_utf8(shell(&cluster, &line).stderr).unwrap();
        assert!(said.contains(&with_lines(WORDS, "messages.c")), "{said}");
        assert_cause(&explain([cluster.path().join(name)]), "messages.c", "1-2", WORDS);
    }
}

#[test]
fn scancel_of_a_batch_job() {
    let Some(cluster) = Cluster::slurm() else { return };
    let Some(()) = compile(&cluster, "mpicc", "messages.c", "") else { return };
    // Slurm's own default.
    shell(&cluster, "sed -i s/KillWait=.*/KillWait=30/ slurm.conf; scontrol reconfigure");
    for launch in ["$RUN --out out srun --mpi=pmix", "srun --mpi=pmix $RUN --out out"] {
        let line = format!(
            "rm -rf out; id=$(sbatch --parsable -N 4 --wrap '{launch} ./job tail'); target=\"--job $id\"
            {WAIT}; scancel $id; for _ in $(seq 300); do [ -e out/report.json ] && break; sleep 0.1; done
            while squeue -h | grep -q .; do sleep 0.2; done; sleep 1"
        );
        shell(&cluster, &line);
        assert_cause(&explain([cluster.path().join("out")]), "messages.c", "1-2", WORDS);
    }
}

#[test]
fn a_rank_that_loops_is_named() {
    let Some(cluster) = with_job("mpicc", "messages.c", "") else { return };
    let line = format!("$RUN --out out mpirun -n 4 ./job spins & target=$!; {WAIT}; kill $!; wait");
    shell(&cluster, &line);
    let words = "rank 3 is in kept_outside at @spins, while ranks 0-2 wait in MPI_Barrier";
    assert_cause(&explain([cluster.path().join("out")]), "messages.c", "3", words);
}

#[test]
fn a_job_that_still_prints_leaves_its_stacks_and_blames_no_line() {
    let Some(cluster) = with_job("gcc", "locks.c", "") else { return };
    let job = "while (1) { print STDERR qq(waiting\\n); select undef, undef, undef, 0.1 }";
    shell(&cluster, &format!("$RUN --out out perl -e '{job}' & sleep 6; kill $!; wait"));
    let report = explain([cluster.path().join("out")]);
    assert!(!report["groups"].as_array().unwrap().is_empty(), "{report:#}");
    assert!(causes(&report).iter().all(|it| it["kind"] != "hang"), "{report:#}");
}

#[test]
fn a_job_that_then_ends_well_leaves_nothing() {
    let Some(cluster) = with_job("gcc", "locks.c", "") else { return };
    let job = "trap \"echo saved; exit 0\" TERM; touch ../begun; while :; do sleep 0.1; done";
    let line = format!(
        "mkdir work; cd work; $RUN sh -c '{job}' & until [ -e ../begun ]; do sleep 0.1; done
        sleep 2; kill $!; wait $! && ls -A"
    );
    let output = shell(&cluster, &line);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(output.stdout, b"saved\n");
}
