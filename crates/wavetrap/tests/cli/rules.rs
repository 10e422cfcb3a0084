//! A site's own messages.

use std::ffi::OsStr;

use crate::support::{Job, causes, explain, wavetrap};

/// The example in the manual.
fn rules() -> &'static str {
    let page = include_str!("../../../../docs/messages.md");
    page.split("```").nth(1).unwrap().strip_prefix("toml\n").unwrap()
}

#[test]
fn a_sites_message_is_known_only_from_the_option() {
    let saved = format!("\u{feff}{}", rules().replace('\n', "\r\n"));
    let job = Job::with(&[("job.log", "[rank3]: project tides is over quota\nclosing\n")]);
    let file = job.write("messages.toml", saved.as_bytes());
    assert!(causes(&job.explain()).is_empty());
    let report = explain([OsStr::new("--rules"), file.as_os_str(), job.path().as_os_str()]);
    assert_eq!(causes(&report)[0]["summary"], "rank 3 filled the quota of tides");
    assert_eq!(report["next_steps"][0], "ask for more with `quota-request tides`");
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let job =
        Job::with(&[("job.log", "step 1\n"), ("site.toml", &rules().replace("fix_setup", "pray"))]);
    for (file, problem) in [
        ("site.toml", "site.toml:9: `pray` is none of"),
        ("gone.toml", "gone.toml: cannot be read"),
    ] {
        let mut command = wavetrap();
        command.current_dir(job.path()).args(["explain", "--rules", file, "job.log"]);
        let output = command.output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(problem), "{error}");
    }
}
