//! What would keep ROCm from writing a core, and whether a build suits its AddressSanitizer.

use std::collections::BTreeSet;
use std::path::PathBuf;

use wavetrap_binary::Elf;
use wavetrap_binary::elf::{ET_DYN, ET_EXEC};
use wavetrap_model::byte_size;
use wavetrap_vendor::InputFile;
use wavetrap_vendor::check::{Check, Linking, Node, Purpose};

use crate::bundle::{self, Member};
use crate::chip::{self, Family};

const DEVICE: &str = "/dev/kfd";
const INSTRUMENT: &str = "-fsanitize=address";
const SHARED_RUNTIME: &str = "-shared-libsan";
/// In a code object's flags: both bits for `xnack+`, neither for a GPU without XNACK.
const XNACK: u32 = 0x300;

pub fn node(node: &Node) -> Vec<Check> {
    if !node.path(DEVICE).exists() {
        return Vec::new();
    }
    let gpus = gpus(node);
    let access = match std::fs::File::options().read(true).write(true).open(node.path(DEVICE)) {
        Ok(_) if gpus.is_empty() => Check::ok("device", format!("{DEVICE} can be opened")),
        Ok(_) => Check::ok("device", format!("{DEVICE} can be opened: {}", listed(&gpus))),
        Err(error) => Check::problem(
            "device",
            format!("{DEVICE} cannot be opened: {error}"),
            "join its group, usually `render` or `video`; in a container, add --device /dev/kfd",
        ),
    };
    vec![access, gpu_core(node, &gpus), debugger_library(node)]
}

fn listed(names: &BTreeSet<String>) -> String {
    names.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn gpus(node: &Node) -> BTreeSet<String> {
    let name = |folder: PathBuf| {
        let properties = std::fs::read_to_string(folder.join("properties")).ok()?;
        let version = properties.lines().find_map(|it| it.strip_prefix("gfx_target_version "))?;
        version.trim().parse().ok().filter(|version| *version != 0).map(chip::name_from_version)
    };
    let nodes = Node::entries(&node.path("/sys/class/kfd/kfd/topology/nodes"));
    nodes.into_iter().filter_map(name).collect()
}

fn gpu_core(node: &Node, gpus: &BTreeSet<String>) -> Check {
    const NAME: &str = "gpu_core";
    const AGENT: &str = "use `wavetrap run --rocm-agent`";
    const DISABLE: &str = "HSA_DISABLE_COREDUMP_ON_EXCEPTION";
    let limit = node.core_limit();
    let (soft, hard) = (limit.and_then(|it| it.soft), limit.and_then(|it| it.hard));
    let has_agent = node.variable("HSA_TOOLS_LIB").is_some_and(|it| it.contains("debug-agent"));
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.starts_with("gfx110")) {
        Check::note(NAME, format!("the runtime writes no core for {gpu}"), AGENT)
    } else if let Some(gpu) = gpus.iter().find(|gpu| Family::of(gpu).is_none()) {
        Check::note(NAME, format!("wavetrap cannot decode the waves of {gpu}"), "use ROCgdb")
    } else if node.variable(DISABLE) == Some("1") {
        Check::problem(NAME, format!("{DISABLE} turns GPU cores off"), format!("unset {DISABLE}"))
    } else if hard == Some(0) {
        Check::problem(NAME, "the hard core limit is 0, so no GPU core is written", AGENT)
    } else if has_agent {
        let summary = "HSA_TOOLS_LIB loads a debug agent, under which older runtimes write no core";
        Check::note(NAME, summary, format!("unset HSA_TOOLS_LIB, or {AGENT}"))
    } else if let Some(size) = soft {
        let summary = format!("GPU cores are held to the core limit of {}", byte_size(size));
        Check::note(NAME, summary, format!("ulimit -c unlimited, or {AGENT}"))
    } else {
        Check::ok(NAME, "a fault will leave a GPU core")
    }
}

