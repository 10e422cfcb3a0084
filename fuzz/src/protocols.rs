//! What other programs send us: gdb's replies, a collector's lines, and an editor's requests.

use wavetrap_collect::{Recording, framing};
use wavetrap_vendor::mi::{self, Record};

fn from_gdb(line: &str) {
    let (Some(Record::Result { fields, .. }) | Some(Record::Notice { fields, .. })) =
        mi::parse(line)
    else {
        return;
    };
    wavetrap_gdb::frames(&fields);
    let axes: Vec<_> = line.split(',').filter_map(|pair| pair.split_once('=')).take(2).collect();
    for engine in wavetrap::vendors::VENDORS.iter().filter_map(|vendor| vendor.engine()) {
        engine.stopped_at(&fields);
        let threads = engine.device_threads(&fields);
        engine.focus(&axes, &threads).ok();
        engine.focus(&[("block", "1"), ("thread", "70")], &threads).ok();
    }
}

fn from_collector(text: &str) {
    let mut reader = framing::Reader::default();
    for line in text.lines() {
        reader.read(line, &mut |_, _| {});
    }
    if let Some(recording) = Recording::parse(text) {
        Recording::merge(&[recording], "job").ok();
    }
}

pub fn any(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    text.lines().for_each(from_gdb);
    from_collector(&text);
    if text.starts_with("Content") && !text.contains("cwd") {
        // Nothing is opened, so no request can start a process.
        let input = std::io::Cursor::new(bytes.to_vec());
        wavetrap_dap::serve(input, std::io::sink(), &|_| Err(String::new())).ok();
    }
}
