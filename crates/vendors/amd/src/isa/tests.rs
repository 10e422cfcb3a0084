use std::path::Path;
use std::process::Command;

use wavetrap_logs::{hex, pattern};
use wavetrap_testkit::{corpus, run, tempdir, tool};
use wavetrap_vendor::{DeviceCode, InputFile, PlainCode};

use super::*;
use crate::chip::Family;
use crate::testing::{GPUS, UNBUNDLED, compile, load, marked_line};

fn open(file: &InputFile) -> (PlainCode, Family) {
    let code = crate::object::code(crate::bundle::members(&file.bytes).remove(0).unwrap());
    let family = Family::of(&code.label).unwrap();
    (code, family)
}

/// Address, size and text of each instruction, by llvm-objdump.
fn disassembly(path: &Path) -> Option<Vec<(u64, u64, String)>> {
    let listing = run(Command::new(tool("llvm-objdump-19")?).arg("-d").arg(path));
    let row = |line| {
        let found = pattern!(r"^\t(.*?) *// ([0-9A-F]{12}):((?: [0-9A-F]{8})+)").captures(line)?;
        Some((hex(&found[2])?, found[3].len() as u64 / 9 * 4, found[1].to_owned()))
    };
    Some(listing.lines().filter_map(row).filter(|row| !row.2.starts_with('.')).collect())
}

/// Returns how many instructions were compared.
fn compare_with_llvm(file: &InputFile, same: impl Fn(Class, Class) -> bool) -> Option<usize> {
    let (code, family) = open(file);
    let rows = disassembly(&file.path)?;
    let differences: Vec<String> = (rows.iter())
        .filter_map(|(address, size, text)| {
            let ours = decode(family, code.object.code(*address).unwrap(), *address);
            let class = classify(text, *address, family.generation() == 9);
            let agrees = ours.is_some_and(|ours| ours.size == *size && same(ours.class, class));
            (!agrees).then(|| format!("{text} ({size} bytes, {class:?}): {ours:?}"))
        })
        .collect();
    assert!(differences.is_empty(), "{}:\n{}", code.label, differences.join("\n"));
    Some(rows.len())
}

#[test]
fn compiled_kernels_decode_and_symbolize_as_in_llvm() {
    let folder = tempdir().unwrap();
    for (gpu, level) in GPUS.iter().flat_map(|gpu| [(gpu, "-O0"), (gpu, "-O2")]) {
        let Some(file) = compile(folder.path(), gpu, &[UNBUNDLED, level]) else { return };
        let Some(count) = compare_with_llvm(&file, |ours, theirs| ours == theirs) else { return };
        assert!(count > 1000, "{gpu} {level}: {count}");
        compare_lines(&file);
        compare_writes(&file);
    }
}

#[test]
fn an_unlinked_object_is_relocated() {
    let folder = tempdir().unwrap();
    let Some(assembly) = compile(folder.path(), "gfx90a", &[UNBUNDLED, "-O2", "-S"]) else {
        return;
    };
    let unlinked = folder.path().join("unlinked.o");
    run(Command::new("clang-19")
        .args(["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-c", "-x", "assembler"])
        .args([&assembly.path, Path::new("-o"), &unlinked]));
    let unlinked = load(unlinked);
    let (code, _) = open(&unlinked);
    assert!(!code.linked);
    let leaf = code.object.symbol("_Z4leafPii").unwrap();
    let lines: Vec<_> = (0..leaf.size).map(|it| code.frames(leaf.address + it)[0].line).collect();
    assert!(lines.contains(&marked_line("the store")), "{lines:?}");
}

/// No register that LLVM shows as a result may pass for untouched.
fn compare_writes(file: &InputFile) -> Option<()> {
    let (code, family) = open(file);
    for (address, _, text) in disassembly(&file.path)? {
        let ours = decode(family, code.object.code(address).unwrap(), address).unwrap().effects;
        let mut theirs = effects_of(&text).writes[0].registers();
        assert!(
            theirs.all(|register| ours.may_write(register)),
            "{}: {text}: {ours:?}",
            code.label
        );
    }
    Some(())
}

/// Every instruction's inline chain against llvm-symbolizer's.
fn compare_lines(file: &InputFile) -> Option<()> {
    let (code, family) = open(file);
    let functions = code.object.symbols().filter(|symbol| symbol.is_function());
    let addresses: Vec<u64> = functions
        .flat_map(|it| {
            decode_all(
                family,
                &code.object.code(it.address).unwrap()[..it.size as usize],
                it.address,
            )
        })
        .map(|instruction| instruction.address)
        .collect();
    let answers = run(Command::new(tool("llvm-symbolizer-19")?)
        .args(["--functions=none", "--obj"])
        .arg(&file.path)
        .args(addresses.iter().map(|address| format!("{address:#x}"))));
    assert_eq!(answers.split_terminator("\n\n").count(), addresses.len());
    for (address, answer) in addresses.iter().zip(answers.split("\n\n")) {
        let line = |place: &str| place.rsplit(':').nth(1).unwrap().parse().unwrap();
        let lines: Vec<u32> = code.frames(*address).iter().map(|it| it.line.unwrap_or(0)).collect();
        assert_eq!(lines, answer.lines().map(line).collect::<Vec<u32>>(), "{address:#x}");
    }
    Some(())
}

#[test]
fn a_real_assembler_kernel_decodes_as_in_llvm() {
    let Some(path) = corpus("amd/real-objects/fmoe_int8_g1u1_smf_subGU_256.co") else { return };
    // Its branches go to labels, which the agent's listings never show.
    let same = |ours, theirs| ours == theirs || matches!(ours, Class::Branch { .. });
    assert!(compare_with_llvm(&load(path), same).is_none_or(|count| count > 5000));
}