/// Looks where the agent will.
fn debugger_library(node: &Node) -> Check {
    const NAME: &str = "debugger_library";
    let rocm = node.variable("ROCM_PATH").map(|rocm| PathBuf::from(rocm).join("lib"));
    let system = ["/opt/rocm/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu"];
    let folders = node.folders("LD_LIBRARY_PATH").map(PathBuf::from).chain(rocm);
    let folders = folders.chain(system.map(|folder| node.path(folder)));
    match folders.map(|it| it.join("librocm-dbgapi.so.0")).find(|library| library.is_file()) {
        Some(library) => Check::ok(NAME, format!("--rocm-agent can use {}", library.display())),
        None => Check::note(
            NAME,
            "librocm-dbgapi.so.0 was not found, and --rocm-agent needs it",
            "install rocm-dbgapi, or set ROCM_PATH",
        ),
    }
}

fn has_sanitizer(elf: &Elf) -> bool {
    Linking(elf).symbols().any(|it| it.0.starts_with(b"__asan_") || it.0.starts_with(b"asan."))
}

fn gpu_of(member: &Member) -> String {
    chip::name_from_flags(member.elf.header.flags)
}

/// Its `--offload-arch` for ASan, which keeps its other features.
fn checked_target(member: &Member) -> String {
    let features = member.target.iter().flat_map(|target| target.split(':').skip(1));
    let kept: String =
        features.filter(|it| !it.starts_with("xnack")).flat_map(|it| [":", it]).collect();
    format!("--offload-arch={}{kept}:xnack+", gpu_of(member))
}

pub fn build(file: &InputFile, purpose: Purpose) -> Vec<Check> {
    let members: Vec<Member> = bundle::members(&file.bytes).into_iter().flatten().collect();
    if members.is_empty() {
        return Vec::new();
    }
    let host = Elf::parse(file.bytes.clone()).ok().filter(|it| !bundle::is_code_object(&it.header));
    let (able, unable): (Vec<&Member>, Vec<&Member>) =
        members.iter().partition(|member| member.elf.header.flags & XNACK != 0);
    let is_meant = purpose.address_sanitizer
        || host.iter().chain(members.iter().map(|member| &member.elf)).any(has_sanitizer);
    if !is_meant {
        let targets: BTreeSet<String> = able.iter().map(|it| checked_target(it)).collect();
        let flags = [INSTRUMENT, SHARED_RUNTIME, "-g"].map(str::to_owned).into_iter();
        let flags: Vec<String> = flags.chain(targets).collect();
        let fix = format!("if that is wanted, build with {}", flags.join(" "));
        let check = Check::note("asan_instrumented", "it is not built for GPU ASan", fix);
        return (!able.is_empty()).then(|| check.with_flags(flags)).into_iter().collect();
    }
    let mut checks = Vec::new();
    if !unable.is_empty() {
        let gpus = listed(&unable.iter().map(|it| gpu_of(it)).collect());
        let report = if able.is_empty() { Check::problem } else { Check::note };
        let summary = format!("there is no XNACK on {gpus}, so ASan cannot check kernels there");
        checks.push(report("asan_xnack", summary, "run on a GPU with XNACK, such as gfx90a"));
    }
    if !able.is_empty() {
        checks.extend([xnack(&able), instrumented(&able)]);
    }
    checks.extend(host.filter(|it| matches!(it.header.file_type, ET_EXEC | ET_DYN)).map(runtime));
    checks
}

/// A GPU may have code for both modes, and then that for `xnack+` is enough.
fn xnack(members: &[&Member]) -> Check {
    let is_on = |member: &&&Member| member.elf.header.flags & XNACK == XNACK;
    let served: BTreeSet<String> = members.iter().filter(is_on).map(|it| gpu_of(it)).collect();
    let lacking = || members.iter().filter(|member| !served.contains(&gpu_of(member)));
    let flags: BTreeSet<String> = lacking().map(|member| checked_target(member)).collect();
    if flags.is_empty() {
        return Check::ok("asan_xnack", "the target has xnack+; run it with HSA_XNACK=1");
    }
    let gpus = listed(&lacking().map(|member| gpu_of(member)).collect());
    let summary = format!("the code for {gpus} lacks xnack+, without which clang adds no checks");
    let fix = format!("build with {}", flags.iter().cloned().collect::<Vec<_>>().join(" "));
    Check::problem("asan_xnack", summary, fix).with_flags(flags)
}

