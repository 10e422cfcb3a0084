use std::sync::Arc;

use wavetrap_binary::Bytes;
use wavetrap_model::{Access, Value};
use wavetrap_testkit::corpus;
use wavetrap_vendor::{Context, InputFile, Vendor};

use super::*;
use crate::Ascend;

/// Lines as the engine passes them on, with `[rankN]:` as the only prefix.
fn read(text: &str) -> Facts {
    let (mut grammar, mut facts) = (RuntimeLog::default(), Facts::default());
    let (triggers, path) = (grammar.triggers(), Arc::from("job.log"));
    for (number, text) in (1..).zip(text.lines()) {
        let prefixed = text.strip_prefix("[rank").and_then(|rest| rest.split_once("]:"));
        let speaker =
            Speaker { rank: prefixed.and_then(|it| it.0.parse().ok()), ..Speaker::default() };
        let text = prefixed.map_or(text, |it| it.1);
        if triggers.iter().any(|trigger| text.contains(trigger)) {
            grammar.read(&Line::plain(text, &speaker, &path, number), &mut facts);
        }
    }
    grammar.finish(&mut facts);
    facts
}

fn only_event(text: &str) -> Event {
    let mut events = read(text).take_events();
    assert_eq!(events.len(), 1, "{events:#?}");
    events.remove(0)
}

fn a2_record(core: u32, code: &str, current: u64) -> String {
    format!(
        "EZ9999: [PID: 77] The error from device(chipId:4, dieId:1), serial number is 9, there is \
         an aivec error exception, core id is {core}, error code = {code}, dump info: pc start: \
         0x12c041200000, current: {current:#x}, vec error info: 0x51000070f7, mte error info: \
         0x603000085, ifu error info: 0, ccu error info: 0x288000f7, cube error info: 0, biu error \
         info: 0, aic error mask: 0x6500020bd00028c, para base: 0x12c100010000.\n"
    )
}

fn second_message(words: &str) -> String {
    format!(
        "  The extend info: errcode:({words}) errorStr: Some text. fixp_error0 info: 0, blk:3, sublk:0.\n"
    )
}

fn task(kernel: &str) -> String {
    format!(
        "  Aicore kernel execute failed, device_id=0, stream_id=2, report_stream_id=2, task_id=5, \
         fault kernel_name={kernel}, fault kernel info ext=none, program id=1.\n"
    )
}

#[test]
fn real_logs_give_their_recorded_answers() {
    let answers = [
        (
            "a2_mte_write_8cores",
            "mte_gdma_write_overflow",
            8,
            Some(0x5a8),
            (2, 0, 507_035),
            "AddCustom_ab1b",
        ),
        ("a2_trap_gatherv3", NO_ERROR_BIT, 1, Some(0x844), (2, 1, 507_035), "GatherV3_9e31"),
        (
            "a2_fftsplus_flashattention",
            NO_ERROR_BIT,
            1,
            Some(0x23c4),
            (42, 1, 507_015),
            "FlashAttentionScore_5881",
        ),
        (
            "a2_fftsplus_startonly",
            "fftsplus aivector error",
            0,
            None,
            (4, 0, 507_011),
            "IncreFlashAttention_b79d",
        ),
        (
            "old_illegal_instr_gatherv2",
            "ccu_illegal_instr",
            1,
            Some(0x3d2c),
            (2, 6, 507_015),
            "2_0_11_GatherV2",
        ),
        (
            "old_vec_mask_transdata",
            "vec_illegal_mask",
            1,
            Some(0xa0),
            (5, 61, 507_011),
            "te_transdata_83d5",
        ),
    ];
    for (name, detail, cores, offset, numbers, kernel) in answers {
        let Some(path) = corpus(&format!("ascend/logs/{name}.plog")) else { return };
        let event = only_event(&String::from_utf8_lossy(&std::fs::read(path).unwrap()));
        let number = |name| event.details.get(name).and_then(Value::number).unwrap();
        assert_eq!((event.detail.as_deref(), event.unit_count), (Some(detail), cores), "{name}");
        assert_eq!(event.frames.last().and_then(|frame| frame.function_offset), offset, "{name}");
        assert_eq!((number("stream"), number("task"), number("return_code")), numbers, "{name}");
        assert!(event.kernel.unwrap().symbol.starts_with(kernel), "{name}");
        assert!(event.process.pid.is_some(), "{name}");
    }
}

#[test]
fn a_bit_beyond_the_first_word_is_found_and_a_repeat_counts_once() {
    let report =
        a2_record(3, "0", 0x12c0_4120_0308) + &second_message("0, 0x8000, 0") + &task("k_0");
    let event = only_event(&report.repeat(2));
    assert_eq!(event.detail.as_deref(), Some("ccu_bus_err"));
    assert_eq!((event.pc, event.unit_count), (Some(0x12c0_4120_0308), 1));
    assert_eq!(event.device.to_string(), "ordinal 0, chip 4, die 1");
    assert_eq!(event.units[0].to_string(), "core type AIV, core 3, block 3");
}

