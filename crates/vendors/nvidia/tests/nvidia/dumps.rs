//! The dumps among the fixtures, whole and damaged.

use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::{Access, Address, Event, Kind, Missing, Target, Thread};
use wavetrap_testkit::{corpus, damaged};
use wavetrap_vendor::Context;

use crate::{chain, fixture_dump, groups, open, try_open};

const WILD_LOAD: &str = "load_at helpers.cuh:3 < gather_one helpers.cuh:9 < gather faults.cu:10";

fn only_event(target: &dyn Target) -> Event {
    let mut faults = target.faults();
    assert_eq!(faults.len(), 1);
    faults.remove(0).event
}

#[test]
fn the_error_pc_is_blamed_in_every_drivers_rows() {
    for name in ["oob-r470", "oob-r535", "oob-r580", "oob-headers-first"] {
        let target = open(fixture_dump(name));
        let event = only_event(&*target);
        assert_eq!((event.kind, event.access), (Kind::IllegalAddress, Some(Access::Read)));
        assert_eq!(event.detail.as_deref(), Some("Warp Illegal Address"));
        assert_eq!((event.pc, event.address), (Some(0x7fff_00a0_0a00), None));
        assert_eq!(chain(&event.frames), WILD_LOAD);
        assert_eq!(event.kernel.unwrap().name, "gather");
        assert_eq!(event.units[0].to_string(), "sm 124, warp 3, block (3,0,0), lanes 0-31");
        assert_eq!(
            event.details.get("inferred_suspect").unwrap().to_string(),
            "{lanes 5, thread (37,0,0), registers R7:R6, address 0x7ffe40000000}"
        );
        let lane = Thread { unit: target.faults()[0].units[0].0, lane: Some(5) };
        assert!(target.pointers(lane).contains(&("R7:R6".into(), 0x7ffe_4000_0000)));
        assert_eq!(groups(&*target).iter().map(|group| group.0).sum::<u64>(), 128);
        assert_eq!(target.arguments(lane.unit)[3].value, Err(Missing::NotDumped));
        assert_eq!(target.process().pid, Some(4242));
        assert_eq!(target.problems(), [""; 0]);
    }
}

#[test]
fn callers_follow_the_faulting_instruction() {
    let target = open(fixture_dump("nested-calls"));
    let event = only_event(&*target);
    assert_eq!((event.kind, event.access), (Kind::MisalignedAddress, Some(Access::Write)));
    assert_eq!(
        chain(&event.frames),
        "store_leaf faults.cu:15 < store_mid faults.cu:21 < nested faults.cu:31"
    );
    assert_eq!(target.frames(Thread::of_unit(0))[0].line, Some(16));
    let types: Vec<_> = target.arguments(0).into_iter().filter_map(|it| it.type_name).collect();
    assert_eq!(types, ["int*", "Params"]);
}

#[test]
fn a_lane_is_found_by_its_id_and_not_its_row() {
    let target = open(fixture_dump("sparse-lanes"));
    assert_eq!(
        only_event(&*target).units[0].to_string(),
        "sm 5, warp 9, block (1,0,0), lanes 9,29"
    );
    for lane in [9, 29] {
        let registers = target.registers(Thread { unit: 0, lane: Some(lane) });
        let first = registers.into_iter().find(|register| register.name == "R0").unwrap();
        assert_eq!(first.value.unwrap(), lane.to_le_bytes());
    }
    assert_eq!(target.registers(Thread { unit: 0, lane: Some(0) }), []);
}

#[test]
fn no_thread_is_blamed_for_a_warp_that_has_exited() {
    for (name, bystanders) in [("warp-exited-alone", 0), ("warp-exited-others-running", 64)] {
        let target = open(fixture_dump(name));
        let event = only_event(&*target);
        assert_eq!(chain(&event.frames), "gather faults.cu:10");
        assert_eq!(
            (event.frames[0].function_offset, event.access),
            (Some(0x130), Some(Access::Write))
        );
        assert_eq!(event.kernel.unwrap().name, "gather");
        assert_eq!(event.units[0].to_string(), "sm 124");
        assert_eq!(target.faults()[0].units, []);
        assert_eq!(groups(&*target).iter().map(|group| group.0).sum::<u64>(), bystanders);
    }
}

#[test]
fn a_broken_warp_is_a_trap() {
    let event = only_event(&*open(fixture_dump("trap")));
    assert_eq!(event.kind, Kind::Trap);
    assert_eq!(event.units[0].to_string(), "sm 5, warp 9, block (1,0,0), lanes 0-31");
}

#[test]
fn a_hang_shows_who_spins_and_who_waits() {
    let target = open(fixture_dump("hang-r590"));
    assert!(target.faults().is_empty());
    let expected = [
        (2, "spin faults.cu:37"),
        (62, "spin faults.cu:38, diverged, waiting for other lanes"),
        (64, "spin faults.cu:39, waiting at a block barrier"),
    ];
    assert_eq!(groups(&*target), expected.map(|(count, text)| (count, text.to_owned())));
    let idle = open(fixture_dump("idle"));
    assert_eq!((idle.faults().len(), idle.unit_count(), idle.problems().len()), (0, 0, 0));
}

