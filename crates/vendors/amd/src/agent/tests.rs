use wavetrap_logs::LogReader;
use wavetrap_model::{Access, Event, Frame};
use wavetrap_testkit::{corpus, damaged};
use wavetrap_vendor::Context;

use super::*;
use crate::testing::fixture;

fn read(log: &[u8]) -> Facts {
    let mut facts = Facts::default();
    LogReader::new(Box::new(|| vec![Box::<AgentLog>::default()]), Vec::new())
        .read("agent.log", log, &mut facts)
        .unwrap();
    facts
}

fn only_event(log: &[u8]) -> Event {
    let mut events = read(log).take_events();
    assert_eq!(events.len(), 1, "{events:#?}");
    events.remove(0)
}

fn made(name: &str) -> String {
    String::from_utf8(fixture(&format!("{name}.agent.log")).bytes.to_vec()).unwrap()
}

fn real(name: &str) -> Option<Event> {
    Some(only_event(&std::fs::read(corpus(&format!("amd/real-logs/agent-{name}.log"))?).unwrap()))
}

fn places(frames: &[Frame]) -> Vec<String> {
    frames.iter().map(Frame::to_string).collect()
}

#[test]
fn a_log_gives_the_answer_of_its_core() {
    let cases = [
        ("gfx942-fault", "put crash.hip:5", "block (2,0,0), wave in block 1, wave 8, lanes 0-63"),
        ("gfx1201-fault", "put crash.hip:5", "block (2,0,0), wave in block 1, wave 10, lanes 0-31"),
        ("gfx942-assert", "scale crash.hip:8", "block (2,0,0), wave in block 1, wave 8, lanes 5"),
        ("gfx90a-assert-nottmp", "scale crash.hip:8", "wave 6, lanes 5"),
    ];
    for (name, place, unit) in cases {
        let log = made(name);
        let event = only_event(log.as_bytes());
        assert_eq!((&*places(&event.frames)[0], &*event.units[0].to_string()), (place, unit));
        assert_eq!(event.kernel.unwrap().name, "scale");
        let samples = read(log.as_bytes()).samples;
        assert_eq!(samples.iter().map(|sample| sample.count).sum::<u64>(), 512, "{name}");
    }
}

#[test]
fn thousands_of_waves_of_interleaved_ranks_become_a_few_groups() {
    let short: Vec<String> = (made("gfx1201-fault").lines())
        .filter(|line| !line.starts_with("    0x0") && !line.trim_start().starts_with(['s', 'v']))
        .map(|line| format!("0: {line}\n1: {line}\n"))
        .collect();
    let facts = read(short.concat().repeat(64).as_bytes());
    assert_eq!(facts.samples.len(), 4);
    assert!(
        facts.samples.iter().any(|it| it.state.as_deref() == Some("waiting at a block barrier"))
    );
    assert_eq!(facts.events().iter().map(|event| event.unit_count).collect::<Vec<_>>(), [64, 64]);
}

#[test]
fn running_waves_alone_are_no_failure() {
    let log = made("gfx942-fault").replace("stopped, reason: MEMORY_VIOLATION", "running");
    assert_eq!(only_event(log.as_bytes()).witness, Witness::Remark);
}

#[test]
fn the_code_object_adds_the_inline_chain_and_a_longer_search() {
    let located = |log: String| {
        let mut event = only_event(log.as_bytes());
        let objects = vec![fixture("crash-gfx942.co")];
        locate(&mut [&mut event], &Context { objects, ..Context::default() });
        event
    };
    assert_eq!(
        places(&located(made("gfx942-assert")).frames),
        ["check crash.hip:8", "scale crash.hip:17"]
    );
    let log = made("gfx942-fault");
    let cut: Vec<&str> = log.lines().filter(|line| !line.contains("flat_store")).collect();
    assert_eq!(only_event(cut.join("\n").as_bytes()).frames[0].line, Some(6));
    assert_eq!(located(cut.join("\n")).frames[0].line, Some(5));
}

#[test]
fn an_old_agent_gives_the_page_before_the_waves() {
    let preamble = "System event (HSA_AMD_GPU_MEMORY_FAULT_EVENT: page not present)\n\
                    Faulting page: 0x7f4750000000\n";
    let event = only_event((preamble.to_owned() + &made("gfx942-fault")).as_bytes());
    assert_eq!((event.address, event.unit_count), (Some(0x7f47_5000_0000), 1));
}

#[test]
fn a_real_wave_keeps_its_place_and_its_pointers() {
    let Some(event) = real("gfx950-sglang-wave") else { return };
    assert_eq!(
        event.kernel.unwrap().name,
        "sgl::dsa_topk::coop_topk_kernel<2048u, 12u, 4096u, 1024u>"
    );
    assert_eq!(
        event.units[0].to_string(),
        "block (0,0,0), wave in block 15, wave 7124, lanes 0-63"
    );
    let values = |name| &event.pointers.iter().find(|it| it.register == name).unwrap().values;
    assert!(
        values("v10:v11")
            .iter()
            .copied()
            .eq((0..64).map(|n| (Some(n), 0x7cc6_1ac0_0200 + 16 * u64::from(n))))
    );
    assert_eq!(values("s40:s41"), &[(None, 0x7cc6_1abf_4600)]);

    let tail = real("gfx950-sglang-tail").unwrap();
    assert_eq!((tail.frames[0].offset, tail.frames[0].function_offset), (Some(0x27bc), Some(700)));
    assert!(tail.inferred.contains(&"pc") && tail.inferred.contains(&"kernel"));
}

#[test]
fn the_older_agents_give_their_lines() {
    let Some(event) = real("v2-assert-readme") else { return };
    assert_eq!(places(&event.frames), ["vector_add_assert_trap vector_add_assert_trap.cpp:53"]);
    assert_eq!((event.kind, &*event.units[0].to_string()), (Kind::DeviceAssert, "wave 1, lanes 0"));

    let event = real("v1-fault-readme").unwrap();
    assert_eq!(places(&event.frames), ["the_kernel vector_add_kernel.cl:12"]);
    assert_eq!((event.pc, event.unit_count), (Some(0x11_00e0_1310), 64));
    assert_eq!((event.address, event.access), (Some(0x18db_4000), Some(Access::Write)));
    assert_eq!(event.device.to_string(), "name gfx900, kfd node 1");
}

#[test]
fn damaged_logs_never_panic() {
    let log = made("gfx942-fault");
    let listing = log.find(listing::START).unwrap();
    let wave = &log.as_bytes()[..listing + 1000];
    for log in damaged(wave, &[1..200, 200..4000, listing..listing + 1000], 150) {
        read(&log);
    }
}
