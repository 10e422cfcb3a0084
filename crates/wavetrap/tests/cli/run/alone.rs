//! Crashes, hangs and sanitizers' reports of one process.

use std::os::unix::process::ExitStatusExt;

use wavetrap_testkit::{root, tool};

use super::*;

#[test]
fn a_crash_is_read_before_the_programs_own_handler_and_only_if_it_is_one() {
    let Some(job) = with_handlers("gcc", &[]) else { return };
    let start = |way: &str| within(&job, &format!("rm -rf out; exec $RUN ./handlers {way}"));
    let output = start("exit");
    assert_eq!(output.status.code(), Some(12 + 11));
    assert!(output.stderr.starts_with(b"own handler\n"));
    assert_at(&cause(job.path(), &output), "segfault", "handlers.c", "crash");

    assert_at(&cause(job.path(), &start("survive-once")), "segfault", "handlers.c", "crash");
    for way in ["survive", "mend"] {
        assert_eq!(cause(job.path(), &start(way))["kind"], "exit_status", "{way}");
    }
    for way in ["mend then-crash", "thread"] {
        let output = start(way);
        let cause = cause(job.path(), &output);
        assert_at(&cause, "segfault", "handlers.c", "crash");
        assert_eq!((output.status.signal(), &cause["access"]), (Some(11), &"write".into()));
    }
    assert_eq!(explain([job.path().join("out")])["groups"].as_array().unwrap().len(), 2);

    for way in ["recurse", "recurse-in-thread"] {
        let cause = cause(job.path(), &start(way));
        assert_at(&cause, "segfault", "handlers.c", "recurse");
        assert!(cause["summary"].as_str().unwrap().contains("overflowed its stack"), "{cause:#}");
    }
}

#[test]
fn a_crash_below_python_has_pythons_line() {
    let Some(python) = tool("/usr/bin/python3") else { return };
    let job = Job::with(&[("read.py", "import ctypes\n\nctypes.string_at(8)\n")]);
    let output = within(&job, &format!("$RUN {} read.py", python.display()));
    assert_eq!(cause(job.path(), &output)["source"]["line"], 3);
}

#[test]
fn sanitizers_still_work_and_their_reports_are_kept() {
    for (sanitizer, way, mark, succeeds) in [
        ("address", "leak", "leak", false),
        ("address", "thread", "crash", false),
        ("thread", "thread", "crash", false),
        ("undefined", "overflow", "overflow", true),
        ("address,undefined", "overflow", "overflow", true),
    ] {
        let Some(job) = with_handlers("gcc", &[&format!("-fsanitize={sanitizer}")]) else { return };
        // TSan cannot map its shadow where addresses are very random.
        let output = within(&job, &format!("$RUN setarch -R ./handlers {way}"));
        assert_eq!(output.status.success(), succeeds, "{output:?}");
        let cause = cause(job.path(), &output);
        assert_eq!(cause["source"]["line"], marked("handlers.c", mark), "{cause:#}");
        assert!(cause["pids"][0].is_number(), "{cause:#}");
        let own = text(&output.stderr).split("\nwavetrap: ").next().unwrap().to_owned();
        assert!(own.contains("Sanitizer") || own.contains("runtime error"), "{output:?}");
    }
}

#[test]
fn a_hang_is_reported_once_and_the_job_goes_on() {
    let job = Job::with(&[]);
    let line = "$RUN --hang-after 0.5 sh -c 'mkfifo pipe; read word <pipe; echo $word' 2>said &
        until grep -q again said; do sleep 0.1; done; sleep 1; echo woken >pipe; wait $!; cat said >&2";
    let output = within(&job, line);
    let said = text(&output.stderr);
    assert_eq!(said.matches("has stood still for 0.5 s; it goes on").count(), 1, "{said}");
    assert_eq!(output.stdout, b"woken\n");
    assert!(!job.path().join("out").exists());
}

