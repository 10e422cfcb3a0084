//! Live jobs in an editor, with real gdb.

use wavetrap_testkit::{eventually, run};

use super::*;
use crate::debug_live::{assert_running, cuda_dump, with_heat};
use crate::live::{marked, started};

fn breakpoints(editor: &mut Editor, file: &Value, breakpoints: Value) -> Vec<Value> {
    let arguments = json!({"source": {"path": file}, "breakpoints": breakpoints});
    list(&editor.ask("setBreakpoints", arguments)["breakpoints"])
}

/// Returns the reason of the next stop, and its thread and innermost frame.
fn go(editor: &mut Editor, request: &str, thread: &Value) -> (String, Value, Value) {
    editor.ask(request, json!({"threadId": thread}));
    let stop = editor.stop();
    let frame = editor.frames(&stop["threadId"]).remove(0);
    (text(&stop["reason"]), stop["threadId"].clone(), frame)
}

#[test]
fn an_mpi_job_stops_at_a_breakpoint_steps_and_splits_into_classes() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    let Some(mut editor) = Editor::start(Some(&cluster)) else { return };
    let (file, line) = (json!(program("heat.c")), |mark| marked("heat.c", mark));
    let configuration = json!({
        "program": "./heat", "ranks": 4, "launcher": "mpirun", "launcherArgs": "--oversubscribe",
        "env": {"GREETING": "good day", "LD_PRELOAD": "./nap.so", "OMPI_MCA_mpi_yield_when_idle": "1"},
    });
    editor
        .call(json!(["hitBreakpoint", configuration, {"path": file, "line": line("ready")}]))
        .unwrap();
    // On a busy machine the ranks may arrive more than a second apart.
    let mut stops = std::iter::repeat_with(|| editor.stop());
    let thread = stops.find(|stop| stop["allThreadsStopped"] == true).unwrap()["threadId"].clone();
    assert_eq!(names(&editor.threads()), ["a{0..3}"]);
    let frame = editor.frames(&thread).remove(0);
    let locals = "Locals of a{0..3}";
    assert_eq!(editor.row(&frame, &[locals, "size"])["value"], "4");
    assert_eq!(
        editor.row(&frame, &[locals, "rank"])["value"],
        "a{0}: 0; a{1}: 1; a{2}: 2; a{3}: 3"
    );
    assert_eq!(editor.row(&frame, &[locals, "rank", "a{2}"])["value"], "2");
    assert_eq!(editor.row(&frame, &[locals, "cyclic", "[11]"])["value"], "0");
    let pc = text(&editor.row(&frame, &["Registers of a{0}", "rip"])["value"]);
    let code = editor.code(&frame, 3);
    assert_eq!((text(&code[3]["address"]), &code[3]["line"]), (pc, &json!(line("ready"))));
    let size = editor.evaluate(&frame, "watch", "&size");
    let read =
        editor.ask("readMemory", json!({"memoryReference": size["memoryReference"], "count": 4}));
    assert_eq!(read["data"], "BAAAAA==");
    assert_eq!(editor.evaluate(&frame, "repl", "print $a{3}::rank")["result"], "a{3}: 3");
    let unknown = editor.refusal("evaluate", json!({"expression": "nope", "frameId": frame["id"]}));
    assert!(unknown.contains("No symbol \"nope\""), "{unknown}");

    let scope = editor.row(&frame, &[locals]);
    let change = json!({"variablesReference": scope["variablesReference"], "name": "flaw", "value": "rank - 9"});
    assert!(text(&editor.ask("setVariable", change)["value"]).starts_with("a{0}: -9; a{1}: -8"));

    // Only rank 2 has this cell. The others go on to the barrier, and wait there.
    let set = breakpoints(
        &mut editor,
        &file,
        json!([{"line": line("source"), "condition": "cell == 2003"}, {"line": 5, "condition": "nope"}]),
    );
    assert_eq!((&set[0]["verified"], &set[1]["verified"]), (&json!(true), &json!(false)));
    let (reason, thread, frame) = go(&mut editor, "continue", &thread);
    assert_eq!((&*reason, &frame["name"]), ("breakpoint", &json!("source")));
    assert_eq!(names(&editor.threads()), ["a{2}", "a{0..1,3}"]);
    editor.refusal("variables", json!({"variablesReference": scope["variablesReference"]}));
    assert!(editor.printed().contains("<$a{2}>: rank 2 of 4, good day"));
    let (reason, _, frame) = go(&mut editor, "next", &thread);
    assert_eq!((&*reason, &frame["line"]), ("step", &json!(line("source") + 1)));
    assert_eq!(editor.row(&frame, &["Locals of a{2}", "heat"])["value"], "1");
    assert_eq!(go(&mut editor, "stepOut", &thread).2["name"], "main");

    breakpoints(&mut editor, &file, json!([]));
    let waiting = eventually(|| {
        editor.evaluate(&Value::Null, "repl", "continue $a{0,1,3} &");
        editor.ask("pause", json!({"threadId": thread}));
        editor.stop();
        let threads = editor.threads();
        let all =
            threads.iter().find(|it| it["name"] == "a{0..1,3}").ok_or(format!("{threads:?}"))?;
        let main = named(&editor.frames(&all["id"]), "main");
        if main["line"] == line("barrier") { Ok(main) } else { Err(main.to_string()) }
    });
    assert_eq!(
        editor.row(&waiting, &["Locals of a{0..1,3}", "rank"])["value"],
        "a{0}: 0; a{1}: 1; a{3}: 3"
    );
    editor.ask("continue", json!({"threadId": thread}));
    assert_eq!(editor.event("exited")["exitCode"], 0);
    editor.event("terminated");
    editor.ask("disconnect", json!({}));
}

