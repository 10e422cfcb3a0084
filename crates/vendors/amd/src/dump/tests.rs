use wavetrap_binary::elf::PT_LOAD;
use wavetrap_binary::{Elf, ReadAt};
use wavetrap_model::{Access, Address, Event, Frame, Kind, Target};
use wavetrap_testkit::{damaged, tempdir};
use wavetrap_vendor::InputFile;

use super::*;
use crate::isa::Class;
use crate::testing::{UNBUNDLED, compile, fixture, marked_line};

const BIAS: u64 = 0x7f4a_1000_0000;
/// The stopped wave of the gfx942 cores.
const STOPPED: usize = 7;

fn core(path: &str, bytes: &[u8]) -> Core {
    (path.into(), Elf::parse(bytes.to_vec().into()).unwrap())
}

fn open_cores(cores: &[Core], objects: Vec<InputFile>) -> Result<Dump, String> {
    Dump::open(&cores[0], cores, &Context { objects, ..Context::default() }).map(|(dump, _)| dump)
}

fn open_bytes(bytes: &[u8], objects: Vec<InputFile>) -> Dump {
    open_cores(&[core("x.core", bytes)], objects).unwrap()
}

fn open(name: &str) -> Dump {
    let gpu = name.split('-').next().unwrap().replace("950", "942");
    let endings = if name.ends_with("split") { &["gpucore", "hostcore"][..] } else { &["core"] };
    let halves = endings.iter().map(|ending| format!("{name}.{ending}"));
    let cores: Vec<Core> = halves.map(|name| core(&name, &fixture(&name).bytes)).collect();
    open_cores(&cores, vec![fixture(&format!("crash-{gpu}.co"))]).unwrap()
}

fn only_fault(dump: &Dump) -> Event {
    let mut faults = dump.faults();
    assert_eq!(faults.len(), 1);
    faults.remove(0).event
}

fn lines(frames: &[Frame]) -> Vec<(&str, u32)> {
    frames.iter().map(|it| (it.function.as_deref().unwrap(), it.line.unwrap_or(0))).collect()
}

fn poke(file: &mut [u8], address: u64, bytes: &[u8]) {
    let holds = |it: &wavetrap_binary::elf::Segment| {
        (it.address..it.address + it.file_size).contains(&address)
    };
    let segment = core("", file).1.segments().find(holds).unwrap();
    file[(segment.offset + address - segment.address) as usize..][..bytes.len()]
        .copy_from_slice(bytes);
}

/// Where the note's content starts in the file.
fn note_at(file: &[u8]) -> usize {
    core("", file).1.segments().next().unwrap().offset as usize + 20
}

/// A wave as a row of the table that AMD's library gave.
fn row(dump: &Dump, unit: usize) -> String {
    let (wave, lane) = (&dump.waves[unit], Thread { unit, lane: Some(3) });
    let registers = dump.registers(lane);
    let word = |bytes: &[u8]| format!("{:#010x}", bytes.u32_at(0).unwrap());
    let register = |name| {
        let found = registers.iter().find(|register| register.name == name);
        found.map_or("-".to_owned(), |register| word(register.value.as_ref().unwrap()))
    };
    let read = |space, offset| {
        let mut bytes = [0; 4];
        dump.read(Address { space, owner: lane, offset }, &mut bytes).unwrap();
        word(&bytes)
    };
    assert_eq!(read("generic", 1 << 48 | 8), read("local", 8));
    assert_eq!(read("generic", 2 << 48 | 4), read("private_lane", 4));
    let place =
        wave.identity.zip(dump.dispatch(wave)).map_or("?\t?\t?\t?".to_owned(), |(it, launch)| {
            let ([x, y, z], entry) = (it.group, launch.entry.unwrap());
            format!("{x},{y},{z}\t{}\t{}\t{entry:#x}", it.wave_in_group, launch.packet)
        });
    let (pc, reasons, lanes, exec) =
        (wave.pc, wave.reasons.0, wave.record.shape.lanes, wave.exec());
    let values = [
        ["s0", "vcc", "v2", "a1"].map(register).join("\t"),
        read("local", 8),
        read("private_lane", 4),
    ];
    format!(
        "{}\t{pc:#x}\t{reasons:#x}\t{lanes}\t{exec:#x}\t{place}\t{}",
        unit + 1,
        values.join("\t")
    )
}

const FAULTS: [(&str, u64, u64); 9] = [
    ("gfx906-fault", 6, 0x1624),
    ("gfx908-fault", 6, 0x1624),
    ("gfx90a-fault", 6, 0x1624),
    ("gfx942-fault", 8, 0x161c),
    ("gfx942-aperture-split", 8, 0x161c),
    ("gfx950-fault", 8, 0x161c),
    ("gfx1030-fault", 10, 0x1628),
    ("gfx1100-fault", 10, 0x1630),
    ("gfx1201-fault", 10, 0x1640),
];

