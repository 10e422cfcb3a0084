//! Open MPI and MPICH, from C, Fortran and Python.

use serde_json::json;
use wavetrap_testkit::{Browser, eventually};

use super::*;
use crate::live::{NAPPING, report, settled};

const SOURCE: &str = "messages.c";

/// Each way to hang, the ranks to blame, and the headline.
#[rustfmt::skip]
const HANGS: &[(&str, &str, &str)] = &[
    ("receives", "0-2", "deadlock: rank 0 waits in MPI_Recv at @receives for rank 1, 1 for 2, and 2 for 0, with tag 11"),
    ("halo", "1-2", "deadlock: rank 1 sent tag 29, but rank 2 waits in MPI_Waitall at @halo_wait for tag 20"),
    ("split", "1,3", "deadlock: rank 1 waits in MPI_Recv at @split for rank 3, and 3 for 1, with tag 9"),
    ("counts", "1", "rank 1 called MPI_Allreduce with 0 MPI_INT at @counts, where ranks 0,2-3 called MPI_Allreduce with 6 MPI_INT at @counts"),
    ("wildcards", "0-3", "deadlock: ranks 0-3 wait in MPI_Recv, and none of the ranks that they wait for can go on"),
    ("persistent", "0-1", "deadlock: rank 0 waits in MPI_Wait at @persistent for rank 1, and 1 for 0, with tag 12"),
    ("late_tag", "0-1", "deadlock: rank 0 sent tag 71 at @late_tag, but rank 1 waits in MPI_Recv at @usual_tag for tag 17"),
    ("one_more", "0-1", "deadlock: rank 0 waits in MPI_Barrier at @after_two for rank 1, and rank 1 in MPI_Recv at @one_more for rank 0"),
    ("one_too_many", "0-1", "deadlock: rank 0 waits in MPI_Ssend at @one_too_many for rank 1, and rank 1 in MPI_Barrier at @after_two for rank 0"),
    ("tail", "1-2", "deadlock: rank 1 waits in MPI_Recv at @tail for rank 2, and 2 for 1, with tag 2"),
    ("sends", "0-3", "deadlock: rank 0 waits in MPI_Ssend at @sends for rank 1, 1 for 2, 2 for 3, and 3 for 0, with tag 0"),
    ("large_sends", "0-1", "deadlock: rank 0 waits in MPI_Send at @large_sends for rank 1, and 1 for 0, with tag 3"),
    ("probes", "2-3", "deadlock: rank 2 waits in MPI_Probe at @probes for rank 3, and 3 for 2, with tag 4"),
    ("itself", "1", "deadlock: rank 1 waits in MPI_Recv at @itself for itself, with tag 0"),
    ("either", "0-3", "deadlock: ranks 0-3 wait in MPI_Waitany, and none of the ranks that they wait for can go on"),
    ("grid", "0,2", "deadlock: rank 0 waits in MPI_Recv at @grid for rank 2, and 2 for 0, with tag 8"),
    ("behind_barrier", "1-2", "deadlock: rank 1 waits in MPI_Recv at @behind_barrier for rank 2, and rank 2 in MPI_Barrier at @after_two for rank 1"),
    ("wrong_tag", "2-3", "deadlock: rank 2 sent tag 18 at @wrong_tag, but rank 3 waits in MPI_Recv at @wanted_tag for tag 81"),
    ("wrong_communicator", "0-1", "deadlock: rank 1 sent at @wrong_communicator on the communicator from MPI_Comm_dup at @copy, but rank 0 waits in MPI_Recv at @wanted_communicator on MPI_COMM_WORLD"),
    ("calls", "2", "rank 2 called MPI_Barrier at @calls, where ranks 0-1,3 called MPI_Allreduce at @usual_call"),
    ("roots", "3", "rank 3 called MPI_Bcast with root 3 at @roots, where ranks 0-2 called MPI_Bcast with root 0 at @roots"),
    ("crossed", "0-1", "deadlock: rank 0 waits in MPI_Barrier at @crossed for rank 1, and 1 for 0"),
    ("unsent", "0,3", "deadlock: rank 3 waits in MPI_Recv at @unsent for a message of tag 14 that nobody sends: rank 0 is already in MPI_Finalize"),
    ("unreceived", "0,2", "deadlock: rank 0 waits in MPI_Ssend at @unreceived with a message of tag 15 that nobody receives: rank 2 is already in MPI_Finalize"),
    ("skipped", "2", "deadlock: rank 2 is in MPI_Finalize without having called MPI_Allreduce, while ranks 0-1,3 wait in MPI_Allreduce at @skipped"),
    ("skipped_request", "1", "deadlock: rank 1 is in MPI_Finalize without having called MPI_Ibarrier, while ranks 0,2-3 wait in MPI_Wait at @skipped_request"),
    ("asleep", "1", "rank 1 is in kept_outside at @asleep, while ranks 0,2-3 wait in MPI_Barrier"),
    ("wildcard_asleep", "2", "rank 2 is in kept_outside at @wildcard_asleep, while ranks 1,3 wait in MPI_Barrier and rank 0 in MPI_Recv"),
];
const HEALTHY: &[&str] = &[
    "chain",
    "ring",
    "tags_out_of_order",
    "wildcard",
    "either",
    "second_thread",
    "overlapped",
    "halves",
    "contended",
    "straggler",
    "many_threads",
    "empty_types",
    "last_two",
];

