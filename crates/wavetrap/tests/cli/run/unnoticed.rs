//! The job must not notice us.

use std::os::unix::process::ExitStatusExt;

use wavetrap_testkit::tool;

use super::*;

#[test]
fn input_output_and_status_pass_through() {
    let job = Job::with(&[]);
    let output = within(
        &job,
        r"printf 'a\0\377' | $RUN sh -c 'cat; echo b >&2; echo c >&7' 7>c; cat c; rm c; ls -A",
    );
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"a\0\xffc\n"[..], &b"b\n"[..]));
    let both = "for i in 1 2 3; do echo o$i; echo e$i >&2; done";
    let output = within(
        &job,
        &format!("$RUN sh -c '{both}' 2>&1; $RUN seq 300000 | cksum; seq 300000 | cksum"),
    );
    let lines: Vec<_> = text(&output.stdout).lines().map(str::to_owned).collect();
    assert_eq!((&*lines[..6].join(""), &lines[6]), ("o1e1o2e2o3e3", &lines[7]));
    assert_eq!(within(&job, "$RUN sh -c 'test -f /dev/fd/1' >file").status.code(), Some(0));
    let output = within(&job, "$RUN yes | head -1; ls");
    assert_eq!((text(&output.stdout), text(&output.stderr)), ("y\nfile\n".into(), String::new()));
    // What it leaves in the background can still write.
    let output = within(&job, "$RUN bash -c '(read -t 0.3 <> <(:); echo late) &'");
    assert_eq!(text(&output.stdout), "late\n");

    assert_eq!(within(&job, "exec $RUN sh -c 'exit 7'").status.code(), Some(7));
    assert_eq!(within(&job, "exec $RUN sh -c 'kill -KILL $$'").status.signal(), Some(9));
    assert_eq!(within(&job, "exec $RUN ./absent").status.code(), Some(127));
}

#[test]
fn a_terminal_stays_one() {
    let Some(script) = tool("script") else { return };
    let job = Job::with(&[(
        "job.sh",
        "stty cols 77; $RUN sh -c 'test -t 0 && test -t 1 && test -t 2 && stty size <&2 && echo >/dev/tty'",
    )]);
    let output = within(&job, &format!("{} -qec 'sh job.sh' /dev/null", script.display()));
    assert!(output.status.success() && text(&output.stdout).contains("0 77\r\n"), "{output:?}");
}

#[test]
fn each_signal_arrives_once_and_sigquit_is_a_snapshot() {
    let Some(job) = with_handlers("gcc", &[]) else { return };
    // The second and third go to the whole group, as a terminal's or a launcher's would.
    let line = "setsid $RUN ./handlers count >printed 2>said &
        until grep -q ready printed; do sleep 0.05; done; sleep 0.2
        kill -USR1 $!; kill -QUIT -$!
        until grep -q again said; do sleep 0.05; done
        kill -USR2 -$!; wait $! && cat printed said";
    let printed = text(&within(&job, line).stdout);
    assert!(printed.contains("signals 2\n"), "{printed}");
    assert!(printed.contains(&format!("handlers.c:{}", marked("handlers.c", "wait"))), "{printed}");
    assert!(!job.path().join("out").exists());

    let line = "$RUN sh -c 'echo >begun; exec sleep 100' & until [ -e begun ]; do sleep 0.05; done
        kill $!; wait $! 2>/dev/null; echo $?; trap '' HUP; $RUN sh -c 'kill -HUP $$; echo lives'";
    let output = within(&job, line);
    assert_eq!(
        (text(&output.stdout), text(&output.stderr)),
        ("143\nlives\n".into(), String::new())
    );
    assert!(!job.path().join("out").exists());
}

#[test]
fn the_job_runs_on_when_our_part_fails() {
    let job = Job::with(&[("out", "a file")]);
    for (line, complaint) in [
        ("$RUN echo ran", "the job runs unwatched"),
        ("rm out; ulimit -f 0; $RUN echo ran", "the job runs unwatched"),
        (
            "unshare -rm sh -c 'mount -t tmpfs -o noexec a \"$PWD\"; cd \"$PWD\"; HOME= XDG_CACHE_HOME= $RUN echo ran'",
            "cannot be unpacked",
        ),
        ("$RUN $RUN echo ran", "inside another"),
        ("PATH=/bin $RUN --compute-sanitizer echo ran", "compute-sanitizer is not on PATH"),
    ] {
        let output = within(&job, line);
        assert!(output.status.success() && output.stdout == b"ran\n", "{line}: {output:?}");
        assert!(text(&output.stderr).contains(complaint), "{line}: {output:?}");
    }
}
