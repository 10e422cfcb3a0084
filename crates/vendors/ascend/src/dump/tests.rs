use wavetrap_binary::Bytes;
use wavetrap_model::Access;
use wavetrap_testkit::corpus;
use wavetrap_vendor::{InputFile, Vendor};

use super::*;
use crate::Ascend;

const BASE: u64 = 0x12c0_4120_0000;

fn load(name: &str) -> Option<Vec<u8>> {
    Some(std::fs::read(corpus(&format!("ascend/{name}"))?).unwrap())
}

fn open_with(bytes: &[u8], objects: &[&[u8]]) -> Result<Dump, String> {
    let file = |bytes: &&[u8]| InputFile { path: "given.o".into(), bytes: bytes.to_vec().into() };
    let context = Context { objects: objects.iter().map(file).collect(), ..Context::default() };
    let elf = Elf::parse(Bytes::from(bytes.to_vec())).map_err(|error| error.to_string())?;
    Dump::open(Path::new("x.core"), &elf, &context)
}

fn open(name: &str) -> Option<Dump> {
    Some(open_with(&load(&format!("constructed/{name}.core"))?, &[]).unwrap())
}

fn users_line(frames: &[Frame]) -> Option<String> {
    frames.iter().find(|frame| !Ascend.is_runtime_frame(frame))?.short_place()
}

fn read(dump: &Dump, space: &str, unit: usize, offset: u64) -> Result<u16, Missing> {
    let mut half = [0; 2];
    dump.read(Address { space, owner: Thread::of_unit(unit), offset }, &mut half)?;
    Ok(u16::from_le_bytes(half))
}

/// Where a section's content lies in a dump.
fn place(dump: &[u8], name: &str) -> usize {
    Elf::parse(dump.to_vec().into()).unwrap().section_by_name(name).unwrap().offset as usize
}

#[test]
fn a_bad_copy_is_traced_to_its_line() {
    let Some(dump) = open("a2_aiv_mte") else { return };
    let [Fault { event, units }] = &dump.faults()[..] else { panic!("not one fault") };
    assert_eq!((event.kind, event.access), (Kind::IllegalAddress, Some(Access::Read)));
    assert_eq!((event.pc, units.len()), (Some(BASE + 0x1a14), 7));
    assert_eq!(event.units[0].to_string(), "core type AIV, core 9");
    assert_eq!(users_line(&event.frames).unwrap(), "hamming_dist_top_k_custom.cpp:567");
    assert_eq!(dump.frames(Thread::of_unit(0))[0].offset, Some(0x4c8));

    let arguments = dump.arguments(0);
    let types: Vec<_> = arguments.iter().map(|it| it.type_name.as_deref().unwrap()).collect();
    let (input, output) = ("input tensor [8, 2048]", "output tensor [8, 2048]");
    assert_eq!(types, [input, input, output, "tiling data", "workspace"]);
    assert_eq!(arguments[1].buffer_size, Some(32768));
    assert_eq!(read(&dump, "GM", 0, arguments[1].pointer.unwrap()), Ok(0x4000));
    // The halves 9.0 and 10.0.
    assert_eq!((read(&dump, "UB", 1, 0), read(&dump, "UB", 1, 2)), (Ok(0x4880), Ok(0x4900)));
    assert_eq!(read(&dump, "GM", 0, 0xff0_0010_8000), Err(Missing::Invalid));
    assert_eq!(read(&dump, "STACK", 0, 0x20_8000), Err(Missing::Invalid));
    assert_eq!(read(&dump, "L1", 0, 0), Err(Missing::NotDumped));
    let registers = dump.registers(Thread::of_unit(1));
    assert_eq!(registers[3].name, "GPR3");
    assert!(registers.iter().any(|register| register.name == "MTE_ERR_INFO_1"));
}

#[test]
fn of_a_mixed_kernel_only_the_cube_core_failed() {
    let Some(dump) = open("a2_mix_cube") else { return };
    let [Fault { event, .. }] = &dump.faults()[..] else { panic!("not one fault") };
    assert_eq!(
        (event.detail.as_deref(), event.pc),
        (Some("cube_illegal_instr"), Some(BASE + 0x2940))
    );
    assert_eq!(event.device.to_string(), "ordinal 3, name Ascend A2/A3");
    assert_eq!(users_line(&event.frames).unwrap(), "matmul_prelu_custom.cpp:109");
    let bystander = Thread::of_unit(1);
    assert_eq!(dump.coordinates(bystander).to_string(), "core type AIV, core 47");
    assert_eq!(users_line(&dump.frames(bystander)).unwrap(), "matmul_prelu_custom.cpp:127");
}

#[test]
fn an_a5_trap_gives_function_and_offset() {
    let Some(dump) = open("a5_su_trap") else { return };
    let event = dump.faults().remove(0).event;
    assert_eq!((event.kind, event.pc), (Kind::Trap, Some(0x1200_4100_0444)));
    assert_eq!(event.units[0].to_string(), "core type AIV, core 70");
    let [frame] = &event.frames[..] else { panic!("not one frame") };
    assert!(frame.function.as_ref().unwrap().ends_with("_mix_aiv"));
    assert_eq!((frame.function_offset, frame.line), (Some(0x144), None));
}

