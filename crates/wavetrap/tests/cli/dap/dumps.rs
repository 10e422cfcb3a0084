//! Dumps and cores in an editor.

use wavetrap_testkit::{crashed, root};

use super::*;

#[test]
fn a_device_dump_opens_on_its_fault() {
    let Some(mut editor) = Editor::start(None) else { return };
    let example = root().join("examples/failed-job");
    let stop = editor.open("launch", json!({"paths": [example]}));
    assert_eq!((&stop["reason"], &stop["allThreadsStopped"]), (&json!("exception"), &json!(true)));
    assert!(editor.printed().contains("1 GiB past argument 2"));
    let why = editor.ask("exceptionInfo", json!({"threadId": stop["threadId"]}));
    assert!(text(&why["description"]).starts_with("rank 11 read an illegal address"));
    let threads = names(&editor.threads());
    assert!(threads[0].contains("lane 5") && threads[1].starts_with("32 threads in load_at"));

    let frames = editor.frames(&stop["threadId"]);
    assert_eq!(names(&frames), ["load_at [inlined]", "gather_one [inlined]", "gather"]);
    assert_eq!(frames[0]["source"]["path"], json!(example.join("src/helpers.cuh")));
    assert_eq!((&frames[0]["line"], &frames[2]["line"]), (&json!(3), &json!(10)));
    assert_eq!(editor.row(&frames[0], &["Locals", "i"])["value"], "268435456");
    assert_eq!(editor.row(&frames[0], &["Kernel", "threadIdx", "x"])["value"], "5");
    assert_eq!(editor.row(&frames[0], &["Registers", "R18"])["value"], "0x40000000");

    // Its last index is 127, and the buffer's end is the end of what was dumped there.
    let last = editor.evaluate(&frames[2], "watch", "idx + 127");
    let read =
        editor.ask("readMemory", json!({"memoryReference": last["memoryReference"], "count": 16}));
    assert_eq!((&read["data"], &read["unreadableBytes"]), (&json!("fwAAAAAAAAA="), &json!(8)));

    let code = editor.code(&frames[0], 200);
    assert_eq!((&code[0]["presentationHint"], &code[200]["line"]), (&json!("invalid"), &json!(3)));
    if tool("nvdisasm").is_some() {
        assert!(text(&code[200]["instruction"]).starts_with("LD.E R18"));
    }

    assert_eq!(editor.evaluate(&frames[2], "repl", "print t")["result"], "t = 69");
    let completed = editor.ask("completions", json!({"text": "p é + thr", "column": 10}));
    assert_eq!(completed["targets"], json!([{"label": "threadIdx", "length": 3}]));
    editor.evaluate(&frames[2], "repl", "focus lane=7");
    let other = editor.stop()["threadId"].clone();
    let frame = editor.frames(&other).remove(2);
    assert_eq!(editor.evaluate(&frame, "hover", "t")["result"], "71");
    assert_eq!(editor.evaluate(&frames[2], "hover", "t")["result"], "69");

    assert!(editor.refusal("next", json!({"threadId": other})).contains("cannot run"));
    assert_eq!(editor.stop()["threadId"], other);
    for (request, arguments) in [
        ("stackTrace", json!({"threadId": 0})),
        ("scopes", json!({"frameId": 9999})),
        ("variables", json!({"variablesReference": -1})),
        ("readMemory", json!({"memoryReference": "0x0@77", "count": 1})),
        ("disassemble", json!({"memoryReference": "0x10", "instructionCount": 1})),
        ("evaluate", json!({"expression": "bogus", "context": "repl"})),
        ("stepBack", json!({})),
    ] {
        editor.refusal(request, arguments);
    }
    editor.evaluate(&frame, "repl", "quit");
    editor.event("terminated");
}

#[test]
fn a_cores_variables_open_into_their_parts() {
    let Some((folder, mut editor)) = crashed("gcc", "-O0", "variables.c").zip(Editor::start(None))
    else {
        return;
    };
    let stop = editor.open("launch", json!({"cwd": folder.path(), "paths": "core"}));
    let frames = editor.frames(&stop["threadId"]);
    let middle = named(&frames, "middle");
    for (path, expected) in [
        (&["Locals", "node", "next", "pair", "first"][..], "7"),
        (&["Locals", "node", "(anonymous)", "halves", "[0]"], "9"),
        (&["Locals", "lengths", "[3]"], "9"),
        (&["Locals", "count"], "102"),
        (&["Locals", "count (outer 1)"], "4"),
    ] {
        assert_eq!(editor.row(&middle, path)["value"], expected, "{path:?}");
    }
    assert_eq!(editor.row(&middle, &["Locals", "node", "next", "next"])["variablesReference"], 0);
    let row = editor.evaluate(&middle, "watch", "field[1]");
    assert_eq!(row["indexedVariables"], 8);
    let page = json!({"variablesReference": row["variablesReference"], "start": 6, "count": 5});
    let page = list(&editor.ask("variables", page)["variables"]);
    assert_eq!(
        (names(&page), &page[1]["value"]),
        (vec!["[6]".into(), "[7]".into()], &json!("10.5"))
    );
}
