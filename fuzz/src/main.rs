//! Fuzzes the parser that `WAVETRAP_PARSER` names, in process. `scripts/fuzz` runs it.

#![no_main]

mod binaries;
mod protocols;
mod python_objects;
mod texts;

use std::path::Path;
use std::sync::OnceLock;

use wavetrap_testkit::damage::{Family, Originals};

/// Longer seeds are cut into pieces of this size, which run several times as fast.
const SEED: usize = 1500;
/// A larger file costs more to copy than to parse.
const LARGE: usize = 300 << 10;

/// Where a parser's inputs come from. Each names a family of `testkit`'s `damage`.
#[derive(Clone, Copy)]
enum Input {
    /// The fuzzer's bytes, starting from `fuzz/seeds` and pieces of the family's files.
    Bytes(&'static str),
    /// The fuzzer's bytes choose one of the family's files, and edit it.
    Edits(&'static str),
}

type Parse = fn(&[u8]);

const PARSERS: &[(&str, Input, Parse)] = &[
    ("logs", Input::Bytes("logs"), texts::log),
    ("sanitizers", Input::Bytes("sanitizers"), texts::log),
    ("documents", Input::Bytes("stacks"), texts::document),
    ("exports", Input::Bytes(""), texts::export),
    ("accounting", Input::Bytes(""), texts::accounting),
    ("rules", Input::Bytes(""), texts::rules),
    ("accepted", Input::Bytes(""), texts::accepted),
    ("symbols", Input::Bytes(""), texts::symbol),
    ("prompt", Input::Bytes(""), texts::prompt),
    ("python", Input::Bytes(""), python_objects::heap),
    ("protocols", Input::Bytes(""), protocols::any),
    ("archives", Input::Edits("archives"), binaries::archive),
    ("objects", Input::Edits("objects"), binaries::object),
    ("nvidia", Input::Edits("nvidia"), binaries::dump),
    ("amd", Input::Edits("amd"), binaries::dump),
    ("ascend", Input::Edits("ascend"), binaries::dump),
    ("cores", Input::Edits("cores"), binaries::dump),
    ("traces", Input::Edits("traces"), binaries::trace),
    ("mpi", Input::Bytes(""), binaries::mpi_record),
];

static CHOSEN: OnceLock<(Parse, Option<Originals>)> = OnceLock::new();

fn files(family: &str) -> Vec<Vec<u8>> {
    Family::named(family).map(|it| it.files().map(<[u8]>::to_vec).collect()).unwrap_or_default()
}

fn choose() {
    let name = std::env::var("WAVETRAP_PARSER").unwrap_or_default();
    let Some((_, input, parse)) = PARSERS.iter().find(|parser| parser.0 == name) else {
        PARSERS.iter().for_each(|parser| println!("{}", parser.0));
        std::process::exit(0);
    };
    let originals = match *input {
        Input::Edits(family) => {
            let mut files = files(family);
            files.retain(|file| family == "traces" || file.contains(&0));
            let smallest = files.iter().map(Vec::len).min().expect("set WAVETRAP_CORPUS");
            files.retain(|file| file.len() <= LARGE.max(2 * smallest) || family == "cores");
            Some(Originals::new(files))
        }
        Input::Bytes(family) => {
            std::env::var_os("WAVETRAP_SEEDS")
                .into_iter()
                .for_each(|it| write_seeds(family, it.as_ref()));
            None
        }
    };
    CHOSEN.get_or_init(|| (*parse, originals));
}

fn write_seeds(family: &str, folder: &Path) {
    for (number, file) in files(family).iter().enumerate() {
        let ends = [&file[..file.len().min(SEED)], &file[file.len().saturating_sub(SEED)..]];
        for (end, piece) in ends.into_iter().enumerate() {
            std::fs::write(folder.join(format!("{number}.{end}")), piece)
                .expect("a folder for seeds");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: choose(), |bytes: &[u8]| match CHOSEN.get() {
    Some((parse, Some(originals))) => parse(&originals.edited(bytes)),
    Some((parse, None)) => parse(bytes),
    None => {}
});
