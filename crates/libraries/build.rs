//! Builds each library for the target, and declares a constant that holds it.
//!
//! The compilers are run directly. A nested cargo would need a lock, a registry and a target
//! folder of its own, so a library has no dependency but the standard library.

#[path = "old-glibc/link.rs"]
mod old_glibc;

use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The name of each constant, and a C file or the root of a Rust crate.
const LIBRARIES: &[(&str, &str)] = &[
    // `CRASH_HANDLER` is unpacked as `libwavetrap_crash_handler.so`.
    ("CRASH_HANDLER", "crash-handler/handler.c"),
    ("HIP_CHECK", "hip-check/check.c"),
    ("ROCM_AGENT", "rocm-agent/src/lib.rs"),
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let mut constants = String::new();
    for (constant, source) in LIBRARIES {
        let (name, source) = (format!("wavetrap_{}", constant.to_lowercase()), Path::new(source));
        let file_name = format!("lib{name}.so");
        let built = out.join(&file_name);
        println!("cargo::rerun-if-changed={}", source.parent().unwrap_or(source).display());
        let is_c = source.extension().is_some_and(|ending| ending == "c");
        let mut compiler = if is_c { c_compiler(source) } else { rust_compiler(source, &name) };
        // The crash handler calls nothing new, and every process pays for what it links.
        if *constant != "CRASH_HANDLER" {
            compiler.args(old_glibc::arguments(&out, is_c));
        }
        let status = compiler.arg("-o").arg(&built).status();
        assert!(status.as_ref().is_ok_and(|it| it.success()), "{compiler:?}: {status:?}");
        let mut hasher = DefaultHasher::new();
        hasher.write(&fs::read(&built).expect("the compiler wrote it"));
        let digest = hasher.finish();
        writeln!(
            constants,
            "pub const {constant}: Library = Library {{ file_name: {file_name:?}, \
             digest: {digest:#x}, bytes: include_bytes!({built:?}) }};"
        )
        .expect("a string takes any text");
    }
    fs::write(out.join("libraries.rs"), constants).expect("OUT_DIR can be written");
}

fn c_compiler(source: &Path) -> Command {
    let mut build = cc::Build::new();
    let mut compiler = build.opt_level(2).debug(false).pic(true).get_compiler().to_command();
    // Bound at once, since a signal handler must not enter the dynamic linker.
    compiler.args(["-std=gnu11", "-shared", "-fvisibility=hidden", "-Wl,-z,now"]);
    // Every program of a job maps it, and each segment and each call into libc costs page faults.
    compiler.args([
        "-Wl,-z,noseparate-code,-z,norelro,--as-needed",
        "-fno-builtin",
        "-fexceptions",
    ]);
    compiler.arg(source).args(["-ldl", "-pthread", "-Wno-missing-field-initializers"]);
    compiler
}

fn rust_compiler(source: &Path, name: &str) -> Command {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).args(["--crate-name", name, "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["--target", &variable("TARGET"), "--cap-lints=allow", "-Cstrip=debuginfo"]);
    if variable("PROFILE") == "release" {
        rustc.args(["-Copt-level=s", "-Clto"]);
    }
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    rustc.args(flags.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.arg("-Ctarget-feature=-crt-static");
    rustc
}
