//! CUDA dumps from end to end, and the script that captures real ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use wavetrap_testkit::{root, run, tempdir, tool};

use crate::support::{causes, explain, explain_text};

fn dump(name: &str) -> PathBuf {
    root().join(format!("crates/vendors/nvidia/tests/fixtures/{name}.nvcudmp.zst"))
}

fn unpacked(name: &str, folder: &Path) -> PathBuf {
    let path = folder.join(name);
    run(Command::new("zstd").arg("-qd").arg(dump(name)).arg("-o").arg(&path));
    path
}

fn counts(report: &Value) -> Vec<u64> {
    report["groups"].as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()).collect()
}

#[test]
fn a_gzipped_dump_names_its_process_warp_and_line() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("core_1790_node12_4242.nvcudmp");
    fs::rename(unpacked("oob-r580", folder.path()), &path).unwrap();
    run(Command::new("gzip").arg(&path));
    let report = explain([folder.path()]);
    let [cause] = causes(&report)[..] else { panic!("{report}") };
    assert_eq!(
        (&cause["kind"], &cause["pc"]),
        (&json!("illegal_address"), &json!("0x7fff00a00a00"))
    );
    assert_eq!((&cause["pids"], &cause["hosts"]), (&json!([4242]), &json!(["node12"])));
    assert_eq!(
        cause["units"],
        json!([{"sm": 124, "warp": 3, "block": [3, 0, 0], "lanes": "0-31"}])
    );
    assert_eq!(
        (&cause["source"]["file"], &cause["source"]["line"]),
        (&json!("/src/helpers.cuh"), &json!(3))
    );
    assert_eq!(counts(&report), [64, 32, 32]);
}

#[test]
fn a_hung_kernel_shows_its_barrier_and_blames_nobody() {
    assert_eq!(counts(&explain([dump("hang-r590")])), [64, 62, 2]);
    assert!(explain_text([dump("hang-r590")]).contains("waiting at a block barrier"));
    assert!(causes(&explain([dump("idle")])).is_empty());
}

#[test]
fn a_truncated_dump_says_so() {
    let folder = tempdir().unwrap();
    let path = unpacked("oob-r580", folder.path());
    fs::File::options().write(true).open(&path).unwrap().set_len(50_000).unwrap();
    let report = explain([&path]);
    assert!(report["inputs"][0]["problems"][0].as_str().unwrap().contains("truncated"));
    assert_eq!(causes(&report)[0]["source"]["line"], 3);
}

fn capture(folder: &Path) -> Command {
    let ours = Path::new(env!("CARGO_BIN_EXE_wavetrap")).parent().unwrap().to_owned();
    let others = std::env::var_os("PATH").unwrap();
    let path = [folder.to_owned(), ours].into_iter().chain(std::env::split_paths(&others));
    let mut command = Command::new(root().join("scripts/capture-nvidia"));
    command.env("PATH", std::env::join_paths(path).unwrap()).arg(folder.join("captured"));
    command
}

#[test]
#[ignore = "nvcc takes long"]
fn the_capture_programs_compile() {
    let Some(_) = tool("nvcc") else { return };
    let folder = tempdir().unwrap();
    run(capture(folder.path()).args(["--build-only", "--arch", "sm_90"]));
    for build in ["lineinfo", "plain", "debug"] {
        let program = folder.path().join(format!("captured/faults-{build}"));
        let listing = run(crate::support::wavetrap().args(["symbolize", "--list"]).arg(program));
        assert!(listing.contains("wild_load") && listing.contains("in_second_module"));
    }
}

/// In place of nvcc, it "compiles" a script that leaves a constructed dump where the driver would.
const STAND_IN: &str = r#"#!/bin/sh
case "$*" in *--dryrun|--version) exit ;; esac
for output; do :; done
cat >"$output" <<'END'
#!/bin/sh
[ $# = 1 ] || { echo usage:; exit 2; }
echo launched on a stand-in
[ "$1" != hang ] || { mkfifo "$CUDA_COREDUMP_PIPE"; head -c 1 <>"$CUDA_COREDUMP_PIPE" >/dev/null; }
echo Writing ELF file
cp "${0%/*}/../$1" "${CUDA_COREDUMP_FILE%/*}/core_1_node_$$.nvcudmp"
echo All done
[ "$1" != hang ] || [ -z "$WAVETRAP_RUN_FOLDER" ] || sleep 1000
[ -z "$WAVETRAP_RUN_FOLDER" ]
END
chmod +x "$output"
"#;

#[test]
fn the_capture_script_records_and_compares() {
    use std::os::unix::fs::PermissionsExt;
    let Some(_) = tool("cuda-gdb") else { return };
    let folder = tempdir().unwrap();
    let nvcc = folder.path().join("nvcc");
    fs::write(&nvcc, STAND_IN).unwrap();
    fs::set_permissions(&nvcc, fs::Permissions::from_mode(0o755)).unwrap();
    for (name, case) in [("oob-r580", "wild-load"), ("hang-r590", "hang")] {
        fs::rename(unpacked(name, folder.path()), folder.path().join(case)).unwrap();
    }
    let only = ["--only", "^(wild-load-(plain|lineinfo)|hang-plain|run-.*)$"];
    let output = capture(folder.path()).args(only).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let summary = fs::read(folder.path().join("captured/summary.json")).unwrap();
    let runs = &serde_json::from_slice::<Value>(&summary).unwrap()["runs"];
    assert_eq!(runs["wild-load-plain"]["differences"], json!([]));
    assert_eq!(runs["hang-plain"]["differences"], json!([]));
    assert_eq!(runs["hang-plain"]["triggers"], json!([{"bytes": 1, "written": 1, "dumped": true}]));

    for (name, status) in [("run-wild-load", 1), ("run-hang", 124)] {
        let differences = runs[name]["differences"].as_array().unwrap();
        assert_eq!(runs[name]["status"], status);
        assert!(
            differences.iter().all(|it| it.as_str().unwrap().starts_with("its lines are ['")),
            "{differences:?}"
        );
    }

    // The dump is of another program than the script's own, which it must notice.
    let run = &runs["wild-load-lineinfo"];
    assert!(
        run["differences"][0]
            .as_str()
            .unwrap()
            .contains("helpers.cuh:3, the source says faults.cu")
    );
    assert_eq!(run[format!("core_1_node_{}.nvcudmp", run["pid"])]["strides"]["warp"], json!([64]));
}
