//! `--html`, on a simulation.

use wavetrap_testkit::{Browser, run};

use super::simulation::{IDLE, RELAY, logged, traced};
use super::verdicts::COLLISION;
use super::{assert_has, assert_refused, wse};
use crate::promises::{assert_kept, shape};
use crate::support::wavetrap;

#[test]
fn a_collision_is_ringed_on_its_colors_routes() {
    let Some(mut browser) = Browser::start() else { return };
    let job = logged(COLLISION);
    for options in [&[][..], &["--redact"]] {
        run(wavetrap()
            .current_dir(job.path())
            .args(["explain", ".", "--html", "page.html"])
            .args(options));
        browser.open(&job.path().join("page.html"));
        assert_eq!(browser.text("#fabric figcaption"), "The routes of color 5. Ringed: P2.0.");
        assert_eq!(browser.eval("document.querySelectorAll('#fabric svg circle').length"), 1);
    }
    assert_eq!(crate::schema::faults(&[job.explain()]).unwrap_or_default(), "");
}

#[test]
fn every_subcommand_writes_a_page_beside_its_usual_output() {
    let (Some(job), Some(mut browser)) = (traced(IDLE, RELAY), Browser::start()) else { return };
    let page = job.path().join("page.html");
    for (command, place, words) in [
        ("instr-trace --x 0 --y 0 trace", "tbody tr", "FMOV32"),
        ("wavelet-trace --x 1 --y 0 trace", "thead", "color"),
        ("symbol-info --x 0 --y 0 show", "pre", "relay"),
        ("map --color 5", "figcaption", "color 5"),
        ("profile", "tbody", "relay.csl:20"),
        ("stops", "p", "relay.csl:"),
        ("perfetto --out timeline", "p", "timeline"),
    ] {
        let mut pages = Vec::new();
        for command in [command.to_owned(), format!("{command} --json")] {
            let outcome = wse(job.path(), &format!("{command} --html page.html"));
            assert_eq!(outcome.status, Some(0), "{command}: {}", outcome.stderr);
            assert_eq!(outcome.stdout, wse(job.path(), &command).stdout);
            pages.push(std::fs::read_to_string(&page).unwrap());
        }
        assert!(pages[0] == pages[1], "{command}: --json changes the page");
        browser.open(&page);
        assert_has(&browser.text(place), words);
    }
    assert_refused(job.path(), "stops --html sim.log", "left alone");
}

#[test]
fn the_json_of_every_subcommand_keeps_its_fields() {
    let Some(job) = traced(IDLE, RELAY) else { return };
    let commands = [
        "instr-trace --x 0 --y 0 trace",
        "instr-trace --x 0 --y 0 tasks",
        "instr-trace --x 0 --y 0 uthreads",
        "wavelet-trace --x 1 --y 0 trace",
        "symbol-info --x 0 --y 0 show",
        "map --color 5",
        "follow --ident 500000001",
        "profile",
        "stops",
        "perfetto --out timeline",
    ];
    let fields = commands.map(|command| {
        let words = command.split(' ').filter(|word| word.starts_with(char::is_lowercase));
        shape(&words.collect::<Vec<_>>().join(" "), &super::wse_json(job.path(), command))
    });
    assert_kept("wse-json.txt", fields.concat());
}
