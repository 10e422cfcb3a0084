//! Cause and consequence, on logs written for the purpose and on those of real runs.

use std::fmt::Write;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use wavetrap_testkit::{root, run};

use crate::support::{Job, causes, explain, explain_text};

fn timeout(rank: u32, sequence: u32, operation: &str) -> String {
    format!(
        "[rank{rank}]:[E1203 10:13:30.100000000 ProcessGroupNCCL.cpp:683] [Rank {rank}] Watchdog caught collective operation timeout: \
         WorkNCCL(SeqNum={sequence}, OpType={operation}, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600003 milliseconds before timing out.\n"
    )
}

fn timeouts(ranks: impl IntoIterator<Item = u32>) -> String {
    ranks.into_iter().map(|rank| timeout(rank, 12, "ALLREDUCE")).collect()
}

fn start(size: u32) -> String {
    (0..size).fold(String::new(), |mut log, rank| {
        writeln!(log, "[rank{rank}]: ready").unwrap();
        log
    })
}

fn traceback(prefix: &str, exception: &str) -> String {
    format!(
        "{prefix}Traceback (most recent call last):\n{prefix}  File \"train.py\", line 9, in step\n{prefix}    work()\n{prefix}{exception}\n"
    )
}

const ILLEGAL: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";

/// Role, kind and ranks of each finding that is no consequence.
fn verdict(log: &str) -> Value {
    let report = Job::with(&[("job.log", log)]).explain();
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["role"] != "consequence");
    findings.map(|finding| json!([finding["role"], finding["kind"], finding["ranks"]])).collect()
}

#[test]
fn the_example_is_one_finding_from_three_files() {
    let report = explain([root().join("examples/failed-job")]);
    let [cause] = causes(&report)[..] else { panic!("{report:#}") };
    assert_eq!([&cause["ranks"], &cause["waiting_ranks"]], ["11", "0-10,12-15"]);
    assert_eq!(
        cause["source"],
        json!({"file": "/src/helpers.cuh", "line": 3, "text": "return p[i];"})
    );
    assert_eq!(cause["units"][0]["lanes"], "5");
    assert_eq!(cause["details"]["past_argument"]["position"], 2);
    assert_eq!(cause["details"]["past_argument"]["offset"], 1 << 30);
}

#[test]
fn rank_2_is_named_in_every_real_run() {
    for (log, kind) in [
        ("torchrun-gloo-hang", "collective_timeout"),
        ("torchrun-gloo-barrier", "collective_timeout"),
        ("torchrun-gloo-kill", "killed"),
        ("torchrun-gloo-raise", "exception"),
        ("hydra-segv", "segfault"),
        ("hydra-assert", "abort"),
        ("hydra-abort", "mpi_abort"),
        ("hydra-badarg", "mpi_abort"),
        ("openmpi-assert", "abort"),
        ("openmpi-exit", "exit_status"),
    ] {
        let log =
            std::fs::read_to_string(root().join(format!("crates/wavetrap/tests/logs/{log}.log")))
                .unwrap();
        assert_eq!(verdict(&log), json!([["cause", kind, "2"]]), "{log}");
    }
}

#[test]
fn one_bad_rank_of_4096_fits_a_screen() {
    let others = || timeouts((0..4096).filter(|rank| *rank != 1717));
    for (bad, headline) in [
        (traceback("[rank1717]: ", ILLEGAL), "rank 1717 accessed an illegal address"),
        (
            timeout(1717, 12, "BROADCAST"),
            "rank 1717 called BROADCAST #12 where 4095 others called ALLREDUCE #12",
        ),
        (timeout(1717, 11, "ALLREDUCE"), "rank 1717 waited in ALLREDUCE #11"),
        (String::new(), "rank 1717 stayed silent"),
    ] {
        let job = Job::with(&[("job.log", &(start(4096) + &others() + &bad))]);
        let text = explain_text([job.path()]);
        assert!(text.starts_with(headline) && text.lines().count() <= 24, "{text}");
        assert!(text.contains("ranks 0-1716,1718-4095 timed out"), "{text}");
    }
}

