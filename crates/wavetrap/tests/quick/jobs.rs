//! Many jobs: telling them apart, what recurs, which host is bad, and the line for scripts.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wavetrap_testkit::run;

use crate::support::{Job, wavetrap};

const WORK: &str = "step 1 loss 2.51\nstep 2 loss 2.47\nstep 3 loss 2.40\n";
const ECC: &str = "RuntimeError: CUDA error: uncorrectable ECC error encountered";

fn raised(rank: u32, line: u32, exception: &str) -> String {
    let lines = [
        "Traceback (most recent call last):".to_owned(),
        format!("  File \"/home/u/fit.py\", line {line}, in <module>"),
        exception.to_owned(),
    ];
    WORK.to_owned() + &lines.map(|line| format!("[rank{rank}]: {line}\n")).concat()
}

fn exited(host: &str, task: u32, how: &str) -> String {
    format!("srun: error: {host}: task {task}: {how}\n")
}

fn stopped(job: u32, why: &str) -> String {
    format!(
        "{WORK}slurmstepd: error: *** JOB {job} ON n1 CANCELLED AT 2031-03-04T14:00:09{why} ***\n"
    )
}

fn folder(files: impl IntoIterator<Item = (String, String)>) -> Job {
    let job = Job::with(&[]);
    files.into_iter().for_each(|(name, text)| drop(job.write(&name, text.as_bytes())));
    job
}

fn text(folder: &Job, words: &str) -> String {
    run(wavetrap().current_dir(folder.path()).args(words.split(' ')))
}

