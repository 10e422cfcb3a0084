//! `wavetrap symbolize`

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use wavetrap_testkit::{TempDir, corpus, root, run, tempdir, tool};

use crate::support::wavetrap;

/// The status, stdout and stderr.
fn symbolize(object: &Path, words: &str) -> (i32, String, String) {
    let output = wavetrap().arg("symbolize").arg(object).args(words.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn chain(answer: &Value) -> String {
    let frames = answer["frames"].as_array().unwrap().iter();
    let frames = frames.map(|it| format!("{}:{}", it["function"].as_str().unwrap(), it["line"]));
    frames.collect::<Vec<_>>().join(" < ")
}

fn first_chain(object: &Path, words: &str) -> String {
    let (status, answers, errors) = symbolize(object, &format!("--json {words}"));
    assert_eq!(status, 0, "{errors}");
    chain(&serde_json::from_str::<Value>(&answers).unwrap()[0])
}

fn compile(compiler: &str, words: &str, source: &str, folder: &TempDir) -> Option<PathBuf> {
    let output = folder.path().join("output");
    let mut command = Command::new(tool(compiler)?);
    run(command.args(words.split(' ')).arg(root().join(source)).arg("-o").arg(&output));
    Some(output)
}

const CUDA_SOURCE: &str = "crates/vendors/nvidia/tests/kernels/faults.cu";
const C_SOURCE: &str = "crates/vendors/nec/tests/fixtures/kern.c";

fn ve_object() -> PathBuf {
    root().join("crates/vendors/nec/tests/fixtures/kern-O2.o")
}

#[test]
fn a_kernel_is_found_inside_a_host_library() {
    let folder = tempdir().unwrap();
    let words = "-shared -cudart=none -Xcompiler=-fPIC -lineinfo -Xfatbin=-compress-all \
                 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    let Some(library) = compile("nvcc", words, CUDA_SOURCE, &folder) else { return };
    let expected = "load_at:3 < gather_one:9 < gather:10";
    assert_eq!(first_chain(&library, "--target sm_90 gather+0x100"), expected);
    assert_eq!(first_chain(&library, "--target sm_90 nested+0x1a0"), "store_leaf:15");
    assert_eq!(first_chain(&library, "gather+0x10"), "gather:8");
    assert_eq!(first_chain(&library, "--target host gather"), "gather:null");

    let (status, _, errors) = symbolize(&library, "gather+0x100");
    assert!(status == 2 && errors.contains("sm_80, sm_90; choose with --target"), "{errors}");
    let (status, _, errors) = symbolize(&library, "--target sm_70 gather");
    assert!(status == 2 && errors.contains("only sm_80, sm_90, host"), "{errors}");
    assert!(symbolize(&library, "--list").1.contains("nested  _Z6nestedPi6Params"));
}

#[test]
fn a_build_without_lines_gives_symbol_and_offset() {
    let folder = tempdir().unwrap();
    let Some(cubin) = compile("nvcc", "-cubin -arch=sm_90", CUDA_SOURCE, &folder) else { return };
    let (status, text, errors) = symbolize(&cubin, "gather+0x100");
    assert_eq!((status, text.as_str()), (0, "gather+0x100  (sm_90)\n  gather+0x100\n\n"));
    assert!(errors.contains("rebuild it with -lineinfo"), "{errors}");
    assert!(symbolize(&cubin, "0x100").2.contains("write SYMBOL+0xOFFSET"));
}

#[test]
fn addresses_come_from_standard_input() {
    let mut command = wavetrap();
    command.args(["symbolize", "--json"]).arg(ve_object());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"0x20 .text+0x20\n\nratio\n").unwrap();
    let answers: Vec<Value> =
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let chains: Vec<_> = answers.iter().map(chain).collect();
    assert_eq!(chains, ["at:3 < sum:8", "at:3 < sum:8", "ratio:12"]);
    assert_eq!(answers[1]["address"], ".text+0x20");
}

#[test]
fn a_bad_address_costs_only_itself() {
    let (status, text, errors) = symbolize(&ve_object(), "absent+0x8 ratio+0x4000 20 sum+0x20");
    assert_eq!((status, text.matches("??").count()), (2, 3));
    assert!(text.contains("kern.c:3:10  inlined"), "{text}");
    for cause in ["no function `absent`", "`ratio` has only 0x10 bytes", "`20` is no address"] {
        assert!(errors.contains(cause), "{errors}");
    }
}

#[test]
fn a_file_that_is_no_code_object_is_named() {
    let folder = tempdir().unwrap();
    let cut = folder.path().join("cut.o");
    fs::write(&cut, &fs::read(ve_object()).unwrap()[..1000]).unwrap();
    let dump = root().join("crates/vendors/nvidia/tests/fixtures/trap.nvcudmp.zst");
    for (path, cause) in [
        (root().join("LICENSE"), "holds no code"),
        (folder.path().join("absent"), "cannot read it"),
        (dump, "wavetrap explain"),
        (cut, "truncated"),
    ] {
        let (status, _, errors) = symbolize(&path, "sum+0x20");
        assert!(status == 2 && errors.contains(cause), "{errors}");
        assert!(errors.contains(path.to_str().unwrap()), "{errors}");
    }
}

#[test]
fn host_files_have_llvm_symbolizers_lines() {
    let Some(symbolizer) = tool("llvm-symbolizer-19") else { return };
    let folder = tempdir().unwrap();
    for (compiler, words) in [
        ("gcc", "-g -O2 -shared -fPIC"),
        ("gcc", "-g -O1 -c"),
        ("clang-19", "-g -O2 -c --target=aarch64-linux-gnu"),
    ] {
        let Some(file) = compile(compiler, words, C_SOURCE, &folder) else { return };
        let queries: Vec<_> =
            (0..0x20).step_by(4).map(|offset| format!("sum+{offset:#x}")).collect();
        let answers = symbolize(&file, &format!("--json {}", queries.join(" "))).1;
        let answers: Vec<Value> = serde_json::from_str(&answers).unwrap();
        assert!(answers.iter().any(|answer| chain(answer).contains("sum:7")), "{answers:?}");
        for answer in answers {
            let address = answer["frames"][0]["offset"].as_str().unwrap();
            let listed = run(Command::new(&symbolizer)
                .args(["--output-style=JSON", address, "-e"])
                .arg(&file));
            let listed: Value = serde_json::from_str(&listed).unwrap();
            let frame =
                |it: &Value| format!("{}:{}", it["FunctionName"].as_str().unwrap(), it["Line"]);
            let expected: Vec<_> =
                listed[0]["Symbol"].as_array().unwrap().iter().map(frame).collect();
            assert_eq!(chain(&answer).replace("null", "0"), expected.join(" < "), "{words}");
        }
    }
}

#[test]
fn a_stripped_host_file_finds_its_debug_file() {
    let folder = tempdir().unwrap();
    let Some(library) = compile("gcc", "-g -O2 -shared -fPIC", C_SOURCE, &folder) else { return };
    let split = "objcopy --only-keep-debug output output.debug && \
                 objcopy --strip-all --add-gnu-debuglink=output.debug output";
    run(Command::new("sh").current_dir(&folder).args(["-c", split]));
    assert_eq!(first_chain(&library, "ratio"), "ratio:12");
}

#[test]
fn a_target_is_chosen_by_its_chip_or_its_number() {
    let Some(bundle) = corpus("amd/made-objects/bundle-ccob2.hipfb") else { return };
    for (target, label) in [("gfx90a", "(gfx90a:xnack-)"), ("2", "(gfx942)")] {
        assert!(symbolize(&bundle, &format!("--target {target} put")).1.contains(label));
    }
}