#[test]
fn silence_counts_only_in_a_whole_log() {
    let unknown = json!([["note", "collective_timeout", null]]);
    let seven = timeouts([0, 1, 2, 3, 5, 6, 7]);
    assert_eq!(verdict(&(start(8) + &seven)), json!([["cause", "collective_timeout", "4"]]));
    assert_eq!(verdict(&seven), unknown);
    assert_eq!(verdict(&(start(8) + &timeouts(0..3))), unknown);
    assert_eq!(verdict(&(start(8) + &timeouts(0..8))), unknown);
    assert_eq!(
        verdict(&(start(8) + "(W pid=1) step [repeated 7x across cluster]\n" + &seven)),
        unknown
    );
}

#[test]
fn a_stack_trace_without_a_prefix_belongs_to_the_rank_before_it() {
    let with_stack = |rank| timeout(rank, 12, "ALLREDUCE") + "#0 step from train.py:9\n";
    let report =
        Job::with(&[("job.log", &(start(4) + &[0, 1, 3].map(with_stack).concat()))]).explain();
    assert_eq!(report["findings"][0]["ranks"], "2");
    assert_eq!(report["findings"][1]["source"]["line"], 9);
}

#[test]
fn counters_show_who_never_entered() {
    let behind = "[rank2]:[E1203 10:13:31.1 P.cpp:1] [PG ID 0 PG GUID 0(default_pg) Rank 2] Received a dump signal due to a collective timeout from  rank 0 and we will try our best to dump the debug info. Last enqueued NCCL work: 11, last completed NCCL work: 11.\n";
    assert_eq!(verdict(&(timeouts([0]) + behind)), json!([["cause", "collective_timeout", "2"]]));
}

#[test]
fn srun_labels_of_torchrun_are_nodes_not_ranks() {
    let log = "1: [rank9]: ready\n1: Memory access fault by GPU node-3 (Agent handle: 0x1) on address 0x7000. Reason: Unknown.\nsrun: error: n2: task 1: Exited with exit code 1\n";
    assert_eq!(verdict(log), json!([["cause", "illegal_address", null]]));
}

#[test]
fn independent_failures_are_two_causes() {
    let log =
        traceback("[rank1]: ", "KeyError: 'x'") + &traceback("[rank5]: ", ILLEGAL) + &timeouts([0]);
    assert_eq!(
        verdict(&log),
        json!([["cause", "illegal_address", "5"], ["cause", "exception", "1"]])
    );
}

#[test]
fn hardware_is_tied_to_its_node() {
    let log =
        "node7:50:60 [0] NCCL INFO comm 0x1 rank 1 nranks 2 cudaDev 0 busId 3b000 - Init COMPLETE\n"
            .to_owned()
            + &traceback("[rank1]: ", "RuntimeError: CUDA error: unspecified launch failure")
            + &timeouts([0]);
    let xid = "[99.5] NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n";
    let report = Job::with(&[("job.log", &log), ("dmesg.node7", xid)]).explain();
    let [cause] = causes(&report)[..] else { panic!("{report:#}") };
    assert_eq!(
        json!([cause["kind"], cause["hardware"], cause["hosts"], cause["ranks"]]),
        json!(["device_lost", true, ["node7"], "1"])
    );
}

#[test]
fn an_old_kernel_message_is_not_this_jobs() {
    let xid = "[Mon Nov  2 10:00:00 2026] NVRM: Xid (PCI:0000:3b:00): 48, pid=1, name=x, DBE\n";
    let report =
        Job::with(&[("job.log", &(start(4) + &timeouts([0, 1, 3]))), ("dmesg", xid)]).explain();
    assert_eq!(causes(&report).iter().map(|cause| &cause["ranks"]).collect::<Vec<_>>(), ["2"]);
}