fn survey(folder: &Job) -> Value {
    serde_json::from_str(&text(folder, "jobs --json .")).unwrap()
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn one_bug_is_one_row_and_two_are_two() {
    let gave_up =
        |why: &str| format!("{WORK}FATAL: {why}\n{}", exited("n1", 0, "Exited with exit code 1"));
    let logs = [
        raised(0, 40, "KeyError: 'label'"),
        raised(7, 40, "KeyError: 'mask'"),
        raised(3, 40, "KeyError: 1832"),
        raised(3, 52, "KeyError: 'label'"),
        raised(1, 60, "RuntimeError: shape '[4, 9]' is invalid for input of size 12"),
        raised(2, 60, "RuntimeError: shape '[8, 2]' is invalid for input of size 77"),
        raised(2, 60, "RuntimeError: Expected all tensors to be on the same device"),
        raised(5, 11, ECC),
        raised(6, 93, ECC),
        gave_up("cannot open /data/north/mesh.h5"),
        gave_up("cannot open /data/south/grid.h5"),
        gave_up("the time step has become negative"),
        stopped(112, ""),
        stopped(113, " DUE TO PREEMPTION"),
        stopped(114, " DUE TO TIME LIMIT"),
        WORK.to_owned(),
    ];
    let survey = survey(&folder((100..).map(|job| format!("slurm-{job}.out")).zip(logs)));
    let rows: Vec<Vec<String>> =
        serde_json::from_value(column(&survey["failures"], "jobs")).unwrap();
    let rows: Vec<String> = rows.iter().map(|jobs| jobs.join(" ")).collect();
    assert_eq!(
        rows,
        ["100 101 102", "104 105", "107 108", "109 110", "103", "106", "111", "112", "113", "114"]
    );
    let endings = column(&survey["jobs"], "ending");
    assert_eq!(
        endings.as_array().unwrap()[12..],
        [json!("cancelled"), json!("preempted"), json!("time_limit"), Value::Null]
    );
    assert_eq!(survey["failures"][8]["last"], "2031-03-04T14:00:09");
}

#[test]
fn files_folders_and_ids_tell_the_jobs_apart() {
    let (fails, works) = (raised(1, 40, "KeyError: 'label'"), WORK.to_owned());
    let files = [
        ("out/fit-4711.out", &works),
        ("err/fit-4711.err", &fails),
        ("out/fit-4712.out", &works),
        ("err/fit-4712.err", &String::new()),
        ("pbs/fit.o881", &works),
        ("pbs/fit.e881", &fails),
        ("runs/5001/train.log", &works),
        ("runs/5001/eval.log", &fails),
        ("runs/wide/launcher.log", &works),
        ("runs/wide/logs/rank0.log", &works),
        ("runs/wide/logs/rank1.log", &fails),
        ("pods/node0.log", &works),
        ("pods/node1.log", &fails),
        ("sweep/lr1.txt", &fails),
        ("sweep/lr2.txt", &works),
        ("sweep/requirements.txt", &"torch\n".to_owned()),
        ("sweep/fit.py", &fails),
        ("stated/a.log", &stopped(6001, "")),
        ("stated/b.log", &format!("SLURM_JOB_ID=6001\n{fails}")),
    ];
    let folder = folder(files.map(|(name, text)| (name.to_owned(), text.clone())));
    let found = |survey: &Value| -> BTreeMap<String, (usize, bool)> {
        let row = |it: &Value| {
            (
                it["id"].as_str().unwrap().into(),
                (it["paths"].as_array().unwrap().len(), it["failed"] == true),
            )
        };
        survey["jobs"].as_array().unwrap().iter().map(row).collect()
    };
    let expected = [
        ("4711", (2, true)),
        ("4712", (2, false)),
        ("881", (2, true)),
        ("5001", (1, true)),
        ("launcher", (3, true)),
        ("node0", (2, true)),
        ("lr1", (1, true)),
        ("lr2", (1, false)),
        ("6001", (2, true)),
    ];
    let expected = BTreeMap::from(expected.map(|(id, row)| (id.to_owned(), row)));
    let survey = survey(&folder);
    assert_eq!((found(&survey), &survey["problems"]), (expected.clone(), &json!([])));

    let packed = Job::with(&[]);
    run(std::process::Command::new("tar")
        .arg("-cf")
        .arg(packed.path().join("logs.tar"))
        .arg("-C")
        .arg(folder.path())
        .arg("."));
    assert_eq!(found(&self::survey(&packed)), expected);
}

#[test]
fn jobs_and_explain_agree_on_what_a_name_says() {
    let logs = [raised(0, 40, "KeyError: 'label'"), raised(1, 52, "OSError: Stale file handle")];
    for (name, jobs) in [
        ("job-471#/stdout", 2),
        ("fit_471#.log", 2),
        ("471#-fit.out", 2),
        ("471#.pbs01.OU", 2),
        ("fit.o4711.#", 2),
        ("slurm-20310304-471#.out", 2),
        ("array_4711_task_#.out", 2),
        ("journal_clf-471#.out", 2),
        ("fit-4711-gpu-100#.out", 1),
        ("fit-4711.0-#.out", 1),
        ("worker-ab4#cd-01000000-4100#.err", 1),
        ("rsl.error.000#", 1),
    ] {
        let folder = folder((0..).map(|it| name.replace('#', &it.to_string())).zip(logs.clone()));
        let counts = (survey(&folder)["jobs"].as_array().unwrap().len(), folder.explain());
        assert_eq!(
            (counts.0, counts.1["job_count"].as_u64().unwrap_or(1)),
            (jobs, jobs as u64),
            "{name}"
        );
    }
}

#[test]
fn a_missing_name_or_another_program_is_another_bug() {
    let shell = |line: &str| format!("/var/spool/slurmd/job1/slurm_script: line 12: {line}\n");
    let library = |name: &str| {
        format!(
            "./app: error while loading shared libraries: {name}: cannot open shared object file: No such file or directory\n"
        )
    };
    let logs = [
        raised(0, 7, "ValueError: corrupt sample cat.jpg"),
        raised(0, 7, "ValueError: corrupt sample img_1.jpg"),
        raised(0, 3, "ModuleNotFoundError: No module named 'mesh'"),
        raised(0, 3, "ModuleNotFoundError: No module named 'grid'"),
        shell("4242 Segmentation fault      (core dumped) ./eddy -in a"),
        shell("4343 Segmentation fault      (core dumped) /opt/bin/tide"),
        shell("python3: command not found"),
        shell("h5dump: command not found"),
        library("libcudart.so.12"),
        library("libhdf5.so.103"),
    ];
    let survey = survey(&folder((100..).map(|job| format!("slurm-{job}.out")).zip(logs)));
    assert_eq!(column(&survey["failures"], "count"), json!([2, 1, 1, 1, 1, 1, 1, 1, 1]));
}

#[test]
fn accounting_corrects_what_names_and_logs_suggest() {
    let table = "JobID|JobName|State|ExitCode|End|NodeList
71|a|b|FAILED|1:0|2031-03-04T14:00:09|n9
4711_0|fit|FAILED|1:0|2031-03-04T14:00:09|n1
4712|fit|COMPLETED|0:0|2031-03-04T18:00:09|n1
4713|fit|FAILED|1:0|2031-03-04T14:00:09|n9
";
    let bug = raised(1, 40, "KeyError: 'label'");
    let xid = "Mar  4 14:00:00 n3 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n";
    let survey = survey(&Job::with(&[
        ("sacct.txt", table),
        ("fit-71.out", &bug),
        ("copy/fit-71.out", &bug),
        ("fit-4711-0.out", &bug),
        ("slurm-4712.out", &stopped(4712, " DUE TO PREEMPTION")),
        ("alone/slurm-4713.out", &bug),
        ("alone/dmesg.txt", xid),
    ]));
    assert_eq!(
        [column(&survey["jobs"], "id"), column(&survey["jobs"], "kind")],
        [
            json!(["71", "4711_0", "4712", "4713"]),
            json!(["exception", "exception", null, "exception"])
        ]
    );
    assert_eq!(survey["suspect_hosts"], json!([]));
    assert_eq!(column(&survey["problems"], "path"), json!(["alone/dmesg.txt"]));
}

/// Jobs 1000 to 1199, with their logs and `sacct`'s rows. `hosts` gives a job's nodes.
fn week(hosts: impl Fn(u32) -> String, log: impl Fn(u32) -> String) -> Job {
    let row = |job| {
        let state = if log(job) == WORK { "COMPLETED|0:0" } else { "FAILED|1:0" };
        format!(
            "{job}|{state}|2031-03-04T14:00:09|{0}\n{job}.batch|{state}|2031-03-04T14:00:09|n1\n",
            hosts(job)
        )
    };
    let rows = "JobID|State|ExitCode|End|NodeList\n".to_owned()
        + &(1000..1200).map(row).collect::<String>();
    folder(
        (1000..1200)
            .map(|job| (format!("slurm-{job}.out"), log(job)))
            .chain([("week.txt".to_owned(), rows)]),
    )
}

#[test]
fn a_host_is_suspect_only_with_evidence() {
    let crash = format!("{WORK}Segmentation fault (core dumped)\n");
    let crashes = |when: fn(u32) -> bool| {
        let crash = crash.clone();
        move |job| if when(job) { crash.clone() } else { WORK.to_owned() }
    };
    let suspects = |week: &Job| column(&survey(week)["suspect_hosts"], "host");
    // n0 runs every job, and n7 shares a third of its own with n27.
    let spread = |job: u32| format!("n[0,{},{}]", 1 + job % 20, 21 + job % 30);
    assert_eq!(suspects(&week(spread, crashes(|job| job % 7 == 0))), json!([]));
    let bad = week(spread, crashes(|job| job % 20 == 6 || job % 47 == 0));
    let row = &survey(&bad)["suspect_hosts"];
    assert_eq!(
        [column(row, "host"), column(row, "failed"), column(row, "ran")],
        [json!(["n7"]), json!([10]), json!([10])]
    );
    assert!(text(&bad, "jobs .").contains("\n  --exclude=n7\n"));
    // Large jobs fail more, and have nodes of their own.
    let by_size = |job: u32| {
        if job.is_multiple_of(10) { "big[1-16]".to_owned() } else { format!("n{}", job % 19) }
    };
    assert_eq!(suspects(&week(by_size, crashes(|job| job % 10 == 0))), json!([]));
    // A bug in the program is no fault of the node on which it is being debugged.
    let bug =
        |job| if job % 20 == 6 { raised(1, 40, "KeyError: 'label'") } else { WORK.to_owned() };
    assert_eq!(suspects(&week(spread, bug)), json!([]));
    // Nor is a mistake that is submitted a few times. A node without a mount fails every job.
    let missing = |last: u32| {
        move |job| match job % 20 == 6 && job < last {
            true => raised(1, 3, "ModuleNotFoundError: No module named 'mesh'"),
            false => WORK.to_owned(),
        }
    };
    let alone = |job: u32| format!("n{}", job % 20);
    assert_eq!(
        [1080, 1200].map(|it| suspects(&week(alone, missing(it)))),
        [json!([]), json!(["n6"])]
    );
    let ecc = |job| {
        if job == 1003 {
            raised(1, 40, ECC) + &exited("n4", 1, "Exited with exit code 1")
        } else {
            WORK.to_owned()
        }
    };
    assert_eq!(suspects(&week(spread, ecc)), json!(["n4"]));
}

#[test]
fn the_host_of_rank_zero_is_not_bad_for_reporting() {
    let log = |job: u32| match job % 4 {
        0 => WORK.to_owned() + &exited("head1", 0, "Killed"),
        1 => {
            raised(5, 40, "KeyError: 'label'")
                + &exited(&format!("n{}", job % 23), 5, "Exited with exit code 1")
        }
        _ => WORK.to_owned(),
    };
    let survey = survey(&folder((1000..1100).map(|job| (format!("slurm-{job}.out"), log(job)))));
    assert_eq!(
        (column(&survey["failures"], "count"), &survey["suspect_hosts"]),
        (json!([25, 25]), &json!([]))
    );
}

#[test]
fn accounting_gives_what_a_log_does_not() {
    let table = "\
JobID           JobName      State ExitCode                 End        NodeList 
------------ ---------- ---------- -------- ------------------- --------------- 
71           fit a mesh OUT_OF_ME+    0:125 2031-03-01T10:00:00       n[01-02] 
71.batch          batch OUT_OF_ME+    0:125 2031-03-01T10:00:00             n01 
72                  fit    TIMEOUT      0:0 2031-03-02T10:00:00             n03 
73                  fit  NODE_FAIL      1:0 2031-03-03T10:00:00             n04 
74                  fit     FAILED      1:0 2031-03-04T10:00:00 n[01,03,05,07-+ 
75                  fit    PENDING      0:0             Unknown   None assigned 
76                  fit    TIMEOUT      0:0 2031-03-06T10:00:00             n05 
";
    let folder = Job::with(&[
        ("sacct.txt", table),
        ("slurm-71.out", &(WORK.to_owned() + &exited("n02", 3, "Killed"))),
        ("slurm-72.out", WORK),
        ("slurm-74.out", &raised(1, 40, "KeyError: 'label'")),
        ("slurm-76.out", &stopped(76, " DUE TO TIME LIMIT")),
    ]);
    let survey = survey(&folder);
    let kinds = json!(["out_of_memory", "time_limit", "node_failure", "exception", "time_limit"]);
    assert_eq!(column(&survey["jobs"], "kind"), kinds);
    assert_eq!(survey["jobs"][0]["hosts"], json!(["n01", "n02"]));
    let first = &survey["failures"][0];
    assert_eq!([&first["first"], &first["last"]], ["2031-03-02T10:00:00", "2031-03-06T10:00:00"]);
    assert_eq!(column(&survey["suspect_hosts"], "host"), json!(["n04"]));
    assert!(survey["problems"][0]["problems"][0].as_str().unwrap().contains("--parsable2"));
}

#[test]
fn steps_arrays_and_components_are_read_as_slurm_22_lists_them() {
    let table = "\
JobID|State|ExitCode|End|NodeList
2|COMPLETED|0:0|2031-03-04T10:29:59|n[1-3]
2.batch|COMPLETED|0:0|2031-03-04T10:29:59|n1
2.0|COMPLETED|0:0|2031-03-04T10:29:59|n[1-3]
5|FAILED|0:11|2031-03-04T10:29:59|n3
5.batch|CANCELLED|0:11|2031-03-04T10:29:59|n3
6|CANCELLED by 0|0:0|2031-03-04T10:30:06|n1
6.batch|FAILED|15:0|2031-03-04T10:30:06|n1
7|NODE_FAIL|0:0|2031-03-04T10:30:06|n4
7.batch|CANCELLED||2031-03-04T10:30:06|n4
10+0|COMPLETED|0:0|2031-03-04T10:30:17|n1
10+0.batch|COMPLETED|0:0|2031-03-04T10:30:17|n1
10+1|COMPLETED|0:0|2031-03-04T10:30:17|n2
12|TIMEOUT|0:0|2031-03-04T10:31:17|n3
12.batch|CANCELLED|0:15|2031-03-04T10:31:17|n3
8_1|FAILED|1:0|2031-03-04T10:29:59|n1
8_1.batch|FAILED|1:0|2031-03-04T10:29:59|n1
8_2|COMPLETED|0:0|2031-03-04T10:29:59|n1
8_2.batch|COMPLETED|0:0|2031-03-04T10:29:59|n1
";
    let survey = survey(&Job::with(&[("sacct.txt", table)]));
    let jobs = survey["jobs"].as_array().unwrap().iter();
    let jobs: Vec<String> =
        jobs.map(|it| format!("{} {}", it["id"], it["action"]).replace('"', "")).collect();
    assert_eq!(
        jobs.join(", "),
        "2 null, 5 fix_code, 6 investigate, 7 exclude_node, 8_1 investigate, 8_2 null, 10 null, 12 more_time"
    );
    assert_eq!(survey["jobs"][6]["hosts"], json!(["n1", "n2"]));
    let quoted = table.lines().map(|row| format!("\"{}\"\r\n", row.replace('|', "\",\"")));
    for saved in [table.replace('|', ";"), table.replacen("JobID", "jobid", 1), quoted.collect()] {
        assert_eq!(self::survey(&Job::with(&[("sacct.txt", &saved)])), survey);
    }
    let other_dates = Job::with(&[("sacct.txt", &table.replace("2031-03-04T", "04/03/2031 "))]);
    assert_eq!(column(&self::survey(&other_dates)["problems"], "path"), json!(["sacct.txt"]));
}

#[test]
fn a_bad_file_is_listed_and_the_rest_reported() {
    let folder = Job::with(&[("slurm-1.out", &raised(1, 40, ECC)), ("slurm-2.out", WORK)]);
    folder.write("slurm-3.out.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xff\xff\xff");
    let survey = survey(&folder);
    assert_eq!(
        (column(&survey["jobs"], "id"), column(&survey["problems"], "path")),
        (json!(["1", "2"]), json!(["slurm-3.out.gz"]))
    );
    let status = |files: &str| {
        wavetrap()
            .current_dir(folder.path())
            .args(["jobs", "--check"])
            .args(files.split(' '))
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!(
        [".", "slurm-2.out", "slurm-2.out slurm-3.out.gz", "absent"].map(status),
        [1, 0, 2, 2].map(Some)
    );
}

#[test]
fn explain_never_joins_jobs() {
    let logs = [
        raised(1, 40, ECC),
        stopped(2, " DUE TO TIME LIMIT"),
        raised(1, 52, "KeyError: 'label'"),
        WORK.to_owned(),
    ];
    for name in ["slurm-#.out", "fit_#.log", "fit-900#.out"] {
        let names: Vec<String> = (1..=4).map(|job| name.replace('#', &job.to_string())).collect();
        let folder = folder(names.iter().cloned().zip(logs.clone()));
        for paths in [".".to_owned(), names.join(" ")] {
            let report: Value =
                serde_json::from_str(&text(&folder, &format!("explain --json {paths}"))).unwrap();
            assert_eq!(
                (column(&report["findings"], "detail"), &report["job_count"]),
                (json!(["KeyError"]), &json!(4)),
                "{name}"
            );
            assert!(
                text(&folder, &format!("explain {paths}"))
                    .lines()
                    .nth(1)
                    .unwrap()
                    .contains("wavetrap jobs")
            );
            let action = wavetrap()
                .current_dir(folder.path())
                .args(["explain", "--action"])
                .args(paths.split(' '))
                .output()
                .unwrap();
            assert_eq!((action.status.code(), action.stdout), (Some(2), Vec::new()));
        }
    }
    let nodes = Job::with(&[
        ("node1.log", &raised(1, 40, ECC)),
        ("node2.log", &raised(9, 52, "KeyError: 'label'")),
    ]);
    assert_eq!(nodes.explain()["job_count"], Value::Null);
}

#[test]
fn the_action_is_one_line() {
    let on = |host| raised(1, 40, ECC) + &exited(host, 1, "Exited with exit code 1");
    for (log, line) in [
        (WORK.to_owned(), "none"),
        (on("n17"), "exclude_node n17"),
        (on("$(id)"), "exclude_node"),
        (raised(1, 40, "KeyError: 'label'"), "fix_code"),
        (stopped(1, " DUE TO PREEMPTION"), "retry"),
        (stopped(1, " DUE TO TIME LIMIT"), "more_time"),
        (stopped(1, ""), "investigate"),
    ] {
        assert_eq!(
            text(&Job::with(&[("job.log", &log)]), "explain --action job.log"),
            format!("{line}\n")
        );
    }
    assert_eq!(
        text(&Job::with(&[("job.log", WORK)]), "explain --action job.log absent.log"),
        "investigate\n"
    );
}
