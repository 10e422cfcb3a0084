//! The host and process in a dump's file name. The dump itself records neither.

use std::path::Path;

use wavetrap_model::ProcessId;

pub fn process(path: &Path) -> ProcessId {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let Some((host, pid)) = host_and_pid(name) else { return ProcessId::default() };
    ProcessId { pid: Some(pid), host: Some(host.to_owned()), ..ProcessId::default() }
}

fn host_and_pid(name: &str) -> Option<(&str, u32)> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let stem = [".gz", ".zst", ".nvcudmp"]
        .iter()
        .fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
    let (host, pid) = if let Some(rest) = stem.strip_prefix("core_") {
        // The default, `core_%t_%h_%p.nvcudmp`.
        rest.split_once('_').filter(|(time, _)| is_number(time))?.1.rsplit_once('_')?
    } else if let Some(rest) = stem.strip_prefix("core.cuda.") {
        // The default of the driver API, `core.cuda.%h.%p`.
        rest.rsplit_once('.')?
    } else {
        // What vLLM recommends, `cuda_coredump_%h.%p.%t`.
        let rest = stem.strip_prefix("cuda_coredump_")?;
        rest.rsplit_once('.').filter(|(_, time)| is_number(time))?.0.rsplit_once('.')?
    };
    (is_number(pid) && !host.is_empty()).then_some((host, pid.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_templates_name_a_process() {
        for (name, expected) in [
            ("core_1754898045_gpu_a12_4242.nvcudmp.gz", Some(("gpu_a12", 4242))),
            ("core.cuda.n1.cluster.77", Some(("n1.cluster", 77))),
            ("cuda_coredump_node1.1799919.1754898045", Some(("node1", 1_799_919))),
            ("core_run_node_3.nvcudmp", None),
            ("core-r1-125335.nvcudmp", None),
            ("cuda_coredump_node1.1799919", None),
        ] {
            assert_eq!(host_and_pid(name), expected, "{name}");
        }
    }
}
