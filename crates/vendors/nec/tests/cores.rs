//! VE cores and objects. The cores are constructed, around `kern-O2.elf`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::{Access, Frame, Kind, Target, Thread, Witness};
use wavetrap_nec::Nec;
use wavetrap_testkit::{corpus, damaged, run, tempdir, tool};
use wavetrap_vendor::{Context, DeviceCode, InputFile, Vendor};

const TEXT: u64 = 0x6000_0000_0000;
const CALLERS: &str = "kernel kern.c:15 < driver kern.c:19";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn input(path: PathBuf) -> InputFile {
    InputFile { bytes: Bytes::open(&path).unwrap(), path }
}

fn code(path: PathBuf) -> Box<dyn DeviceCode> {
    Nec.code_objects(&input(path)).remove(0).unwrap()
}

fn chain(frames: &[Frame]) -> String {
    frames.iter().map(Frame::to_string).collect::<Vec<_>>().join(" < ")
}

/// A core that can be altered before it is opened.
struct Core(Vec<u8>, String);

impl Core {
    fn of(pid: u32) -> Self {
        let name = format!("core.{pid}.ve");
        Self(input(fixture(&format!("{name}.zst"))).bytes.to_vec(), name)
    }

    fn note(&self, kind: u32) -> usize {
        let elf = Elf::parse(self.0.clone().into()).unwrap();
        let note = elf.notes().find(|note| note.kind == kind).unwrap();
        note.data.as_ptr().addr() - elf.bytes().as_ptr().addr()
    }

    fn put(mut self, at: usize, value: u64) -> Self {
        self.0[at..at + 8].copy_from_slice(&value.to_le_bytes());
        self
    }

    fn register(self, offset: usize, value: u64) -> Self {
        let at = self.note(1) + 112 + offset;
        self.put(at, value)
    }

    fn stopped_at(self, ice: u64, ic: u64) -> Self {
        self.register(0x1018, ice).register(0x1010, ic)
    }

    fn open_with(
        self,
        objects: Vec<InputFile>,
    ) -> Result<Box<dyn wavetrap_vendor::Inspect>, String> {
        let elf = Elf::parse(self.0.into()).map_err(|error| error.to_string())?;
        let context = Context { objects, ..Context::default() };
        Nec.open_dumps(&[(self.1.into(), elf)], &context).pop().ok_or("not a VE core")?.target
    }

    fn open(self) -> Box<dyn Target> {
        self.open_with(vec![input(fixture("kern-O2.elf"))]).unwrap()
    }
}

#[test]
fn ice_is_blamed_and_a_leaf_keeps_its_caller() {
    let target = Core::of(4100).open();
    let event = target.faults().remove(0).event;
    assert_eq!((event.kind, event.detail.as_deref()), (Kind::IllegalAddress, Some("missing page")));
    assert_eq!(chain(&event.frames), format!("at kern.c:3 < sum kern.c:8 < {CALLERS}"));
    assert_eq!((event.pc, event.access), (Some(TEXT + 0x60), Some(Access::Read)));
    assert_eq!((event.address, &event.inferred[..]), (Some(0x10), &["address"][..]));
    assert_eq!((event.device.to_string().as_str(), target.process().pid), ("name VE1", Some(4100)));
    assert_eq!(target.problems(), [""; 0]);
}

#[test]
fn only_the_first_thread_is_blamed() {
    let target = Core::of(4200).open();
    let faults = target.faults();
    let [fault] = &faults[..] else { panic!("{faults:?}") };
    let event = &fault.event;
    assert_eq!((event.kind, event.detail.as_deref()), (Kind::Arithmetic, Some("division")));
    assert_eq!(chain(&event.frames), "ratio kern.c:12 < kernel kern.c:16 < driver kern.c:19");
    assert_eq!(event.notes[0].to_string(), "The divisor, s1, is 0.");
    assert_eq!(event.units[0].to_string(), "thread 4201");
    assert_eq!((event.device.to_string().as_str(), target.process().pid), ("name VE3", Some(4200)));
    assert_eq!(chain(&target.frames(Thread::of_unit(1))), format!("sum kern.c:7 < {CALLERS}"));
}

