//! Real jobs under torchrun, on gloo.

use super::*;

const SOURCE: &str = "training.py";

fn torchrun(way: &str) -> Option<String> {
    let (python, script) = (tool("python-torch")?, program("hangs/training.py"));
    let options = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 3";
    Some(format!("{} {options} {} {way}", python.display(), script.display()))
}

#[test]
#[ignore = "needs PyTorch"]
fn hangs_under_run_get_their_causes() {
    let Some(cluster) = with_job("gcc", "locks.c", "") else { return };
    #[rustfmt::skip]
    let hangs = [
        ("skips", "barrier", "rank 1 called barrier #4 where ranks 0,2 called all_reduce #4"),
        ("calls", "calls", "rank 1 called broadcast #3 where ranks 0,2 called all_reduce #3"),
        ("asleep", "asleep", "rank 1 is in <module> at @asleep, while ranks 0,2 wait in all_reduce"),
        ("loader", "loader", "rank 1 is in the data loader at @batch, waiting for its process PID in __getitem__ at @loader, while ranks 0,2 wait in all_reduce"),
        ("locks", "locks", "deadlock in rank 1: main waits for file_lock, which save holds, and save for stats_lock, which main holds"),
    ];
    for (way, mark, words) in hangs {
        let Some(job) = torchrun(way) else { return };
        let report = hung(&cluster, way, "--hang-after 4 --kill-on-hang", &job);
        let summary = report["findings"][0]["summary"].as_str().unwrap();
        let worker = summary.split(' ').skip_while(|word| *word != "process").nth(1);
        let cause = assert_cause(&report, SOURCE, "1", &words.replace("PID", worker.unwrap_or("")));
        assert_eq!(cause["source"]["line"], marked("hangs/training.py", mark), "{cause:#}");
    }
}
