//! Every kind of text that is read, in each form that people save it in.

use serde_json::{Value, json};
use wavetrap_testkit::{corpus, root, run};

use crate::support::{Job, explain, wavetrap};

pub fn forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each_line = |change: &dyn Fn(&str) -> String| {
        text.lines().map(|line| change(line) + "\n").collect::<String>().into_bytes()
    };
    let after = |prefix: &str| each_line(&|line| format!("{prefix}{line}"));
    let units = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
    vec![
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("BOM", format!("\u{feff}{text}").into()),
        ("UTF-16LE", units().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", units().flat_map(u16::to_be_bytes).collect()),
        ("fence", format!("```text\n{text}\n```\n").into()),
        ("quote", after("> ")),
        ("quoted twice", after(">> ")),
        ("GitHub", after("2026-01-02T03:04:05.1234567Z ")),
        ("gh", after("test (gpu)\tRun the job\t2026-01-02T03:04:05.1234567Z ")),
        ("GitLab", after("2026-01-02T03:04:05.123456Z 01O ")),
        ("Jenkins", after("03:04:05  ")),
        ("clock", after("[03:04:05] ")),
        ("CRI", after("2026-01-02T03:04:05.123456789Z stderr F ")),
        ("Docker", each_line(&|line| json!({"log": format!("{line}\n")}).to_string())),
        (
            "Fluentd",
            each_line(&|it| json!({"stream": "stderr", "log": format!("{it}\n")}).to_string()),
        ),
    ]
}

fn gist(report: &Value) -> Value {
    let each = |list: &str, fields: &[&str]| -> Vec<Vec<Value>> {
        let of = |item: &Value| fields.iter().map(|field| item[field].clone()).collect();
        report[list].as_array().unwrap().iter().map(of).collect()
    };
    json!([each("findings", &["role", "summary", "signature"]), each("groups", &["frames"])])
}

#[test]
fn evidence_gives_one_verdict() {
    let stat = "digraph G {\n\t0 [pos=\"0,0\", label=\"/\"];\n\t1 [pos=\"0,0\", label=\"solve@a.c:7\"];\n\
        \t0 -> 1 [label=\"2:[0-1]\"]\n}\n";
    let frames = json!([{"name": "step", "filename": "train.py", "line": 4}]);
    let py_spy = json!([{"pid": 7, "thread_id": 1, "owns_gil": true, "frames": frames}]);
    let theirs =
        ["jobs/flight-recorder/gloo-skip-json/trace_0.json", "jobs/stacks/ring-gdb/rank2.txt"];
    let ours = root().join("crates/wavetrap/tests/sanitizers/job.log");
    let files = theirs.into_iter().filter_map(corpus).chain([ours]);
    let files = files.map(|path| std::fs::read_to_string(path).unwrap());
    for text in files.chain([stat.to_owned(), format!("{py_spy:#}")]) {
        let job = Job::with(&[]);
        // One rank's flight recorder says nothing without the others'.
        let others =
            corpus("jobs/flight-recorder/gloo-skip-json").filter(|_| text.contains("pg_config"));
        let others: Vec<_> = others
            .iter()
            .flat_map(|it| (1..4).map(|rank| it.join(format!("trace_{rank}.json"))))
            .collect();
        let verdict =
            |saved: &[u8]| gist(&explain(others.iter().chain([&job.write("rank0", saved)])));
        let plain = verdict(text.as_bytes());
        assert_ne!(plain, json!([[], []]), "{text}");
        for (form, saved) in forms(&text) {
            assert_eq!(verdict(&saved), plain, "{form}");
        }
    }
}

#[test]
fn a_line_that_docker_split_is_joined() {
    let parts =
        [format!("{} [rank3]: Fatal Python er", "x".repeat(16 << 10)), "ror: Aborted\n".into()];
    let log = parts.map(|part| format!("{}\n", json!({"log": part}))).concat();
    assert_eq!(Job::with(&[("job.log", &log)]).explain()["findings"][0]["ranks"], "3");
}

#[test]
fn baselines_suppressions_and_scripts_mean_the_same() {
    let folder = root().join("crates/wavetrap/tests/sanitizers");
    let text = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    let job = Job::with(&[("job.log", &text("job.log"))]);
    for (command, text) in [
        ("$W explain job.log --baseline saved", text("baseline-v1.json")),
        ("$W explain job.log --suppressions saved", text("suppressions-v1.txt")),
        ("$W debug --batch -x saved", "# two topics\nhelp up\nhelp down\n".to_owned()),
        ("$W debug <saved", "help up\nhelp down\n".to_owned()),
    ] {
        let said = |saved: &[u8]| {
            job.write("saved", saved);
            let mut shell = std::process::Command::new("sh");
            shell.env("W", wavetrap().get_program()).current_dir(job.path());
            run(shell.arg("-c").arg(format!("{command} 2>&1")))
        };
        let plain = said(text.as_bytes());
        let latin = (!text.starts_with('{')).then(|| [b"# caf\xe9\n", text.as_bytes()].concat());
        for (form, saved) in forms(&text).into_iter().chain(latin.map(|it| ("Latin-1", it))) {
            assert_eq!(said(&saved), plain, "{command}: {form}");
        }
    }
}
