//! Each kind of report, as a reader uses it.

use serde_json::json;
use wavetrap_testkit::{Browser, root};

use super::{compared, example, hung_job, page, page_of};
use crate::support::{Job, wavetrap};

#[test]
fn a_crash_reads_without_a_script() {
    let Some(mut browser) = Browser::start() else { return };
    let job = Job::with(&[]);
    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open(&page(&job, "explain", &[&example()]));
    assert!(browser.texts("canvas, #filter").is_empty());
    assert_eq!(browser.text("h1"), "rank 11 read an illegal address in kernel gather");
    assert_eq!(browser.text("#verdict mark[data-line='3']"), "return p[i];");
    assert!(browser.text("#verdict").contains("1 GiB past argument 2, table"));
    let legend = browser.texts("#ranks .legend b");
    assert_eq!(legend, ["rank 11", "ranks 0-10,12-15"]);
    assert!(browser.text("#evidence mark[data-line='2']").contains("NVRM: Xid"));
    assert!(browser.text("#evidence div[data-line='20']").contains("step 2027"));

    assert_eq!(browser.text("#consequences dl"), "");
    browser.click("#consequences summary", (30, 8));
    assert!(browser.text("#consequences dl").contains("slurm-9041.out:21"));
}

#[test]
fn maps_follow_the_mouse_and_the_keys_in_both_schemes() {
    let Some(mut browser) = Browser::start() else { return };
    let job = Job::with(&[]);
    browser.open(&page(&job, "explain", &[&example()]));
    let readout = |browser: &mut Browser| browser.text("#ranks .readout");
    assert_eq!(readout(&mut browser), "rank 11, node12: read an illegal address in kernel gather");
    let under_cursor =
        "{const [canvas, cursor] = document.querySelectorAll('#ranks :is(canvas, .cursor)');
        const pixel = new OffscreenCanvas(1, 1).getContext('2d');
        pixel.drawImage(canvas, -cursor.offsetLeft - 1, -cursor.offsetTop - 1);
        [...pixel.getImageData(0, 0, 1, 1).data]}";
    assert_eq!(browser.eval(under_cursor), json!([0xe5, 0x38, 0x3b, 255]));
    browser.click("#ranks canvas", (50, 30));
    assert!(readout(&mut browser).starts_with("rank 1, node11: timed out in ALLREDUCE"));
    assert_eq!(browser.eval(under_cursor), json!([0x4c, 0x8f, 0xd6, 255]));
    for (key, rank) in [("ArrowRight", "rank 2,"), ("End", "rank 15,"), ("ArrowLeft", "rank 14,")] {
        browser.press(key);
        assert!(readout(&mut browser).starts_with(rank), "{key}");
    }
    assert_eq!(browser.texts("#device .lanes span").len(), 32);
    assert_eq!(browser.text("#device .named"), "5");

    // The least contrast of any text against the page, as WCAG defines it.
    let contrast = r"{
        const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((it) => it / 255)
            .map((it) => it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4)
            .reduce((sum, it, at) => sum + it * [0.2126, 0.7152, 0.0722][at], 0.05);
        const behind = (it) => { const colour = getComputedStyle(it).backgroundColor;
            return colour.startsWith('rgba') ? behind(it.parentElement) : light(colour); };
        const ratios = [...document.querySelectorAll('body *')].filter((it) => it.innerText)
            .map((it) => light(getComputedStyle(it).color) / behind(it));
        [behind(document.body), Math.min(...ratios.map((it) => Math.max(it, 1 / it)))]}";
    for scheme in ["light", "dark"] {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        browser.call("Emulation.setEmulatedMedia", json!({"features": features}));
        let [page, least]: [f64; 2] = serde_json::from_value(browser.eval(contrast)).unwrap();
        assert_eq!((page < 0.1, least >= 4.5), (scheme == "dark", true), "{scheme}: {least}");
    }
    browser.assert_quiet();
}

#[test]
fn stacks_fold_and_filter_from_the_keyboard() {
    let Some(mut browser) = Browser::start() else { return };
    let job = hung_job("load_batch");
    browser.open(&page(&job, "stacks", &[&job.path()]));
    let branches = |browser: &mut Browser| browser.texts(".branch > summary b");
    let all = ["ranks 0-7", "rank 5", "ranks 0-4,6-7"];
    assert_eq!(branches(&mut browser), all);
    for (typed, branch) in [("LOAD_", "rank 5"), ("6", "ranks 0-4,6-7"), ("wrapper", all[2])] {
        browser.press("/");
        typed.chars().for_each(|key| browser.press(&key.to_string()));
        assert_eq!(branches(&mut browser), [all[0], branch], "{typed}");
        assert_eq!(browser.text("#matches"), "1 stack matches");
        assert_eq!(browser.texts(".found").len(), usize::from(typed != "6"));
        browser.press("Escape");
        assert_eq!(branches(&mut browser), all);
        browser.press("Tab");
    }
    browser.press("Enter");
    assert_eq!(branches(&mut browser), all[..1]);
    browser.press("Tab");
    browser.press("Enter");
    assert!(!browser.text("#tree").contains("wrapper"));
    browser.click("#library", (4, 4));
    assert!(browser.text("#tree").contains("wrapper"));
    browser.press("Tab");
    browser.press("Enter");
    assert_eq!(branches(&mut browser), all[..1]);

    browser.click("#ranks .legend button", (8, 8));
    ["Tab", "Tab", "Enter"].into_iter().for_each(|key| browser.press(key));
    assert_eq!(branches(&mut browser), all[..2]);
    browser.assert_quiet();
}

