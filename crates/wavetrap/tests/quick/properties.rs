//! What must hold of the verdict on any job. The jobs are drawn from seeds.

use serde_json::{Value, json};

use crate::support::{Job, explain};

const SEEDS: u64 = 12;
const RANKS: usize = 6;

/// What the guilty rank prints, and how srun tells of its end. `HOST` is its node.
const FAULTS: [(&str, &str); 6] = [
    (
        "Traceback (most recent call last):\n  File \"fit.py\", line 41, in <module>\nKeyError: 'tide'",
        "Exited with exit code 1",
    ),
    ("k.cu:9: fit: block: [3,0,0], thread: [5,0,0] Assertion `i < n` failed.", "Aborted"),
    ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "Exited with exit code 1"),
    (
        "[HOST:04242] *** Process received signal ***\n[HOST:04242] Signal: Segmentation fault (11)",
        "Segmentation fault",
    ),
    ("FATAL: the time step has become negative", "Exited with exit code 2"),
    ("step 9 loss 1.5", "Out Of Memory"),
];
const VICTIM: &str = "[E0304 10:13:30.1 ProcessGroupNCCL.cpp:683] [Rank RANK] Watchdog caught collective operation timeout: \
    WorkNCCL(SeqNum=81, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, Timeout(ms)=600000) ran for 600012 milliseconds before timing out.";
const CHATTER: [&str; 4] = [
    "step 3 loss 2.5",
    "relative error 3.1e-07 is within the default tolerance",
    "WARNING: this setting is deprecated",
    "saved a checkpoint in 4.2 s, timeout 600",
];

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}

#[derive(Clone)]
struct Story {
    fault: usize,
    /// The first is guilty.
    ranks: Vec<usize>,
    hosts: &'static str,
    chatter: usize,
}

impl Story {
    fn host(&self, index: usize) -> String {
        format!("{}{}", self.hosts, 1 + index % 2)
    }

    /// Its stdout and its stderr.
    fn logs(&self, dice: &mut Dice) -> [String; 2] {
        let said = |index: usize, text: &str| {
            let (rank, host) = (self.ranks[index], self.host(index));
            let text = text.replace("RANK", &rank.to_string()).replace("HOST", &host);
            text.lines().map(|line| format!("{rank}: {line}\n")).collect::<String>()
        };
        let mut chatter = || {
            (0..self.chatter)
                .map(|_| said(dice.below(RANKS), CHATTER[dice.below(4)]))
                .collect::<String>()
        };
        let (report, end) = FAULTS[self.fault];
        let work: String = (0..RANKS).map(|index| said(index, "step 1 loss 2.9")).collect();
        let victims: String = (1..RANKS).map(|index| said(index, VICTIM)).collect();
        let end = format!("srun: error: {}: task {}: {end}\n", self.host(0), self.ranks[0]);
        [work + &chatter(), chatter() + &said(0, report) + &end + &victims]
    }
}

/// Of the first finding, all that does not name a file.
fn verdict(logs: [Vec<u8>; 2], order: [&str; 2]) -> Value {
    let job = Job::with(&[]);
    job.write("job.out", &logs[0]);
    job.write("job.err", &logs[1]);
    let report = explain(order.map(|name| job.path().join(name)));
    let fields = ["role", "kind", "action", "signature", "ranks", "hosts", "message"];
    fields.into_iter().map(|name| (name, report["findings"][0][name].clone())).collect()
}

#[test]
fn names_order_chatter_and_saving_change_only_what_they_should() {
    const ORDER: [&str; 2] = ["job.out", "job.err"];
    let savings: [fn(String) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| {
            text.lines().flat_map(|line| format!("\x1b[31m{line}\x1b[0m\n").into_bytes()).collect()
        },
        |text| {
            text.lines()
                .flat_map(|line| format!("2031-03-04T10:13:30.0000000Z {line}\n").into_bytes())
                .collect()
        },
    ];
    for seed in 0..SEEDS {
        let dice = &mut Dice(seed);
        let story = Story {
            fault: seed as usize % FAULTS.len(),
            ranks: (0..RANKS).collect(),
            hosts: "node",
            chatter: 0,
        };
        let plain = verdict(story.logs(dice).map(Into::into), ORDER);
        assert_eq!(
            [&plain["role"], &plain["ranks"], &plain["hosts"]],
            [&json!("cause"), &json!("0"), &json!(["node1"])],
            "{seed}"
        );

        let mut renamed = Story { hosts: "gpu-a", ..story.clone() };
        (1..RANKS).for_each(|last| renamed.ranks.swap(last, dice.below(last + 1)));
        let mut expected = plain.clone();
        (expected["ranks"], expected["hosts"]) =
            (json!(renamed.ranks[0].to_string()), json!(["gpu-a1"]));
        assert_eq!(verdict(renamed.logs(dice).map(Into::into), ORDER), expected, "{seed}: renamed");

        assert_eq!(
            verdict(story.logs(dice).map(Into::into), ["job.err", "job.out"]),
            plain,
            "{seed}: reversed"
        );
        let talkative = Story { chatter: [30, 20_000][dice.below(2)], ..story.clone() };
        assert_eq!(
            verdict(talkative.logs(dice).map(Into::into), ORDER),
            plain,
            "{seed}: with chatter"
        );
        assert_eq!(
            verdict(story.logs(dice).map(savings[dice.below(4)]), ORDER),
            plain,
            "{seed}: saved otherwise"
        );
    }
}

#[test]
fn the_report_is_the_same_at_any_number_of_threads() {
    let story =
        Story { fault: 0, ranks: (0..RANKS).rev().collect(), hosts: "node", chatter: 60_000 };
    let [work, errors] = story.logs(&mut Dice(1));
    let job = Job::with(&[("a/job.log", &(work + &errors)), ("b/job.log", &errors)]);
    for number in 0..600 {
        job.write(&format!("a/note{number}.txt"), b"a boat on the river\n");
    }
    for words in [["explain", "a"], ["jobs", "."]] {
        let [one, others @ ..] = ["1", "2", "7"].map(|threads| {
            let mut command = crate::support::wavetrap();
            wavetrap_testkit::run(
                command
                    .current_dir(job.path())
                    .env("RAYON_NUM_THREADS", threads)
                    .args(words)
                    .arg("--json"),
            )
        });
        assert!(one.contains("KeyError") && others.iter().all(|it| *it == one), "{words:?}");
    }
}
