//! Code objects from real compilers.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::{CodeObject, Relocation};
use wavetrap_model::Frame;
use wavetrap_testkit::{TempDir, run, tempdir, tool};

const SOURCE: &str = "\
static inline __attribute__((always_inline)) int load(volatile int *p) { return *p; }
int first(int *p) { return load(p) + 1; }
int second(int *p) { return load(p + 1) * 3; }
";

/// For x86-64 on any host, so that the relocation types are known.
fn compile(name: &str, source: &str, flags: &str) -> Option<(TempDir, PathBuf)> {
    let (clang, folder) = (tool("clang-19")?, tempdir().unwrap());
    std::fs::File::create(folder.path().join(name)).unwrap().write_all(source.as_bytes()).unwrap();
    let mut command = Command::new(clang);
    command.current_dir(&folder).args(["--target=x86_64-linux-gnu", name, "-o", "out"]);
    run(command.args(flags.split(' ')));
    let path = folder.path().join("out");
    Some((folder, path))
}

fn elf(path: &Path) -> Elf {
    Elf::parse(Bytes::map(path).unwrap()).unwrap()
}

fn relocate(relocations: &[Relocation], site: &mut [u8]) {
    for relocation in relocations {
        relocation.store(site, if relocation.kind == 1 { 8 } else { 4 });
    }
}

fn chain(object: &CodeObject, symbol: &str) -> Vec<String> {
    let frames = object.frames(object.symbol(symbol).unwrap().address);
    frames.iter().map(Frame::to_string).collect()
}

#[test]
fn sections_that_all_start_at_zero_are_told_apart() {
    for format in ["-gdwarf-4", "-gdwarf-5 -gz=zlib", "-gdwarf-5 -gz=zstd"] {
        let flags = format!("-c -O2 -ffunction-sections {format}");
        let Some((_folder, path)) = compile("a.c", SOURCE, &flags) else { return };
        let object = CodeObject::unlinked(elf(&path), relocate);
        assert_eq!(chain(&object, "first"), ["load a.c:1", "first a.c:2"]);
        assert_eq!(chain(&object, "second"), ["load a.c:1", "second a.c:3"]);
        let second = object.symbol("second").unwrap();
        assert_eq!(object.code(second.address).unwrap().len() as u64, second.size);
    }
}

#[test]
fn a_line_table_needs_no_unit_and_ends_with_its_function() {
    let source = "\
        .file 1 \"kernel.s\"
        .type lined, @function
        lined: .loc 1 7
        nop
        .size lined, 1
        .type bare, @function
        bare: ret
    ";
    let Some((_folder, path)) = compile("a.s", source, "-c") else { return };
    let object = CodeObject::unlinked(elf(&path), relocate);
    assert!(object.section(".debug_info").is_none());
    assert_eq!(chain(&object, "lined"), ["lined kernel.s:7"]);
    assert_eq!(chain(&object, "bare"), ["bare"]);
}