#[test]
fn a_truncated_dump_gives_the_cores_that_survive() {
    let Some(whole) = load("constructed/a2_aiv_mte.core") else { return };
    let dump = open_with(&whole[..place(&whole, ".ascend.auxinfo.local.36")], &[]).unwrap();
    assert!(dump.problems()[0].contains("truncated"), "{:?}", dump.problems());
    let event = dump.faults().remove(0).event;
    assert_eq!((event.pc, event.unit_count), (Some(BASE + 0x1a14), 2));
    assert_eq!(users_line(&event.frames).unwrap(), "hamming_dist_top_k_custom.cpp:567");
    assert_eq!(read(&dump, "UB", 1, 0), Ok(0x4880));

    // Only the core without an error survives, and it is not blamed.
    let early = open_with(&whole[..place(&whole, ".ascend.regs.34") + 64], &[]).unwrap();
    let event = early.faults().remove(0).event;
    assert_eq!((event.pc, event.unit_count), (None, 0));

    for name in ["a2_mix_cube", "a5_su_trap"] {
        let whole = load(&format!("constructed/{name}.core")).unwrap();
        let events = [&whole[..], &whole[..whole.len() - 100]]
            .map(|bytes| open_with(bytes, &[]).unwrap().faults().remove(0).event);
        assert_eq!(events[0], events[1]);
    }
}

#[test]
fn an_unknown_chip_is_refused() {
    let Some(mut dump) = load("constructed/a5_su_trap.core") else { return };
    dump[64 + 36] = 16;
    assert!(open_with(&dump, &[]).err().unwrap().contains("chip type 16"));
}

#[test]
fn only_an_object_that_matches_is_used() {
    let Some(mut dump) = load("constructed/a2_aiv_mte.core") else { return };
    let embedded = place(&dump, ".ascend.host_kernel_object");
    dump[embedded] = 0;
    let right = load("kernels/aiv_hamming_profiled.o").unwrap();
    let wrong = load("kernels/aiv_hamming_small.o").unwrap();

    let mismatched = open_with(&dump, &[&wrong]).unwrap();
    assert!(mismatched.problems()[0].starts_with("given.o is not the code"));
    let frames = mismatched.faults().remove(0).event.frames;
    assert_eq!((frames[0].offset, frames[0].line), (Some(0x1a14), None));
    let frames = open_with(&dump, &[&wrong, &right]).unwrap().faults().remove(0).event.frames;
    assert_eq!(users_line(&frames).unwrap(), "hamming_dist_top_k_custom.cpp:567");
}

#[test]
fn a_call_is_unwound_by_its_frame_pointer() {
    let Some(object) = load("kernels/aic_matmul_calls.o") else { return };
    let mut contents =
        Contents::from_device_table(&[&[0; 36][..], &[5, 0, 0, 0]].concat()).unwrap();
    let elf = Elf::parse(object.clone().into()).unwrap();
    let image = elf.section_bytes(&elf.section_by_name(".text").unwrap());
    let mut region = Region::parse(&[0; 232]).unwrap();
    (region.address, region.size, region.kind) =
        (BASE, image.len() as u64, RegionKind::KERNEL_IMAGE);
    contents.regions.push(Region { data: image, ..region });
    contents.objects.push(object.into());
    contents.kernel = Code::find(&mut contents, &Context::default()).function(BASE).map(Into::into);
    let code = Code::find(&mut contents, &Context::default());

    let saved = [0_u64.to_le_bytes(), (BASE + 0x104).to_le_bytes()].concat().try_into().unwrap();
    let cube = crate::core_id::CoreType::Cube;
    assert_eq!(code.callers(cube, BASE + 0x6c00, 0x10_8000, |_| Some(saved)), [BASE + 0x104]);
    let lost = code.frames(cube, &[BASE + 0x6c00]);
    assert_eq!((lost[0].line, lost.last().unwrap().inferred), (Some(169), true));
}

#[test]
fn damaged_dumps_never_panic() {
    let Some(whole) = load("constructed/a5_su_trap.core") else { return };
    let tables =
        [".ascend.devtbl", ".ascend.auxinfo.global", ".ascend.auxinfo.local.106", ".shstrtab"];
    let hot = tables.map(|name| place(&whole, name)..(place(&whole, name) + 2400).min(whole.len()));
    for damaged in wavetrap_testkit::damaged(&whole, &hot, 1500) {
        let Ok(dump) = open_with(&damaged, &[]) else { continue };
        dump.faults();
        dump.problems();
        dump.each_stack(&mut |stack| drop(dump.registers(stack.thread)));
        dump.arguments(0);
        SPACES.iter().for_each(|space| drop(read(&dump, space, 0, 0x1200_4100_0000)));
    }
}
