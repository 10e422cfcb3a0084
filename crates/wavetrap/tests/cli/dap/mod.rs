//! `wavetrap dap`, under the client with which VS Code tests its adapters.

mod dumps;
mod jobs;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use wavetrap_testkit::{Cluster, tool};

use crate::live::{WAVETRAP, program};

struct Editor {
    client: Child,
    answers: BufReader<ChildStdout>,
}

impl Editor {
    fn start(cluster: Option<&Cluster>) -> Option<Self> {
        let node = tool("node-with-tools")?;
        let mut command = cluster.map_or(Command::new(&node), |cluster| cluster.command(&node));
        command.arg(program("editor.js")).arg(WAVETRAP).env_remove("DEBUGINFOD_URLS");
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Some(Self { answers: BufReader::new(client.stdout.take().unwrap()), client })
    }

    /// A method of the client, and its arguments.
    fn call(&mut self, call: Value) -> Result<Value, String> {
        writeln!(self.client.stdin.as_ref().unwrap(), "{call}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value = serde_json::from_str(&line).unwrap();
        answer["error"].as_str().map_or(Ok(answer["body"].clone()), |why| Err(why.to_owned()))
    }

    #[track_caller]
    fn ask(&mut self, request: &str, arguments: Value) -> Value {
        self.call(json!(["send", request, arguments])).unwrap()
    }

    #[track_caller]
    fn refusal(&mut self, request: &str, arguments: Value) -> String {
        self.call(json!(["send", request, arguments])).unwrap_err()
    }

    #[track_caller]
    fn event(&mut self, name: &str) -> Value {
        let event = self.call(json!(["event", name]));
        event.unwrap_or_else(|why| panic!("{why}\n{}", self.printed()))
    }

    fn printed(&mut self) -> String {
        text(&self.call(json!(["printed"])).unwrap())
    }

    /// Returns the first stop.
    fn open(&mut self, request: &str, configuration: Value) -> Value {
        self.call(json!(["initializeRequest"])).unwrap();
        self.ask(request, configuration);
        self.event("initialized");
        self.ask("configurationDone", json!({}));
        self.stop()
    }

    /// The next stop that an editor would go to.
    fn stop(&mut self) -> Value {
        let mut stops = std::iter::repeat_with(|| self.event("stopped"));
        stops.find(|stop| stop["preserveFocusHint"] != true).unwrap()
    }

    fn threads(&mut self) -> Vec<Value> {
        list(&self.ask("threads", json!({}))["threads"])
    }

    fn frames(&mut self, thread: &Value) -> Vec<Value> {
        list(&self.ask("stackTrace", json!({"threadId": thread}))["stackFrames"])
    }

    /// The rows under a scope or a variable.
    fn parts(&mut self, of: &Value) -> Vec<Value> {
        let arguments = json!({"variablesReference": of["variablesReference"]});
        list(&self.ask("variables", arguments)["variables"])
    }

    /// The row that these names lead to, the first being a scope's.
    #[track_caller]
    fn row(&mut self, frame: &Value, path: &[&str]) -> Value {
        let scopes = list(&self.ask("scopes", json!({"frameId": frame["id"]}))["scopes"]);
        path[1..].iter().fold(named(&scopes, path[0]), |row, name| named(&self.parts(&row), name))
    }

    #[track_caller]
    fn evaluate(&mut self, frame: &Value, context: &str, expression: &str) -> Value {
        self.ask(
            "evaluate",
            json!({"frameId": frame["id"], "context": context, "expression": expression}),
        )
    }

    /// So many instructions on either side of a frame's, and its own.
    fn code(&mut self, frame: &Value, around: i64) -> Vec<Value> {
        let arguments = json!({
            "memoryReference": frame["instructionPointerReference"],
            "instructionOffset": -around,
            "instructionCount": 2 * around + 1,
        });
        let rows = list(&self.ask("disassemble", arguments)["instructions"]);
        assert_eq!(rows.len() as i64, 2 * around + 1);
        let own = format!("{}@", text(&rows[around as usize]["address"]));
        assert!(text(&frame["instructionPointerReference"]).starts_with(&own), "{rows:#?}");
        rows
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        // This closes its input first.
        self.client.wait().ok();
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().unwrap().clone()
}

fn names(rows: &[Value]) -> Vec<String> {
    rows.iter().map(|row| text(&row["name"])).collect()
}

#[track_caller]
fn named(rows: &[Value], name: &str) -> Value {
    let found = rows.iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} among {:?}", names(rows))).clone()
}

#[test]
fn a_bad_configuration_is_refused_and_another_may_follow() {
    let Some(mut editor) = Editor::start(None) else { return };
    editor.call(json!(["initializeRequest"])).unwrap();
    for (request, arguments, expected) in [
        ("stackTrace", json!({"threadId": 1}), "before `launch`"),
        ("launch", json!({}), "`paths` or `program`"),
        ("launch", json!({"paths": "/no/such/dump"}), "/no/such/dump"),
        ("launch", json!({"paths": [{}]}), "`paths` cannot hold"),
        ("launch", json!({"paths": "core", "program": "app"}), "not both"),
        ("launch", json!({"program": "app", "ranks": 0}), "no number of ranks"),
        ("launch", json!({"program": "app", "cwd": "/no/such/folder"}), "correct `cwd`"),
        ("launch", json!({"commands": "help"}), "no job"),
        ("attach", json!({"job": 1, "pids": [1]}), "not both"),
    ] {
        let why = editor.refusal(request, arguments);
        assert!(why.contains(expected), "{why}");
    }
}

/// Each row of a function's locals in a folder's core, by the names on the way to it.
pub fn assert_locals(folder: &std::path::Path, function: &str, rows: &[(&[&str], &str)]) {
    let Some(mut editor) = Editor::start(None) else { return };
    let stop = editor.open("launch", json!({"cwd": folder, "paths": "core"}));
    let frame = named(&editor.frames(&stop["threadId"]), function);
    for (path, expected) in rows {
        assert_eq!(editor.row(&frame, &[&["Locals"], *path].concat())["value"], *expected);
    }
}
