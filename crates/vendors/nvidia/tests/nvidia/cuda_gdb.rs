//! The real cuda-gdb reads the same dumps.

use std::collections::BTreeMap;
use std::process::Command;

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
