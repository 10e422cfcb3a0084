//! What would keep CUDA from writing a dump.

use wavetrap_vendor::check::{Check, Node};

use crate::arming::{ENABLE, has_mps};

pub fn node(node: &Node) -> Vec<Check> {
    if !node.path("/dev/nvidiactl").exists() {
        return Vec::new();
    }
    let dump = if node.variable(ENABLE) == Some("0") {
        Check::problem("gpu_dump", format!("{ENABLE}=0 turns dumps off"), format!("unset {ENABLE}"))
    } else if let Some(tool) = node.variable("CUDA_INJECTION64_PATH") {
        let summary = format!("{tool} is loaded into CUDA, which does not dump under another tool");
        Check::note("gpu_dump", summary, "unset CUDA_INJECTION64_PATH")
    } else {
        Check::ok("gpu_dump", "no setting keeps `wavetrap run` from turning dumps on")
    };
    let shared = has_mps(node).then(|| {
        let summary = "MPS seems to be running, so `wavetrap run` leaves dumps off";
        Check::note("mps", summary, "--invasive-dumps takes one, which faults every other client")
    });
    [dump].into_iter().chain(shared).collect()
}

#[cfg(test)]
mod tests {
    use wavetrap_vendor::check::Status;

    use super::*;

    #[test]
    fn dumps_that_are_turned_off_are_a_problem() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let variables = [(ENABLE.into(), "0".into())].into();
        let machine = Node { root: root.path().into(), variables, ..Node::this() };
        assert!(node(&machine).is_empty());
        for path in ["/dev/nvidiactl", "/tmp/nvidia-mps/control"] {
            std::fs::create_dir_all(machine.path(path)).unwrap();
        }
        let statuses: Vec<_> = node(&machine).iter().map(|check| check.status).collect();
        assert_eq!(statuses, [Status::Problem, Status::Note]);
    }
}
