//! Inline chains and fat binaries, against nvdisasm and cuobjdump.

use std::fs;
use std::process::Command;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::{Frame, base_name};
use wavetrap_nvidia::Nvidia;
use wavetrap_testkit::{corpus, damaged, run, tempdir, tool};
use wavetrap_vendor::{DeviceCode, Vendor};

use crate::{chain, code_objects, fixture, frames_at, input, nvcc};

/// Section, offset and chain. A row holds until the next one of its section.
type Rows = Vec<(String, u64, Vec<String>)>;

/// The instructions at which our chain differs. With `-G`, nvdisasm gives only the innermost line.
fn differences(code: &dyn DeviceCode, rows: &Rows, innermost_only: bool) -> Vec<(u64, String)> {
    assert!(rows.len() > 10);
    let (functions, mut differences) = (code.functions(), Vec::new());
    for (index, (section, start, expected)) in rows.iter().enumerate() {
        let section_start = functions.iter().find(|it| it.symbol == *section).unwrap().address;
        let next = rows.get(index + 1).filter(|next| next.0 == *section);
        for offset in (*start..next.map_or(start + 16, |next| next.1)).step_by(16) {
            let frames = code.frames(section_start + offset);
            let places = frames.iter().filter_map(Frame::short_place);
            let places: Vec<_> = places.take(if innermost_only { 1 } else { usize::MAX }).collect();
            if places != *expected {
                differences.push((offset, places.join(" < ")));
            }
        }
    }
    differences
}

#[test]
fn every_row_of_the_corpus_holds() {
    const DEEP: &str = "operations.h:53 < thread_scan.cuh:122 < block_radix_rank.cuh:332 < \
        block_radix_rank.cuh:392 < block_radix_rank.cuh:482 < block_radix_sort.cuh:344 < \
        block_radix_sort.cuh:441 < block_radix_sort.cuh:637 < deep.cu:6";
    let Some(folder) = corpus("nvidia/cubins") else { return };
    let names =
        fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let stems: Vec<_> =
        names.filter_map(|it| Some(it.strip_suffix(".lines.tsv")?.to_owned())).collect();
    assert!(stems.len() >= 11);
    for stem in stems {
        let Some(cubin) = corpus(&format!("nvidia/cubins/{stem}.cubin")) else { continue };
        let table = fs::read_to_string(folder.join(format!("{stem}.lines.tsv"))).unwrap();
        let row = |line: &str| {
            let [section, offset, chain] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!()
            };
            let offset = u64::from_str_radix(&offset[2..], 16).unwrap();
            (section.to_owned(), offset, chain.split_terminator(" < ").map(str::to_owned).collect())
        };
        let rows = table.lines().skip(1).map(row).collect();
        let code = code_objects(Bytes::map(&cubin).unwrap()).remove(0);
        let mut found = differences(&*code, &rows, stem.ends_with("debug"));
        found.sort();
        // nvdisasm repeats a chain whose innermost line has not changed, though the rest has.
        let stale = [(0x7f0, DEEP.to_owned()), (0x900, DEEP.to_owned())];
        assert_eq!(found, if stem.starts_with("deep") { &stale[..] } else { &[] }, "{stem}");
    }
    let linked = code_objects(Bytes::map(&folder.join("linked.sm_90.lineinfo.cubin")).unwrap());
    assert!(
        chains(&*linked[0], "_Z11second_unitPi").iter().any(|chain| {
            chain.starts_with("inner other.cu:1 < outer other.cu:2 < second_unit")
        })
    );
}

fn chains(code: &dyn DeviceCode, symbol: &str) -> Vec<String> {
    (0..0x100).step_by(16).map(|offset| chain(&frames_at(code, symbol, offset))).collect()
}

/// Each comment names one line of a chain, innermost first, and holds for what follows.
fn listed_rows(listing: &str) -> Rows {
    let (mut rows, mut section, mut pending) = (Rows::new(), "", Vec::new());
    for line in listing.lines().map(str::trim) {
        if let Some(rest) = line.strip_prefix(".section\t") {
            section = rest.split(',').next().unwrap();
        } else if let Some(rest) = line.strip_prefix("//## File \"") {
            let (file, rest) = rest.split_once("\", line ").unwrap();
            pending.push(format!("{}:{}", base_name(file), rest.split(' ').next().unwrap()));
        } else if let Some((offset, _)) = line.strip_prefix("/*").and_then(|it| it.split_once("*/"))
            && !pending.is_empty()
        {
            let offset = u64::from_str_radix(offset, 16).unwrap();
            rows.push((section.to_owned(), offset, std::mem::take(&mut pending)));
        }
    }
    rows
}