#[test]
fn a_debug_build_has_named_arguments_and_memory() {
    let target = open(fixture_dump("debug-vars"));
    assert_eq!(chain(&only_event(&*target).frames), WILD_LOAD);
    let arguments = target.arguments(0).into_iter();
    let arguments: Vec<_> =
        arguments.map(|it| format!("{}={}", it.name.unwrap(), it.value.unwrap())).collect();
    assert_eq!(
        arguments,
        ["out=0x7ffe00001000", "table=0x7ffe00000000", "idx=0x7ffe00002000", "n=0x80"]
    );
    let read = |space, offset| {
        let mut word = [0; 4];
        let address = Address { space, owner: Thread::of_unit(0), offset };
        target.read(address, &mut word).map(|()| u32::from_le_bytes(word))
    };
    assert_eq!(read("generic", 0x7ffe_0000_2000 + 69 * 8), Ok(268_435_456));
    assert_eq!(read("shared", 8), Ok(33));
    assert_eq!(read("param", 0x210 + 24), Ok(128));
    assert_eq!(read("param", 0), Err(Missing::NotDumped));
    assert_eq!(read("global", 0x7ffe_4000_0000), Err(Missing::NotDumped));
}

#[test]
fn every_thread_of_a_full_gpu_is_grouped() {
    let Some(path) = corpus("nvidia/synthetic/full-gpu.nvcudmp") else { return };
    let target = open(Bytes::map(&path).unwrap());
    let event = only_event(&*target);
    assert_eq!(chain(&event.frames), WILD_LOAD);
    assert_eq!(event.units[0].to_string(), "sm 124, warp 35, block (249,0,0), lanes 0-31");
    let mut counts: Vec<_> = groups(&*target).iter().map(|group| group.0).collect();
    counts.sort_unstable();
    assert_eq!(counts, [32, 67_552, 67_584, 67_584, 67_584]);
}

#[test]
fn a_truncated_dump_gives_what_survives() {
    let cut = |name, size: fn(&Elf) -> u64| {
        let whole = Elf::parse(fixture_dump(name).into()).unwrap();
        let target = open(whole.bytes().slice(0, size(&whole)).unwrap());
        assert!(target.problems()[0].contains("truncated"));
        target.faults().pop().map(|fault| fault.event)
    };
    // Within the faulting warp's registers, with the index at the front.
    let event = cut("oob-headers-first", |elf| {
        elf.section_by_name(".cudbg.regs.dev0.sm124.cta0.wp1.ln3").unwrap().offset + 5
    })
    .unwrap();
    assert_eq!((chain(&event.frames).as_str(), event.inferred.len()), (WILD_LOAD, 0));
    assert_eq!(event.units[0].to_string(), "sm 124, warp 3, block (3,0,0), lanes 0-31");

    // With the index at the end, and lost.
    let event = cut("warp-exited-others-running", |elf| elf.bytes().len() as u64 / 2).unwrap();
    assert_eq!(chain(&event.frames), "gather faults.cu:10");
    assert!(event.inferred.contains(&"pc"));
    assert_eq!(cut("hang-r590", |elf| elf.bytes().len() as u64 / 2), None);
    assert_eq!(cut("oob-r580", |_| 100), None);
}

#[test]
fn an_unknown_version_is_refused_by_name() {
    let mut dump = fixture_dump("oob-r580");
    dump[8] = 9;
    assert!(try_open(dump, &Context::default()).err().unwrap().contains("version 9"));
}

#[test]
fn damage_never_panics() {
    for name in ["nested-calls", "debug-vars", "oob-headers-first"] {
        let whole = fixture_dump(name);
        let elf = Elf::parse(whole.clone().into()).unwrap();
        let sections = elf.sections().filter(|section| section.size > 0).take(20);
        let mut hot: Vec<_> =
            sections.map(|it| it.offset as usize..(it.offset + it.size) as usize).collect();
        let cubin = elf.section_by_name(".cudbg.relfimg.dev0.ctx0").unwrap();
        hot.extend(std::iter::repeat_n(
            cubin.offset as usize..(cubin.offset + cubin.size) as usize,
            15,
        ));
        let table = u64::from_le_bytes(whole[40..48].try_into().unwrap()) as usize;
        hot.extend(std::iter::repeat_n(table..table + 30 * 64, 15));
        let mut opened = 0;
        for dump in damaged(&whole, &hot, 500) {
            let Ok(target) = try_open(dump, &Context::default()) else { continue };
            opened += 1;
            target.faults();
            groups(&*target);
            for thread in (0..target.unit_count()).map(Thread::of_unit) {
                target.coordinates(thread);
                target.registers(thread);
                target.pointers(thread);
                target.arguments(thread.unit);
                for space in target.spaces() {
                    target.read(Address { space, owner: thread, offset: 0x210 }, &mut [0; 8]).ok();
                }
            }
        }
        assert!(opened > 400);
    }
}
