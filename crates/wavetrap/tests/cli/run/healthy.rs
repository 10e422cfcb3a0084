//! `--kill-on-hang` ends only what is stuck, and `run` removes only what it made.

use wavetrap_testkit::{Cluster, run, tool};

use super::*;
use crate::live::{NAPPING, build};

fn with_sensitive() -> Option<Job> {
    let (job, mut compile) = (Job::with(&[]), Command::new(tool("gcc")?));
    compile.current_dir(job.path()).args(["-w", "-pthread", "-o", "sensitive"]);
    run(compile.arg(program("sensitive.c")));
    Some(job)
}

#[test]
fn work_and_suspension_are_no_hang() {
    let Some(job) = with_sensitive() else { return };
    let watch = "$RUN --hang-after 1 --kill-on-hang";
    for line in [
        format!("{watch} ./sensitive computes"),
        format!("RANK=0 {watch} ./sensitive computes"),
        format!("{watch} ./sensitive joins"),
        format!("{watch} ./sensitive receives"),
        format!("{watch} ./sensitive maps"),
        format!("{watch} seq 999999 | (sleep 3; cat >/dev/null)"),
        format!("RANK=0 {watch} perl -e 'system qw(./sensitive computes)'"),
        format!("{watch} sh -c '(sleep 3; kill -CONT $$) & kill -STOP $$; wait'"),
    ] {
        let output = within(&job, &line);
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[test]
fn a_rank_that_computes_while_the_others_wait_is_reported_and_spared() {
    let Some(cluster) = Cluster::bare().filter(|it| build(it, "mpicc", "failing").is_some()) else {
        return;
    };
    for launch in ["$RUN {} mpirun -n 3", "mpirun -n 3 $RUN {}"] {
        let launch = launch.replace("{}", "--hang-after 1.5 --kill-on-hang");
        let line = format!(
            "rm -f enough; : >said; {launch} {NAPPING} ./failing compute 2>said &
            until grep -q again said; do sleep 0.1; done; touch enough; wait $!; echo status $?; cat said; ls -A"
        );
        let said = text(&shell(cluster.command("sh"), &line).stdout);
        assert!(said.contains("may only be slow; the job goes on\n\nrank 2 "), "{said}");
        assert!(said.starts_with("status 0\n") && !said.contains("\nout\n"), "{said}");
    }
}

#[test]
fn stacks_cuts_no_transfer_short() {
    let Some(job) = with_sensitive().filter(|_| cfg!(target_arch = "x86_64")) else { return };
    let line = format!(
        "./sensitive transfers >printed & until grep -q ready printed; do sleep 0.05; done
        {WAVETRAP} stacks $! --samples 100 --interval 0 >stacks; touch enough; wait; tail -1 printed"
    );
    assert_eq!(text(&within(&job, &line).stdout), "0 short, reader 0\n");
    assert!(std::fs::read_to_string(job.path().join("stacks")).unwrap().contains("transfers"));
}

#[test]
fn lines_of_tasks_that_share_a_pipe_stay_whole() {
    let Some(job) = with_sensitive() else { return };
    let line = "(for it in a b c; do $RUN ./sensitive lines $it & done; wait) | sort -u | wc -l";
    assert_eq!(text(&within(&job, line).stdout), "3\n");
}

#[test]
fn a_handler_that_throws_is_no_crash_and_hides_none() {
    let Some(compiler) = tool("g++") else { return };
    let (job, mut compile) = (Job::with(&[]), Command::new(compiler));
    compile.current_dir(job.path()).args(["-g", "-pthread", "-fnon-call-exceptions"]);
    run(compile.arg(program("throwing.cpp")));
    let output = within(&job, "$RUN ./a.out");
    assert_eq!(output.stdout, b"recovered\n");
    assert_at(&cause(job.path(), &output), "abort", "throwing.cpp", "abort");
}

#[test]
fn a_job_with_the_variables_of_a_run_that_is_over_is_watched_anew() {
    let job = Job::with(&[]);
    let output = within(&job, "$RUN sh -c 'export -p' >saved; . ./saved; $RUN sh -c 'exit 3'");
    assert_eq!(cause(job.path(), &output)["kind"], "exit_status");
}

#[test]
fn killing_run_ends_the_whole_job() {
    let job = Job::with(&[]);
    let line =
        "mkfifo held; $RUN sh -c 'exec 3>held; sleep 99 & setsid sleep 99 & echo >begun; wait' &
        exec 4<held; until [ -e begun ]; do sleep 0.05; done; sleep 0.3; kill -KILL $!
        timeout 30 cat <&4 && echo ended";
    assert_eq!(text(&within(&job, line).stdout), "ended\n");
}

#[test]
fn the_jobs_own_files_under_out_are_never_touched() {
    let job = Job::with(&[(
        "job.sh",
        "if [ $1 = snapshot ]; then kill -QUIT $PPID; until [ -s out/report.html ]; do sleep 0.1; done; sleep 1; fi
        mkdir -p out/dumps out/exits out/snapshots/1
        for name in dumps/1 dumps/2 exits/a report.txt snapshots/1/b; do echo mine >out/$name; done
        sleep 1.2; exit $2",
    )]);
    for (way, status) in [("plain", 0), ("snapshot", 0), ("plain", 3), ("snapshot", 3)] {
        let line = format!(
            "rm -rf out; mkdir -m 2775 out; $RUN --max-dumps 1 sh job.sh {way} {status}
            stat -c %a out; grep -rlx mine out | wc -l; find out -name report.json | wc -l"
        );
        let wanted = format!("2775\n5\n{}\n", u8::from(status != 0));
        assert_eq!(text(&within(&job, &line).stdout), wanted, "{way} {status}");
    }
}

#[test]
fn where_only_the_working_directory_will_do_dumps_go_there_and_nothing_else() {
    let Some(cluster) = Cluster::bare() else { return };
    let dump = r#"ls -A; : >"${CUDA_COREDUMP_FILE%core_*}core_1_n_2.nvcudmp"; ls | wc -l; exit 1"#;
    let line = format!(
        "export XDG_CACHE_HOME=$PWD/cache; mkdir scratch; mount -t tmpfs scratch scratch; cd scratch
        {WAVETRAP} run sh -c '{dump}'; ls -A | wc -l; ls */dumps; ls -A ../cache/wavetrap/runs"
    );
    let output = shell(cluster.command("sh"), &line);
    assert_eq!(text(&output.stdout), "1\n1\ncore_1_n_2.nvcudmp\n", "{output:?}");
}

#[test]
fn sigquit_to_the_whole_group_spares_srun() {
    let Some(cluster) = Cluster::slurm() else { return };
    let line = "setsid $RUN srun sh -c 'echo >begun; until [ -e go ]; do sleep 0.1; done; echo finished' 2>said &
        until [ -e begun ]; do sleep 0.05; done; kill -QUIT -$!
        until grep -q again said; do sleep 0.05; done; touch go; wait $!";
    let output = shell(cluster.command("sh"), line);
    assert!(output.status.success() && output.stdout == b"finished\n", "{output:?}");
}
