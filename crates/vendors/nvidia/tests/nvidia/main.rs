//! Dumps and cubins, against known answers and NVIDIA's own tools.

mod builder;
mod constructed;
mod cubins;
mod cuda_gdb;
mod dumps;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::{Frame, Target};
use wavetrap_nvidia::Nvidia;
use wavetrap_testkit::{run, tempdir, tool};
use wavetrap_vendor::{Context, DeviceCode, InputFile, Vendor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn fixture_dump(name: &str) -> Vec<u8> {
    Bytes::open(&fixture(&format!("{name}.nvcudmp.zst"))).unwrap().to_vec()
}

fn try_open(
    dump: impl Into<Bytes>,
    context: &Context,
) -> Result<Box<dyn wavetrap_vendor::Inspect>, String> {
    let elf = Elf::parse(dump.into()).map_err(|error| error.to_string())?;
    let mut opened = Nvidia.open_dumps(&[("core_1790_node12_4242.nvcudmp".into(), elf)], context);
    opened.pop().ok_or("not a CUDA dump")?.target
}

fn open(dump: impl Into<Bytes>) -> Box<dyn Target> {
    try_open(dump, &Context::default()).unwrap()
}

fn input(bytes: impl Into<Bytes>) -> InputFile {
    InputFile { path: "kernels.cubin".into(), bytes: bytes.into() }
}

fn code_objects(bytes: impl Into<Bytes>) -> Vec<Box<dyn DeviceCode>> {
    Nvidia.code_objects(&input(bytes)).into_iter().map(Result::unwrap).collect()
}

fn frames_at(code: &dyn DeviceCode, symbol: &str, offset: u64) -> Vec<Frame> {
    let functions = code.functions();
    code.frames(functions.iter().find(|it| it.symbol == symbol).expect(symbol).address + offset)
}

/// What nvcc writes, given these words. Sources are named as in `tests/kernels`.
fn nvcc(words: &str) -> Option<Vec<u8>> {
    let folder = tempdir().unwrap();
    let output = folder.path().join("output");
    let mut command = Command::new(tool("nvcc")?);
    run(command.current_dir(fixture("../kernels")).args(words.split(' ')).arg("-o").arg(&output));
    Some(std::fs::read(output).unwrap())
}

fn chain(frames: &[Frame]) -> String {
    frames.iter().map(Frame::to_string).collect::<Vec<_>>().join(" < ")
}

/// The number of threads with each stack and state.
fn groups(target: &dyn Target) -> Vec<(u64, String)> {
    let mut groups = BTreeMap::new();
    target.each_stack(&mut |stack| {
        let key = (stack.pcs.to_vec(), stack.state.map(str::to_owned));
        groups.entry(key).or_insert((0, stack.thread)).0 += stack.count;
    });
    let group = |((_, state), (count, thread)): ((_, Option<String>), _)| {
        let state = state.map(|state| format!(", {state}")).unwrap_or_default();
        (count, format!("{}{state}", target.frames(thread)[0]))
    };
    groups.into_iter().map(group).collect()
}
