//! Ways in which jobs fail, and ways in which healthy ones only seem to.

use crate::support::{Job, causes, explain_text};

/// `kind: summary` of each cause.
fn told(log: &str) -> Vec<String> {
    let report = Job::with(&[("job.log", log)]).explain();
    let text = |value: &serde_json::Value| value.as_str().unwrap_or("-").to_owned();
    let row = |it: &&serde_json::Value| format!("{}: {}", text(&it["kind"]), text(&it["summary"]));
    causes(&report).iter().map(row).collect()
}

fn assert_told(cases: &[(&str, &str)]) {
    let results = cases.iter().map(|(log, cause)| (cause, told(log)));
    let wrong: Vec<_> = results.filter(|(cause, told)| *told != [**cause]).collect();
    assert!(wrong.is_empty(), "expected, and told: {wrong:#?}");
}

fn raised(prefix: &str, exception: &str) -> String {
    let lines =
        ["Traceback (most recent call last):", "  File \"a.py\", line 9, in <module>", exception];
    lines.map(|line| format!("{prefix}{line}\n")).concat()
}

const TIMEOUT: &str = "[rank0]:[E1203 10:13:30.1 P.cpp:6] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600) ran for 603 milliseconds before timing out.\n";
const LOST_PEER: &str = "Abort(15) on node 3 (rank 3 in comm 0): Fatal error in PMPI_Bcast: Other MPI error, error stack:\nPMPI_Bcast(41)....: MPI_Bcast(buf=0x10, count=4) failed\nMPIDI_progress(59): OFI poll failed (Connection reset by peer)\n";

