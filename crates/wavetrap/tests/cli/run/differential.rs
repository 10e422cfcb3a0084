//! A job under `run` behaves as it does bare.

use std::process::ExitStatus;

use wavetrap_testkit::{run, tool};

use super::*;

/// Each is run twice, with `$GO` for nothing and for `run`, which looks at it ten times a second.
const PROGRAMS: &[(&str, &str)] = &[
    ("sleeping calls", "$GO $BIN/sensitive sleeps"),
    ("a signal that is got over", "$GO $BIN/sensitive recovers"),
    ("a handler that needs much stack", "$GO $BIN/sensitive deep"),
    ("threads under a limit", "$GO $BIN/sensitive threads"),
    ("a return with the loader held", "$GO $BIN/sensitive loader"),
    ("a crash with the loader held", "exec $GO $BIN/sensitive loader-crash"),
    ("the same in a task", "export RANK=0 WORLD_SIZE=2; exec $GO $BIN/sensitive loader-crash"),
    ("real-time signals", "export STARTED_AS=$$; exec $GO $BIN/sensitive queued"),
    (
        "files",
        "touch a; $GO sh -c 'ls -A; umask; mkdir dumps; echo x >report.txt; echo y >dumps/z'",
    ),
    ("limits", "ROCM_PATH=/ $GO sh -c 'ulimit -a; env -i /bin/sh -c \"ulimit -c\"'"),
    ("descriptors", "$GO sh -c 'cd /proc/$$/fd; stat -Lc \"%n %F\" *; true' 7>seven 2>errors"),
    ("closed streams", "$GO sh -c 'exec 3>&2; ls /proc/$$/fd >&3; true' <&- >&-"),
    // `run` keeps SIGQUIT for itself, and the C library signals 32 and 33.
    (
        "ignored signals",
        "trap '' PIPE HUP QUIT; $GO grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -c 1-7,18-",
    ),
    (
        "blocked signals",
        "env --block-signal=USR1 --ignore-signal=CHLD,QUIT $GO grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -c 1-7,18-",
    ),
    ("a signal that ends it", "exec $GO sh -c 'kill -USR2 $$'"),
    ("a full disk", "$GO /bin/echo result >/dev/full"),
    (
        "a file's limit in a task",
        "export RANK=0 WORLD_SIZE=2; trap '' XFSZ; $GO sh -c 'ulimit -f 1; seq 999' >numbers",
    ),
    ("a closed pipe", "echo line >log; $GO tail -f log | head -1"),
    ("an end of output", "mkfifo go; $GO sh -c 'exec >&-; read x <go' | (cat; echo >go)"),
    ("an end of input", "mkfifo go; (yes; echo >go) | $GO sh -c 'exec <&-; read x <go'"),
    (
        "a lock that is let go",
        "mkfifo go; (flock 9; echo >go; exec $GO sh -c 'exec 9>&-; read x <go') 9>lock & read x <go; flock lock echo >go; wait",
    ),
    ("a flood", "$GO sh -c 'seq 9999999; yes | head -c 200000000; seq 99999' | cksum"),
    (
        "what outlives it",
        "mkfifo go; $GO sh -c '(read x <go; ls; echo late) &' >late; echo >go; until grep -q late$ late; do sleep 0.1; done; sleep 0.3",
    ),
    ("a quote in the folder", "mkdir 'a\" b'; cd 'a\" b'; $GO $BIN/checked none"),
    (
        "a script's own options for ASan",
        "$GO sh -c 'ASAN_OPTIONS=detect_leaks=0 $BIN/checked leak'",
    ),
];

#[derive(Debug, PartialEq)]
struct Outcome {
    status: ExitStatus,
    stdout: String,
    stderr: String,
    files: String,
}

fn outcome(programs: &Path, line: &str, go: &str) -> Outcome {
    let job = Job::with(&[]);
    let mut sh = Command::new("sh");
    sh.current_dir(job.path()).env("GO", go).env("BIN", programs);
    let output = shell(sh, line);
    // A failure adds its verdict, and its evidence.
    let before_verdict = |text: &str| text.split("\nwavetrap: ").next().unwrap().to_owned();
    let listing = "find . -name 'wavetrap-*' -prune -o -printf '%p %y %m\\n' -type f -exec cksum {} \\; | sort";
    Outcome {
        status: output.status,
        stdout: text(&output.stdout),
        stderr: before_verdict(&text(&output.stderr)),
        files: text(&within(&job, listing).stdout),
    }
}

#[test]
fn programs_do_the_same_with_and_without_run() {
    let Some(compiler) = tool("gcc") else { return };
    let programs = Job::with(&[]);
    for (name, source, option) in
        [("sensitive", "sensitive.c", "-O0"), ("checked", "handlers.c", "-fsanitize=address")]
    {
        let mut compile = Command::new(&compiler);
        compile.current_dir(programs.path()).args(["-w", "-pthread", option, "-o", name]);
        run(compile.arg(program(source)));
    }
    let watched = format!("{WAVETRAP} run --hang-after 0.8 --");
    // Its sleeps are longer than that, and would be reported.
    let without_reports = |mut outcome: Outcome, name: &str| {
        outcome.stderr.retain(|_| name != "sleeping calls");
        outcome
    };
    for (name, line) in PROGRAMS {
        let bare = outcome(programs.path(), line, "");
        assert_ne!(bare.status.code(), Some(127), "{name}: {bare:?}");
        let watched = without_reports(outcome(programs.path(), line, &watched), name);
        assert_eq!(watched, bare, "{name}");
    }
}

#[test]
fn a_shell_has_job_control() {
    let Some(python) = tool("/usr/bin/python3") else { return };
    for shell in ["bash --norc -i", "dash -i", "zsh -f -i"] {
        let line =
            format!("{} {} $RUN {shell}", python.display(), program("job_control.py").display());
        let output = within(&Job::with(&[]), &line);
        assert_eq!(
            text(&output.stdout),
            "stopped, continued, interrupted\n",
            "{shell}: {output:?}"
        );
    }
}

#[test]
#[ignore = "CPython's own tests take minutes"]
fn cpythons_tests_pass_as_they_do_bare() {
    let Some(python) = tool("/usr/bin/python3") else { return };
    let job = Job::with(&[]);
    for suite in
        "signal subprocess threading asyncio select poll epoll selectors faulthandler".split(' ')
    {
        let failures = |go: &str| {
            let tests = format!("{go} {} -m test -v test_{suite}", python.display());
            // They start servers, on the loopback alone.
            let line = format!("unshare -n sh -c 'ip link set lo up; {tests}' 2>&1");
            let output = text(&within(&job, &line).stdout);
            assert!(output.contains("\nRan "), "{output}");
            let failed = output
                .lines()
                .filter(|it| it.starts_with("FAIL: test") || it.starts_with("ERROR: test"));
            failed.map(str::to_owned).collect::<Vec<_>>()
        };
        let bare = failures("");
        let mut ours = failures("$RUN --hang-after 2 --");
        ours.retain(|failure| !bare.contains(failure));
        assert_eq!(ours, [""; 0], "{suite}");
    }
}
