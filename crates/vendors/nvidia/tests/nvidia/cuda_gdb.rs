//! The real cuda-gdb reads the same dumps.

use std::collections::BTreeMap;
use std::process::Command;

use wavetrap_debuginfo::variables::{Kind, Number, Scope, Value};
use wavetrap_model::{Target, Thread};
use wavetrap_testkit::{run, tempdir, tool};

use crate::builder::{Warp, load, write};
use crate::constructed::{NESTED, address_of, faulting_at, running};
use crate::{fixture_dump, nvcc, open};

fn ask(program: &str, dump: &[u8], commands: &[&str]) -> Option<String> {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("dump"), dump).unwrap();
    let mut gdb = Command::new(tool(program)?);
    gdb.current_dir(&folder).args(["-nx", "-q", "-batch", "-ex", "target cudacore dump"]);
    Some(run(gdb.args(commands.iter().flat_map(|command| ["-ex", command]))))
}

fn after<'a>(output: &'a str, prefix: &str) -> Option<&'a str> {
    output.lines().find_map(|line| line.strip_prefix(prefix))
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// The number of threads at each PC, with its file and line.
type Census = BTreeMap<(u64, String), u64>;

fn their_census(output: &str) -> Census {
    let mut census = Census::new();
    for line in output.lines().filter(|line| line.trim_start_matches([' ', '*']).starts_with('(')) {
        if let [.., count, pc, file, number] = line.split_whitespace().collect::<Vec<_>>()[..] {
            let place = (hex(pc).unwrap(), format!("{file}:{number}"));
            *census.entry(place).or_default() += count.parse::<u64>().unwrap();
        }
    }
    census
}

fn our_census(target: &dyn Target) -> Census {
    let mut census = Census::new();
    target.each_stack(&mut |stack| {
        let frame = &target.frames(stack.thread)[0];
        let place = format!("{}:{}", frame.file.as_ref().unwrap(), frame.line.unwrap());
        *census.entry((stack.pcs[0], place)).or_default() += stack.count;
    });
    census
}

fn compare(dump: Vec<u8>) {
    let commands = ["info cuda threads", "echo STACK\\n", "bt", "info registers"];
    let Some(output) = ask("cuda-gdb", &dump, &commands) else { return };
    let target = open(dump);
    assert_eq!(our_census(&*target), their_census(&output), "{output}");

    let fault = target.faults().pop();
    let event = fault.as_ref().map(|fault| &fault.event).filter(|event| event.detail.is_some());
    assert_eq!(event.and_then(|it| it.detail.as_deref()), after(&output, "CUDA Exception: "));
    let pc = after(&output, "The exception was triggered at PC ");
    assert_eq!(event.and_then(|it| it.pc), pc.and_then(|rest| hex(rest.split(' ').next()?)));

    let focus = Thread::of_unit(fault.map_or(0, |fault| fault.units[0].0));
    let place = target.coordinates(focus);
    let (sm, warp) = (place.get("sm").unwrap(), place.get("warp").unwrap());
    assert!(output.contains(&format!("sm {sm}, warp {warp},")), "{place}: {output}");

    // Its frames leave out what -lineinfo inlined, so they are some of ours, in order.
    let frames = target.frames(focus);
    let mut ours = frames.iter().map(|it| format!("/{}", it.short_place().unwrap()));
    let stack = output.split_once("STACK\n").unwrap().1;
    for line in stack.lines().filter(|line| line.starts_with('#')) {
        assert!(ours.any(|place| line.contains(&place)), "{line}: {frames:?}");
    }
    let general = target.registers(focus).into_iter().filter(|it| it.class == "general");
    let mut compared = 0;
    for register in general {
        let listed = after(stack, &format!("{} ", register.name)).expect(stack);
        let value = u32::from_le_bytes(register.value.unwrap().try_into().unwrap());
        assert_eq!(listed.split_whitespace().next().and_then(hex), Some(value.into()));
        compared += 1;
    }
    assert!(compared >= 8);
}

#[test]
fn threads_faults_stacks_and_registers_agree() {
    let names = "oob-r470 oob-r535 oob-r580 oob-headers-first nested-calls sparse-lanes trap \
                 hang-r590 debug-vars";
    names.split(' ').map(fixture_dump).for_each(compare);
}

#[test]
fn they_agree_around_fresh_cubins() {
    for sm in [80, 120] {
        let Some(cubin) = nvcc(&format!("-arch=sm_{sm} -cubin -lineinfo faults.cu")) else {
            return;
        };
        let module = load(&cubin, 0x7fff_0000_0000, |_| true);
        let at = |symbol: &str, line| address_of(&cubin, &module, symbol, line);
        let (leaf, middle) =
            (format!("${NESTED}$_Z10store_leafPii"), format!("${NESTED}$_Z9store_midPii"));
        let pcs = vec![at(&leaf, 16), at(&middle, 21) + 16, at(NESTED, 31) + 16];
        let warp = Warp { pcs, ..faulting_at(at(&leaf, 15)) };
        compare(write(&[running(sm, &module, NESTED, vec![warp])]));
    }
}

#[test]
fn exceptions_have_its_names() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin -lineinfo faults.cu") else { return };
    let module = load(&cubin, 0x7fff_0000_0000, |_| true);
    for exception in (4..=10).chain([14]).chain(17..=35) {
        let warp = Warp { exception, ..faulting_at(module.symbols["gather"]) };
        let dump = write(&[running(90, &module, "gather", vec![warp])]);
        let Some(output) = ask("cuda-gdb", &dump, &[]) else { return };
        let ours = open(dump).faults().remove(0).event.detail;
        assert_eq!(ours.as_deref(), after(&output, "CUDA Exception: "), "{exception}");
    }
}

