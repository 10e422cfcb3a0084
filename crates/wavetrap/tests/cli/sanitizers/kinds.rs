//! Real reports whose words, taken as they stand, would mislead.

use std::process::Command;

use serde_json::Value;
use wavetrap_testkit::{root, run, tool};

use super::{bugs, of_log, only, related};
use crate::support::{Job, causes, explain_text};

const FILE: &str = "kinds.c";

fn line(comment: &str) -> Option<u32> {
    let mut lines = include_str!("../../sanitizers/kinds.c").lines().zip(1..);
    Some(lines.find(|(line, _)| line.ends_with(&format!("// {comment}"))).unwrap().1)
}

struct Program(Job);

impl Program {
    fn build(options: &[&str]) -> Option<Self> {
        let (mut clang, folder) = (Command::new(tool("clang-19")?), Job::with(&[]));
        clang.arg(root().join("crates/wavetrap/tests/sanitizers").join(FILE));
        run(clang.current_dir(folder.path()).args(["-g", "-pthread", "-o", "kinds"]).args(options));
        Some(Self(folder))
    }

    fn log(&self, arguments: &[&str]) -> String {
        let mut program = Command::new(self.0.path().join("kinds"));
        program.env("ASAN_OPTIONS", "handle_abort=1").env_remove("DEBUGINFOD_URLS");
        String::from_utf8(program.args(arguments).output().unwrap().stderr).unwrap()
    }

    fn bug(&self, name: &str) -> Value {
        only(&of_log(&self.log(&[name]))).clone()
    }
}

#[test]
fn signals_and_recursions_under_address_sanitizer() {
    let Some(program) = Program::build(&["-fsanitize=address"]) else { return };
    let logs = ["3", "1", "20"].map(|depth| program.log(&["recursion", depth]));
    let report = of_log(&logs.concat());
    assert_eq!(
        bugs(&report),
        [format!("heap-buffer-overflow read {FILE}:{}", line("bottom").unwrap())]
    );
    assert_eq!(only(&report)["signature"], only(&of_log(&logs[1]))["signature"]);

    let report = of_log(&program.log(&["assert"]));
    let [abort] = causes(&report)[..] else { panic!("{report:#}") };
    assert_eq!(abort["source"]["line"], line("assert").unwrap());
    assert!(abort["message"].as_str().unwrap().contains("zero") && abort["address"].is_null());

    if cfg!(target_arch = "x86_64") {
        assert!(program.bug("divide")["address"].is_null());
        assert!(program.bug("wild")["access"].is_null());
    }
    assert!(program.bug("jump")["access"].is_null());
    let text = explain_text([program.0.write("jump.log", program.log(&["jump"]).as_bytes())]);
    assert!(
        !text.lines().any(|line| line.contains("libc") && line.contains("your code")),
        "{text}"
    );
    assert!(program.bug("print")["summary"].as_str().unwrap().ends_with(" in main"));
}

#[test]
fn thread_sanitizers_other_stacks() {
    let Some(program) = Program::build(&["-fsanitize=thread"]) else { return };
    assert_eq!(related(&program.bug("stale"), "freed_at", FILE), line("release"));
    assert_eq!(related(&program.bug("locks"), "other_access_at", FILE), line("other order"));
    assert!(program.bug("race")["details"]["variable"].is_null());
}

#[test]
fn memory_sanitizer_may_name_a_free() {
    let options = ["-fsanitize=memory", "-fsanitize-memory-track-origins"];
    let Some(program) = Program::build(&options) else { return };
    let bug = program.bug("stale");
    assert_eq!(related(&bug, "freed_at", FILE), line("release"));
    assert_eq!(related(&bug, "allocated_at", FILE), None);
}