/// Compilers use few of the opcodes, so each opcode of the memory encodings is tried by itself.
#[test]
fn every_memory_opcode_accesses_as_its_name_says() {
    let (Some(assembler), folder) = (tool("llvm-mc-19"), tempdir().unwrap()) else { return };
    for gpu in GPUS {
        let generation = Family::of(gpu).unwrap().generation();
        // The first word without its opcode, the opcode's lowest bit, and the second word.
        let encodings: &[(u32, u32, u32)] = match generation {
            9 => &[
                (0xdc00_0000, 18, 0),
                (0xdc00_8000, 18, 0x7f << 16),
                (0xe000_0000, 18, 0),
                (0xe800_0000, 15, 0),
                (0xc002_0000, 18, 0),
            ],
            10 => &[
                (0xdc00_0000, 18, 0x7d << 16),
                (0xdc00_8000, 18, 0x7d << 16),
                (0xe000_0000, 18, 0),
                (0xe800_0000, 16, 0),
                (0xf400_0000, 18, 0),
            ],
            11 => &[
                (0xdc00_0000, 18, 0x7c << 16),
                (0xdc02_0000, 18, 0x7c << 16),
                (0xe000_0000, 18, 0),
                (0xe800_0000, 15, 0),
                (0xf400_0000, 18, 0),
            ],
            _ => &[
                (0xec00_007c, 14, 0),
                (0xee00_007c, 14, 0),
                (0xc400_0000, 14, 1 << 23),
                (0xf400_0000, 13, 0),
            ],
        };
        let mut source = String::from("probe:\n");
        for (&(word, shift, second), opcode) in
            encodings.iter().flat_map(|it| (0..256).map(move |n| (it, n)))
        {
            source += &format!(".long {}, {second}, 0\ns_nop 0\ns_nop 0\n", word | opcode << shift);
        }
        let (text, object) = (folder.path().join("probe.s"), folder.path().join("probe.o"));
        std::fs::write(&text, source).unwrap();
        run(Command::new(&assembler)
            .args(["-triple=amdgcn-amd-amdhsa", "-filetype=obj", &format!("-mcpu={gpu}"), "-o"])
            .args([&object, &text]));
        let access =
            |class| if let Class::Memory(it) = class { Some((it.access, it.flat)) } else { None };
        let count = compare_with_llvm(&load(object), |ours, theirs| access(ours) == access(theirs));
        assert!(count.is_none_or(|count| count > 2000));
    }
}

#[test]
fn a_wait_long_after_its_load_leads_back_to_it() {
    let folder = tempdir().unwrap();
    for gpu in GPUS {
        let Some(file) = compile(folder.path(), gpu, &[UNBUNDLED, "-O2", "-DSMALL"]) else {
            return;
        };
        let (code, family) = open(&file);
        let kernel = code.object.symbol("late").unwrap();
        let bytes = &code.object.code(kernel.address).unwrap()[..kernel.size as usize];
        let instructions: Vec<_> = decode_all(family, bytes, kernel.address).collect();
        let waits_for_load =
            |it: &&Instruction| matches!(it.class, Class::Wait(it) if it.get(Counter::Load) == 0);
        let stop = instructions.iter().rfind(waits_for_load).unwrap().address;
        let found = accesses_in_flight(&instructions, stop)[0];
        assert!(found.awaited && stop - found.address > 200, "{gpu}");
        assert_eq!(code.frames(stop)[0].line, marked_line("the use"), "{gpu}");
        assert_eq!(code.frames(found.address)[0].line, marked_line("the load"), "{gpu}");
    }
}

/// The positions of the candidates for a stop on the last wait.
fn search(is_gfx9: bool, lines: &[&str]) -> Vec<u64> {
    let instruction = |(at, text): (u64, &&str)| Instruction {
        address: at * 4,
        size: 4,
        class: classify(text, at * 4, is_gfx9),
        effects: effects_of(text),
    };
    let code: Vec<_> = (0..).zip(lines).map(instruction).collect();
    let stop = code.iter().rfind(|it| matches!(it.class, Class::Wait(_))).unwrap().address;
    accesses_in_flight(&code, stop).iter().map(|it| it.address / 4).collect()
}

#[test]
fn waits_settle_the_accesses_before_them() {
    let (load, store) = ("global_load_dword v1, v[2:3], off", "global_store_dword v[2:3], v1, off");
    let (all, but_one) = ("s_waitcnt vmcnt(0)", "s_waitcnt vmcnt(1)");
    assert_eq!(search(true, &[load, all, load, all]), [2]);
    assert_eq!(search(true, &[load, load, but_one, all]), [1]);
    // The wave waits for the older load, so the newer one is the less likely.
    assert_eq!(search(true, &[load, load, but_one]), [0, 1]);
    // From gfx10 on a wait for loads says nothing of stores.
    assert_eq!(search(true, &[store, all, load, all]), [2]);
    assert_eq!(search(false, &[store, all, load, all]), [2, 0]);
    assert_eq!(
        search(true, &["s_load_dword s0, s[4:5], 0x0", load, "s_waitcnt lgkmcnt(0)"]),
        [0, 1]
    );
}

#[test]
fn the_search_follows_branches_and_not_the_listing() {
    let (load, all) = ("global_load_dword v1, v[2:3], off", "s_waitcnt vmcnt(0)");
    assert_eq!(search(true, &[load, "s_cbranch_scc0 2", load, "s_endpgm", all]), [0]);
    // In a loop the load can lie below the wait.
    assert_eq!(search(true, &["s_nop 0", all, load, "s_cbranch_scc0 65533"]), [2]);
}
