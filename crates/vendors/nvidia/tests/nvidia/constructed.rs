//! Situations that the fixtures lack, in dumps written around freshly compiled cubins.

use wavetrap_binary::{Elf, ReadAt};
use wavetrap_model::{Address, Frame, Kind, Thread};
use wavetrap_nvidia::Nvidia;
use wavetrap_vendor::{Context, Vendor};

use crate::builder::{BANK_AT, Device, LOCAL_AT, LOCAL_WINDOW, Loaded, Warp, load, write};
use crate::{chain, code_objects, frames_at, input, nvcc, open, try_open};

const BASE: u64 = 0x7fff_0000_0000;
pub const NESTED: &str = "_Z6nestedPi6Params";

/// The loaded address of the first instruction of `symbol` that has this line.
pub fn address_of(cubin: &[u8], loaded: &Loaded, symbol: &str, line: u32) -> u64 {
    let code = code_objects(cubin.to_vec()).remove(0);
    let has_line = |offset: &u64| frames_at(&*code, symbol, *offset)[0].line == Some(line);
    loaded.symbols[symbol] + (0..).step_by(16).find(has_line).unwrap()
}

pub fn faulting_at(pc: u64) -> Warp {
    Warp { pcs: vec![pc], error_pc: Some(pc), exception: 14, ..Warp::default() }
}

pub fn running(sm: u32, module: &Loaded, kernel: &str, warps: Vec<Warp>) -> Device {
    let entry = module.symbols[kernel];
    Device { sm, modules: vec![module.clone()], entry, warps, ..Device::default() }
}

#[test]
fn loading_changes_no_line_whatever_the_relocations() {
    for (sm, option) in
        [(75, "-lineinfo"), (80, "-G"), (90, "-lineinfo"), (100, "-G"), (120, "-lineinfo")]
    {
        let Some(cubin) = nvcc(&format!("-arch=sm_{sm} -cubin {option} faults.cu")) else { return };
        let lazily = load(&cubin, BASE, |name| name == "gather");
        let pc = address_of(&cubin, &lazily, "gather", 3);
        let busy = running(sm, &lazily, "gather", vec![faulting_at(pc), faulting_at(pc)]);
        // An idle GPU with other code at the same addresses comes first.
        let other = load(&cubin, BASE + 0x400, |_| true);
        let idle = Device { sm, modules: vec![other], ..Device::default() };
        let faults = open(write(&[idle, busy])).faults();
        let [fault] = &faults[..] else { panic!("{faults:?}") };
        let expected = "load_at helpers.cuh:3 < gather_one helpers.cuh:9 < gather faults.cu:10";
        assert_eq!(chain(&fault.event.frames), expected, "sm_{sm} {option}");
        assert_eq!(fault.event.unit_count, 2);
        assert_eq!(
            fault.event.device.to_string(),
            "ordinal 1, pci bus 19:00, name Constructed GPU"
        );
    }
}

#[test]
fn callers_are_kept_only_where_they_are_the_faults() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin -lineinfo faults.cu") else { return };
    let module = load(&cubin, BASE, |_| true);
    let (leaf, mid) =
        (format!("${NESTED}$_Z10store_leafPii"), format!("${NESTED}$_Z9store_midPii"));
    let at = |symbol: &str, line| address_of(&cubin, &module, symbol, line);
    let event = |error_pc, pcs| {
        let warp = Warp { pcs, ..faulting_at(error_pc) };
        open(write(&[running(90, &module, NESTED, vec![warp])])).faults().remove(0).event
    };
    let called = event(at(&mid, 20), vec![at(&leaf, 15), at(&mid, 21) + 16, at(NESTED, 31) + 16]);
    assert_eq!(chain(&called.frames), "store_mid faults.cu:20 < nested faults.cu:31");
    let returned = event(at(&leaf, 15), vec![at(&mid, 22), at(NESTED, 31) + 16]);
    assert_eq!(chain(&returned.frames), "store_leaf faults.cu:15");
    assert_eq!(chain(&returned.related[0].frames), "store_mid faults.cu:22 < nested faults.cu:31");
}

#[test]
fn an_assertion_is_found_under_the_drivers_frames() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin -lineinfo faults.cu") else { return };
    let module = load(&cubin, BASE, |_| true);
    let pcs = vec![0x7000_0040, address_of(&cubin, &module, "_Z5checkPKi", 44) + 16];
    let warp = Warp { pcs, exception: 12, system_calls: 1, ..Warp::default() };
    let target = open(write(&[running(90, &module, "_Z5checkPKi", vec![warp])]));
    let event = target.faults().remove(0).event;
    assert_eq!((event.kind, event.inferred.len()), (Kind::DeviceAssert, 0));
    let own = event.frames.iter().find(|frame| !Nvidia.is_runtime_frame(frame));
    assert_eq!(own.map(Frame::to_string).unwrap(), "check faults.cu:44");
    assert_eq!(target.problems(), [""; 0]);
}