#[test]
fn a_fatal_mpi_error_is_no_call_of_mpi_abort() {
    assert_told(&[
        (
            "Rank 12 [Tue Mar  3 10:00:00 2026] [c0] Fatal error in PMPI_Wait: Message truncated, error stack:\n",
            "mpi_abort: rank 12 had a fatal MPI error: Message truncated, in PMPI_Wait",
        ),
        (
            "Fatal error in MPI_Send: Invalid tag, error stack:\n",
            "mpi_abort: a process had a fatal MPI error: Invalid tag, in MPI_Send",
        ),
        (
            "[n1:00000] *** An error occurred in MPI_Recv\n[n1:00000] *** reported by process [9,5]\n",
            "mpi_abort: rank 5 had a fatal MPI error in MPI_Recv",
        ),
        (
            "*** The MPI_Wait() function was called after MPI_FINALIZE was invoked.\n",
            "mpi_abort: a process had a fatal MPI error: The MPI_Wait() function was called after MPI_FINALIZE",
        ),
        (
            "MPI_ABORT was invoked on rank 3 in communicator ROWS\n  Proc: [[47,1],7]\n",
            "mpi_abort: rank 7 aborted the MPI job",
        ),
    ]);
    let text = explain_text([Job::with(&[("job.log", LOST_PEER)]).path()]);
    for part in
        ["reason: OFI poll failed", "call was MPI_Bcast(buf=0x10, count=4)", "usually follows"]
    {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_answer_to_another_processs_end_is_no_cause() {
    let engine = raised("(Engine pid=30) ", "KeyError: 'a'")
        + &raised("(Server pid=1) ", "RuntimeError: Engine failed. See root cause above.");
    let petsc = "[6]PETSC ERROR: Caught signal number 8 FPE\n[6]PETSC ERROR: ---- Error Message ----\nMPI_ABORT was invoked on rank 6 in communicator MPI_COMM_WORLD\n[2]PETSC ERROR: Caught signal number 15 Terminate\n";
    let table = "Failures:\n  host      : n\n  rank      : 0 (local_rank: 0)\n  exitcode  : -9 (pid: 10)\nRoot Cause (first observed failure):\n  host      : n\n  rank      : 1 (local_rank: 1)\n  exitcode  : 1 (pid: 11)\n";
    let step = "slurmstepd: error: *** STEP 9.0 ON n1 CANCELLED AT 2026-12-03T10:13:32 ***\n";
    assert_told(&[
        (
            &format!("{LOST_PEER}srun: error: n2: task 9: Killed\n"),
            "killed: rank 9 was killed by SIGKILL",
        ),
        (&engine, "exception: Engine raised KeyError: 'a'"),
        (
            &(raised("[rank1]: ", "BrokenPipeError: 32") + &raised("[rank2]: ", "KeyError: 'a'")),
            "exception: rank 2 raised KeyError: 'a'",
        ),
        (&raised("", "BrokenPipeError: 32"), "exception: a process raised BrokenPipeError: 32"),
        (petsc, "arithmetic: rank 6 hit an arithmetic exception"),
        (table, "exit_status: rank 1 ended with exit status 1"),
        (
            &format!("{step}srun: error: n2: task 5: Exited with exit code 3\n"),
            "exit_status: rank 5 ended with exit status 3",
        ),
        (
            &format!(
                "{step}{}srun: error: n2: task 5: Exited with exit code 1\n",
                step.replace("STEP", "JOB")
            ),
            "killed: the job was cancelled in Slurm",
        ),
    ]);
    for after in [raised("", "BrokenPipeError: 32"), "Fatal Python error: Aborted\n".to_owned()] {
        assert_eq!(told(&format!("{TIMEOUT}{after}")), [""; 0], "{after}");
    }
}

#[test]
fn a_crash_that_only_the_kernel_logged_may_be_another_programs() {
    let crash = "[9.5] sshd[77]: segfault at 0 ip 4011 sp 7ffc error 4 in sshd[400000+1000]\n";
    let count = |log| causes(&Job::with(&[("dmesg", crash), ("job.log", log)]).explain()).len();
    assert_eq!(count(TIMEOUT), 0);
    assert_eq!(count("step 1\n"), 1);
    assert_eq!(count("srun: error: n1: task 2: Segmentation fault\n"), 1);
}

#[test]
fn tracebacks_of_every_shape() {
    let boxed =
        |rows: &[&str]| rows.iter().map(|row| format!("│ {row:76} │\n")).collect::<String>();
    let rich = format!("╭{:─^78}╮\n", " Traceback (most recent call last) ")
        + &boxed(&[
            "/a/main.py:8 in <module>",
            "",
            "❱ 8 │ load()",
            "/a/very/lo",
            "ng.py:40 in",
            "load",
            "",
        ])
        + &format!("╰{:─^78}╯\nKeyError: 'a'\n", "");
    let group = "  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\", line 9, in <module>\n  | ExceptionGroup: errors (1 sub-exception)\n".to_owned()
        + &raised("    | ", "KeyError: 'a'");
    let spawned = raised("", "torch.multiprocessing.spawn.ProcessRaisedException: ")
        + "-- Process 2 terminated with the following error:\n"
        + &raised("", "KeyError: 'a'");
    assert_told(&[
        (&rich, "exception: a process raised KeyError: 'a', in load"),
        (&group, "exception: a process raised KeyError: 'a'"),
        (&spawned, "exception: local rank 2 raised KeyError: 'a'"),
        (
            "KeyError     Traceback (most recent call last)\nFile ~/m.py:44, in f(x)\n---> 44 d[x]\n\nKeyError: 1\n",
            "exception: a process raised KeyError: 1, in f",
        ),
        (
            "  File \"a.py\", line 3\n    x = (\n        ^\nSyntaxError: never closed\n",
            "exception: a process raised SyntaxError: never closed",
        ),
        (
            "[rank4]: RuntimeError: shapes differ\n",
            "exception: rank 4 raised RuntimeError: shapes differ",
        ),
        (
            &raised("", "socket.gaierror: unknown"),
            "exception: a process raised socket.gaierror: unknown",
        ),
        (
            &(raised("", "KeyError: 'a'") + "Job finished\n"),
            "exception: a process raised KeyError: 'a'",
        ),
        (
            &(raised("", "KeyError: 'a'") + &"Epoch 0: 12%|# | 12/100\n".repeat(2)),
            "exception: a process raised KeyError: 'a'",
        ),
        (
            &raised("", "x.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while"),
            "out_of_memory: a process ran out of device memory: RESOURCE_EXHAUSTED: Out of memory while",
        ),
    ]);
}

#[test]
fn runtimes_and_launchers() {
    assert_told(&[
        (
            "[ERROR] [launch.py:3:sigkill_handler] ['a', '--local_rank=1'] exits with return code = -11\n",
            "segfault: a process died of SIGSEGV",
        ),
        (
            "[rank: 1] Child process with PID 42 terminated with code -9. Forcefully\n",
            "killed: local rank 1 was killed by SIGKILL",
        ),
        (
            "TERM_RUNLIMIT: job killed after reaching LSF run time limit.\n",
            "time_limit: the job reached its time limit",
        ),
        (
            "srun: error: n1: task 2: Exited with exit code 139\n",
            "segfault: rank 2 died of SIGSEGV",
        ),
        ("step 1\n 5%|# | [00:01<00:09]Killed\n\n", "killed: a process was killed by SIGKILL"),
        (
            "./a: error while loading shared libraries: libz.so: cannot open\n",
            "exit_status: a process could not load ./a: error while loading shared libraries: libz.so: cannot open",
        ),
        (
            "slurmstepd: error: execve(): a: No such file or directory\n",
            "exit_status: Slurm could not start the program: execve(): a: No such file or directory",
        ),
        (
            "ORTE has lost communication with a remote daemon.\n\n  Remote daemon: [[1,0],3] on node n4\n",
            "communication_error: The launcher lost contact with node n4",
        ),
        (
            "ERROR STOP 2\n#0  0x4011 in solve\n\tat a.f90:12\n",
            "exception: a process reached an ERROR STOP: ERROR STOP 2, in solve",
        ),
        (
            "In file 'a.f90', around line 7: Error allocating 80 bytes: Cannot allocate memory\n",
            "out_of_memory: a process ran out of host memory: Error allocating 80 bytes: Cannot allocate memory",
        ),
        (
            "[4]PETSC ERROR: ---- Error Message ----\n[4]PETSC ERROR: Zero pivot\n[4]PETSC ERROR: #1 Factor() at a.c:9\n",
            "exception: rank 4 raised a PETSc error: Zero pivot, in Factor",
        ),
        ("thread 'main' panicked at a.rs:4:5:\nno\n", "exception: a process panicked: no"),
        (
            "F0612 10:00:00.123456 12 a.cc:71] Check failed: n > 0\n",
            "abort: a process aborted: Check failed: n > 0",
        ),
        (
            "*** SIGSEGV (@0x0) received by PID 42 (TID 0x7f) from PID 0; stack trace: ***\n",
            "segfault: process 42 crashed with a segmentation fault",
        ),
        (
            "[42] signal 11 (1): Segmentation fault\n",
            "segfault: process 42 crashed with a segmentation fault",
        ),
        (
            "[n1:mpi_rank_5][error_sighandler] Caught error: Bus error (signal 7)\n",
            "segfault: rank 5 crashed with a bus error",
        ),
        (
            "[1.5] traps: a[42] trap invalid opcode ip:4011 sp:7ffc error:0\n",
            "illegal_instruction: thread 42 hit an illegal instruction",
        ),
    ]);
}

#[test]
fn devices() {
    let xid = |rest| format!("[9.5] NVRM: Xid (PCI:0000:0b:00): {rest}\n");
    let illegal = "illegal_address: a process accessed an illegal address on the device";
    let link = "link_error: a device had an error on a link to another device";
    assert_told(&[
        (
            "call to cuStreamSynchronize returned error 700: Illegal address during kernel execution\n",
            illegal,
        ),
        (
            "a.cu:5 code=700(cudaErrorIllegalAddress)\nb.cu:9 code=700(cudaErrorIllegalAddress)\n",
            illegal,
        ),
        (
            "29: Test command: /a\n29: CUDA error: an illegal memory access was encountered\n",
            illegal,
        ),
        (
            "[PG ID 0 PG GUID 0(default_pg) Rank 5] HIP error: an illegal memory access was encountered\n",
            &illegal.replace("a process", "rank 5"),
        ),
        (
            "GPUassert: invalid configuration argument a.cu 8\n",
            "exception: a process could not launch a kernel: invalid configuration argument",
        ),
        (
            &raised("", "RuntimeError: HIP error: out of memory"),
            "out_of_memory: a process ran out of device memory",
        ),
        (
            &raised("", "torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2 GiB"),
            "out_of_memory: a process ran out of device memory: tried to allocate 2 GiB",
        ),
        (
            "RuntimeError: ACL stream synchronize failed, error code:507015\n[ERROR] 10:00 (PID:42, Device:3, RankID:11) ERR00100\n",
            "device_exception: rank 11 hit an exception on the device: 507015 (AI core exception)",
        ),
        (
            &xid("140, An uncorrectable ECC error detected"),
            "ecc_uncorrectable: a device had an uncorrectable ECC error in its memory: Xid 140",
        ),
        (&xid("149, NETIR_LINK_EVT Fatal XC0"), &format!("{link}: Xid 149")),
        (&xid("45, pid=7, name=a, Ch 1 caused by previous Xid 74"), &format!("{link}: Xid 45")),
        (
            "nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30 down\n",
            &format!("{link}: NVSwitch 0000:c1:00: Link 30 down"),
        ),
        (
            &(xid("79, GPU has fallen off the bus.")
                + "NVRM: GPU 0000:0b:00.0: GPU has fallen off the bus.\n"),
            "device_lost: a device fell off the bus: Xid 79",
        ),
        (
            "i915 0000:03:00.0: [drm] GPU HANG: ecode 12:10:85\n",
            "gpu_hang_reset: a device stopped responding and had to be reset",
        ),
    ]);
}

#[test]
fn naming_a_failure_is_not_having_one() {
    for log in [
        "a.cu:33:10: warning: value 'cudaErrorIllegalAddress' not handled\n   33 |     case cudaErrorAssert:\n",
        "t.py::test_map[CUDA_ERROR_ASSERT] PASSED\n[ RUN      ] Map.cudaErrorAssert\nran test_cudaErrorAssert_maps\n",
        "+ grep 'an illegal memory access was encountered' old.log\n",
        "If you see \"CUDA error: device-side assert triggered\", lower the batch size\n",
        "E driver.cc:27] failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error\n",
        "NVRM: Xid (PCI:0000:0b:00): 92, High single-bit ECC error rate\nNVRM: Xid (PCI:0000:0b:00): 145, RLW Nonfatal XC0\n",
        "tput: error while loading shared libraries: libtinfo.so.5: cannot open\nstep 1\n",
        "Killed\nstep 1\nstep 2\nstep 3\n",
        "OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB; retrying with 8\n",
        "  File \"a.py\", line 3, in f\n    warn()\nsaved\nTimeoutError\n",
        &raised("[rank3]:W1203 10:00:00.000000 77 a.py:11] ", "x.Unsupported: no"),
        &(raised("", "KeyError: 'a'") + "step 1\nstep 2\n"),
        &(raised("", "KeyError: 'a'").replace("<module>", "fit")
            + "step 1 (one TimeoutError: slow)\n"),
        &("ValueError: skipped a sample\n".to_owned() + &"working\n".repeat(300)),
    ] {
        assert_eq!(told(log), [""; 0], "{log}");
    }
}

#[test]
fn an_error_that_names_a_step_is_no_progress() {
    let caught = raised("", "KeyError: 'a'").replace("<module>", "fit");
    for line in
        ["[E1203 10:13:01.1 a.cpp:6] lost at step 12", "[F1203 10:13:01.1 a.cpp:6] lost at step 12"]
    {
        assert_told(&[(
            &format!("{caught}{line}\n"),
            "exception: a process raised KeyError: 'a', in fit",
        )]);
    }
}

#[test]
fn a_writer_without_a_label_is_followed_through_lines_that_seem_to_have_one() {
    let chatter = "Reading a shard\n".repeat(600);
    for lead in ["train:", "[INFO]", "[main]"] {
        let log = format!(
            "{lead} starting\n{chatter}{}{}{lead} retrying the batch\n{chatter}",
            raised("", "KeyError: 'a'"),
            "Reading a shard\n".repeat(20)
        );
        let ending = format!("{log}{TIMEOUT}");
        assert_eq!(told(&ending), told(TIMEOUT), "{lead}");
    }
}

#[test]
fn a_long_log_may_end_its_lines_with_carriage_returns() {
    let line = |log: String| {
        Job::with(&[("job.log", &log)]).explain()["findings"][0]["evidence"][0]["line"].clone()
    };
    let failure = raised("[rank2]: ", "KeyError: 'a'");
    assert_eq!(line(("loading a shard\n".repeat(40_000) + &failure).replace('\n', "\r")), 40_003);
    assert_eq!(line(" 5%|#   | 5/100\r".repeat(40_000) + "\n" + &failure), 4);
}

#[test]
fn collectors_prefixes_hide_no_frame() {
    let log = "Program received signal SIGSEGV: Segmentation fault.\n\n#0  0x4011 in solve\n\tat a.f90:12\n";
    for (prefix, who, host) in [
        ("node7: ", "a process", Some("node7")),
        ("[pod/train-2/main] ", "a process", Some("train-2")),
        ("[1,mpirank:3,algo-1]<stderr>:", "rank 3", None),
        ("2026-01-02 03:04:05 ", "a process", None),
        ("2026-01-02 03:04:05,678 - job - INFO - ", "a process", None),
        ("    ", "a process", None),
    ] {
        let log: String = log.lines().map(|line| format!("{prefix}{line}\n")).collect();
        let cause = &Job::with(&[("job.log", &log)]).explain()["findings"][0];
        assert_eq!(cause["summary"], format!("{who} crashed with a segmentation fault in solve"));
        assert_eq!(
            (cause["source"]["line"].as_u64(), cause["hosts"][0].as_str()),
            (Some(12), host)
        );
    }
}

#[test]
fn a_copy_of_the_output_is_no_second_process() {
    let log = raised("", "KeyError: 'a'");
    let count = |names: [&str; 2]| {
        Job::with(&names.map(|name| (name, &*log))).explain()["findings"][0]["occurrence_count"]
            .clone()
    };
    assert_eq!(count(["slurm-9.out", "wandb/files/output.log"]), 1);
    assert_eq!(count(["out.9", "out.10"]), 2);
}

#[test]
fn an_earlier_jobs_failure_does_not_explain_the_last() {
    let old = raised("[rank1]: ", "KeyError: 'a'");
    let job =
        Job::with(&[("slurm-99.out", &old), ("slurm-100.out", TIMEOUT), ("slurm-101.out", "ok\n")]);
    let text = explain_text([job.path()]);
    assert!(
        text.starts_with("rank 0 timed out") && text.contains("the last that failed of the 3 here"),
        "{text}"
    );
    job.write("slurm-100.out", b"ok\n");
    assert!(explain_text([job.path()]).starts_with("rank 1 raised KeyError: 'a'"));
}

fn text(log: &str) -> String {
    explain_text([Job::with(&[("job.log", log)]).path()])
}

#[test]
fn an_abort_with_a_reason_is_not_called_unexplained() {
    let abort = "Abort(6) on node 12 (rank 12 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 6) - process 12\n";
    let reason = "amrex::Abort::12::CUDA error 700 in file Device.cpp line 660: an illegal memory access was encountered !!!\n";
    assert!(text(abort).contains("MPI does not know why"));
    let both = text(&format!("{reason}{abort}"));
    assert!(both.contains("illegal address") && !both.contains("MPI does not know"), "{both}");
}

#[test]
fn a_failed_target_construct_has_its_line_if_the_runtime_knew_it() {
    let failed =
        "omptarget fatal error 1: failure of target construct while offloading is mandatory\n";
    assert!(text(&format!("saxpy.c:17:1: {failed}")).contains("saxpy.c:17"));
    let unknown = text(&format!("unknown:11:11: Lib{failed}"));
    assert!(unknown.contains("build with -g") && !unknown.contains(":11"), "{unknown}");
}

#[test]
fn a_workers_bus_error_points_at_shared_memory() {
    let died = "RuntimeError: DataLoader worker (pid 41) is killed by signal: Bus error. It is possible that dataloader's workers are out of shared memory.";
    assert!(text(&raised("", died)).contains("df /dev/shm"));
}

#[test]
fn a_stop_explains_only_the_connections_lost_after_it() {
    let stop = |what: &str, why: &str| {
        format!("slurmstepd: error: *** {what} 9 ON n1 CANCELLED AT 2026-01-02T10:00:00{why} ***\n")
    };
    let lost = raised(
        "[rank3]: ",
        "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:44",
    );
    let broken = raised("[rank4]: ", "BrokenPipeError: [Errno 32] Broken pipe");
    let limit = stop("JOB", " DUE TO TIME LIMIT");
    assert_told(&[
        (&format!("{limit}{lost}"), "time_limit: the job reached its time limit"),
        (
            &format!("{}{lost}{broken}", stop("JOB", " DUE TO PREEMPTION")),
            "killed: the job was cancelled in Slurm: preemption",
        ),
    ]);
    for log in [format!("{lost}{limit}"), format!("{}{lost}", stop("STEP", ""))] {
        assert!(text(&log).starts_with("rank 3 lost the connection"), "{log}");
    }
}

#[test]
fn nccls_own_reason_is_shown() {
    let error = "torch.distributed.DistBackendError: NCCL error in: P.cpp:19, invalid usage, NCCL version 2.20.5\nncclInvalidUsage: This usually reflects invalid usage of NCCL library.\nLast error:";
    let reason = "Duplicate GPU detected : rank 2 and rank 0 both on CUDA device 1000";
    for log in [raised("", error), format!("{error}\n")] {
        assert!(
            text(&format!("{log}{reason}\n")).contains(&format!("NCCL's last error: {reason}"))
        );
        assert!(!text(&format!("{log}\nsaving\n")).contains("last error"));
    }
}

#[test]
fn a_rendezvous_that_never_filled_is_a_timeout() {
    let error = "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 15/16 clients joined.";
    let shown = text(&raised("[rank0]: ", error));
    assert!(shown.starts_with("rank 0 timed out in the rendezvous"), "{shown}");
    assert!(shown.contains("15/16 clients joined"), "{shown}");
}

#[test]
fn keras_reason_is_the_last_line_of_its_inner_traceback() {
    let frames =
        "    /env/keras/training.py:853 train_function  *\n        return step()\n".repeat(9);
    let error = format!("ValueError: in user code:\n\n{frames}\n    ValueError: 14 is not 16");
    assert_eq!(told(&raised("", &error)), ["exception: a process raised ValueError: 14 is not 16"]);
}

#[test]
fn of_runs_that_nohup_appended_the_last_counts() {
    let log = ["KeyError: 'a'", "NameError: b", "KeyError: 'a'"].map(|it| raised("", it)).concat();
    assert_eq!(told(&log), ["exception: a process raised KeyError: 'a'"]);
}