#[test]
fn limits_and_kills_of_every_batch_system() {
    let limit = "slurmstepd: error: *** JOB 9 ON n1 CANCELLED AT 2026-12-03T10:13:32 DUE TO TIME LIMIT ***\n";
    let oom = "[5.1] Memory cgroup out of memory: Killed process 77 (python) total-vm:9kB, anon-rss:8388608kB, file-rss:0kB\n";
    for (log, kind, ranks) in [
        (limit.to_owned() + &traceback("", "RuntimeError: worker is gone") + "srun: error: n1: tasks 0-3: Killed\n", "time_limit", None),
        ("srun: error: n1: task 2: Segmentation fault\n".to_owned() + limit, "segfault", Some("2")),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=9.0.\nsrun: error: n1: task 3: Out Of Memory\n".into(), "out_of_memory", Some("3")),
        (oom.to_owned() + "mpirun noticed that process rank 5 with PID 77 on node n1 exited on signal 9 (Killed).\n", "out_of_memory", Some("5")),
        ("=>> PBS: job killed: walltime 602 exceeded limit 600\nTerminated\n".into(), "time_limit", None),
        ("=>> PBS: job killed: mem 9kb exceeded limit 8kb\n".into(), "out_of_memory", None),
        ("x4.site: rank 7 died from signal 11 and dumped core\nx4.site: rank 1 died from signal 15\n".into(), "segfault", Some("7")),
        ("60.1s: job.exception type=timeout severity=0 resource allocation expired\n".into(), "time_limit", None),
        ("1.0s: flux-shell[0]: FATAL: doom: rank 3 on host n2 exited and exit-timeout=30s has expired\nflux-job: task(s) Segmentation fault\n".into(), "segfault", Some("3")),
        ("srun: error: Node failure on n4\n".to_owned() + &traceback("[rank0]: ", "OSError: gone"), "node_failure", None),
        ("2: forrtl: severe (174): SIGSEGV, segmentation fault occurred\n0: forrtl: error (78): process killed (SIGTERM)\n".into(), "segfault", Some("2")),
        ("[n1:01234] *** An error occurred in MPI_Send\n[n1:01234] *** reported by process [123,6]\n[n1:01234] *** MPI_ERR_RANK: invalid rank\n".into(), "mpi_abort", Some("6")),
        (traceback("[rank3]: ", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 3 has 1 GiB free"), "out_of_memory", Some("3")),
    ] {
        assert_eq!(verdict(&log), json!([["cause", kind, ranks]]), "{log}");
    }
}

#[test]
fn an_hccl_timeout_blames_no_neighbour() {
    let log = "[rank8]: EI0002: [PID: 7277] 2026-11-28-11:59:30.645.648 The wait execution of the Notify register times out. Reason: The Notify register has not received the Notify record from remote rank [0].base information: [tag[AllReduce_group_0]]\n";
    let raised =
        traceback("[rank8]: ", "RuntimeError: OPS function error: HcclAllreduce, error code is 6");
    for log in [log.to_owned(), raised + log] {
        assert_eq!(verdict(&log), json!([["note", "collective_timeout", null]]));
    }
}

#[test]
fn a_healthy_log_has_no_failure() {
    let log = "timeout=600 error_file=None\nstep 1: relative error 1e-3, 0 page faults, signal handlers installed\n\
        WARNING: request timeout, retrying\nno Segmentation fault was seen\nCUDA error: no error (cudaSuccess)\n\
        amdgpu 0000:1b:00.0: amdgpu: 0 uncorrectable hardware errors detected\nKernel Name: _Z1kv\n"
        .to_owned()
        + &traceback("", "ConnectionError: flaky")
        + "step 2 loss 0.4\nException ignored in: <function f>\n"
        + &traceback("", "AttributeError: gone");
    let job = Job::with(&[("job.log", &log)]);
    assert!(
        explain_text([job.path().as_os_str(), "--check".as_ref()]).starts_with("no failure found")
    );
    assert!(causes(&job.explain()).is_empty());
}

#[test]
fn a_chained_exception_is_blamed_at_its_origin() {
    let log = traceback("", "KeyError: 'a'").replace("line 9", "line 4")
        + "\nThe above exception was the direct cause of the following exception:\n\n"
        + &traceback("", "RuntimeError: step failed");
    let report = Job::with(&[("job.log", &log)]).explain();
    let [cause] = causes(&report)[..] else { panic!("{report:#}") };
    assert_eq!(json!([cause["detail"], cause["source"]["line"]]), json!(["KeyError", 4]));
}

#[test]
fn a_signature_is_the_same_on_another_rank_and_run() {
    let signature = |prefix, line: &str| {
        let log = traceback(prefix, "IndexError: index 7 is out of bounds").replace("line 9", line);
        Job::with(&[("job.log", &log)]).explain()["findings"][0]["signature"].clone()
    };
    assert_eq!(signature("[rank1]: ", "line 9"), signature("40: ", "line 9"));
    assert_ne!(signature("", "line 9"), signature("", "line 10"));
    // Users store signatures, so this may change only with the version before the dash.
    assert_eq!(signature("", "line 9"), "1-e16892d8d2");
}

#[test]
fn a_mismatch_needs_no_majority() {
    let log = start(2) + &timeout(0, 12, "ALLREDUCE") + &timeout(1, 12, "BROADCAST");
    assert_eq!(verdict(&log), json!([["cause", "collective_mismatch", "0-1"]]));
}

#[test]
fn a_librarys_error_names_the_rank_that_asserted() {
    let log = "a.cu:25: k: block: [0,0,0], thread: [1,0,0] Assertion `t >= 0` failed.\n".to_owned()
        + &traceback("[rank2]: ", "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when");
    assert_eq!(verdict(&log), json!([["cause", "device_assert", "2"]]));
}

#[test]
fn an_old_evidence_folder_does_not_outrank_a_later_jobs_log() {
    let job = Job::with(&[]);
    let stored = root().join("crates/wavetrap/tests/run-v1/crash");
    run(Command::new("cp").arg("-r").arg(stored).arg(job.path().join("wavetrap-7")));
    let kind_with = |log: String| {
        let file = std::fs::File::open(job.write("slurm-8.out", log.as_bytes())).unwrap();
        file.set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
        let named = explain(["wavetrap-7", "slurm-8.out"].map(|name| job.path().join(name)));
        let kinds = [job.explain(), named].map(|report| report["findings"][0]["kind"].clone());
        assert_eq!(kinds[0], kinds[1]);
        kinds[0].clone()
    };
    let raised = traceback("[rank0]: ", "KeyError: 'x'");
    assert_eq!(kind_with(raised.clone()), "exception");
    assert_eq!(kind_with("step 1\n".to_owned()), "segfault");
    let own_job = traceback("[rank0]: ", "BrokenPipeError: 32") + "wavetrap explain wavetrap-7\n";
    assert_eq!(kind_with(own_job), "segfault");
}

#[test]
fn why_names_each_rule_with_its_lines() {
    let job =
        Job::with(&[("job.log", &(traceback("[rank1]: ", "KeyError: 'x'") + &timeouts([0])))]);
    let text = explain_text([job.path().as_os_str(), "--why".as_ref()]);
    let edge = text.lines().find(|line| line.contains("wait-for-failure: ")).expect(&text);
    assert!(edge.contains("job.log:4, ") && edge.ends_with("job.log:5)"), "{text}");
}

#[test]
fn text_that_is_no_log_gives_no_reason() {
    let job = Job::with(&[
        ("job.log", "Aborted (core dumped)\n"),
        ("notes.txt", "the mesh is invalid\nso\n"),
    ]);
    let report = job.explain();
    assert_eq!(report["findings"][0]["signal"], "SIGABRT");
    assert!(!report.to_string().contains("mesh"), "{report}");
}

#[test]
fn a_snapshot_that_found_no_process_hides_no_earlier_one() {
    let job = Job::with(&[]);
    let stored = wavetrap_testkit::root().join("crates/wavetrap/tests/run-v1/hang/.");
    wavetrap_testkit::run(std::process::Command::new("cp").arg("-r").arg(stored).arg(job.path()));
    let before = job.explain();
    job.write("snapshots/99/occasion.json", b"{}");
    assert_eq!(before["findings"][0]["role"], "cause");
    assert_eq!(job.explain()["findings"], before["findings"]);
}