fn hangs_get_their_causes(mpi: &str, hangs: &[(&str, &str, &str)]) {
    let Some(cluster) = with_job(&format!("mpicc.{mpi}"), SOURCE, "-O1") else { return };
    in_threes(hangs, |(way, ranks, words)| {
        let report = hung(&cluster, way, WATCH, &format!("mpirun.{mpi} -n 4 ./job {way}"));
        assert_cause(&report, SOURCE, ranks, words);
    });
}

#[test]
fn open_mpis_hangs_get_their_causes() {
    hangs_get_their_causes("openmpi", HANGS);
}

#[test]
fn a_wait_in_an_openmp_thread_is_its_ranks() {
    let Some(cluster) = with_job("mpicc.openmpi", "threads.c", "-fopenmp") else { return };
    let hangs = [
        (
            "shared",
            "1",
            "deadlock: rank 1 waits in MPI_Wait at @shared for a request that another thread also waited for, which MPI does not allow",
        ),
        (
            "worker",
            "0-1",
            "deadlock: rank 1 waits in MPI_Recv at @worker for a message of tag 4 that nobody sends: rank 0 is already in MPI_Finalize",
        ),
    ];
    in_threes(&hangs, |(way, ranks, words)| {
        let report = hung(&cluster, way, WATCH, &format!("mpirun.openmpi -n 2 ./job {way}"));
        assert_cause(&report, "threads.c", ranks, words);
    });
}

#[test]
fn a_hang_of_each_sort_gets_its_cause_on_mpich() {
    let words =
        "deadlock: rank 0 waits in MPI_Recv at @large_counts for rank 1, and 1 for 0, with tag 7";
    hangs_get_their_causes("mpich", &[&HANGS[..7], &[("large_counts", "0-1", words)]].concat());
}

#[test]
#[ignore = "the same programs again"]
fn the_rest_do_on_mpich() {
    hangs_get_their_causes("mpich", &HANGS[7..]);
}

fn healthy_jobs_are_spared(mpi: &str) {
    let Some(cluster) = with_job(&format!("mpicc.{mpi}"), "alike.c", "-O1") else { return };
    in_threes(HEALTHY, |way| {
        let line = format!("$RUN --out {way} {WATCH} mpirun.{mpi} -n 4 ./job {way}");
        let output = shell(&cluster, &line);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !cluster.path().join(way).exists(), "{way}: {said}");
        // The rank that computes may be named, as perhaps only slow.
        assert!(said.is_empty() || said.contains("may only be slow"), "{way}: {said}");
        assert!(!said.contains("deadlock") && !said.contains(" called "), "{way}: {said}");
    });
}

#[test]
fn healthy_jobs_are_spared_on_open_mpi() {
    healthy_jobs_are_spared("openmpi");
}

#[test]
#[ignore = "the same programs again"]
fn healthy_jobs_are_spared_on_mpich() {
    healthy_jobs_are_spared("mpich");
}

#[test]
fn fortran_and_python_have_their_own_lines() {
    in_threes(
        &[("openmpi", "mpi"), ("openmpi", "mpi_f08"), ("mpich", "mpi_f08")],
        |(mpi, module)| {
            let (compiler, option) = (format!("mpif90.{mpi}"), format!("-DBINDING={module}"));
            let Some(cluster) = with_job(&compiler, "messages.F90", &option) else { return };
            let report = hung(&cluster, "out", WATCH, &format!("mpirun.{mpi} -n 4 ./job"));
            let words = "deadlock: rank 1 waits in MPI_Recv at @receives for rank 2, and 2 for 1, with tag 13";
            assert_cause(&report, "messages.F90", "1-2", words);
        },
    );
    let Some(cluster) = with_job("mpicc", SOURCE, "") else { return };
    let job = format!("mpirun -n 4 /usr/bin/python3 {}", program("hangs/messages.py").display());
    #[rustfmt::skip]
    let hangs = [
        ("receives", "2-3", "deadlock: rank 2 waits in MPI_Mprobe at @receives for rank 3, and 3 for 2, with tag 6"),
        ("wrong_tag", "0-1", "deadlock: rank 1 sent tag 3, but rank 0 waits in MPI_Wait at @wanted_tag for tag 4"),
    ];
    in_threes(&hangs, |(way, ranks, words)| {
        let report = hung(&cluster, way, WATCH, &format!("{job} {way}"));
        assert_cause(&report, "messages.py", ranks, words);
    });
}