#[test]
fn the_signal_serves_when_the_status_word_is_clear() {
    let event = Core::of(4200).register(0x1008, 0).open().faults().remove(0).event;
    assert_eq!((event.detail.as_deref(), event.pc), (Some("division"), Some(TEXT + 0xa0)));
}

#[test]
fn a_signal_that_was_sent_is_no_fault_at_ice() {
    let core = Core::of(4100);
    let (status, info) = (core.note(1), core.note(0x5349_4749));
    let event = core.put(status + 12, 3).put(info + 8, 0).open().faults().remove(0).event;
    assert_eq!((event.witness, event.pc, event.detail), (Witness::Killed, Some(TEXT + 0x68), None));
}

#[test]
fn an_overwritten_register_gives_no_address() {
    let target = Core::of(4100).stopped_at(TEXT + 0x60, TEXT + 0x80).open();
    assert_eq!(target.faults()[0].event.address, None);
}

#[test]
fn a_function_with_a_frame_ignores_its_stale_link_register() {
    let target = Core::of(4100).stopped_at(TEXT + 0x118, TEXT + 0x120).open();
    let frames = target.frames(Thread::of_unit(0)).into_iter();
    assert_eq!(frames.filter_map(|it| it.function).collect::<Vec<_>>(), ["kernel", "driver"]);
}

#[test]
fn a_caller_has_the_registers_that_calls_preserve() {
    let mut core = Core::of(4100).register(0x1400 + 18 * 8, 3);
    let at = core.note(1) + 112 + 0x1400 + 9 * 8;
    let frame = u64::from_le_bytes(core.0[at..at + 8].try_into().unwrap());
    let elf = Elf::parse(core.0.clone().into()).unwrap();
    let stack =
        elf.segments().find(|it| (it.address..it.address + it.file_size).contains(&frame)).unwrap();
    core = core.put((stack.offset + frame + 48 - stack.address) as usize, 77);
    let target = core.open_with(vec![input(fixture("kern-O2.elf"))]).unwrap();
    let calls = target.activations(Thread::of_unit(0));
    let register =
        |level: usize, number| calls[level].machine.register(number).ok().map(|it| it[0]);
    // `sum` leaves s18 alone, and `kernel` has saved its caller's.
    assert_eq!([register(1, 18), register(2, 18), register(1, 1)], [Some(3), Some(77), None]);
}

#[test]
fn a_stack_goes_on_through_a_signal_handler() {
    let (mut core, stack) = (Core::of(4100), 0x60ff_ffe0_0000);
    let registers = core.note(1) + 112;
    core.0.copy_within(registers..registers + 6144, 0x40_0000 + 976);
    let core = core.register(0x1400 + 10 * 8, 0x600f_ffe0_0000).register(0x1400 + 11 * 8, stack);
    let target = core.stopped_at(TEXT + 0xa0, TEXT + 0xa0).open();
    let frames = target.frames(Thread::of_unit(0));
    assert_eq!(chain(&frames), format!("ratio kern.c:12 < sum kern.c:8 < {CALLERS}"));
}

#[test]
fn a_program_that_differs_is_reported_and_not_used() {
    let other = InputFile { path: "kern-O2.elf".into(), ..input(fixture("kern-O0.elf")) };
    let target = Core::of(4100).open_with(vec![other]).unwrap();
    let frames = target.faults().remove(0).event.frames;
    assert_eq!((frames.len(), frames[0].offset, frames[0].line), (3, Some(0x60), None));
    assert!(frames[1].inferred && !frames[2].inferred);
    let problems = target.problems().join("\n");
    assert!(
        problems.contains("was not used") && problems.contains("beside the core"),
        "{problems}"
    );
}

#[test]
fn a_truncated_core_keeps_its_fault() {
    let mut core = Core::of(4100);
    core.0.truncate(0x30_0000);
    let target = core.open();
    assert_eq!(
        chain(&target.faults()[0].event.frames),
        "at kern.c:3 < sum kern.c:8 < kernel kern.c:15"
    );
    assert!(target.problems()[0].contains("truncated"));
}