#[test]
fn every_wave_is_as_amds_library_reports_it() {
    let others = ["gfx942-assert", "gfx90a-assert-nottmp", "gfx942-hang-stale"];
    for name in FAULTS.map(|fault| fault.0).into_iter().chain(others) {
        let dump = open(name);
        let table = fixture(&format!("{}.waves.tsv", name.replace("950", "942"))).bytes;
        let ours: Vec<String> = (0..dump.unit_count()).map(|unit| row(&dump, unit)).collect();
        assert_eq!(
            ours,
            str::from_utf8(&table).unwrap().lines().skip(1).collect::<Vec<_>>(),
            "{name}"
        );
        dump.faults();
        assert_eq!(dump.problems(), [""; 0], "{name}");
    }
    assert_eq!(open("gfx950-fault").waves[0].record.shape.lds_bytes, 1280);
}

#[test]
fn a_late_pc_leads_back_to_the_store_on_every_family() {
    for (name, wave, stop) in FAULTS {
        let dump = open(name);
        let event = only_fault(&dump);
        assert_eq!(
            (event.kind, event.access),
            (Kind::IllegalAddress, Some(Access::Write)),
            "{name}"
        );
        assert_eq!(lines(&event.frames), [("put", 5), ("scale", 18)], "{name}");
        assert!(event.inferred.contains(&"source") && event.frames[1].inferred);
        assert_eq!(event.details.get("reported_pc").unwrap().number(), Some(BIAS + stop));
        assert_eq!(event.units[0].get("wave").unwrap().number(), Some(wave));
        let arguments = dump.arguments(0);
        let arguments =
            arguments.iter().map(|it| (it.name.as_deref().unwrap(), it.value.as_deref().unwrap()));
        assert!(arguments.eq([
            ("out", "0x7f4700000000"),
            ("in", "0x7f4700001000"),
            ("n", "0x100000")
        ]));
    }
}

#[test]
fn an_assert_names_its_lane_and_work_item() {
    // Its code object is in the core's memory.
    let dump = open_bytes(&fixture("gfx942-assert.core").bytes, Vec::new());
    let event = only_fault(&dump);
    assert_eq!((event.kind, dump.process().pid), (Kind::DeviceAssert, Some(4242)));
    assert_eq!(lines(&event.frames), [("check", 8), ("scale", 17)]);
    let unit = "block (2,0,0), wave in block 1, wave 8, xcc 6, thread (69,0,0), lanes 5";
    assert_eq!(event.units[0].to_string(), unit);

    let event = only_fault(&open("gfx90a-assert-nottmp"));
    assert_eq!(lines(&event.frames), [("check", 8), ("scale", 17)]);
    assert_eq!(event.units[0].to_string(), "wave 6, lanes 5");
    assert_eq!(event.kernel.unwrap().name, "scale");
}

#[test]
fn stale_trap_registers_invent_no_crash() {
    let dump = open("gfx942-hang-stale");
    assert!(dump.faults().is_empty());
    assert_eq!(lines(&dump.frames(Thread::of_unit(STOPPED))), [("scale", 16)]);

    let mut file = fixture("gfx942-hang-stale.core").bytes.to_vec();
    let record = dump.waves[0].record;
    poke(&mut file, record.address + record.shape.specials_at() + 20, &(1_u32 << 12).to_le_bytes());
    let (mut waiting, mut all) = (0, 0);
    open_bytes(&file, Vec::new()).each_stack(&mut |stack| {
        waiting += if stack.state == Some("waiting at a block barrier") { stack.count } else { 0 };
        all += stack.count;
    });
    assert_eq!((waiting, all), (64, 512));
}

#[test]
fn without_its_file_a_kernel_keeps_its_name_offset_and_arguments() {
    let file = fixture("gfx942-fault.core").bytes;
    for (objects, problem) in
        [(Vec::new(), "was not found"), (vec![fixture("crash-gfx90a.co")], "is not the code")]
    {
        let dump = open_bytes(&file, objects);
        let event = only_fault(&dump);
        assert_eq!(event.kernel.unwrap().name, "scale");
        assert_eq!((event.frames[0].offset, event.frames[0].line), (Some(0x1614), None));
        assert_eq!(dump.arguments(STOPPED)[1].pointer, Some(0x7f47_0000_1000));
        assert!(dump.problems()[0].contains(problem), "{:?}", dump.problems());
    }
}