#[test]
fn a_release_build_has_typed_arguments_and_local_memory() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin accesses.cu") else { return };
    let (module, kernel) = (load(&cubin, BASE, |_| true), "_Z6spacesPiPfi3Big");
    let mut device = running(90, &module, kernel, vec![faulting_at(module.symbols[kernel])]);
    let values = [&0x1000_u64.to_le_bytes()[..], &[0; 8], &(-3_i32).to_le_bytes(), &[7; 5000]];
    device.arguments = values.concat();
    let target = open(write(&[device]));
    let arguments = target.arguments(0);
    let shown: Vec<_> = arguments.iter().map(|it| it.value.as_deref().unwrap()).collect();
    assert_eq!(shown[..3], ["0x1000", "0x0", "-3"]);
    assert!(shown[3].starts_with("{07 07") && shown[3].ends_with("...}"));
    assert_eq!(arguments[1].type_name.as_deref(), Some("float*"));
    assert_eq!((arguments[0].pointer, arguments[2].pointer), (Some(0x1000), None));

    let (owner, mut byte) = (Thread { unit: 0, lane: Some(3) }, [0]);
    let address = Address { space: "generic", owner, offset: LOCAL_WINDOW + LOCAL_AT + 2 };
    assert_eq!((target.read(address, &mut byte), byte), (Ok(()), [3]));
}

#[test]
fn a_rebuilt_cubin_gives_lines_only_if_its_code_is_the_same() {
    let Some(plain) = nvcc("-arch=sm_90 -cubin faults.cu") else { return };
    let rebuilt = nvcc("-arch=sm_90 -cubin -lineinfo faults.cu").unwrap();
    let module = load(&plain, BASE, |_| true);
    let pc = address_of(&rebuilt, &module, "gather", 3);
    let dump = write(&[running(90, &module, "gather", vec![faulting_at(pc)])]);
    let with = |objects: &[&Vec<u8>]| {
        let objects = objects.iter().map(|bytes| input(bytes.to_vec())).collect();
        let target = try_open(dump.clone(), &Context { objects, ..Context::default() }).unwrap();
        (target.faults()[0].event.frames[0].clone(), target.problems().join("\n"))
    };
    let (frame, problems) = with(&[]);
    assert_eq!(frame.to_string(), "gather");
    assert_eq!(frame.function_offset, Some(pc - module.symbols["gather"]));
    assert!(problems.contains("-lineinfo"), "{problems}");

    let different = nvcc("-arch=sm_90 -cubin -G faults.cu").unwrap();
    let (frame, problems) = with(&[&different]);
    assert!(frame.line.is_none() && problems.contains("kernels.cubin was not used"), "{problems}");

    let (frame, problems) = with(&[&different, &rebuilt]);
    assert_eq!((frame.to_string().as_str(), problems.as_str()), ("load_at helpers.cuh:3", ""));
}

#[test]
fn functions_that_share_an_address_make_the_answer_a_guess() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin -lineinfo faults.cu") else { return };
    let mut module = load(&cubin, BASE, |name| name == "gather");
    let (elf, entry) = (Elf::parse(cubin.into()).unwrap(), module.symbols["gather"]);
    let other = elf.section_by_name(".text._Z4spinPVi").unwrap();
    let address_at = elf.bytes().u64_at(40).unwrap() as usize + other.index * 64 + 16;
    module.image[address_at..][..8].copy_from_slice(&entry.to_le_bytes());
    let target = open(write(&[running(90, &module, "gather", vec![faulting_at(entry + 0x100)])]));
    let event = target.faults().remove(0).event;
    assert!(event.inferred.contains(&"kernel") && event.frames[0].inferred);
    assert_eq!(event.access, None);
    assert!(target.problems()[0].contains("2 functions claim"));
}

#[test]
fn a_new_exception_code_and_a_missing_cubin_are_said_as_they_are() {
    let warp = Warp { exception: 41, ..faulting_at(BASE + 0x40) };
    let device = Device { sm: 90, entry: BASE, warps: vec![warp], ..Device::default() };
    let target = open(write(&[device]));
    let event = target.faults().remove(0).event;
    assert_eq!(
        (event.kind, event.detail.unwrap()),
        (Kind::DeviceException, "CUDA exception 41".into())
    );
    assert_eq!((event.kernel, event.frames[0].function_offset), (None, Some(0x40)));
    assert!(target.problems()[0].contains("holds no code"));
}

#[test]
fn a_lane_that_a_bounds_check_masked_is_no_suspect() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin accesses.cu") else { return };
    let (module, elf) = (load(&cubin, BASE, |_| true), Elf::parse(cubin.into()).unwrap());
    let code = elf.section_data(&elf.section_by_name(".text.masked").unwrap());
    let is_guarded_load = |at: &usize| code.u16_at(*at).unwrap() & 0x7fff == 0x0981;
    let at = (0..code.len()).step_by(16).find(is_guarded_load).expect("LDG under P0");
    let runs = code[at + 1] & 0x80 == 0;
    let suspects = |lanes| {
        let pc = module.symbols["masked"] + at as u64;
        let warp = Warp { each_lane: Some(lanes), ..faulting_at(pc) };
        let mut device = running(90, &module, "masked", vec![warp]);
        // This gives the dump some memory that the good lanes can point into.
        device.constants = vec![0; 64];
        let fault = open(write(&[device])).faults().remove(0);
        assert_eq!(fault.units, [(0, Some(0b1110))]);
        fault.event.details.get("inferred_suspect").map(ToString::to_string)
    };
    let (good, bad) = ((BANK_AT, runs), BANK_AT + (1 << 33));
    assert!(suspects([(bad, !runs), good, (bad, runs), good]).unwrap().starts_with("{lanes 2,"));
    assert_eq!(suspects([(bad, !runs), good, good, good]), None);
}
