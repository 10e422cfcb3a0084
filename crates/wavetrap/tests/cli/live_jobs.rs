//! Finding hung jobs under real launchers, and naming their odd rank.

use std::process::Command;

use serde_json::{Value, json};
use wavetrap_testkit::{Cluster, Launched, eventually, run, tool};

use crate::live::*;
use crate::support::{causes, explain};

fn ring_is_stuck(report: &Value) -> bool {
    is_stuck(report, "1", "ring.c")
}

fn with_ring(cluster: Option<Cluster>) -> Option<Cluster> {
    cluster.filter(|cluster| build(cluster, "mpicc", "ring").is_some())
}

/// Three ranks, each in a folder of its own under `aborted`.
fn leaving_cores(cluster: &Cluster, command: &str) -> Launched {
    let each = "mkdir -p aborted/$$; cd aborted/$$; ln -s ../../nap.so; ulimit -c unlimited; \
                echo 0x11 >/proc/self/coredump_filter";
    std::fs::create_dir(cluster.path().join("aborted")).unwrap();
    let log = "2>aborted/job.log";
    cluster.launch(&format!("mpirun -n 3 sh -c '{each}; exec {NAPPING} {command}' {log}"))
}

/// The report on the cores and log that `kill -ABRT` leaves. `None` if cores go elsewhere.
fn aborted(cluster: &Cluster, job: &Launched, pids: &[u32]) -> Option<Value> {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    (!pattern.contains(['|', '/'])).then_some(())?;
    // mpirun would kill the other ranks when the first has ended.
    cluster.signal("STOP", &[job.pid]);
    cluster.signal("ABRT", pids);
    let is_over = |pid: &u32| {
        cluster.status(*pid, "State").is_none_or(|state| state.starts_with('Z'))
            && cluster.status(*pid, "Threads").is_none_or(|count| count == "1")
    };
    eventually(|| pids.iter().all(is_over).then_some(()).ok_or("the ranks live on".into()));
    cluster.signal("CONT", &[job.pid]);
    eventually(|| cluster.status(job.pid, "State").map_or(Ok(()), Err));
    Some(explain([cluster.path().join("aborted")]))
}

#[test]
fn an_open_mpi_job_under_wrapper_shells() {
    let Some(cluster) = with_ring(Cluster::bare()) else { return };
    let job = cluster.launch(&format!("mpirun -n 4 sh -c '{NAPPING} ./ring; true'"));
    let pids = job.ready(4);
    let report = settled(&cluster, &job.pid.to_string(), ring_is_stuck);
    let cause = causes(&report)[0];
    assert_eq!(cause["waiting_ranks"], "0,2-3");
    assert!(pids.iter().any(|pid| cause["pids"] == json!([pid])), "{cause:#}");
    assert_eq!(problems(&report), "");
    let mut groups = report["groups"].as_array().unwrap().iter();
    assert!(groups.all(|group| group["main"] != group["idle"]), "{report:#}");

    let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
    let over_time = format!("{} --samples 3 --interval 0.05 --dot ring.dot", pids.join(" "));
    let text = run(&mut stacks(&cluster, &over_time));
    let line = marked("ring.c", "stuck");
    assert!(text.starts_with(&format!("rank 1 is in read_input at ring.c:{line}")), "{text}");
    assert!(text.contains("same place in all 3 samples"), "{text}");
    assert!(ring_is_stuck(&explain([cluster.path().join("ring.dot")])));
}

#[test]
fn a_python_mpi_job() {
    let (Some(cluster), Some(python)) = (with_ring(Cluster::bare()), tool("/usr/bin/python3"))
    else {
        return;
    };
    let (python, script) = (python.display(), program("ring.py"));
    let job = leaving_cores(&cluster, &format!("{python} -X faulthandler {}", script.display()));
    let pids = job.ready(3);
    let report = settled(&cluster, &job.pid.to_string(), |it| is_stuck(it, "1", "ring.py"));
    assert_eq!(causes(&report)[0]["waiting_ranks"], "0,2");
    let Some(report) = aborted(&cluster, &job, &pids) else { return };
    assert!(is_stuck(&report, "1", "ring.py"), "{:#}", report["findings"]);
}

#[test]
fn a_slurm_job_on_four_nodes_one_of_which_falls_silent() {
    let Some(cluster) = with_ring(Cluster::slurm()) else { return };
    let job = cluster
        .launch(&format!("srun -N 4 --ntasks-per-node 2 -m cyclic --mpi=pmix {NAPPING} ./ring"));
    job.ready(8);
    for named in ["--job 1", "--job 1.0", &job.pid.to_string()] {
        let report = settled(&cluster, named, ring_is_stuck);
        let cause = causes(&report)[0];
        assert_eq!([&cause["hosts"][0], &cause["waiting_ranks"]], ["n2", "0,2-7"]);
        assert_eq!(problems(&report), "");
    }
    assert!(refusal(&mut stacks(&cluster, "--job 99")).contains("squeue --me"));
    assert!(refusal(&mut stacks(&cluster, "--job 1.99")).contains("no such step"));
    let lost = refusal(&mut stacks(&cluster, "--job 1 --collector /no/wavetrap"));
    assert!(lost.contains("each must be able to run /no/wavetrap"), "{lost}");

    // The first node too: Slurm would pass a launch on to the others through it.
    for (node, ranks) in [("n1", "0,4"), ("n4", "3,7")] {
        cluster.signal("STOP", &[cluster.node(node)]);
        let report = settled(&cluster, "--job 1 --timeout 4", |report| {
            ring_is_stuck(report) && problems(report).contains(&format!("node {node} did not"))
        });
        assert!(problems(&report).contains(&format!("ranks {ranks}: not found")), "{report:#}");
        cluster.signal("CONT", &[cluster.node(node)]);
    }
    assert_eq!(run(cluster.command("squeue").args(["-h", "-o", "%T"])).trim(), "RUNNING");
}

