//! `--redact`

use std::fs;
use std::path::Path;

use wavetrap_testkit::{root, run};

use super::{example, page};
use crate::support::{Job, explain, wavetrap};

const LOG: &str = "\
my_token=hunter2
[rank1]: Traceback (most recent call last):
[rank1]:   File \"/lustre/atlas/grace/train.py\", line 1, in step
[rank1]:   File \"/home/ada/venv/lib/python3.11/site-packages/torch/serialization.py\", line 7, in load
[rank1]: OSError: ada may not read /lustre/atlas/grace/x.pt on node13.hpc.example.org [10.1.2.3], says lin
";

#[test]
fn no_output_has_source_context_folders_users_or_hosts() {
    let job = Job::with(&[("grace/job.log", LOG), ("grace/train.py", "secret_sauce()\n")]);
    let out = Job::with(&[]);
    let of_one = |evidence: &Path, options: &[&str]| {
        let mut command = wavetrap();
        command.env("USER", "lin").current_dir(out.path()).arg("explain").args(options);
        command.arg(evidence).arg("--full");
        let text = run(command.args(["--html", "page", "--dot", "dot", "--sarif", "sarif"]));
        let files =
            ["page", "dot", "sarif"].map(|it| fs::read_to_string(out.path().join(it)).unwrap());
        text + &run(command.arg("--json")) + &files.concat()
    };
    let outputs = |options: &[&str]| of_one(&example(), options) + &of_one(job.path(), options);
    let (whole, redacted) = (outputs(&[]), outputs(&["--redact"]));
    let folder = job.path().to_str().unwrap();
    let private = "node11,node12,node13,example.org,10.1.2.3,ada may,/ada,grace,atlas,says lin,\
        hunter2,step 2027,secret_sauce,return p[i]";
    for text in private.split(',').chain([folder]) {
        assert!(whole.contains(text), "{text} is not there to be left out");
        assert!(!redacted.contains(text), "{text} is left in");
    }
    for text in ["in kernel gather", "helpers.cuh:3", "USER may not read .../x.pt", "Redacted"] {
        assert!(redacted.contains(text), "{text} is lost");
    }
    assert!(redacted.contains(r#"<div class="frame library"><b>load</b>"#));
}

#[test]
fn the_verdict_is_the_same_and_hosts_stay_apart() {
    let (whole, redacted) = (explain([example()]), explain([example(), "--redact".into()]));
    for field in ["summary", "signature", "ranks", "units"] {
        assert_eq!(whole["findings"][0][field], redacted["findings"][0][field]);
    }
    let [cause, waiters] =
        [0, 1].map(|index| redacted["findings"][index]["hosts"].as_array().unwrap());
    assert!(waiters.len() == 2 && waiters[0] != waiters[1] && waiters[1] == cause[0]);
}

#[test]
fn a_listing_loses_its_source_and_folders() {
    let (job, folder) = (Job::with(&[]), root().join("crates/vendors/nec/tests/fixtures"));
    let object = folder.join("kern-O2.o");
    let listed = run(wavetrap().arg("symbolize").arg(&object).args(["--list", "--json"]));
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    let address = format!("{}+0x0", listed[0]["functions"][0]["symbol"].as_str().unwrap());
    let shown =
        fs::read_to_string(page(&job, "symbolize", &[&object, &address, &"--redact"])).unwrap();
    assert!(shown.contains("kern.c:") && !shown.contains("<mark") && !shown.contains("fixtures"));
}
