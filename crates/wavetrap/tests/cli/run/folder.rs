//! The evidence folder.

use wavetrap_testkit::root;

use super::*;
use crate::support::wavetrap;

fn fixture(name: &str) -> std::path::PathBuf {
    root().join("crates/wavetrap/tests/run-v1").join(name)
}

fn with_fixture(name: &str) -> Job {
    let job = Job::with(&[]);
    wavetrap_testkit::run(Command::new("cp").arg("-r").arg(fixture(name)).arg(job.path()));
    job
}

#[test]
fn version_1_is_read_without_the_binaries() {
    for (name, kind, line) in
        [("crash", "segfault", 9), ("exit", "exit_status", 14), ("hang", "hang", 12)]
    {
        let report = explain([fixture(name)]);
        let [cause] = causes(&report)[..] else { panic!("{report:#}") };
        assert_eq!([&cause["kind"], &cause["ranks"], &cause["hosts"][0]], [kind, "2", "n3"]);
        assert_eq!(cause["source"]["line"], line);
    }
}

#[test]
fn where_a_rank_gave_up_is_its_signature_whatever_was_printed() {
    let job = with_fixture("exit");
    let read = |name: &str| std::fs::read_to_string(fixture("exit").join(name)).unwrap();
    let signature = |exit: &str, end: &str, output: &str| {
        job.write("exit/exits/n3.130.json", exit.as_bytes());
        job.write("exit/ends/job.json", end.as_bytes());
        job.write("exit/job-output/job.output.log", output.as_bytes());
        let report = explain([job.path().join("exit")]);
        let [cause] = causes(&report)[..] else { panic!("{report:#}") };
        cause["signature"].clone()
    };
    let exit = read("exits/n3.130.json");
    let abort = exit.replace(r#""is_mpi_abort":false"#, r#""is_mpi_abort":true"#);
    let aborted = r#"{"task": 2, "host": "n3", "exit_code": 6, "is_mpi_abort": true}"#;
    let announced = "MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD\n";
    for (exit, end, output) in [
        (exit, read("ends/job.json"), read("job-output/job.output.log")),
        (abort, aborted.to_owned(), announced.to_owned()),
    ] {
        let moved = exit.replace(r#""line":14"#, r#""line":15"#);
        let lineless = ["14", "23"].iter().fold(exit.clone(), |exit, line| {
            exit.replace(&format!(r#""file":"/home/user/job/failing.c","line":{line},"#), "")
        });
        let renamed = lineless.replace(r#""fail""#, r#""give_up""#);
        let all = [exit, moved, lineless, renamed].map(|exit| {
            let silent = signature(&exit, &end, "");
            assert_eq!(signature(&exit, &end, &output), silent, "{exit}");
            silent.to_string()
        });
        assert_eq!(std::collections::BTreeSet::from(all.clone()).len(), 4, "{all:?}");
    }
}

#[test]
fn damage_is_named_and_the_rest_is_read() {
    let job = with_fixture("crash");
    let folder = job.path().join("crash");
    // The kernel tells of other people's jobs too.
    job.write(
        "crash/kernel-logs/dmesg.n1",
        b"[ 7.5] NVRM: Xid (PCI:0000:18:00): 31, pid=99999, name=other, Ch 00000008\n",
    );
    job.write("crash/crashes/n1.5.json", br#"{"threads": []}"#);
    let report = explain([&folder]);
    assert!(matches!(causes(&report)[..], [cause] if cause["kind"] == "segfault"), "{report:#}");
    assert!(report["inputs"].to_string().contains("holds no crash"));

    job.write("crash/wavetrap-run.json", br#"{"version": 2}"#);
    let refusal = crate::live::refusal(wavetrap().arg("explain").arg(&folder));
    assert!(refusal.contains("newer wavetrap"), "{refusal}");
}

#[test]
fn it_is_private_and_holds_no_other_variables() {
    let Some(job) = with_handlers("gcc", &[]) else { return };
    let line = "umask 0; TOKEN=hunter2 CUDA_VISIBLE_DEVICES=5 $RUN ./handlers thread
        find out -perm /077; grep -rl hunter2 out; cut -f3 out/processes/*";
    assert_eq!(text(&within(&job, line).stdout), "CUDA_VISIBLE_DEVICES=5\n");
}

#[test]
fn runs_are_kept_apart_and_other_files_are_left_alone() {
    let job = Job::with(&[]);
    within(&job, "$RUN sh -c 'exit 3'; $RUN sh -c 'exit 4'; $RUN true");
    let status = |path: &str| causes(&explain([job.path().join(path)]))[0]["detail"].clone();
    assert_eq!(
        [status("out"), status("out/wavetrap-run.json")],
        ["exit status 4", "exit status 3"]
    );

    let output = within(&job, "rm -r out; $RUN touch out/result; $RUN true; find out");
    assert_eq!(text(&output.stdout), "out\nout/result\n");
}

#[test]
fn a_damaged_list_of_processes_is_named() {
    let job = with_fixture("crash");
    let whole = std::fs::read_to_string(fixture("crash/processes/n3.tsv")).unwrap();
    for (list, problem) in [
        (whole.replace('\n', "\r\n"), ""),
        (whole[..whole.len() - 9].to_owned(), "left out 1 line"),
        (whole.replace('\t', " "), "left out 1 line"),
        (whole.replace("PROCID", "\0\0\0"), "left out 1 line"),
        (whole.replace("=2", "=1"), "not rank 2"),
        (String::new(), "not rank 2"),
    ] {
        job.write("crash/processes/n3.tsv", list.as_bytes());
        let report = explain([job.path().join("crash")]);
        let inputs = report["inputs"].as_array().unwrap().iter();
        let said: String = inputs.filter_map(|input| input["problems"][0].as_str()).collect();
        assert!(
            said.contains(problem) && said.is_empty() == problem.is_empty(),
            "{list:?}: {said}"
        );
    }
}
