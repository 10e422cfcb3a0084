//! `--redact`

use std::fs;
use std::path::Path;

use wavetrap_testkit::{root, run};

use super::{example, page};
use crate::support::{Job, explain, wavetrap};

const LOG: &str = "\
my_choice=hunter2
[rank1]: Traceback (most recent call last):
[rank1]:   File \"/lustre/atlas/grace/train.py\", line 1, in step
[rank1]:   File \"/home/ada/venv/lib/python3.11/site-packages/torch/serialization.py\", line 7, in load
[rank1]: OSError: ada may not read /lustre/atlas/grace/x.pt on node13.hpc.example.org [10.1.2.3], says lin
";

#[test]
fn no_output_has_source_context_folders_users_or_hosts() {
    let job = Job::with(&[("grace/job.log", LOG), ("grace/train.py", "secret_sauce()\n")]);
    let both = |options: &[&str]| outputs(&example(), options) + &outputs(job.path(), options);
    let (whole, redacted) = (both(&[]), both(&["--redact"]));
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

/// Each as a message has it, and the part that must not be published.
const PRIVATE: [(&str, &str); 22] = [
    ("https://store.corp.example/b/k.pt?X-Amz-Signature=9f86d081884c", "9f86d0"),
    ("postgres://svc:Tr0ub4dor@orders/main", "Tr0ub"),
    ("https://hooks.example/T024/B99xq/aZ81kk", "aZ81kk"),
    ("hf_Zq81xT0vLm42Rk9pWs7YbN35", "Zq81x"),
    ("QWxhZGRpbjpvcGVu/IHNlc2FtZQ==", "QWxh"),
    ("3f2504e0-4f89-11d3-9a0c-0305e82c3301", "3f2504"),
    ("xylophone", "xylo"),
    ("rendezvous at gandalf:29500", "gandalf"),
    ("login-node:22", "login-node"),
    ("train.internal.corp", "internal.corp"),
    ("2001:db8:85a3::8a2e:370:7334", "db8"),
    ("[fe80::a6bb:6dff:fe12:3456%ib0]:4420", "a6bb"),
    ("::ffff:172.16.9.41", "16.9.41"),
    ("a4:bb:6d:12:34:56", "bb:6d"),
    ("acme/merger/model.py", "merger"),
    ("../falcon/runs", "falcon"),
    ("'/data/Client Test Data/scan.h5'", "Client Test"),
    ("/scratch/Project Heron/out", "Heron"),
    (r"C:\Users\Noor\Desktop", "Noor"),
    ("patient_okafor.csv", "okafor"),
    ("j.okonkwo@clinic.example", "okonkwo"),
    ("+1 555-867-5309", "5309"),
];

fn raising(message: &str) -> String {
    let frame = "  File \"my project/train.py\", line 9, in load_shard";
    format!("Traceback (most recent call last):\n{frame}\nConnectionError: {message}\n")
}

/// Text, JSON, the page, the graph and SARIF, in one string.
fn outputs(evidence: &Path, options: &[&str]) -> String {
    let out = Job::with(&[]);
    let mut command = wavetrap();
    command.env("USER", "lin").current_dir(out.path());
    command.arg("explain").arg(evidence).args(options).arg("--full");
    let text = run(command.args(["--html", "page", "--dot", "dot", "--sarif", "sarif"]));
    let files = ["page", "dot", "sarif"].map(|it| fs::read_to_string(out.path().join(it)).unwrap());
    text + &run(command.arg("--json")) + &files.concat()
}

#[test]
fn whatever_is_not_known_to_be_harmless_is_masked_in_every_output() {
    for (said, private) in PRIVATE {
        let job =
            Job::with(&[("wombat-7.log", &raising(&format!("could not open {said} in time")))]);
        let shown = outputs(job.path(), &["--redact"]);
        for private in [private, "wombat", "my project"] {
            assert!(!shown.contains(private), "{private} of {said} is left in");
        }
        for kept in ["ConnectionError", "could not open", "load_shard", "train.py:9"] {
            assert!(shown.contains(kept), "{kept} is lost beside {said}");
        }
    }
}

#[test]
fn credentials_are_masked_without_being_asked() {
    let message =
        "403 for https://svc:Tr0ub4dor@store.example/k?sig=9f86d081884c with api_key=Zq81xT0v";
    let shown = outputs(Job::with(&[("job.log", &raising(message))]).path(), &[]);
    assert!(shown.contains("403 for https://svc:***@store.example/k?***"), "{shown}");
    assert!(["Tr0ub", "9f86d0", "Zq81x"].iter().all(|secret| !shown.contains(secret)), "{shown}");
}

#[test]
fn a_cores_command_line_is_left_out() {
    let note = |kind: u32, body: Vec<u8>| {
        [&[5, body.len() as u32, kind].map(u32::to_le_bytes).concat(), &b"CORE\0\0\0\0"[..], &body]
            .concat()
    };
    let (mut status, mut process) = (vec![0; 336], vec![0; 136]);
    (status[0], status[12], status[32], process[24]) = (11, 11, 42, 42);
    let command = b"./solver --data train --port 4821 --owner wombat";
    process[56..][..command.len()].copy_from_slice(command);
    let notes = [note(1, status), note(3, process)].concat();
    let mut core = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0\x01\0\0\0".to_vec();
    let words = [0, 64, 0, 64 << 32 | 56 << 48, 1, 4, 120, 0, 0, notes.len() as u64, 0, 4];
    core.extend(words.into_iter().flat_map(u64::to_le_bytes).chain(notes));
    let job = Job::with(&[]);
    job.write("core.42", &core);
    let (whole, redacted) = (outputs(job.path(), &[]), outputs(job.path(), &["--redact"]));
    for private in ["--data train", "4821", "wombat"] {
        assert!(whole.contains(private) && !redacted.contains(private), "{private}");
    }
}