#[test]
fn a_program_that_was_built_elsewhere_is_stopped_and_then_crashes() {
    let Some(cluster) = Cluster::bare().filter(|_| tool("gdb").and(tool("gcc")).is_some()) else {
        return;
    };
    let Some(mut editor) = Editor::start(Some(&cluster)) else { return };
    let folder = cluster.path().join("my sources");
    std::fs::create_dir(&folder).unwrap();
    std::fs::copy(program("variables.c"), folder.join("variables.c")).unwrap();
    let moved = format!("-fdebug-prefix-map={}=/the build", folder.display());
    run(Command::new("gcc").current_dir(&folder).args(["-g", "-DHOARD", &moved, "variables.c"]));
    let configuration = json!({
        "cwd": folder, "program": "./a.out", "args": ["one word"], "stopOnEntry": true,
        "sourceMap": {"/the build": folder},
    });
    let stop = editor.open("launch", configuration);
    assert_eq!(stop["reason"], "entry");
    let (thread, file) = (stop["threadId"].clone(), json!(folder.join("variables.c")));
    let frame = editor.frames(&thread).remove(0);
    assert_eq!(frame["source"]["path"], file);
    assert!(text(&editor.evaluate(&frame, "watch", "argv[1]")["result"]).ends_with("\"one word\""));
    let hoard = editor.evaluate(&frame, "watch", "hoard");
    let page =
        json!({"variablesReference": hoard["variablesReference"], "start": 30_000_000, "count": 2});
    assert_eq!(
        names(&list(&editor.ask("variables", page)["variables"])),
        ["[30000000]", "[30000001]"]
    );
    assert_eq!(editor.parts(&hoard).len(), 1001);

    let third = json!({"breakpoints": [{"name": "note", "hitCondition": "3"}, {"name": "absent"}]});
    assert_eq!(editor.ask("setFunctionBreakpoints", third)["breakpoints"][1]["reason"], "pending");
    let (_, _, frame) = go(&mut editor, "continue", &thread);
    for text in ["value = 7", "value++", "value += 1", "scaled(1, 2)"] {
        editor.refusal(
            "evaluate",
            json!({"frameId": frame["id"], "context": "hover", "expression": text}),
        );
    }
    assert_eq!(editor.evaluate(&frame, "hover", "value")["result"], "100");
    let caller = editor.frames(&thread).remove(1);
    assert_eq!(
        editor.row(&caller, &["Locals of a{0}", "node", "next", "pair", "first"])["value"],
        "7"
    );
    assert!(
        text(&editor.row(&caller, &["Locals of a{0}", "text"])["value"]).starts_with(r#""a \"b"#)
    );

    editor.ask("setFunctionBreakpoints", json!({"breakpoints": []}));
    let crash = marked("variables.c", "crash");
    assert_eq!(breakpoints(&mut editor, &file, json!([{"line": crash - 1}]))[0]["line"], crash - 1);
    assert_eq!(go(&mut editor, "continue", &thread).2["line"], crash - 1);
    editor.evaluate(&Value::Null, "repl", "next");
    assert_eq!(editor.stop()["reason"], "step");
    let (reason, _, frame) = go(&mut editor, "stepIn", &thread);
    assert_eq!((&*reason, &frame["line"]), ("exception", &json!(crash)));
    assert_eq!(editor.ask("exceptionInfo", json!({"threadId": thread}))["exceptionId"], "SIGSEGV");
    editor.ask("disconnect", json!({}));
    assert!(
        !run(cluster.command("ps").args(["-e", "-o", "stat=,comm="]))
            .lines()
            .any(|it| it.ends_with("a.out") && !it.starts_with('Z'))
    );
}

#[test]
fn an_attached_process_goes_on_however_the_editor_leaves() {
    let Some(cluster) = Cluster::bare().filter(|_| tool("gdb").is_some()) else { return };
    let job = started(&cluster, "sh -c 'echo ready $$; exec sleep 600'");
    for says_goodbye in [true, false] {
        let Some(mut editor) = Editor::start(Some(&cluster)) else { return };
        assert_eq!(editor.open("attach", json!({"pids": job.pid}))["reason"], "pause");
        assert_ne!(cluster.status(job.pid, "TracerPid").unwrap(), "0");
        if says_goodbye {
            editor.ask("disconnect", json!({}));
        }
        drop(editor);
        assert_running(&cluster, &[job.pid]);
    }
}

/// With no GPU here, the real cuda-gdb is given a dump where it would have a process.
#[test]
fn a_devices_threads_are_classes_beside_their_ranks() {
    let Some(cluster) = Cluster::bare().filter(|it| cuda_dump(it, "hang-r590").is_some()) else {
        return;
    };
    let Some(mut editor) = Editor::start(Some(&cluster)) else { return };
    let commands = "attach $a --gdb=cuda-gdb --core hang-r590 hang-r590";
    editor.open("attach", json!({"commands": commands}));
    let threads = editor.threads();
    assert_eq!(threads[0]["name"], "a{0..1}");
    let classes = threads[1..].iter().map(|thread| {
        let frame = editor.frames(&thread["id"]).remove(0);
        let pc = text(&editor.evaluate(&frame, "watch", "$pc")["result"]);
        let own = text(&frame["instructionPointerReference"]);
        assert!(pc.starts_with(own.split('@').next().unwrap()), "{pc} {own}");
        text(&thread["name"]).split(" on the device").next().unwrap().to_owned()
    });
    assert_eq!(classes.collect::<Vec<_>>(), ["a{0..1}: 128", "a{0..1}: 124", "a{0..1}: 4"]);
}

#[test]
fn fortran_sections_have_their_own_elements() {
    let Some(cluster) = Cluster::bare().filter(|_| tool("gdb").and(tool("gfortran")).is_some())
    else {
        return;
    };
    let Some(mut editor) = Editor::start(Some(&cluster)) else { return };
    run(Command::new("gfortran")
        .current_dir(cluster.path())
        .arg("-g")
        .arg(program("variables.f90")));
    let stop = editor.open("launch", json!({"program": "./a.out"}));
    let frame = editor.frames(&stop["threadId"]).remove(0);
    for (path, expected) in [
        (&["row"][..], "(21, 22, 23)"),
        (&["row", "(2)"], "22"),
        (&["squares", "(-1)"], "1"),
        (&["p", "x", "(2)"], "1.5"),
        (&["label"], "'north'"),
    ] {
        assert_eq!(editor.row(&frame, &[&["Locals of a{0}"], path].concat())["value"], expected);
    }
    let field = editor.evaluate(&frame, "watch", "field");
    assert_eq!(named(&editor.parts(&field), "(1,3)")["value"], "13");
    let change =
        json!({"variablesReference": field["variablesReference"], "name": "(2,2)", "value": "7"});
    editor.ask("setVariable", change);
    assert_eq!(editor.evaluate(&frame, "hover", "row")["result"], "(21, 7, 23)");
}