#[test]
fn a_wait_is_followed_into_a_ranks_child() {
    let Some(cluster) = with_job("mpicc", SOURCE, "") else { return };
    let report = hung(&cluster, "out", WATCH, "mpirun -n 4 ./job child");
    let cause = causes(&report)[0];
    assert_eq!(cause["source"]["line"], marked("hangs/messages.c", "child"), "{cause:#}");
    assert_eq!([&cause["ranks"], &cause["waiting_ranks"]], ["2", "0-1,3"]);
}

#[test]
fn the_cycle_is_in_the_json_the_graph_and_the_page() {
    let Some(cluster) = with_job("mpicc", SOURCE, "") else { return };
    let report = hung(&cluster, "out", WATCH, "mpirun -n 4 ./job receives");
    let cause = causes(&report)[0];
    let ends = |edge: &Value| json!([edge["ranks"], edge["call"], edge["for"], edge["tag"]]);
    let edges: Vec<Value> = cause["waits"].as_array().unwrap().iter().map(ends).collect();
    let receive = |from: &str, to: &str| json!([from, "MPI_Recv", to, 11]);
    let behind = json!(["3", "MPI_Barrier", "0-2", null]);
    assert_eq!(edges, [receive("0", "1"), receive("1", "2"), receive("2", "0"), behind]);
    assert_eq!([&cause["kind"], &cause["waiting_ranks"]], ["deadlock", "3"]);

    let line = "$WAVETRAP explain out --dot graph.dot >/dev/null && dot -Tsvg graph.dot";
    let picture = String::from_utf8(shell(&cluster, line).stdout).unwrap();
    assert_eq!(picture.matches("MPI_Recv, tag 11").count(), 3, "{picture}");
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&cluster.path().join("out/report.html"));
    let labels = browser.texts("figure.waits li").join("|");
    assert!(["rank 0", "rank 2", "tag 11"].iter().all(|it| labels.contains(it)), "{labels}");
    browser.assert_quiet();
}

#[test]
fn a_prepared_job_is_read_by_stacks_by_the_prompt_and_in_its_cores() {
    let Some(cluster) = with_job("mpicc", SOURCE, "").filter(|_| tool("gcore").is_some()) else {
        return;
    };
    let job = cluster.launch(&format!("{NAPPING} {WAVETRAP} run mpirun -n 4 ./job wrong_tag"));
    let is_found = |it: &Value| causes(it).first().is_some_and(|it| it["kind"] == "deadlock");
    let live = settled(&cluster, &job.pid.to_string(), is_found);
    let (_, ranks, words) = HANGS.iter().find(|it| it.0 == "wrong_tag").unwrap();
    assert_cause(&live, SOURCE, ranks, words);

    let queues = |target: &str| {
        let output = shell(&cluster, &format!("$WAVETRAP {target} --batch --ex 'info queues'"));
        let said = String::from_utf8(output.stdout).unwrap();
        let rows = said.split_whitespace().collect::<Vec<_>>().join(" ");
        for row in
            ["3 waits in MPI_Recv to receive 2 81", "2 has sent 1 that nobody has asked for 3 18"]
        {
            assert!(rows.contains(row), "{said}{}", String::from_utf8_lossy(&output.stderr));
        }
    };
    queues(&format!("debug --ex 'attach $a {}'", job.pid));
    let ranks_pids = format!("$(pgrep -P $(pgrep -d, -P {}))", job.pid);
    let dump = "echo 0x23 >/proc/$pid/coredump_filter; gcore -o cores/core $pid";
    shell(&cluster, &format!("mkdir cores; for pid in {ranks_pids}; do {dump}; done"));
    assert_cause(&explain([cluster.path().join("cores")]), SOURCE, ranks, words);
    queues("debug cores");
}

#[test]
fn without_peers_a_barrier_is_not_blamed_while_others_receive() {
    let Some(cluster) = with_job("mpicc", SOURCE, "") else { return };
    let job = cluster.launch(&format!("{NAPPING} mpirun -n 4 ./job receives"));
    let words =
        "ranks 0-2 wait in MPI_Recv at @receives, while rank 3 waits in MPI_Barrier at @after_ring";
    let is_there = |it: &Value| it["findings"][0]["summary"] == with_lines(words, SOURCE);
    assert_cause(&settled(&cluster, &job.pid.to_string(), is_there), SOURCE, "0-2", words);
}

#[test]
fn a_straggler_is_no_hang() {
    let Some(cluster) = with_job("mpicc", "alike.c", "-DSTEPS=3000") else { return };
    let job = cluster.launch(&format!("{NAPPING} {WAVETRAP} run mpirun -n 4 ./job straggler"));
    eventually(|| {
        let report = report(&cluster, &format!("{} --samples 8 --interval 0.23", job.pid));
        let (first, is_cause) = (&report["findings"][0], !causes(&report).is_empty());
        let words = first["summary"].as_str().unwrap_or_default();
        let is_told = words.starts_with("the job advances, but ranks 0-2 wait ")
            && words.contains("% of the time for rank 3, which is slow in work at alike.c");
        if is_told && !is_cause { Ok(()) } else { Err(format!("{first:#}")) }
    });
}