#[test]
fn a_devices_map_has_each_lane_of_the_json_report() {
    let Some(mut browser) = Browser::start() else { return };
    let job = Job::with(&[]);
    let core = root().join("crates/vendors/amd/fixtures/gfx942-fault.core.zst");
    browser.open(&page(&job, "explain", &[&core]));
    let report = crate::support::explain([core]);
    let groups = report["groups"].as_array().unwrap().iter().filter(|it| it["vendor"] == "amd");
    let counts = browser.texts("#device .legend b");
    let counts = counts.iter().map(|it| it.replace(|c: char| !c.is_ascii_digit(), ""));
    assert_eq!(
        counts.map(|count| count.parse::<u64>().unwrap()).sum::<u64>(),
        groups.map(|group| group["count"].as_u64().unwrap()).sum::<u64>()
    );
    let wave = format!("wave {}", report["findings"][0]["units"][0]["wave"]);
    assert!(browser.text("#device .readout").contains(&wave));
    assert_eq!(browser.texts("#device .lanes span").len(), 64);
    browser.click("#device canvas", (9, 26));
    browser.press("End");
    assert!(!browser.text("#device .readout").contains(&wave));
    browser.assert_quiet();
}

#[test]
fn bugs_differences_addresses_and_checks_have_pages() {
    let Some(mut browser) = Browser::start() else { return };
    let job = Job::with(&[]);
    let log = root().join("crates/wavetrap/tests/sanitizers/job.log");
    browser.open(&page(&job, "explain", &[&log]));
    let report = crate::support::explain([log]);
    let bugs = crate::support::causes(&report);
    assert_eq!(browser.text("h1"), bugs[0]["summary"]);
    assert_eq!(browser.texts("#bugs .finding").len(), bugs.len() - 1);
    assert!(browser.text("#bugs summary").starts_with(bugs[1]["summary"].as_str().unwrap()));

    browser.open(&page_of(&job, &compared("4")));
    assert_eq!(browser.text("h1"), "good::u and bad::u differ");
    assert!(browser.text("#differences p").starts_with("3 of 4,096 values differ"));
    assert_eq!(browser.texts("tbody tr:first-child > *"), ["[7][0]", "2", "0.125", "1", "0.1279"]);
    assert_eq!(browser.texts("tbody mark"), ["5", "79", "4", "nan"]);

    let object = root().join("crates/vendors/nec/tests/fixtures/kern-O2.o");
    browser.open(&page(&job, "symbolize", &[&object, &"--list"]));
    let function = browser.texts("td:nth-child(2)").remove(0);
    browser.open(&page(&job, "symbolize", &[&object, &format!("{function}+0x0")]));
    assert_eq!(browser.texts(".frame b").last(), Some(&function));
    assert!(browser.text(".excerpt figcaption") == "kern.c" && !browser.text("mark").is_empty());

    let checks = wavetrap_testkit::run(wavetrap().args(["doctor", "--json"]));
    let checks: serde_json::Value = serde_json::from_str(&checks).unwrap();
    browser.open(&page(&job, "doctor", &[]));
    assert!(browser.text("h1").starts_with("this node: "));
    assert_eq!(browser.texts(".checks dt").len(), checks["checks"].as_array().unwrap().len());
}

#[test]
fn a_page_replaces_no_input_and_does_not_wait_for_a_pipe() {
    let line = "[rank1]: RuntimeError: CUDA error: an illegal memory access was encountered\n";
    let job = Job::with(&[("job.log", line)]);
    let explain = |arguments: &str| {
        let script = format!("cat job.log | \"$0\" explain {arguments}");
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(job.path()).args(["-c", &script]).arg(wavetrap().get_program());
        shell.output().unwrap()
    };
    for refused in ["job.log --html job.log", "job.log --redact --html ./job.log", "--html no/x"] {
        let output = explain(refused);
        assert_eq!(output.status.code(), Some(2));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("name another file") || said.contains("name a new file"), "{said}");
    }
    assert_eq!(std::fs::read_to_string(job.path().join("job.log")).unwrap(), line);
    for pipe in ["-", "/dev/stdin"] {
        assert!(explain(&format!("{pipe} --html page.html")).status.success());
        let page = std::fs::read_to_string(job.path().join("page.html")).unwrap();
        assert!(page.contains("it cannot be read twice"));
    }
}