#[test]
fn an_unknown_generation_is_refused_by_name() {
    let core = Core::of(4100);
    let mut entries = (core.note(6)..).step_by(16);
    let hwcap = entries.find(|at| core.0[*at] == 16).unwrap();
    assert!(core.put(hwcap + 8, 2).open_with(Vec::new()).err().unwrap().contains("architecture 2"));
}

#[test]
fn damage_never_panics() {
    let (whole, program) = (Core::of(4100), input(fixture("kern-O2.elf")));
    let (registers, files) = (whole.note(1) + 112, whole.note(0x4649_4c45));
    let hot = [
        0..300,
        registers + 0x1000..registers + 0x1020,
        registers + 0x1400..registers + 0x1460,
        files - 260..files + 60,
    ];
    for bytes in damaged(&whole.0, &hot, 300) {
        if let Ok(target) = Core(bytes, whole.1.clone()).open_with(vec![program.clone()]) {
            target.faults();
            target.each_stack(&mut |stack| drop(target.registers(stack.thread)));
        }
    }
    let object = fs::read(fixture("kern-O2.o")).unwrap();
    for bytes in damaged(&object, &[0..64, 0..object.len()], 500) {
        let file = InputFile { path: PathBuf::new(), bytes: bytes.into() };
        for code in Nec.code_objects(&file).into_iter().flatten() {
            code.functions().iter().for_each(|function| drop(code.frames(function.address)));
        }
    }
}

/// llvm-symbolizer cannot relocate a VE object, and no linker here takes one. So it reads the
/// linked fixture, and an object freshly compiled from the same source must give the same lines.
#[test]
fn objects_have_llvm_symbolizers_lines() {
    let (Some(symbolizer), Some(clang)) = (tool("llvm-symbolizer-19"), tool("clang-19")) else {
        return;
    };
    let folder = tempdir().unwrap();
    for level in ["-O0", "-O2"] {
        let (linked, fresh) = (fixture(&format!("kern{level}.elf")), folder.path().join(level));
        let mut compile = Command::new(&clang);
        compile.args(["--target=ve-unknown-linux-gnu", "-g", "-c", level]).arg(fixture("kern.c"));
        run(compile.arg("-o").arg(&fresh));
        let (program, object) = (code(linked.clone()), code(fresh));
        let text = program.functions().into_iter().find(|it| it.symbol == ".text").unwrap();
        let functions = program.functions().into_iter().filter(|it| it.symbol != ".text");
        let addresses: Vec<u64> =
            functions.flat_map(|it| (it.address..it.address + it.size).step_by(8)).collect();
        let mut symbolize = Command::new(&symbolizer);
        symbolize.arg("-spe").arg(&linked).args(addresses.iter().map(|it| format!("{it:#x}")));
        let output = run(&mut symbolize);
        assert_eq!(output.split_terminator("\n\n").count(), addresses.len());
        for (address, listed) in addresses.iter().zip(output.split_terminator("\n\n")) {
            let level = |line: &str| {
                let place = line.trim_start_matches(" (inlined by) ").rsplit_once(':').unwrap().0;
                place.replace(" at ", " ").trim_end_matches(":0").to_owned()
            };
            let expected = listed.lines().map(level).collect::<Vec<_>>().join(" < ");
            assert_eq!(chain(&program.frames(*address)), expected, "{address:#x}");
            let in_object = object.addresses(address - text.address)[0];
            assert_eq!(chain(&object.frames(in_object)), expected, "{address:#x}");
        }
    }
}

#[test]
fn an_object_file_is_relocated() {
    let object = code(fixture("kern-O2.o"));
    assert_eq!(chain(&object.frames(object.addresses(0x20)[0])), "at kern.c:3 < sum kern.c:8");
}

#[test]
fn libraries_built_by_ncc_give_symbols() {
    for (name, label, address, size) in
        [("vso", "ve1", 0x8050, 0x708), ("vso3", "ve3", 0x7cc0, 0x698)]
    {
        let Some(path) = corpus(&format!("ve/elf/libveda.{name}")) else { return };
        let library = code(path);
        let last = &library.frames(address + size - 8)[0];
        assert_eq!((library.label().as_str(), last.to_string().as_str()), (label, "vedaMemFree"));
        assert_eq!(last.function_offset, Some(size - 8));
    }
}
