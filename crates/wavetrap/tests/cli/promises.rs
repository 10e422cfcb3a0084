//! What users' scripts rely on. Each line of a file in `tests/promises` is one promise: lines may
//! be added, and none may be changed or removed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;
use wavetrap_testkit::{root, run};

use crate::debug::batch;
use crate::support::{Job, explain, wavetrap};

fn promised(name: &str) -> String {
    fs::read_to_string(root().join("crates/wavetrap/tests/promises").join(name)).unwrap_or_default()
}

/// `WAVETRAP_UPDATE_DOCS=1` adds what is new, and never takes a promise back.
#[track_caller]
pub fn assert_kept(name: &str, today: Vec<String>) {
    let today: BTreeSet<String> = today.into_iter().collect();
    let promised: BTreeSet<String> = promised(name).lines().map(str::to_owned).collect();
    let broken: Vec<_> = promised.difference(&today).collect();
    assert!(broken.is_empty(), "{name}: these promises are broken: {broken:#?}");
    let new: Vec<_> = today.difference(&promised).collect();
    if std::env::var_os("WAVETRAP_UPDATE_DOCS").is_some() {
        let text: String = today.iter().map(|line| format!("{line}\n")).collect();
        fs::write(root().join("crates/wavetrap/tests/promises").join(name), text).unwrap();
    } else {
        assert!(new.is_empty(), "to promise these, run with WAVETRAP_UPDATE_DOCS=1: {new:#?}");
    }
}

/// The path and type of each value that is known.
pub fn shape(path: &str, value: &Value) -> Vec<String> {
    let (kind, inner): (_, Vec<_>) = match value {
        Value::Null => return Vec::new(),
        Value::Bool(_) => ("boolean", Vec::new()),
        Value::Number(_) => ("number", Vec::new()),
        Value::String(_) => ("string", Vec::new()),
        Value::Array(items) => {
            ("array", items.iter().map(|it| (format!("{path}[]"), it)).collect())
        }
        Value::Object(fields) => {
            ("object", fields.iter().map(|(name, it)| (format!("{path}.{name}"), it)).collect())
        }
    };
    let inner = inner.iter().flat_map(|(path, value)| shape(path, value));
    inner.chain([format!("{path}: {kind}")]).collect()
}

fn options(path: &str, command: &clap::Command) -> Vec<String> {
    let mut lines = vec![path.to_owned()];
    for option in command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help") {
        let name = match option.get_long() {
            Some(long) => format!("{path} --{long}"),
            None => format!("{path} argument {}", option.get_index().unwrap()),
        };
        let is_many = matches!(option.get_action(), clap::ArgAction::Append);
        let takes = option.get_num_args().unwrap();
        let need = if option.is_required_set() { "required" } else { "optional" };
        lines.push(format!("{name}: {need}, values {takes}"));
        let mut facts = Vec::from_iter(is_many.then(|| "repeats".to_owned()));
        facts.extend(option.get_short().map(|short| format!("also -{short}")));
        facts.extend(option.get_all_aliases().iter().flatten().map(|it| format!("also --{it}")));
        if takes.takes_values() {
            let (values, defaults) = (option.get_possible_values(), option.get_default_values());
            facts.extend(values.iter().map(|value| format!("may be {}", value.get_name())));
            facts
                .extend(defaults.iter().map(|value| format!("is {} unless told", value.display())));
        }
        lines.extend(facts.iter().map(|fact| format!("{name}: {fact}")));
    }
    for inner in command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help")
    {
        lines.extend(options(&format!("{path} {}", inner.get_name()), inner));
    }
    lines
}

#[test]
fn the_command_line() {
    let mut command = wavetrap::command_line();
    command.build();
    assert_kept("command-line.txt", options("wavetrap", &command));
}

#[test]
fn the_prompts_commands() {
    let dump = Job::with(&[]);
    // This dump's vendor brings commands of its own.
    let dump = dump.write("a.core", &crate::ascend::dump());
    let said = |commands: &[String]| -> Vec<Value> {
        let mut debug = wavetrap();
        debug.args(["debug", "--batch", "--json"]).arg(&dump);
        let said = run(debug.args(commands.iter().flat_map(|it| ["-ex", it])));
        serde_json::from_str::<Value>(&said).unwrap()["commands"].as_array().unwrap().clone()
    };
    let lines =
        |said: &Value| -> Vec<String> { serde_json::from_value(said["output"].clone()).unwrap() };
    let listing = lines(&said(&["help".to_owned()])[0]);
    let names: Vec<&str> = listing.iter().filter_map(|row| Some(row.split_once("  ")?.0)).collect();
    let topics: Vec<String> = names.iter().map(|name| format!("help {name}")).collect();
    let mut today: Vec<String> = names.iter().map(|name| (*name).to_owned()).collect();
    for (name, help) in names.iter().zip(said(&topics)) {
        let help = lines(&help);
        let others = help.iter().filter_map(|line| line.trim().strip_prefix("Also spelt: "));
        today.extend(others.flat_map(|it| it.split(", ")).map(|it| format!("{name}: also {it}")));
    }
    assert!(names.len() > 50 && batch(&[], &["no-such-command"]).0 == 2);
    assert_kept("prompt.txt", today);
}

