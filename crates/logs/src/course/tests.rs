use wavetrap_model::{Facts, Witness};

use crate::{LogReader, MESSAGES};

const EXIT: &str = "srun: error: n1: task 0: Exited with exit code 1\n";
const STEPS: &str = "step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss 2.3\n";

fn scanner() -> impl Fn(&str) -> Facts {
    let entries = MESSAGES.iter().flat_map(|it| wavetrap_catalogue::load(it).unwrap()).collect();
    let reader = LogReader::new(Box::new(|| crate::grammars(Vec::new())), entries);
    move |log| {
        let mut facts = Facts::default();
        reader.read("job.log", log.as_bytes(), &mut facts).unwrap();
        facts
    }
}

fn stopped(why: &str) -> String {
    format!(
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2031-03-04T14:00:09 DUE TO {why} ***\n"
    )
}

fn workers_failed(launcher: u32, worker: u32) -> String {
    format!(
        "E0304 10:00:01.1 {launcher} elastic/api.py:874] failed (exitcode: 1) local_rank: 0 (pid: {worker}) of binary: python\n"
    )
}

#[test]
fn an_attempt_begins_only_where_the_job_starts_again() {
    let (scan, gave_up) = (scanner(), "errors.ChildFailedError: \n");
    let (limit, opening) = (stopped("TIME LIMIT"), "tidewater 3.2 starting\n");
    for (log, starts) in [
        (format!("{STEPS}{}{STEPS}", stopped("PREEMPTION")), &[1, 5][..]),
        (format!("{STEPS}{limit}{STEPS}"), &[1]),
        (format!("{STEPS}{limit}resuming from step 3\n{STEPS}"), &[1, 5]),
        (format!("{STEPS}{limit}saved for resuming from step 3\n"), &[1]),
        (format!("{limit}2031-03-04 14:00:20 step 9\n"), &[1]),
        (format!("{limit}2031-03-04 16:00:20 step 9\n"), &[1, 2]),
        (format!("{opening}{EXIT}{opening}{STEPS}"), &[1, 3]),
        (format!("{opening}{EXIT}{opening}"), &[1]),
        (format!("{opening}{opening}{EXIT}{opening}{STEPS}"), &[1]),
        (format!("{opening}{EXIT}the next step\n{STEPS}"), &[1]),
        (format!("{}{}{gave_up}", workers_failed(5, 11), workers_failed(5, 12)), &[1, 2]),
        (format!("{}{STEPS}", workers_failed(5, 11)), &[1, 2]),
        (workers_failed(5, 11) + &"rank 1 is done\n".repeat(8), &[1, 2]),
        (format!("{}{gave_up}{STEPS}", workers_failed(5, 11)), &[1]),
        (format!("{}{}{gave_up}{EXIT}", workers_failed(5, 11), workers_failed(6, 12)), &[1]),
    ] {
        let attempts = &scan(&log).streams[0].attempts;
        assert_eq!(attempts.iter().map(|it| it.first_line).collect::<Vec<_>>(), starts, "{log}");
    }
}

#[test]
fn repeats_fold_only_within_an_attempt() {
    let facts = scanner()(&format!("tidewater starting\n{EXIT}{EXIT}tidewater starting\n{EXIT}"));
    let folded: Vec<_> = facts.events().iter().map(|it| (it.attempt, it.repeats)).collect();
    assert_eq!(folded, [(0, 2), (1, 1)]);
}

#[test]
fn a_reason_is_a_failure_only_if_it_ends_the_log() {
    let (scan, error) = (scanner(), "ERROR: the mesh has a hole\n");
    let words = Some("the mesh has a hole");
    for (log, reason) in [
        (format!("{STEPS}{error}"), words.zip(Some(Witness::Fault))),
        (format!("{STEPS}{error}FATAL: see the messages above\n"), None),
        (format!("{error}{EXIT}"), words.zip(Some(Witness::Said))),
        (format!("ERROR: no cache\n{STEPS}{error}{EXIT}"), words.zip(Some(Witness::Said))),
        ("the mesh has a hole\nSTOP 2\n".to_owned(), words.zip(Some(Witness::Said))),
        (format!("{error}{STEPS}"), words.zip(Some(Witness::Said))),
        (format!("{error}run completed normally\n"), words.zip(Some(Witness::Said))),
        (
            format!(" * FATAL ERROR: *\n\n * no basin.cfg *\n{EXIT}"),
            Some(("FATAL ERROR:\nno basin.cfg", Witness::Said)),
        ),
    ] {
        let facts = scan(&log);
        let found = facts.events().iter().find(|it| it.inferred.contains(&"message")).unwrap();
        let (message, witness) = (found.message.as_deref().unwrap(), found.witness);
        match reason {
            Some(reason) => assert_eq!((message, witness), reason, "{log}"),
            None => assert!(message.starts_with("the mesh") && witness == Witness::Fault, "{log}"),
        }
    }
    let logged = "ERROR 03-04 10:00:00 a.py:3]   File \"a.py\", line 3, in f\nERROR 03-04 10:00:00 a.py:3]     g()\n";
    for quiet in ["L2 error: 0.031\n", "WARNING: error: the cache is cold\n", "0 errors\n", logged]
    {
        assert!(scan(quiet).events().iter().all(|it| it.witness == Witness::Said), "{quiet}");
    }
}

#[test]
fn length_changes_nothing() {
    let scan = scanner();
    let summary = |times: usize| {
        let (work, echoes) =
            ("[rank0]: step 1\n".repeat(times), "srun: Terminating\n".repeat(times));
        let facts = scan(&format!("{work}[rank7]: step 1\n{work}ERROR: no mesh\n{EXIT}{echoes}"));
        let mut ranks: Vec<_> = facts.identities().filter_map(|it| it.0.rank).collect();
        ranks.sort_unstable();
        (ranks, facts.events().iter().map(|it| it.message.clone()).collect::<Vec<_>>())
    };
    assert_eq!(summary(1), (vec![0, 7], vec![None, Some("no mesh".to_owned())]));
    assert_eq!(summary(150_000), summary(1));
}
