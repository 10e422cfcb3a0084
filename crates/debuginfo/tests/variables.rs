//! The evaluator on the operations that only AMD's compiler writes.

use std::process::Command;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::CodeObject;
use wavetrap_debuginfo::variables::{Activation, Machine, Scope};
use wavetrap_model::*;
use wavetrap_testkit::{run, tempdir, tool};

/// Lane l of register r holds 100 r + l, and each word of memory its space's base plus its address.
struct Gpu;

impl Machine for Gpu {
    fn register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        Ok((0..64).flat_map(|lane| (number as u32 * 100 + lane).to_le_bytes()).collect())
    }

    fn lane_register(&self, number: u64) -> Result<Vec<u8>, Missing> {
        Ok((number as u32 * 100).to_le_bytes().into())
    }

    fn numbered_space(&self, number: u64) -> Option<&'static str> {
        (number == 5).then_some("private")
    }

    fn static_address(&self, linked: u64, _: &str, _: &str) -> Result<u64, Missing> {
        Ok(linked)
    }
}

#[rustfmt::skip]
impl Target for Gpu {
    fn vendor(&self) -> &'static str { "" }
    fn process(&self) -> ProcessId { ProcessId::default() }
    fn devices(&self) -> Vec<Fields> { Vec::new() }
    fn unit_count(&self) -> usize { 1 }
    fn unit(&self, _: usize) -> Unit { Unit::default() }
    fn coordinates(&self, _: Thread) -> Fields { Fields::new() }
    fn faults(&self) -> Vec<Fault> { Vec::new() }
    fn each_stack(&self, _: &mut dyn FnMut(ThreadStack<'_>)) {}
    fn frames(&self, _: Thread) -> Vec<Frame> { Vec::new() }
    fn registers(&self, _: Thread) -> Vec<Register> { Vec::new() }
    fn spaces(&self) -> &'static [&'static str] { &["global", "private"] }
    fn problems(&self) -> Vec<String> { Vec::new() }
    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        let word = address.offset as u32 + if address.space == "private" { 50_000 } else { 0 };
        into.copy_from_slice(&word.to_le_bytes()[..into.len()]);
        Ok(())
    }
}

/// The value in lane 3 of an `int` at each location.
fn evaluated(locations: &[&str]) -> Option<Vec<Result<i128, Missing>>> {
    let variable = |bytes: &&str| {
        format!(".byte 3\n.asciz \"v\"\n.long int - unit\n.uleb128 2f - 1f\n1: .byte {bytes}\n2:\n")
    };
    let source = format!(
        ".text\n.globl f\nf: nop\n.section .debug_abbrev
         .byte 1,0x11,1, 0x11,1, 0x12,0x0b, 0,0,  2,0x2e,1, 0x11,1, 0x12,0x0b, 0,0
         .byte 3,0x34,0, 3,8, 0x49,0x13, 2,0x18, 0,0,  4,0x24,0, 0x0b,0x0b, 0x3e,0x0b, 0,0, 0
         .section .debug_info\nunit: .long end - unit - 4\n.short 4\n.long 0\n.byte 8
         .byte 1\n.quad f\n.byte 1\nint: .byte 4, 4, 5\n.byte 2\n.quad f\n.byte 1\n{}.byte 0, 0\nend:\n",
        locations.iter().map(variable).collect::<String>()
    );
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("a.s"), source).unwrap();
    run(Command::new(tool("gcc")?).current_dir(&folder).args(["-shared", "-nostdlib", "a.s"]));
    let object =
        CodeObject::new(Elf::parse(Bytes::open(&folder.path().join("a.out")).unwrap()).unwrap());
    let code = Some((&object, object.symbol("f").unwrap().address));
    let activations = [Activation { pc: 1, code, machine: Box::new(Gpu) }];
    let frames = [Frame { pc: Some(1), ..Frame::default() }];
    let scope = Scope::new(&Gpu, Thread { unit: 0, lane: Some(3) }, &activations, &frames, 0);
    Some(
        scope
            .variables()
            .iter()
            .map(|it| it.value.number().map(|number| number.integer()))
            .collect(),
    )
}

#[test]
fn both_of_amds_encodings_select_lanes_and_spaces() {
    let rows = [
        // regx 7, push_lane, lit4, mul, offset
        ("0x90,7, 0xe2, 0x34, 0x1e, 0xe3", Ok(703)),
        ("0x90,7, 0xe9,3, 0x34, 0x1e, 0xe9,4", Ok(703)),
        // regx 2, deref_size 4, lit5, form_aspace_address, then 8 as a stack value that is read back, offset
        ("0x90,2, 0x94,4, 0x35, 0xe1, 0x38, 0x9f, 0x94,4, 0xe3", Ok(50_208)),
        // lit5, aspace_bregx 2 +16, offset_uconst 4
        ("0x35, 0xe8,2,16, 0xe4,4", Ok(50_220)),
        // Register 9 in the lanes of the mask 8, and else register 8.
        ("0x90,8, 0x90,9, 0x38, 0xec,32,4, 0xe2, 0x34, 0x1e, 0xe3", Ok(903)),
        ("0x90,8, 0x90,9, 0x31, 0xe9,12,32,4, 0xe2, 0x34, 0x1e, 0xe3", Ok(803)),
        // Two bytes twice, and a composite that is ended early.
        ("0x31, 0x9f, 0xeb,16,2", Ok(0x1_0001)),
        ("0x31, 0x9f, 0x93,4, 0x32, 0x9f, 0x93,4, 0xea, 0xe4,4", Ok(2)),
        ("0xe7", Err(Missing::OptimizedOut)),
    ];
    let Some(values) = evaluated(&rows.each_ref().map(|row| row.0)) else { return };
    assert_eq!(values, rows.map(|row| row.1));
}

#[test]
fn a_loop_or_an_empty_stack_is_refused() {
    let Some(values) =
        evaluated(&["0x2f,0xfd,0xff", "0x22", "0x31, 0x9f, 0xeb,0xf8,0x7f,0xff,0xff,0x7f"])
    else {
        return;
    };
    assert!(
        values.len() == 3 && values.iter().all(|it| matches!(it, Err(Missing::Unsupported(_)))),
        "{values:?}"
    );
}
