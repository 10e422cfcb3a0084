//! The CTF reader against babeltrace2.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use wavetrap_cerebras::ctf::{Damage, Metadata, read_stream};
use wavetrap_testkit::{corpus, damaged, run, tool};

use super::simulation::{stream, tracer};
use crate::support::Job;

/// Every event as `babeltrace2 --clock-cycles --no-delta` prints it.
fn printed(metadata: &str, stream: &[u8]) -> (String, Damage) {
    let (metadata, mut text) = (Metadata::parse(metadata).unwrap(), String::new());
    let header = &metadata.event_header;
    let damage = read_stream(&metadata, stream, |id, head, bytes| {
        let kind = metadata.events[id].as_ref().unwrap();
        let fields = kind.payload.fields.iter().enumerate().map(|(index, field)| {
            let bits = kind.payload.integer(index, bytes);
            let value = match field.size.map(|size| 64 - 8 * size) {
                None => format!("{:?}", String::from_utf8_lossy(kind.payload.string(index, bytes))),
                Some(unused) if field.is_signed => ((bits as i64) << unused >> unused).to_string(),
                Some(_) => bits.to_string(),
            };
            format!("{} = {value}", field.name)
        });
        let time = header.integer(header.index("timestamp").unwrap(), head);
        let fields = fields.collect::<Vec<_>>().join(", ");
        writeln!(text, "[{time:020}] {}: {{ {fields} }}", kind.name).unwrap();
    });
    (text, damage.unwrap())
}

/// All seven kinds in a seeded order, with every bit in use and strings of every length. None is
/// empty, since babeltrace2 2.0 then prints the string of an earlier event.
fn script(events: usize) -> String {
    let mut state = 1_u64;
    let mut next = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state.rotate_left(29)
    };
    let kinds = ["backpressure", "counters", "dispatch", "pipe", "switch", "wavelet", "landing"];
    let event = |_| {
        let values: String = (0..13).map(|_| format!("{} ", next())).collect();
        format!("{} {values}{}\n", kinds[next() as usize % 7], "N".repeat(1 + next() as usize % 20))
    };
    (0..events).map(event).collect()
}

fn metadata() -> Option<String> {
    Some(fs::read_to_string(tracer()?.join("metadata")).unwrap())
}

#[test]
fn every_field_agrees_with_babeltrace() {
    let (Some(babeltrace), Some(metadata)) = (tool("babeltrace2"), metadata()) else { return };
    // Alignment counts from a packet's start, which need not be aligned, and the largest packet is
    // several of the reader's windows.
    for packet_bytes in [171, 4096, 300_000] {
        let stream = stream(&script(8000), packet_bytes).unwrap();
        let job = Job::with(&[("metadata", &metadata)]);
        job.write("stream0", &stream);
        let theirs =
            run(Command::new(&babeltrace).args(["--clock-cycles", "--no-delta"]).arg(job.path()));
        let (ours, damage) = printed(&metadata, &stream);
        assert_eq!(
            (ours.lines().count(), theirs.lines().count(), damage),
            (8000, 8000, Damage::default())
        );
        ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    }
}

#[test]
fn a_stream_cut_anywhere_gives_its_first_events_and_says_so() {
    let Some(metadata) = metadata() else { return };
    let stream = stream(&script(12), 256).unwrap();
    let (whole, _) = printed(&metadata, &stream);
    for size in (0..stream.len()).step_by(7) {
        let (part, damage) = printed(&metadata, &stream[..size]);
        assert!(whole.starts_with(&part));
        let cut_at = (size % 256 != 0).then_some(size as u64);
        assert_eq!(damage, Damage { cut_at, ..Damage::default() });
    }
}

#[test]
fn damage_never_panics_and_is_often_noticed() {
    let Some(text) = metadata() else { return };
    let (stream, metadata) = (stream(&script(40), 256).unwrap(), Metadata::parse(&text).unwrap());
    let read =
        |metadata: &Metadata, stream: &[u8]| read_stream(metadata, stream, |_, _, _| {}).unwrap();
    let streams = damaged(&stream, &[0..80, 256..1024], 400).collect::<Vec<_>>();
    assert!(streams.iter().filter(|it| read(&metadata, it) != Damage::default()).count() > 100);
    let texts = damaged(text.as_bytes(), &[1400..3000, 3000..text.len()], 100).collect::<Vec<_>>();
    let parsed: Vec<_> =
        texts.iter().map(|it| Metadata::parse(&String::from_utf8_lossy(it))).collect();
    parsed.iter().flatten().for_each(|metadata| _ = read(metadata, &stream));
    assert!(parsed.iter().any(Result::is_err));
}

#[test]
fn the_tracer_has_the_simulators_metadata() {
    let (Some(folder), Some(ours)) = (corpus("cerebras"), metadata()) else { return };
    let read = |path| fs::read_to_string(folder.join(path)).unwrap();
    let real = read("runs/reduce-4x1/simfab_traces/metadata");
    let undated =
        |text| Metadata::parse(text).map(|mut it: Metadata| (it.date.take().is_some(), it));
    assert_eq!(undated(&ours), undated(&real));
    let (events, _) = printed(&real, &fs::read(folder.join("synthetic-ctf/stream0")).unwrap());
    assert_eq!(events, read("expected/synthetic-ctf.babeltrace2.txt"));
}