fn instrumented(members: &[&Member]) -> Check {
    const NAME: &str = "asan_instrumented";
    let is_on = |member: &&Member| member.elf.header.flags & XNACK == XNACK;
    let has_xnack = members.iter().any(is_on);
    let members: Vec<&Member> =
        members.iter().copied().filter(|member| is_on(member) || !has_xnack).collect();
    let plain: Vec<_> = members.iter().filter(|member| !has_sanitizer(&member.elf)).collect();
    let fix = format!("compile every source with {INSTRUMENT}, for a target with xnack+");
    let check = match (plain.len(), members.len()) {
        (0, _) => return Check::ok(NAME, "the kernels are instrumented"),
        _ if has_xnack && plain.iter().all(|member| Linking(&member.elf).is_stripped()) => {
            Check::note(NAME, "the kernels are stripped, so their checks cannot be seen", fix)
        }
        (some, all) if some == all => Check::problem(NAME, "the kernels are not instrumented", fix),
        (some, all) => {
            Check::note(NAME, format!("no checks are in {some} of {all} code objects"), fix)
        }
    };
    check.with_flags([INSTRUMENT])
}

fn runtime(host: Elf) -> Check {
    const NAME: &str = "asan_runtime";
    let linking = Linking(&host);
    let needs = |start| linking.needed_libraries().find(|name| name.starts_with(start));
    if let Some(library) = needs("libclang_rt.asan") {
        return Check::ok(NAME, format!("it uses the shared runtime, {library}"));
    }
    let summary = match needs("libasan.") {
        Some(_) => "it uses gcc's ASan runtime, which cannot report for a GPU",
        None if linking.symbols().any(|it| it == (b"__asan_init", true)) => {
            "the ASan runtime is linked in statically, where ROCm's libraries need the shared one"
        }
        None => "it is not linked with the ASan runtime",
    };
    let fix = format!("link with ROCm's clang or hipcc, and {INSTRUMENT} {SHARED_RUNTIME}");
    Check::problem(NAME, summary, fix).with_flags([INSTRUMENT, SHARED_RUNTIME])
}

#[cfg(test)]
mod tests {
    use wavetrap_vendor::check::Status;

    use super::*;

    #[test]
    fn a_node_is_told_why_it_would_write_no_core() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let mut machine =
            Node { root: root.path().into(), variables: Default::default(), ..Node::this() };
        assert!(node(&machine).is_empty());
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let gpu = "sys/class/kfd/kfd/topology/nodes/1/properties";
        write("dev/kfd", "");
        write("sys/class/kfd/kfd/topology/nodes/0/properties", "gfx_target_version 0\n");
        write(gpu, "simd_count 440\ngfx_target_version 90010\n");
        let statuses =
            |machine: &Node| node(machine).iter().map(|it| it.status).collect::<Vec<_>>();
        assert_eq!(statuses(&machine), [Status::Ok, Status::Ok, Status::Note]);
        assert!(node(&machine)[0].summary.ends_with(": gfx90a"));

        write("opt/rocm/lib/librocm-dbgapi.so.0", "");
        machine.variables.insert("HSA_DISABLE_COREDUMP_ON_EXCEPTION".into(), "1".into());
        assert_eq!(statuses(&machine), [Status::Ok, Status::Problem, Status::Ok]);
        write(gpu, "gfx_target_version 110000\n");
        assert!(node(&machine)[1].summary.contains("no core for gfx1100"));
    }
}
