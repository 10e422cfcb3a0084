//! Cut and corrupted cores and binaries.

use std::fs;
use std::ops::Range;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::{Target, Thread};
use wavetrap_testkit::damaged;
use wavetrap_vendor::{Context, InputFile};

use crate::program::{Program, fault, line, open, try_open};

fn read_everything(target: &dyn Target) -> usize {
    target.process();
    target.each_stack(&mut |_| {});
    for thread in (0..target.unit_count()).map(Thread::of_unit) {
        target.frames(thread);
        target.registers(thread);
    }
    target.problems();
    target.faults().len()
}

fn span(offset: u64, size: u64) -> Range<usize> {
    offset as usize..(offset + size) as usize
}

/// The kernel writes the notes first, and gdb last.
fn has_notes_first(elf: &Elf) -> bool {
    elf.section_count() == 0
}

#[test]
fn a_cut_core_gives_its_top_frame_and_says_what_is_lost() {
    let Some(program) = Program::c("-g") else { return };
    let core = program.crash("");
    let whole = Bytes::map(&core).unwrap();
    let cut = |size| try_open(&core, whole.slice_clamped(0, size), &Context::default()).unwrap();
    assert!(cut(200).err().unwrap().contains("cut off before the record of its threads"));

    let half = cut(whole.len() as u64 / 2);
    if !has_notes_first(&Elf::parse(whole.clone()).unwrap()) {
        return assert!(half.is_err());
    }
    let target = half.unwrap();
    let event = fault(&*target);
    assert_eq!((event.address, event.frames[0].line), (Some(0x1230), line("store")));
    assert!(event.notes[0].to_string().starts_with("The stack is incomplete"));
    assert!(target.problems()[0].starts_with("the core is cut off, at"));
}

#[test]
fn a_core_of_another_machine_is_passed_over() {
    let Some(program) = Program::c("") else { return };
    let core = program.crash("");
    let mut bytes = fs::read(&core).unwrap();
    bytes[18] = 251;
    assert!(try_open(&core, bytes.into(), &Context::default()).is_none());
}

#[test]
fn a_damaged_core_never_panics() {
    // Static, so that no round inflates the C library's debug file.
    let Some(program) = Program::c("-g -O2 -static") else { return };
    let core = program.crash("reraise");
    let whole = fs::read(&core).unwrap();
    let elf = Elf::parse(whole.clone().into()).unwrap();
    let notes = elf.segments().next().unwrap();
    let sp = |target: &dyn Target| {
        let registers = target.registers(Thread::default());
        let sp = registers.into_iter().find(|register| register.name.ends_with("sp")).unwrap();
        u64::from_le_bytes(sp.value.unwrap().try_into().unwrap())
    };
    let sp = sp(&*open(&core));
    let stack =
        elf.segments().find(|load| (load.address..load.address + load.file_size).contains(&sp));
    let stack = stack.map(|load| span(load.offset + sp - load.address, 700)).unwrap();
    let hot = [0..64 + 56 * elf.segments().count(), span(notes.offset, 1500), stack];
    let opened = damaged(&whole, &hot, 400)
        .filter_map(|copy| try_open(&core, copy.into(), &Context::default())?.ok());
    assert!(opened.map(|target| read_everything(&*target)).sum::<usize>() > 200);
}

#[test]
fn a_damaged_binary_never_panics() {
    let Some(program) = Program::c("-g -O2 -static") else { return };
    let core = program.crash("reraise");
    let whole = fs::read(&program.path).unwrap();
    let elf = Elf::parse(whole.clone().into()).unwrap();
    let is_table = |name: &str| {
        [".debug_", ".eh_frame", ".symtab"].iter().any(|start| name.starts_with(start))
    };
    let tables = elf.sections().filter(|section| is_table(elf.section_name(section)));
    let mut hot: Vec<_> =
        tables.map(|section| span(section.offset, section.size.min(4000))).collect();
    hot.extend([0..1000, whole.len() - 64 * elf.section_count()..whole.len()]);
    for copy in damaged(&whole, &hot, 400) {
        let objects = vec![InputFile { path: "crash".into(), bytes: copy.into() }];
        let context = Context { objects, ..Context::default() };
        let target = try_open(&core, Bytes::map(&core).unwrap(), &context).unwrap().unwrap();
        assert_eq!(read_everything(&*target), 1);
    }
}
