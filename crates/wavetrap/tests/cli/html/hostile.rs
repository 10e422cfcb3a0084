//! Text from logs, symbols and paths stays text.

use std::process::Command;

use wavetrap_model::JobNode;
use wavetrap_testkit::{Browser, run, tool};

use super::{compared, hung_job, page, page_of};
use crate::support::{Job, wavetrap};

const MARKUP: &str = r#""'></script></title><img src=x.png onerror=alert`1`><script>alert`1`</script>&lt;{a|b}\N<!--"#;
/// A title, a colour, an eight-bit CSI, a backspace, DEL, and a change of direction.
const CODES: &str = "\x1b]0;title\x07\x1b[31m\u{9b}2J\x08\x7f\u{202e}";

/// With both in a file's name, a function, a message, the lines around it, and the source.
fn failed_job() -> Job {
    let filler = "a line of an ordinary log, so that the file is text\n".repeat(40);
    let log = format!(
        "{filler}{CODES}{MARKUP}\n[rank1]: Traceback (most recent call last):\n\
         [rank1]:   File \"<img>.py\", line 2, in f{MARKUP}\n[rank1]: ValueError: {MARKUP}{CODES}\n"
    );
    let name = format!("{}{CODES}.log", MARKUP.replace('/', ""));
    Job::with(&[(&name, &log), ("<img>.py", &format!("# {CODES}\n{MARKUP}\n"))])
}

#[track_caller]
fn assert_inert(text: &str) {
    let steers = |it: &char| it.is_control() && *it != '\n' || *it == '\u{202e}';
    assert_eq!(text.chars().find(steers), None, "{text}");
}

#[test]
fn in_the_page() {
    let Some(mut browser) = Browser::start() else { return };
    let (failed, hung, other) = (failed_job(), hung_job(&format!("f{MARKUP}")), Job::with(&[]));
    let mut report = compared(MARKUP);
    report.nodes = vec![JobNode { name: format!("{MARKUP}{CODES}"), ranks: (0..=1).into() }];
    let pages = [
        (page(&failed, "explain", &[&failed.path()]), "#verdict mark, #evidence [data-line='41']"),
        (page(&hung, "stacks", &[&hung.path()]), "#verdict .yours, #ranks .readout, h1"),
        (page_of(&other, &report), "tr:last-child td:nth-child(3), #ranks .readout"),
    ];
    for (page, places) in pages {
        assert_inert(&std::fs::read_to_string(&page).unwrap());
        browser.open(&page);
        let shown = browser.texts(places);
        assert_eq!(shown.len(), places.split(',').count(), "{places}");
        assert!(shown.iter().all(|text| text.contains(MARKUP)), "{shown:?}");
        assert_eq!(browser.eval("document.querySelectorAll('img, script, [onerror]').length"), 1);
        assert!(browser.text("footer").starts_with("Made by wavetrap"));
    }
}

#[test]
fn on_the_terminal() {
    let job = failed_job();
    for options in [&[][..], &["--full"], &["--json"], &["--redact"]] {
        let text = run(wavetrap().arg("explain").arg(job.path()).args(options));
        assert!(text.contains("ValueError"), "{text}");
        assert_inert(&text);
    }
    let path = job.explain()["inputs"][0]["path"].take();
    assert!(path.as_str().unwrap().contains(CODES), "JSON keeps a path whole: {path}");
    for command in ["explain", "stacks", "symbolize", "doctor"] {
        let output = wavetrap().arg(command).arg(job.path().join(CODES)).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_inert(&String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn in_dot_and_the_svg_that_graphviz_makes_of_it() {
    let (Some(dot), Some(mut browser)) = (tool("dot"), Browser::start()) else { return };
    let name = r#"f"];<script>&lt;{a|b}\N\"#;
    let job = hung_job(&format!("{name}\u{9b}"));
    let file = job.path().join("stacks.dot");
    run(wavetrap().arg("stacks").arg(job.path()).arg("--dot").arg(&file));
    assert_inert(&std::fs::read_to_string(&file).unwrap().replace('\t', " "));
    let svg = run(Command::new(dot).arg("-Tsvg").arg(&file));
    browser.open(&job.write("stacks.svg", svg.as_bytes()));
    let labels = browser.eval("[...document.querySelectorAll('text')].map(it => it.textContent)");
    let expected = format!("{name}\u{fffd} train.py:4");
    assert!(labels.as_array().unwrap().contains(&expected.into()), "{labels}");
    assert_eq!(browser.eval("document.querySelectorAll('script').length"), 0);
}
