//! Locks, in processes that were not prepared.

use super::*;
use crate::live::{report, settled};

fn deadlock(cluster: &Cluster, line: &str) -> Value {
    let process = cluster.launch(line);
    process.line();
    let is_found = |it: &Value| causes(it).first().is_some_and(|it| it["kind"] == "deadlock");
    settled(cluster, &process.pid.to_string(), is_found)
}

#[test]
fn mutexes_have_their_owners() {
    let Some(cluster) = with_job("gcc", "locks.c", "-O1") else { return };
    #[rustfmt::skip]
    let hangs = [
        ("two", "wanted", "deadlock: evict waits for a lock that refill holds, and refill for one that evict holds"),
        ("three", "wanted", "deadlock: evict waits for a lock that refill holds, refill for journal, which flusher holds, and flusher for one that evict holds"),
        ("joins", "joins", "deadlock: main waits for append to end, and append for journal, which main holds"),
        ("again", "again", "deadlock: main waits for journal, which it holds itself"),
    ];
    for (way, mark, words) in hangs {
        let report = deadlock(&cluster, &format!("./job {way}"));
        let cause = assert_cause(&report, "locks.c", "", words);
        assert_eq!(cause["source"]["line"], marked("hangs/locks.c", mark));
    }
    let report = deadlock(&cluster, "./job exited");
    assert!(report["findings"][0]["summary"].as_str().unwrap().ends_with("held when it exited"));
}

#[test]
fn a_lock_that_changes_hands_is_no_deadlock() {
    let Some(cluster) = with_job("gcc", "locks.c", "-O1") else { return };
    let process = cluster.launch("./job busy");
    process.line();
    for _ in 0..6 {
        let report = report(&cluster, &process.pid.to_string());
        assert!(causes(&report).is_empty(), "{:#}", report["findings"]);
    }
}

#[test]
fn pythons_locks_are_told_by_their_blocks() {
    let (Some(cluster), Some(python)) = (Cluster::bare(), tool("/usr/bin/python3")) else { return };
    let report = deadlock(
        &cluster,
        &format!("{} {}", python.display(), program("hangs/locks.py").display()),
    );
    let words = "deadlock: main waits for cache_lock, which compact holds, and compact for index_lock, which main holds";
    let cause = assert_cause(&report, "locks.py", "", words);
    assert_eq!(cause["source"]["line"], marked("hangs/locks.py", "wanted"));
}

#[test]
fn five_thousand_threads_on_a_busy_core_are_all_read() {
    let Some(cluster) = with_job("gcc", "locks.c", "-O1") else { return };
    let process = cluster.launch("taskset -c 0 ./job crowd");
    while process.line() != "crowded" {}
    let report = report(&cluster, &process.pid.to_string());
    let groups = report["groups"].as_array().unwrap().iter();
    assert_eq!(groups.map(|group| group["count"].as_u64().unwrap()).sum::<u64>(), 5001);
    assert_eq!(crate::live::problems(&report), "");
}