#[test]
fn the_gpus_half_alone_gives_the_queues_exception() {
    let dump = open_bytes(&fixture("gfx942-aperture-split.gpucore").bytes, Vec::new());
    assert_eq!(only_fault(&dump).detail.as_deref(), Some("aperture violation"));
    assert_eq!(dump.unit_count(), 0);
    assert!(dump.problems()[0].contains("host core"));
}

#[test]
fn halves_of_several_ranks_pair_by_pid_and_never_by_guess() {
    let [gpu, host] =
        ["gpucore", "hostcore"].map(|it| fixture(&format!("gfx942-aperture-split.{it}")).bytes);
    let pairs = |names: &[&str]| {
        let cores: Vec<Core> = names
            .iter()
            .map(|it| core(it, if it.contains("gpu") { &gpu } else { &host }))
            .collect();
        let joined = |it: &Opened| {
            it.paths.iter().map(|it| it.to_str().unwrap()).collect::<Vec<_>>().join("+")
        };
        open_all(&cores, &Context::default()).iter().map(joined).collect::<Vec<_>>()
    };
    assert_eq!(
        pairs(&["gpucore.7", "core.8.gpu", "core.8", "core.7"]),
        ["gpucore.7+core.7", "core.8.gpu+core.8"]
    );
    assert_eq!(pairs(&["a/gpucore.7", "b/core.7", "a/core.7"]), ["a/gpucore.7+a/core.7"]);
    assert_eq!(pairs(&["gpucore.7", "core"]), ["gpucore.7+core"]);
    assert_eq!(pairs(&["gpucore.7", "core.8"]), ["gpucore.7"]);
    assert_eq!(pairs(&["x.gpu", "one", "two"]), ["x.gpu"]);
}

#[test]
fn unknown_gpus_and_versions_are_refused_by_name() {
    let whole = fixture("gfx1201-fault.core").bytes;
    for (offset, value, name) in [(56 + 88, 120_500_u32, "gfx1250"), (0, 2, "version 2")] {
        let mut file = whole.to_vec();
        file[note_at(&whole) + offset..][..4].copy_from_slice(&value.to_le_bytes());
        assert!(open_cores(&[core("x", &file)], Vec::new()).err().unwrap().contains(name));
    }
}

#[test]
fn a_truncated_core_keeps_its_waves() {
    let whole = fixture("gfx942-fault.core").bytes;
    let code =
        core("", &whole).1.segments().find(|it| it.kind == PT_LOAD && it.address == BIAS).unwrap();
    let dump = open_bytes(&whole[..code.offset as usize], Vec::new());
    assert_eq!(only_fault(&dump).pc, Some(BIAS + 0x161c));
    assert!(dump.problems()[0].contains("truncated"));
    assert!(!dump.problems().concat().contains("host core"), "{:?}", dump.problems());
}

/// Loads a new code object into a core, and stops a wave two calls deep in it.
#[test]
fn a_caller_that_saved_its_return_address_is_unwound() {
    let folder = tempdir().unwrap();
    let Some(object) = compile(folder.path(), "gfx942", &[UNBUNDLED, "-O1", "-DSMALL"]) else {
        return;
    };
    let code = crate::object::parse(object.bytes.clone()).unwrap();
    let (mut file, dump) = (fixture("gfx942-fault.core").bytes.to_vec(), open("gfx942-fault"));
    for segment in code.object.elf().segments().filter(|segment| segment.kind == PT_LOAD) {
        poke(&mut file, BIAS + segment.address, code.object.elf().segment_data(&segment));
    }
    let wave = &dump.waves[STOPPED];
    let body = |name| {
        let symbol = code.object.symbol(name).unwrap();
        let bytes = &code.object.code(symbol.address).unwrap()[..symbol.size as usize];
        crate::isa::decode_all(wave.family, bytes, BIAS + symbol.address).collect::<Vec<_>>()
    };
    let after_call =
        |name| body(name).iter().find(|it| it.class == Class::Call).unwrap().address + 4;
    let (record, shape) = (wave.record.address, wave.record.shape);
    let descriptor = BIAS + code.object.symbol("calls.kd").unwrap().address;
    poke(&mut file, dump.snapshot.queues[0].ring + 3 * 64 + 32, &descriptor.to_le_bytes());
    let stop =
        body("_Z4leafPii").iter().rfind(|it| matches!(it.class, Class::Wait(_))).unwrap().address;
    poke(&mut file, record + shape.specials_at() + 4, &stop.to_le_bytes());
    poke(
        &mut file,
        record + shape.scalars_at() + 30 * 4,
        &after_call("_Z6middlePii").to_le_bytes(),
    );
    for instruction in body("_Z6middlePii") {
        if let Class::SaveScalar { scalar: scalar @ 30..=31, vector, lane } = instruction.class {
            let half = (after_call("calls") >> (32 * (scalar - 30))) as u32;
            poke(&mut file, record + u64::from(vector * 64 + lane) * 4, &half.to_le_bytes());
        }
    }
    let event = only_fault(&open_bytes(&file, vec![object]));
    let marks = [("leaf", "the store"), ("middle", "the inner call"), ("calls", "the outer call")];
    assert_eq!(lines(&event.frames), marks.map(|(name, mark)| (name, marked_line(mark).unwrap())));
}