#[test]
fn cores_without_an_error_bit_are_not_blamed() {
    let log = a2_record(1, "0", 0x12c0_4120_04c8)
        + &second_message("0, 0, 0")
        + &a2_record(2, "0x800000", 0x12c0_4120_1a74)
        + &second_message("0x800000, 0, 0");
    let event = only_event(&log);
    assert_eq!((event.kind, event.access), (Kind::IllegalAddress, Some(Access::Read)));
    assert_eq!((event.pc, event.unit_count), (Some(0x12c0_4120_1a14), 1));
    assert_eq!(read(&log).samples.len(), 2);
}

#[test]
fn a_number_cut_short_is_not_used() {
    let record = a2_record(2, "0x800000", 0x12c0_4120_1a74);
    let cut_after = |text: &str| &record[..record.find(text).unwrap() + text.len()];
    assert_eq!(only_event(cut_after("current: 0x12c04")).pc, None);
    assert_eq!(only_event(cut_after("mte error info: 0x603")).pc, Some(0x12c0_4120_1a74));
    for end in 0..record.len() {
        read(&record[..end]);
    }
}

#[test]
fn a5_codes_are_decimal_and_an_alarm_points_at_hardware() {
    let event = only_event(
        "An error occurs on the device(chipId:0, dieId:0), the serial number is 3, the error is \
         aivec error, core id is 7, error code = 95, 78, dump info: pc start: 0x120041000068, \
         current:0x120041000118, sc error info: 0xffff, su error info: 0x2,0x8, mte error info: \
         0x263000000040041, vec error info: 0, cube error info: 0, l1 error info: 0, mte error: 0.\n\
         Fault RAS occurs in the system: [event_id:0x1] New uncorrectable ECC. For details, see",
    );
    assert_eq!(event.detail.as_deref(), Some("MTE_ERROR code 95"));
    assert_eq!((event.pc, event.hardware), (Some(0x1200_4100_0104), true));
}

#[test]
fn the_runtimes_own_pc_is_preferred() {
    let event = only_event(
        &(a2_record(6, "0x800000", 0x12c0_4120_1a74)
            + "[Dump][Exception] Error PC information. coreId=6, coreType=1, \
               fixedCurrentPC=0x12c0412010d8, fixedPCOffset=0x10d8.\n\
               [Dump][Exception] Error symbol information. coreId=6, coreType=1, symbol=f+0xd8.\n"),
    );
    let frame = &event.frames[0];
    assert_eq!((event.pc, frame.offset), (Some(0x12c0_4120_10d8), Some(0x10d8)));
    assert_eq!((frame.function.as_deref(), frame.function_offset), (Some("f"), Some(0xd8)));
}

#[test]
fn the_return_code_tells_a_timeout_from_an_assert() {
    let stop = a2_record(0, "0", 0x12c0_4120_0100) + &second_message("0, 0, 0");
    let assert = "[ASSERT] [CANN_VERSION : 8][TimeStamp : 0] /a/b.h:12: Assertion `i < n' i is 9\n";
    let warning = "[rank5]:[W1203 x.ts:57] Warning: EZ9999: Inner Error!\n";
    let event = only_event(&format!("{assert}{warning}{stop}runtime result = 507035"));
    assert_eq!((event.kind, event.process.rank), (Kind::DeviceAssert, Some(5)));
    assert_eq!(event.frames[0].short_place().as_deref(), Some("b.h:12"));
    assert_eq!(only_event(&format!("{stop}runtime result = 507034")).kind, Kind::Hang);
}

#[test]
fn a_bare_return_code_is_only_noticed() {
    let log = "[rank2]: RuntimeError: NPU function error: sync(), error code is 507035\n\
               [rank2]: [ERROR] 2025-04-29-18:46:11 (PID:41, Device:6, RankID:-1) ERR00100 failed\n";
    let event = only_event(log);
    assert_eq!((event.witness, event.process.rank), (Witness::Noticed, Some(2)));
    assert!(read(log).identities().any(|(id, device)| {
        (id.rank, id.pid, device.to_string()) == (Some(2), Some(41), "ordinal 6".to_owned())
    }));
    assert!(read("step 507035 took 3 s, error code is 507099\n").events().is_empty());
}

#[test]
fn a_log_with_its_kernel_gives_the_users_line() {
    let cases = [
        ("aiv_hamming_profiled.o", "hamming_dist_top_k_custom_0", "0x800000", 0x1a74, 567),
        // The log names the cube's entry, and the vector core starts at the other.
        ("mix_matmul_prelu.o", "matmul_prelu_custom_0_mix_aic", "0", 0x6000 - 0x4a00, 127),
    ];
    for (file, kernel, code, offset, line) in cases {
        let Some(path) = corpus(&format!("ascend/kernels/{file}")) else { return };
        let objects = vec![InputFile { bytes: Bytes::map(&path).unwrap(), path }];
        let mut event =
            only_event(&(a2_record(2, code, 0x12c0_4120_0000 + offset) + &task(kernel)));
        Ascend.locate(&mut [&mut event], &Context { objects, ..Context::default() });
        let source = event.frames.iter().find(|frame| !Ascend.is_runtime_frame(frame));
        assert_eq!(source.unwrap().line, Some(line));
    }
}
