//! The dump of the AI cores at an exception.

use std::path::Path;

use wavetrap_vendor::check::Node;
use wavetrap_vendor::{Arming, Capture, Merge};

use crate::acl_json::{self, SCENE};

pub const DEVICE_VARIABLES: &[&str] =
    &["ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES", "ASCEND_DEVICE_ID"];
const COLLECT: &str = "NPU_COLLECT_PATH";

/// The dump suspends the core, may disturb the device's other processes and ends the job, and its
/// path also turns on dumps of kernels' data. So nothing is set unless the user asks.
pub fn arm(node: &Node, capture: &Capture, arming: &mut Arming) {
    if !capture.invasive_dumps {
        return;
    }
    // Our variables would outrank all of these.
    let files = acl_json::of_user(node);
    let chosen = |key| {
        let setting = |path| Some((path, acl_json::dump_setting_in(path, key)?));
        files.iter().map(|path| path.as_path()).find_map(setting)
    };
    let scene = chosen("dump_scene").filter(|(_, scene)| scene != SCENE);
    let rival = scene.map(|(path, _)| format!("`dump_scene` in {}", path.display()));
    if let Some(rival) = node.variable(COLLECT).map(|_| COLLECT.to_owned()).or(rival) {
        let problem = format!("{rival} chooses another kind of dump; remove it for the AI cores'");
        return arming.problems.push(problem);
    }
    arming.set("ASCEND_DUMP_SCENE", SCENE, "an AI core's error writes a dump, and ends the job");
    // The dump names no process, so only its folder can.
    let own = capture.task.map(|task| format!("rank{task}")).unwrap_or_default();
    let folder = capture.path(Capture::DUMPS, &own);
    if chosen("dump_path").is_none() {
        arming.set("ASCEND_DUMP_PATH", &folder, "where dumps go").synonyms = &["ASCEND_WORK_PATH"];
    }
    for name in acl_json::VARIABLES {
        let Some(path) = node.variable(name) else { continue };
        // One that cannot be understood is the program's to complain of.
        let Some(text) = acl_json::with_dumps(&node.folder.join(path), &folder) else { continue };
        let copy = capture.path(Capture::SCRATCH, &format!("{name}{own}.json"));
        let reason = "a copy of yours with dumps on, since an older CANN reads nothing else";
        arming.set(name, &copy, reason).merge = Merge::Replace;
        arming.files.push((copy, text));
    }
}

pub fn is_dump(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "core")
        && path.ancestors().any(|folder| folder.ends_with("extra-info/data-dump"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn armed(invasive_dumps: bool, variables: &[(&str, &str)], own_file: &str) -> Arming {
        let root = wavetrap_testkit::tempdir().unwrap();
        let file = root.path().join("acl.json");
        std::fs::write(&file, own_file).unwrap();
        let mut arming = Arming::default();
        let capture = Capture { folder: "/out".into(), invasive_dumps, ..Capture::default() };
        arm(&Node::under(root.path(), variables), &capture, &mut arming);
        assert_eq!(std::fs::read_to_string(file).unwrap(), own_file);
        arming
    }

    #[test]
    fn dumps_are_opt_in_and_outrank_nothing() {
        assert!(armed(false, &[], "{}").settings.is_empty());
        assert_eq!(armed(true, &[], "{}").value("ASCEND_DUMP_PATH"), Some("/out/dumps/"));
        let placed = armed(true, &[], r#"{"dump": {"dump_path": "/mine"}}"#);
        assert_eq!(placed.value("ASCEND_DUMP_SCENE"), Some(SCENE));
        assert_eq!(placed.value("ASCEND_DUMP_PATH"), None);
        let brief = r#"{"dump": {"dump_scene": "lite_exception"}}"#;
        for arming in [armed(true, &[], brief), armed(true, &[(COLLECT, "/mine")], "{}")] {
            assert!(arming.settings.is_empty() && arming.problems.len() == 1);
        }
    }

    #[test]
    fn a_named_file_is_armed_in_a_copy() {
        let name = acl_json::VARIABLES[0];
        let arming = armed(true, &[(name, "acl.json")], r#"{"profiler": {"switch": "on"}}"#);
        let [(copy, text)] = &arming.files[..] else { panic!("{arming:?}") };
        assert_eq!(arming.value(name), copy.to_str());
        assert!(text.contains(SCENE) && text.contains("profiler"), "{text}");
    }

    #[test]
    fn a_kernels_printed_data_is_no_dump() {
        assert!(is_dump("dumps/extra-info/data-dump/0/add.2.7.1700.core".as_ref()));
        assert!(!is_dump("dumps/printf/20260101/0/add.bin".as_ref()));
    }
}