#[test]
fn the_faulting_page_decides_between_two_unfinished_loads() {
    let folder = tempdir().unwrap();
    let Some(object) = compile(folder.path(), "gfx942", &[UNBUNDLED, "-O1", "-DSMALL", "-DPAIR"])
    else {
        return;
    };
    let code = crate::object::parse(object.bytes.clone()).unwrap();
    let (mut file, dump) = (fixture("gfx942-fault.core").bytes.to_vec(), open("gfx942-fault"));
    for segment in code.object.elf().segments().filter(|segment| segment.kind == PT_LOAD) {
        poke(&mut file, BIAS + segment.address, code.object.elf().segment_data(&segment));
    }
    let (wave, symbol) = (&dump.waves[STOPPED], code.object.symbol("pair").unwrap());
    let bytes = &code.object.code(symbol.address).unwrap()[..symbol.size as usize];
    let body: Vec<_> = crate::isa::decode_all(wave.family, bytes, BIAS + symbol.address).collect();
    let stop = body.iter().rfind(|it| matches!(it.class, Class::Wait(_))).unwrap().address;
    let (record, shape) = (wave.record.address, wave.record.shape);
    poke(&mut file, record + shape.specials_at() + 4, &stop.to_le_bytes());
    let loads = crate::isa::accesses_in_flight(&body, stop);
    let page = |index: usize| 0x7e00_0000_0000 + ((index as u64) << 32);
    for (index, load) in loads.iter().take(2).enumerate() {
        let low = record + u64::from(load.memory.operand.unwrap().vector) * 256;
        poke(&mut file, low, &[0; 256]);
        poke(&mut file, low + 256, &((page(index) >> 32) as u32).to_le_bytes().repeat(64));
    }
    let dump = open_bytes(&file, vec![object]);
    for (index, mark) in ["the second load", "the first load"].into_iter().enumerate() {
        let mut event = only_fault(&dump);
        dump.reconsider(STOPPED, page(index)..page(index) + 4096, &mut event);
        assert_eq!(event.frames[0].line, marked_line(mark));
        assert!(
            !event.notes.iter().any(|it| it.to_string().contains("could also be")),
            "{:?}",
            event.notes
        );
    }
}

#[test]
fn damaged_cores_never_panic() {
    for name in ["gfx906-fault", "gfx1201-fault"] {
        let (whole, dump) = (fixture(&format!("{name}.core")).bytes, open(name));
        let segments = core("", &whole).1.segments().collect::<Vec<_>>();
        let size =
            |it: &wavetrap_binary::elf::Segment| if it.address == BIAS { 0x2000 } else { 0x140 };
        let mut hot: Vec<_> =
            segments.iter().map(|it| it.offset as usize..it.offset as usize + size(it)).collect();
        hot.push(64..note_at(&whole));
        let area =
            segments.iter().find(|it| it.address == dump.snapshot.queues[0].save_area).unwrap();
        let in_file = |address: u64| (address - area.address + area.offset) as usize;
        let stack = in_file(area.address) + whole.u32_at(in_file(area.address)).unwrap() as usize;
        hot.push(stack..stack + 96);
        let stopped = dump.waves.iter().find(|wave| wave.reasons.0 != 0).unwrap().record;
        let specials = in_file(stopped.address + stopped.shape.specials_at());
        hot.push(specials..specials + 128);
        for file in damaged(&whole, &hot, 1000) {
            let Ok(dump) = open_cores(&[core("x", &file)], Vec::new()) else { continue };
            for (unit, _) in dump.faults().into_iter().flat_map(|fault| fault.units) {
                let lane = Thread { unit, lane: Some(1) };
                drop((
                    dump.registers(lane),
                    dump.pointers(lane),
                    dump.arguments(unit),
                    dump.unit(unit),
                ));
                for space in dump.spaces() {
                    dump.read(Address { space, owner: lane, offset: 4 }, &mut [0; 8]).ok();
                }
            }
            dump.each_stack(&mut |stack| drop(dump.coordinates(stack.thread)));
        }
    }
}