#[test]
fn a_silent_job_whose_stacks_change_is_no_hang() {
    let Some(python) = tool("/usr/bin/python3") else { return };
    let job =
        Job::with(&[("slow.py", &format!("import time\n{}", "time.sleep(0.25)\n".repeat(12)))]);
    let output =
        within(&job, &format!("$RUN --hang-after 1 --kill-on-hang {} slow.py", python.display()));
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn work_on_files_is_progress_whichever_thread_does_it() {
    let Some(python) = tool("/usr/bin/python3") else { return };
    let save = "import threading\n\
                def save(): [(file.write(b'x'), idle.wait(0.05)) for _ in range(80)]\n\
                file, idle = open('checkpoint', 'wb', 0), threading.Event()\n";
    let load = "import os, sys; data = os.open(sys.executable, os.O_RDONLY)\n\
                [(os.pread(data, 8192, at), idle.wait(0.05)) for at in range(80)]";
    for (ending, status) in [
        ("save()", 0),
        (load, 0),
        ("it = threading.Thread(target=save); it.start(); it.join()", 0),
        ("idle.wait()", 124),
    ] {
        let job = Job::with(&[("save.py", &format!("{save}{ending}\n"))]);
        let line = format!("$RUN --hang-after 1 --kill-on-hang {} save.py", python.display());
        let output = within(&job, &line);
        assert_eq!(output.status.code(), Some(status), "{output:?}");
    }
}

#[test]
fn a_plain_failure_quotes_the_last_output() {
    let job = Job::with(&[]);
    let output = within(&job, "$RUN sh -c 'echo mesh.h5: not found >&2; exit 3'");
    let cause = cause(job.path(), &output);
    assert_eq!(cause["summary"], "a process ended with exit status 3: mesh.h5: not found");
    let redacted = within(&job, &format!("{WAVETRAP} explain --redact --json --html page out"));
    let page = std::fs::read_to_string(job.path().join("page")).unwrap();
    for shown in [text(&redacted.stdout), page] {
        assert!(shown.contains("exit status 3") && !shown.contains("mesh.h5"), "{shown}");
    }
}

#[test]
fn colours_and_a_programs_own_rules_do_not_spoil_the_quote() {
    let output = format!("{}\n\x1b[31mno mesh\x1b[0m\n== stopping ==\n", "-".repeat(74));
    let job = Job::with(&[("output", &output)]);
    let cause = cause(job.path(), &within(&job, "$RUN sh -c 'cat output; exit 3'"));
    assert_eq!(cause["notes"], serde_json::json!(["The last stdout: no mesh | == stopping =="]));
}

#[test]
fn the_trigger_pipe_is_used_before_a_hung_job_is_ended() {
    let Some(python) = tool("/usr/bin/python3") else { return };
    let dump = root().join("examples/failed-job/core_1796292210_node12_4242.nvcudmp.zst");
    let command =
        format!("{} {} {}", python.display(), program("cuda_driver.py").display(), dump.display());
    let job = Job::with(&[]);
    let output = within(&job, &format!("$RUN --hang-after 0.5 --kill-on-hang {command}"));
    assert_eq!(output.status.code(), Some(124));
    assert_eq!(cause(job.path(), &output)["vendor"], "nvidia");
}

#[test]
fn dumps_over_the_cap_are_removed() {
    let job = Job::with(&[]);
    let dump = r#"for i in 1 2 3 4; do head -c 1000 /dev/zero >"${CUDA_COREDUMP_FILE%/*}/$i"; sleep 0.02; done; exit 1"#;
    for (cap, kept) in [("--max-dumps 3", "1\n2\n3\n"), ("--max-dump-size 2K", "1\n2\n")] {
        let output = within(&job, &format!("rm -rf out; $RUN {cap} sh -c '{dump}'; ls out/dumps"));
        assert_eq!(text(&output.stdout), kept);
        assert!(text(&output.stderr).contains("--max-dumps"));
    }
}

#[test]
fn cores_that_are_on_for_a_gpu_are_written_only_beside_its_own() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    let Some(gcc) = tool("gcc").filter(|_| !pattern.contains(['|', '/'])) else { return };
    let job = Job::with(&[]);
    let cores = |setting: &str, options: &str| {
        let compile = format!("{} -w {}", gcc.display(), program("hsa_runtime.c").display());
        let line = format!(
            "rm -rf out; {compile} -DSETTING='\"{setting}\"' -shared -fPIC -o libhsa-runtime64.so
            {compile} -DPROGRAM ./libhsa-runtime64.so -o app
            ROCM_PATH=/ $RUN {options} sh -c './app; ./app; ./app; kill -SEGV $$'; find . -name '*core*'"
        );
        let found = text(&within(&job, &line).stdout);
        assert!(found.lines().all(|it| it.starts_with("./out/dumps/process.")), "{found}");
        found.lines().count()
    };
    assert_eq!(cores("HSA_ENABLE_LIGHTWEIGHT_COREDUMP", ""), 6);
    assert_eq!(cores("OLDER", ""), 0);
    assert_eq!(cores("OLDER", "--full-dumps --max-dumps 1"), 2);
}

#[test]
fn the_users_own_settings_win() {
    let job = Job::with(&[]);
    let own = "CUDA_COREDUMP_FILE=mine TORCH_NCCL_TRACE_BUFFER_SIZE=7 ASAN_OPTIONS=log_path=x LD_PRELOAD=libm.so.6";
    let plan =
        text(&within(&job, &format!("{own} $RUN --dry-run --precise -- ./app 'a b'")).stdout);
    assert!(!job.path().join("out").exists());
    for wanted in [
        "export CUDA_COREDUMP_GENERATION_FLAGS=skip_nonrelocated_elf_images,skip_global_memory,skip_abort\n",
        "export VE_ADVANCEOFF=YES\n",
        "export UBSAN_OPTIONS=print_stacktrace=1\n",
        "export ASAN_OPTIONS=verify_asan_link_order=0:log_path=x\n",
        "export LD_PRELOAD=libm.so.6:/",
        "# left as you set them: CUDA_COREDUMP_FILE, TORCH_NCCL_TRACE_BUFFER_SIZE\n./app 'a b'\n",
    ] {
        assert!(plan.contains(wanted), "{wanted}: {plan}");
    }
    assert!(plan.matches("log_path").count() == 1 && !plan.contains("HSA_XNACK"), "{plan}");
}

#[test]
fn an_uncaught_exception_has_the_line_that_threw_it() {
    let Some(compiler) = tool("g++") else { return };
    let source = "#include <stdexcept>\nint main() {\n throw std::range_error(\"mesh\");\n}\n";
    let job = Job::with(&[("throw.cpp", source)]);
    let output = within(&job, &format!("{} -g throw.cpp; $RUN ./a.out", compiler.display()));
    let cause = cause(job.path(), &output);
    assert_eq!([&cause["kind"], &cause["message"]], ["exception", "mesh"]);
    assert_eq!(cause["source"]["line"], 3, "{cause:#}");
}

#[test]
fn a_launchers_own_exit_is_no_second_process() {
    let banner = "mpirun detected that one or more processes exited with non-zero status\n\
                  Process name: [[11650,1],1]\nExit code: 3\n";
    let job = Job::with(&[("banner", banner)]);
    let cause = cause(job.path(), &within(&job, "$RUN sh -c 'cat banner; exit 3'"));
    assert_eq!(cause["summary"], "rank 1 ended with exit status 3");
}
