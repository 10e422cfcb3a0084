//! The fixtures, and kernels compiled afresh.

use std::path::{Path, PathBuf};
use std::process::Command;

use wavetrap_binary::Bytes;
use wavetrap_testkit::{run, tool};
use wavetrap_vendor::InputFile;

/// One GPU of each family that clang 19 knows.
pub const GPUS: [&str; 9] =
    ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1100", "gfx1150", "gfx1201"];
/// With this, clang writes the code object itself and not a bundle.
pub const UNBUNDLED: &str = "--no-gpu-bundle-output";

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub fn fixture(name: &str) -> InputFile {
    InputFile { path: name.into(), bytes: Bytes::open(&path(&format!("{name}.zst"))).unwrap() }
}

pub fn load(path: PathBuf) -> InputFile {
    InputFile { bytes: Bytes::map(&path).unwrap(), path }
}

/// Compiles `accesses.hip` with line tables.
pub fn compile(folder: &Path, gpu: &str, options: &[&str]) -> Option<InputFile> {
    let output = folder.join(format!("{gpu}{}.co", options.concat()));
    run(Command::new(tool("clang-19")?)
        .args(["-x", "hip", "--offload-device-only", "-nogpulib", "-nogpuinc", "-g"])
        .arg(format!("--offload-arch={gpu}"))
        .args(options)
        .arg(path("accesses.hip"))
        .arg("-o")
        .arg(&output));
    Some(load(output))
}

/// The line of `accesses.hip` that ends with this comment.
pub fn marked_line(mark: &str) -> Option<u32> {
    let source = std::fs::read_to_string(path("accesses.hip")).unwrap();
    (1..).zip(source.lines()).find(|(_, line)| line.ends_with(mark)).map(|(number, _)| number)
}
