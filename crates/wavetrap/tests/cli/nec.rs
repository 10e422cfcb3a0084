//! VE cores from end to end.

use serde_json::json;
use wavetrap_testkit::root;

use crate::support::{causes, explain};

#[test]
fn a_core_finds_the_program_beside_it() {
    let report = explain([root().join("crates/vendors/nec/tests/fixtures/core.4200.ve.zst")]);
    let [cause] = causes(&report)[..] else { panic!("{report}") };
    assert_eq!((&cause["vendor"], &cause["kind"]), (&json!("nec"), &json!("arithmetic")));
    assert_eq!((&cause["pids"], &cause["units"]), (&json!([4200]), &json!([{"thread": 4201}])));
    assert_eq!(cause["source"]["line"], 12);
    assert_eq!(report["groups"].as_array().unwrap().len(), 2);
}
