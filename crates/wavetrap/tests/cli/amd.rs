//! AMD cores and the debug agent's logs from end to end.

use std::path::{Path, PathBuf};

use serde_json::json;
use wavetrap_binary::Bytes;
use wavetrap_testkit::{corpus, root, run, tempdir};

use crate::support::{causes, explain, explain_text, wavetrap};

fn unpack(fixture: &str, folder: &Path, name: &str) -> PathBuf {
    let packed = root().join(format!("crates/vendors/amd/fixtures/{fixture}.zst"));
    std::fs::write(folder.join(name), &*Bytes::open(&packed).unwrap()).unwrap();
    folder.join(name)
}

#[test]
fn a_jobs_halves_and_logs_make_one_finding() {
    let folder = tempdir().unwrap();
    unpack("gfx942-aperture-split.gpucore", folder.path(), "gpucore.4242");
    unpack("gfx942-aperture-split.hostcore", folder.path(), "core.4242");
    unpack("crash-gfx942.co", folder.path(), "crash-gfx942.co");
    let log = "3: Memory access fault by GPU node-2 (Agent handle: 0x1000) on address \
               0x7f4750c00000. Reason: Unknown.\n3: GPU core dump created: gpucore.4242\n";
    std::fs::write(folder.path().join("job.out"), log).unwrap();

    let report = explain([folder.path()]);
    let [cause] = causes(&report)[..] else { panic!("{report}") };
    assert_eq!((&cause["ranks"], &cause["pids"]), (&json!("3"), &json!([4242])));
    assert_eq!((&cause["source"]["line"], &cause["access"]), (&json!(5), &json!("write")));
    assert_eq!(cause["units"][0]["lanes"], "3");
    assert_eq!(cause["units"][0]["thread"], json!([67, 0, 0]));
    assert!(cause["inferred"].as_array().unwrap().contains(&json!("source")));
    assert!(!explain_text([folder.path()]).contains("problems"));
}

#[test]
fn a_core_finds_its_code_object_beside_it_or_asks_for_it() {
    let folder = tempdir().unwrap();
    let core = unpack("gfx1100-fault.core", folder.path(), "dump");
    let text = explain_text([&core]);
    assert!(
        text.contains("kernel scale") && text.contains("crash-gfx1100.co, which was not"),
        "{text}"
    );
    unpack("crash-gfx1100.co", folder.path(), "crash-gfx1100.co");
    assert_eq!(causes(&explain([&core]))[0]["source"]["line"], 5);
}

#[test]
fn a_hung_kernels_core_blames_nothing() {
    let folder = tempdir().unwrap();
    unpack("crash-gfx942.co", folder.path(), "crash-gfx942.co");
    let report = explain([unpack("gfx942-hang-stale.core", folder.path(), "dump")]);
    assert!(causes(&report).is_empty());
    let group = &report["groups"][0];
    assert_eq!((&group["count"], &group["frames"][0]["line"]), (&json!(512), &json!(16)));
}

#[test]
fn two_excerpts_of_a_real_report_name_the_lanes() {
    let Some(logs) = corpus("amd/real-logs") else { return };
    let [wave, tail] =
        ["wave", "tail"].map(|it| logs.join(format!("agent-gfx950-sglang-{it}.log")));
    for paths in [[&wave, &tail], [&tail, &wave]] {
        let report = explain(paths);
        let [cause] = causes(&report)[..] else { panic!("{report}") };
        let unit = json!({"block": [0, 0, 0], "wave_in_block": 15, "wave": 7124, "lanes": "0-63"});
        assert_eq!((&cause["units"][0], &cause["address"]), (&unit, &json!("0x7cc61ac00000")));
        assert_eq!(cause["frames"][0]["offset"], "0x27bc");
        let text = explain_text(paths);
        assert!(text.contains("v10:v11") && text.contains("0x7cc61abf4600"), "{text}");
    }
}

#[test]
fn a_target_is_chosen_without_its_features() {
    let Some(bundle) = corpus("amd/made-objects/bundle-ccob2.hipfb") else { return };
    let text = run(wavetrap().args(["symbolize", "--target", "gfx90a"]).arg(bundle).arg("put"));
    assert!(text.contains("gfx90a:xnack-") && text.contains("crash.hip:4"), "{text}");
}

#[test]
fn waves_in_both_a_core_and_a_log_count_once() {
    let Some(folder) = wavetrap_testkit::corpus("amd/made-cores") else { return };
    let [core, log] = ["gfx942-fault.core", "gfx942-fault.agent.log"].map(|name| folder.join(name));
    assert_eq!(explain([&core, &log])["groups"], explain([&core])["groups"]);
}
