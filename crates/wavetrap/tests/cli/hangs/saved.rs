//! What others' tools have saved of a hang.

use serde_json::json;

use super::*;
use crate::support::Job;

fn verdict(files: &[(&str, &str)]) -> (Vec<Value>, Value) {
    let report = Job::with(files).explain();
    let causes = causes(&report).into_iter().map(|it| json!([it["ranks"], it["summary"]]));
    (causes.collect(), report["findings"][0]["summary"].clone())
}

fn ras_answer(time: &str, slowest: u64) -> String {
    let rank = |rank: u64| {
        let count = if rank == 2 { slowest } else { 640 };
        json!({"rank": rank, "host": "10.1.0.7", "pid": 5100 + rank, "cuda_dev": rank, "collective_counts": {"AllReduce": count, "Broadcast": 2}})
    };
    let communicator = json!({"hash": "0x51ab", "size": 4, "ranks": [rank(0), rank(1), rank(2), rank(3)], "missing_ranks": []});
    json!({"nccl_version": "2.28.7", "timestamp": time, "communicators_count": 1, "communicators": [communicator]})
        .to_string()
}

#[test]
fn a_rank_is_behind_only_if_two_answers_of_ncclras_agree() {
    let first = ras_answer("2026-03-01 10:00:00", 637);
    let (causes, headline) = verdict(&[("a.json", &first)]);
    assert_eq!(
        (causes, headline),
        (vec![], "rank 2 had launched 639 collectives, and other ranks 642".into())
    );
    let stopped = "rank 2 stopped at 639 collectives, where other ranks have launched 642";
    for (count, wanted) in [(637, vec![json!(["2", stopped])]), (638, vec![])] {
        let second = ras_answer("2026-03-01 10:00:30", count);
        assert_eq!(verdict(&[("a.json", &first), ("b.json", &second)]).0, wanted);
    }
}

#[test]
fn the_text_of_ncclras_names_the_rank_too() {
    let answer = "Warnings\n========\n\n#0-0 (7c01d2aa90e3f514) MISMATCH
  Communicator ranks have different AllReduce operation counts
  7 ranks have launched up to operation 3120
  Rank 5 has launched up to operation 3117 -- GPU 1 managed by process 8841 on node 10.1.0.9\n\n";
    let stopped = "rank 5 stopped at 3117 collectives, where other ranks have launched 3120";
    assert!(verdict(&[("ras.txt", answer)]).0.is_empty());
    assert_eq!(verdict(&[("ras.txt", &answer.repeat(2))]).0, [json!(["5", stopped])]);
}

#[test]
fn the_debug_servers_stacks_are_a_job() {
    let rank = |rank: u32| {
        let inner = match rank {
            1 => {
                "  File \"/srv/fit.py\", line 14 in read_shard\n  File \"/srv/fit.py\", line 30 in <module>"
            }
            _ => {
                "  File \"/opt/site-packages/torch/distributed/distributed_c10d.py\", line 3007 in all_reduce\n  File \"/srv/fit.py\", line 33 in <module>"
            }
        };
        format!(
            "=== Rank {rank}: http://w{rank}:4100 ===\nThread 0x00007f31c2a00740 (most recent call first):\n{inner}\n\n"
        )
    };
    let (causes, _) =
        verdict(&[("stacks_20260301_100000.txt", &(0..4).map(rank).collect::<String>())]);
    assert_eq!(
        causes,
        [json!([
            "1",
            "rank 1 is in read_shard at fit.py:14, while ranks 0,2-3 wait in all_reduce"
        ])]
    );
}

#[test]
fn the_log_alone_names_the_rank_that_timed_out_elsewhere() {
    let traceback = |rank: u32| {
        let (line, call) = if rank == 2 { (31, "barrier") } else { (27, "all_reduce") };
        [
            "Traceback (most recent call last):".to_owned(),
            format!("  File \"/srv/fit.py\", line {line}, in <module>"),
            format!("  File \"/opt/site-packages/torch/distributed/distributed_c10d.py\", line 900, in {call}"),
            "RuntimeError: [/src/gloo/transport/tcp/unbound_buffer.cc:61] Timed out waiting 9000ms for recv operation to complete".to_owned(),
        ]
        .map(|text| format!("[rank{rank}]: {text}\n"))
        .concat()
    };
    let (causes, _) = verdict(&[("job.log", &(0..3).map(traceback).collect::<String>())]);
    let words =
        "rank 2 timed out in barrier at fit.py:31, and ranks 0-1 in all_reduce at fit.py:27";
    assert_eq!(causes, [json!(["2", words])]);
}
