//! `py-spy dump --json`.

use serde_json::Value;
use wavetrap_logs::{MOST_FRAMES, speaker_of_file};
use wavetrap_model::{Evidence, Facts, Fields, Frame, HOST, ProcessId, Sample};

pub const HOLDS_GIL: &str = "holds the GIL";

pub fn read(path: &str, content: &[u8], facts: &mut Facts) -> Result<(), String> {
    let threads: Vec<Value> = serde_json::from_slice(content).map_err(|error| {
        format!("py-spy's JSON, which cannot be read: {error}; save each dump in a file of its own")
    })?;
    let number = |value: &Value| value.as_u64().and_then(|number| u32::try_from(number).ok());
    for thread in &threads {
        let (pid, tid) = (number(&thread["pid"]), number(&thread["os_thread_id"]));
        let frame = |frame: &Value| {
            let (name, file) = (frame["name"].as_str(), frame["filename"].as_str()?);
            Some(match number(&frame["line"]) {
                Some(line @ 1..) => Frame::at(name, file, line),
                _ => native(name?, file),
            })
        };
        let frames = thread["frames"].as_array().into_iter().flatten().take(MOST_FRAMES);
        let process = ProcessId { pid, ..speaker_of_file(path) };
        facts.identify(&process, &Fields::new());
        facts.samples.push(Sample {
            process,
            is_main: thread["thread_name"] == "MainThread" || (tid.is_some() && tid == pid),
            vendor: Some(HOST),
            state: (thread["owns_gil"] == true).then(|| HOLDS_GIL.to_owned()),
            frames: frames.filter_map(frame).collect(),
            count: 1,
            unit: Fields::new().with_known("thread", tid),
            evidence: Some(Evidence::file(path)),
            ..Sample::default()
        });
    }
    Ok(())
}

/// py-spy names a frame that has no symbol by its address.
pub fn native(name: &str, module: &str) -> Frame {
    let pc = name.starts_with("0x").then(|| wavetrap_logs::hex(name)).flatten();
    let function = pc.is_none().then(|| name.to_owned());
    Frame { function, pc, module: Some(module.to_owned()), ..Frame::default() }
}