#[test]
fn fresh_kernels_have_nvdisasms_chains() {
    let Some(nvdisasm) = tool("nvdisasm") else { return };
    let folder = tempdir().unwrap();
    let path = folder.path().join("fresh.cubin");
    for words in [
        "-arch=sm_75 -lineinfo accesses.cu",
        "-arch=sm_86 -lineinfo faults.cu",
        "-arch=sm_90a -lineinfo -rdc=true accesses.cu",
        "-arch=sm_100 -lineinfo accesses.cu",
        "-arch=sm_120 -lineinfo faults.cu",
        "-arch=sm_80 -G faults.cu",
    ] {
        let Some(cubin) = nvcc(&format!("-cubin {words}")) else { return };
        fs::write(&path, &cubin).unwrap();
        let rows =
            listed_rows(&run(Command::new(&nvdisasm).args(["-ndf", "-c", "-gi"]).arg(&path)));
        assert_eq!(
            differences(&*code_objects(cubin)[0], &rows, words.contains("-G")),
            [],
            "{words}"
        );
    }
}

#[test]
fn inlined_functions_keep_their_names_after_linking() {
    let words = "-arch=sm_90 -lineinfo -rdc=true -dlink -cubin faults.cu second_unit.cu";
    let Some(cubin) = nvcc(words) else { return };
    let code = code_objects(cubin).remove(0);
    let second = "inner second_unit.cu:2 < outer second_unit.cu:3 < second_unit second_unit.cu:4";
    assert!(chains(&*code, "_Z11second_unitPi").contains(&second.to_owned()));
    let first = "gather_one helpers.cuh:8 < gather faults.cu:10";
    assert!(chains(&*code, "gather").contains(&first.to_owned()));
}

#[test]
fn fat_binaries_hold_what_cuobjdump_extracts() {
    let Some(cuobjdump) = tool("cuobjdump") else { return };
    let targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a \
                   -gencode=arch=compute_90,code=compute_90 -lineinfo faults.cu";
    for kind in [
        "-fatbin -compress-mode=none",
        "-c -rdc=true -Xfatbin=-compress-all -compress-mode=size",
        "-shared -cudart=none -Xcompiler=-fPIC -Xfatbin=-compress-all -compress-mode=speed second_unit.cu --no-device-link",
    ] {
        let Some(file) = nvcc(&format!("{kind} {targets}")) else { return };
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("fat"), &file).unwrap();
        let output =
            run(Command::new(&cuobjdump).current_dir(&folder).args(["-xelf", "all", "fat"]));
        let names: Vec<_> = output.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
        let members = code_objects(file);
        assert!(names.len() >= 2 && names.len() == members.len(), "{kind}");
        for (name, member) in names.iter().zip(members) {
            assert!(name.ends_with(&format!(".{}.cubin", member.label())), "{name}");
            let alone = code_objects(fs::read(folder.path().join(name)).unwrap()).remove(0);
            assert_eq!(member.functions(), alone.functions());
            assert!((0..0x1000).step_by(16).all(|at| member.frames(at) == alone.frames(at)));
        }
    }
    let ptx_only = Nvidia
        .code_objects(&input(nvcc("-fatbin -arch=compute_90 -code=compute_90 faults.cu").unwrap()));
    assert!(ptx_only[0].as_ref().err().unwrap().contains("PTX"));
}

#[test]
fn damage_never_panics() {
    let dump = Elf::parse(Bytes::open(&fixture("trap.nvcudmp.zst")).unwrap()).unwrap();
    let loaded = dump.section_data(&dump.section_by_name(".cudbg.relfimg.dev0.ctx0").unwrap());
    let packed = ["speed", "size"].map(|mode| {
        nvcc(&format!(
            "-fatbin -arch=sm_80 -lineinfo -Xfatbin=-compress-all -compress-mode={mode} faults.cu"
        ))
    });
    for whole in packed.into_iter().flatten().chain([loaded.to_vec()]) {
        let hot = [0..200, 0..whole.len(), 0..whole.len() / 3, whole.len() * 7 / 8..whole.len()];
        for file in damaged(&whole, &hot, 400) {
            for code in Nvidia.code_objects(&input(file)).into_iter().flatten() {
                let functions =
                    code.functions().into_iter().map(|it| it.address.wrapping_add(0x100));
                functions.chain(code.addresses(0x20)).for_each(|at| drop(code.frames(at)));
            }
        }
    }
}
