//! Real reports against the published schema.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wavetrap_testkit::{corpus, root, run, tool};

use crate::html::{compared, example, hung_job, json_of};
use crate::support::{Job, explain, wavetrap};

/// What the validator says against them, if anything. `None` if it is not installed.
pub fn faults(reports: &[Value]) -> Option<String> {
    let (validator, folder) = (tool("check-jsonschema")?, Job::with(&[]));
    let write = |(at, report): (usize, &Value)| {
        folder.write(&format!("{at}.json"), report.to_string().as_bytes())
    };
    let mut command = Command::new(validator);
    command.arg("--schemafile").arg(root().join("docs/report.schema.json"));
    let output = command.args(reports.iter().enumerate().map(write)).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Some(if output.status.success() { String::new() } else { said })
}

fn files(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_none_or(|it| it == "log" || it == "core"))
}

#[test]
fn reports_of_every_kind_are_valid() {
    let ours = [
        "crates/vendors/amd/fixtures/gfx942-fault.core.zst",
        "crates/vendors/nec/tests/fixtures/core.4200.ve.zst",
        "crates/wavetrap/tests/sanitizers/job.log",
    ];
    let ours = ours.map(|path| root().join(path)).into_iter().chain([example()]);
    let logs = files(root().join("crates/wavetrap/tests/logs"));
    let theirs = ["logs", "ascend/constructed", "cerebras/runs", "jobs/stacks"];
    let theirs = theirs.into_iter().filter_map(corpus).flat_map(files);
    let mut reports: Vec<Value> = ours.chain(logs).chain(theirs).map(|it| explain([it])).collect();
    reports.push(explain([example(), "--redact".into()]));
    reports.push(hung_job("load_batch").explain());
    reports.push(Job::with(&[("job.log", "all is well\n")]).explain());
    reports.push(json_of(&compared("4")));

    let watched = Job::with(&[]);
    let aborts = ["run", "--out", "evidence", "--", "sh", "-c", "kill -ABRT $$"];
    wavetrap().current_dir(watched.path()).args(aborts).output().unwrap();
    let left = std::fs::read(watched.path().join("evidence/report.json")).unwrap();
    reports.push(serde_json::from_slice(&left).unwrap());

    let mut sleeper = Command::new("sleep").arg("60").spawn().unwrap();
    let live = run(wavetrap().args(["stacks", "--json", &sleeper.id().to_string()]));
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
    reports.push(serde_json::from_str(&live).unwrap());
    assert_eq!(faults(&reports).unwrap_or_default(), "");
}

#[test]
fn comparisons_are_there_only_when_there_are_some() {
    let row = json!({"ranks": [2, 1], "index": "[7][0]", "left": "0.125", "right": "0.1279"});
    assert_eq!(json_of(&compared("4"))["comparisons"][0]["rows"][0], row);
    assert_eq!(explain([example()]).get("comparisons"), None);
}

#[test]
fn the_schema_refuses_a_wrong_report() {
    let mut report = explain([example()]);
    report["findings"][0]["pc"] = json!("0X00FF");
    report["findings"][0]["ranks"] = json!([11]);
    report.as_object_mut().unwrap().remove("groups");
    let Some(said) = faults(&[report]) else { return };
    assert!([".pc", ".ranks", "'groups'"].iter().all(|field| said.contains(field)), "{said}");
}