#[test]
#[ignore = "Slurm starts such a job only after half a minute"]
fn every_part_of_a_heterogeneous_job_is_reached() {
    let Some(cluster) = with_ring(Cluster::slurm()) else { return };
    let part = format!("--mpi=pmix {NAPPING} ./ring");
    let job = cluster.launch(&format!("srun -N 1 -n 4 {part} : -N 2 -n 4 {part}"));
    job.ready(8);
    for named in ["--job 1", "--job 1+1", "--job 2", "--job 1.0", &job.pid.to_string()] {
        let report = settled(&cluster, named, ring_is_stuck);
        assert_eq!(causes(&report)[0]["waiting_ranks"], "0,2-7", "{named}");
        assert_eq!(problems(&report), "");
    }
}

#[test]
fn command_prefixes_that_label_fail_or_never_answer() {
    let Some(cluster) = with_subject() else { return };
    for rank in [0, 1] {
        started(&cluster, &format!("RANK={rank} WORLD_SIZE=3 ./subject"));
    }
    let labelling = r#"--via 'f() { echo Welcome; "$@" | sed "s/^/n1: /"; }; f'"#;
    let prefixes = format!("{labelling} --via false --via 'exec sleep 1000 #' --timeout 3");
    let report = eventually(|| {
        let output = stacks(&cluster, &prefixes).arg("--json").output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).map_err(|_| format!("{output:?}"))
    });
    let summary = report["findings"][0]["summary"].as_str().unwrap();
    assert!(summary.starts_with("all ranks that were seen are alike: ranks 0-1"), "{summary}");
    for problem in ["rank 2: not found", "`false` failed", "was ended after 3s"] {
        assert!(problems(&report).contains(problem), "{report:#}");
    }
    assert!(refusal(&mut stacks(&cluster, "--via true")).contains("no node answered"));
}

#[test]
fn samples_over_time_tell_a_job_that_moves() {
    let Some(cluster) = with_subject() else { return };
    let [one, other] =
        [0, 1].map(|it| started(&cluster, &format!("RANK={it} ./subject working")).pid);
    let report = report(&cluster, &format!("{one} {other} --samples 40 --interval 0.01 --check"));
    let summary = report["findings"][0]["summary"].as_str().unwrap();
    assert!(summary.starts_with("the job is moving"), "{summary}");
}

#[test]
fn a_rank_that_exits_between_samples_is_listed() {
    let Some(cluster) = with_subject() else { return };
    let stays = started(&cluster, "RANK=0 ./subject").pid;
    let leaves = started(&cluster, "RANK=1 ./subject shy").pid;
    let report = report(&cluster, &format!("{stays} {leaves} 99999 --samples 4 --interval 0.3"));
    for problem in ["rank 1: exited", "pid 99999: no such process"] {
        assert!(problems(&report).contains(problem), "{report:#}");
    }
}

#[test]
fn cores_of_a_hung_job_name_the_rank_however_they_were_made() {
    let (Some(cluster), Some(gcore)) = (with_ring(Cluster::bare()), tool("gcore")) else { return };
    let job = leaving_cores(&cluster, "../../ring");
    let pids = job.ready(3);
    settled(&cluster, &job.pid.to_string(), ring_is_stuck);
    std::fs::create_dir(cluster.path().join("taken")).unwrap();
    run(cluster.command(gcore).args(["-o", "taken/core"]).args(pids.iter().map(u32::to_string)));
    let report = explain([cluster.path().join("taken")]);
    assert!(ring_is_stuck(&report), "{:#}", report["findings"]);

    let Some(report) = aborted(&cluster, &job, &pids) else { return };
    assert!(ring_is_stuck(&report), "{:#}", report["findings"]);
    assert_eq!(causes(&report)[0]["waiting_ranks"], "0,2");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_torchrun_job_on_gloo_with_data_loaders() {
    let (Some(cluster), Some(python)) = (Cluster::bare(), tool("python-torch")) else { return };
    run(Command::new(&python).args(["-c", "import torch"]));
    let job = cluster.launch(&format!(
        "{} -m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1 {}",
        python.display(),
        program("train.py").display()
    ));
    let pids = job.ready(3);
    let report = settled(&cluster, &job.pid.to_string(), |it| is_stuck(it, "2", "train.py"));
    let cause = causes(&report)[0];
    assert_eq!(cause["waiting_ranks"], "0-1");
    assert!(pids.iter().any(|pid| cause["pids"] == json!([pid])), "{cause:#}");
    assert_eq!(problems(&report), "");
}
