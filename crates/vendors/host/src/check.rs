//! What would keep the host from leaving a core, or a program from being watched.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use wavetrap_binary::Elf;
use wavetrap_binary::elf::{ET_DYN, ET_EXEC};
use wavetrap_debuginfo::build_id;
use wavetrap_debuginfo::unwind::Architecture;
use wavetrap_model::byte_size;
use wavetrap_vendor::InputFile;
use wavetrap_vendor::check::{Check, Limit, Linking, Node};

const PT_INTERP: u32 = 3;
const SET_ID: u32 = 0o6000;

pub fn node(node: &Node) -> Vec<Check> {
    let pattern = node.text("/proc/sys/kernel/core_pattern");
    let uses_pid = node.text("/proc/sys/kernel/core_uses_pid").is_some_and(|it| it != "0");
    let pattern = pattern.map(|pattern| core_pattern(node, &pattern, uses_pid));
    node.core_limit().map(core_limit).into_iter().chain(pattern).collect()
}

fn core_limit(limit: Limit) -> Check {
    const NAME: &str = "core_limit";
    let summary = match limit.soft {
        None => return Check::ok(NAME, "cores are not limited in size"),
        Some(0) => "cores are off, so a crash outside `wavetrap run` leaves no stacks".to_owned(),
        Some(size) => format!("cores are cut short at {}", byte_size(size)),
    };
    let fix = match limit.hard {
        None => "ulimit -c unlimited".to_owned(),
        Some(hard) => format!(
            "the hard limit is {}: ask the administrator to raise `core` in limits.conf, or \
             LimitCORE of the service that starts jobs",
            byte_size(hard)
        ),
    };
    Check::note(NAME, summary, fix)
}

fn core_pattern(node: &Node, pattern: &str, uses_pid: bool) -> Check {
    const NAME: &str = "core_pattern";
    const PLAIN: &str = "sudo sysctl kernel.core_pattern=core.%h.%p";
    if pattern.starts_with(['|', '@']) {
        let taker = pattern[1..].split_whitespace().next().unwrap_or_default();
        let fetch = match taker {
            _ if taker.contains("systemd") => "fetch one with `coredumpctl dump PID -o FILE`, or ",
            _ if taker.contains("apport") => "look in /var/lib/apport/coredump, or ",
            _ => "",
        };
        let summary = format!("cores go to {taker}, not into a file beside the job");
        return Check::note(NAME, summary, format!("{fetch}{PLAIN}"));
    }
    if pattern.is_empty() && !uses_pid {
        return Check::note(NAME, "the core pattern is empty, so no core is written", PLAIN);
    }
    let folder = Path::new(pattern).parent().filter(|it| !it.to_string_lossy().contains('%'));
    if let Some(folder) = folder.filter(|folder| !node.folder.join(folder).is_dir()) {
        let folder = folder.display();
        let summary = format!("cores go to {folder}, which does not exist, so none is written");
        return Check::problem(NAME, summary, format!("make that folder, or {PLAIN}"));
    }
    let specifiers = pattern.replace("%%", "");
    if !uses_pid && !["%p", "%P", "%i", "%I"].iter().any(|it| specifiers.contains(it)) {
        let summary = format!("cores are named `{pattern}`, so ranks overwrite one another's");
        return Check::note(
            NAME,
            summary,
            format!("start each rank in its own folder, or {PLAIN}"),
        );
    }
    Check::ok(NAME, format!("cores are named `{pattern}`, with the pid"))
}

pub fn build(file: &InputFile) -> Vec<Check> {
    let Ok(elf) = Elf::parse(file.bytes.clone()) else { return Vec::new() };
    let is_linked = matches!(elf.header.file_type, ET_EXEC | ET_DYN) && !elf.tables_cut();
    if !is_linked || Architecture::of_machine(elf.header.machine).is_none() {
        return Vec::new();
    }
    let mut checks = vec![match build_id(&elf) {
        Some(_) => Check::ok("build_id", "it has a build id"),
        None => Check::note(
            "build_id",
            "it has no build id, so a rebuilt file cannot be told from the one that ran",
            "link with -Wl,--build-id",
        )
        .with_flags(["-Wl,--build-id"]),
    }];
    let is_static = !elf.segments().any(|segment| segment.kind == PT_INTERP)
        && Linking(&elf).needed_libraries().next().is_none()
        && (elf.header.file_type == ET_EXEC
            || Linking(&elf).symbols().any(|it| it == (b"__libc_start_main", true)));
    let mode = file.path.metadata().map_or(0, |file| file.permissions().mode());
    let obstacle = match (is_static, mode & SET_ID != 0) {
        (true, _) => Some(("linked statically", "link without -static, or keep cores on")),
        (_, true) => Some(("set-user-id or set-group-id", "run a copy without those bits")),
        _ => None,
    };
    checks.extend(obstacle.map(|(what, fix)| {
        let summary = format!("it is {what}, so `wavetrap run` cannot preload its crash handler");
        Check::problem("preload", summary, fix)
    }));
    checks
}

#[cfg(test)]
mod tests {
    use wavetrap_vendor::check::Status;

    use super::*;

    #[test]
    fn each_kind_of_pattern_has_its_fix() {
        for (pattern, uses_pid, status, fix) in [
            ("core", false, Status::Note, "own folder"),
            ("core%%p", false, Status::Note, "own folder"),
            ("core", true, Status::Ok, ""),
            ("/%h/core.%p", false, Status::Ok, ""),
            ("", false, Status::Note, "sysctl"),
            ("/no/such/core.%p", false, Status::Problem, "make that folder"),
            ("|/usr/lib/systemd/systemd-coredump %P", false, Status::Note, "coredumpctl"),
        ] {
            let check = core_pattern(&Node::this(), pattern, uses_pid);
            assert_eq!(check.status, status, "{pattern}");
            assert!(check.fix.unwrap_or_default().contains(fix), "{pattern}");
        }
    }
}