/// All that a schema says but its prose. Each member of a list is a promise of its own.
fn constraints(path: &str, schema: &Value) -> Vec<String> {
    match schema {
        Value::Object(fields) => {
            let is_prose = |name: &str, value: &Value| {
                ["description", "title"].contains(&name) && value.is_string()
            };
            let fields = fields.iter().filter(|(name, value)| !is_prose(name, value));
            fields.flat_map(|(name, it)| constraints(&format!("{path}/{name}"), it)).collect()
        }
        // A new type would break a reader as surely as a lost one.
        Value::Array(items) if !path.ends_with("/type") => {
            items.iter().flat_map(|item| constraints(path, item)).collect()
        }
        _ => vec![format!("{path}: {schema}")],
    }
}

#[test]
fn the_reports_schema() {
    let schema = fs::read(root().join("docs/report.schema.json")).unwrap();
    assert_kept("report-schema.txt", constraints("", &serde_json::from_slice(&schema).unwrap()));
}

#[test]
fn the_json_of_the_other_commands() {
    let (code, dump) = ("crash-gfx942.co.zst", "gfx942-fault.core.zst");
    let commands = [
        ("symbolize", format!("symbolize {code} scale+0x40 nothing+0x0")),
        ("symbolize --list", format!("symbolize --list {code}")),
        ("doctor", format!("doctor --asan {code}")),
        ("debug", format!("debug --batch {dump} -ex bt -ex nothing")),
    ];
    let fields = commands.map(|(name, line)| {
        let mut command = wavetrap();
        command.current_dir(root().join("crates/vendors/amd/fixtures"));
        let output = command.args(line.split(' ')).arg("--json").output().unwrap();
        shape(name, &serde_json::from_slice(&output.stdout).unwrap())
    });
    assert_kept("other-json.txt", fields.concat());
}

/// The files of a folder, each with its path inside it.
fn files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let mut find = std::process::Command::new("find");
    let names = run(find.current_dir(folder).args(["-type", "f", "-printf", "%P\n"]));
    names.lines().map(|name| (name.to_owned(), fs::read(folder.join(name)).unwrap())).collect()
}

#[test]
fn a_stored_evidence_folder_is_unchanged_and_gives_its_verdict() {
    let stored = root().join("crates/wavetrap/tests/run-v1");
    let sum = |bytes: &[u8]| {
        bytes.iter().fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(u32::from(*byte)))
    };
    let mut today: Vec<String> =
        files(&stored).iter().map(|(name, bytes)| format!("{name}: {:08x}", sum(bytes))).collect();
    for name in ["crash", "exit", "hang"] {
        let report = explain([stored.join(name)]);
        let fields = "role kind ranks waiting_ranks hosts pids signature source/file source/line";
        for field in fields.split(' ') {
            let value = report.pointer(&format!("/findings/0/{field}"));
            today
                .extend(value.filter(|it| !it.is_null()).map(|it| format!("{name} {field}: {it}")));
        }
        let mut inputs = report["inputs"].as_array().unwrap().iter();
        assert!(inputs.all(|input| input["problems"][0].is_null()), "{:#}", report["inputs"]);
    }
    assert_kept("run-v1.txt", today);
}

#[test]
fn run_still_writes_the_stored_layout() {
    let job = Job::with(&[]);
    let aborts = ["run", "--out", "out", "--", "sh", "-c", "echo hello; kill -ABRT $$"];
    wavetrap().current_dir(job.path()).args(aborts).output().unwrap();
    let layout = |folder: &Path| -> BTreeSet<String> {
        let of_file = |(name, bytes): (String, Vec<u8>)| {
            let place = name.split('/').next().unwrap().to_owned();
            let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let fields =
                json.as_object().into_iter().flatten().map(|it| format!("{place} {}", it.0));
            fields.chain([place.clone()]).collect::<Vec<_>>()
        };
        files(folder).into_iter().flat_map(of_file).collect()
    };
    let stored = layout(&root().join("crates/wavetrap/tests/run-v1/crash"));
    let written = layout(&job.path().join("out"));
    assert_eq!(stored.difference(&written).collect::<Vec<_>>(), [""; 0]);
}