/// Versions 13.1 and 13.2 abort on these.
#[test]
fn an_older_one_agrees_on_a_warp_that_has_exited() {
    for name in ["warp-exited-alone", "warp-exited-others-running"] {
        let Some(output) = ask("cuda-gdb-12.9", &fixture_dump(name), &[]) else { return };
        let event = open(fixture_dump(name)).faults().remove(0).event;
        assert_eq!(event.detail.as_deref(), after(&output, "CUDA Exception: "));
        assert!(output.contains(&format!("triggered at PC {:#x}", event.pc.unwrap())), "{output}");
    }
}

/// The numbers of a variable, in the order in which gdb prints them.
fn numbers(value: &Value<'_>) -> Vec<Option<f64>> {
    match &*value.kind.kind {
        Kind::Array(array) => (0..array.count.unwrap())
            .flat_map(|at| numbers(&value.element(at as i64).unwrap()))
            .collect(),
        Kind::Record(_) => {
            value.members().iter().flat_map(|member| numbers(&member.value)).collect()
        }
        _ => vec![value.number().ok().map(Number::real)],
    }
}

#[test]
fn variables_of_callers_and_in_local_memory_agree_with_cuda_gdb() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin -G faults.cu") else { return };
    let module = load(&cubin, 0x7fff_0000_0000, |_| true);
    let code = crate::code_objects(cubin.clone()).remove(0);
    let after_call = |symbol: &str, line| {
        let lines: Vec<_> =
            (0..0x800).step_by(16).map(|at| (at, crate::frames_at(&*code, symbol, at))).collect();
        let is_call = |(at, _): &&(u64, _)| {
            let elf = wavetrap_binary::Elf::parse(cubin.clone().into()).unwrap();
            let text = elf.section_data(&elf.section_by_name(&format!(".text.{symbol}")).unwrap());
            text.get(*at as usize..*at as usize + 2) == Some(&[0x43, 0x79])
        };
        let call = lines.iter().find(is_call).map_or_else(
            || address_of(&cubin, &module, symbol, line) - module.symbols[symbol],
            |it| it.0,
        );
        module.symbols[symbol] + call + 16
    };
    let leaf = address_of(&cubin, &module, "_Z10store_leafPii", 15) + 16;
    let mut registers: Vec<u32> = (100..132).collect();
    registers[1] = crate::builder::LOCAL_AT as u32 + 16;
    let local = (1000_u32..1064).flat_map(u32::to_le_bytes).collect();
    let pcs = vec![leaf, after_call("_Z9store_midPii", 21), after_call(NESTED, 31)];
    let warp = Warp { pcs, registers, local, ..faulting_at(leaf) };
    let device = crate::builder::Device {
        arguments: (1..=16).collect(),
        ..running(90, &module, NESTED, vec![warp])
    };
    let dump = write(&[device]);

    let wanted = [
        (0, "p"),
        (0, "v"),
        (1, "p"),
        (1, "v"),
        (1, "doubled"),
        (2, "p"),
        (2, "prm"),
        (2, "local"),
    ];
    let commands = wanted.map(|(frame, name)| format!("frame apply level {frame} -q print {name}"));
    let Some(output) = ask("cuda-gdb", &dump, &commands.each_ref().map(String::as_str)) else {
        return;
    };
    let target = crate::try_open(dump, &Default::default()).unwrap();
    let thread = Thread { unit: 0, lane: Some(0) };
    let (frames, activations) = (target.frames(thread), target.activations(thread));
    for ((frame, name), number) in wanted.into_iter().zip(1..) {
        let printed =
            after(&output, &format!("${number} = ")).unwrap_or_else(|| panic!("{output}"));
        let words = printed.split([' ', ',', '{', '}']);
        let theirs: Vec<_> = words
            .filter_map(|it| hex(it).map(|it| it as f64).or(it.parse().ok()))
            .map(|it| Some(it as f32))
            .collect();
        let value =
            Scope::new(&*target, thread, &activations, &frames, frame).look_up(name).unwrap();
        let ours: Vec<_> = numbers(&value).into_iter().map(|it| it.map(|it| it as f32)).collect();
        assert_eq!(ours, theirs, "{name} in frame {frame}: {output}");
    }
}

#[test]
fn constant_variables_are_read_from_their_bank() {
    let Some(cubin) = nvcc("-arch=sm_90 -cubin -G constants.cu") else { return };
    let module = load(&cubin, 0x7fff_0000_0000, |_| true);
    let elf = wavetrap_binary::Elf::parse(cubin.clone().into()).unwrap();
    let bank = elf.section_data(&elf.section_by_name(".nv.constant3").unwrap());
    let values = |constants: &[u8]| {
        let warps = vec![faulting_at(address_of(&cubin, &module, "weigh", 5))];
        let device = crate::builder::Device {
            constants: constants.to_vec(),
            ..running(90, &module, "weigh", warps)
        };
        let dump = write(&[device]);
        // It finds the variables only by relocations that a driver applies, but agrees on the bank.
        if let Some(output) = ask("cuda-gdb", &dump, &["p $_cuda_const_bank(3, 4)", "p 1"]) {
            let address = format!("{:#x}", crate::builder::BANK_AT + 4);
            assert_eq!(output.contains(&address), !constants.is_empty(), "{output}");
        }
        let target = crate::try_open(dump, &Default::default()).unwrap();
        let thread = Thread { unit: 0, lane: Some(0) };
        let (frames, activations) = (target.frames(thread), target.activations(thread));
        let scope = Scope::new(&*target, thread, &activations, &frames, 0);
        ["weights", "bias"].map(|name| numbers(&scope.look_up(name).unwrap())).concat()
    };
    assert_eq!(values(bank), [1., 2., 3., 4., 7.].map(Some));
    assert_eq!(values(&[]), [None; 5]);
}
