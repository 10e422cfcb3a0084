//! For each family of formats, the files to start from and the commands that read them.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Case;
use crate::{crashed, root, run, tempdir, tool};

pub const FAMILIES: [&str; 13] = [
    "logs",
    "archives",
    "sanitizers",
    "stacks",
    "nvidia",
    "amd",
    "ascend",
    "cores",
    "python",
    "objects",
    "cerebras",
    "stored",
    "prompt",
];

const EXPLAIN: &str = "explain . --full --html /dev/null --dot /dev/null --sarif /dev/null";
const LOOK: &str = "debug . --batch -ex bt~full -ex up -ex info~locals -ex info~args -ex info~memory -ex info~kernels \
                    -ex info~threads -ex info~registers~all -ex x/8xg~$sp -ex across~$pc -ex info~wave";
const ACL_JSON: &str = r#"{"dump": {"dump_scene": "aic_err_detail_dump", "dump_path": "."}}"#;
const LARGEST: u64 = 8 << 20;

/// Each line of the prompt's file is given to one of these, so that no change can make it a
/// command that starts a process or writes a file.
const HARMLESS: [&str; 9] = [
    "print ",
    "x ",
    "focus ",
    "tensor ",
    "across ",
    "list ",
    "whatis ",
    "decomposition ",
    "info units ",
];
const PROMPT_LINES: &str =
    "/x ((const long *)idx)[t - 1] * -2.5e3 + (t > 3 ? sizeof(int) << 2 : ~'a') % 7
/4dw -m shared -s 8 -c 2 -E 1 -f float16[] 0x0
rank=11 block=(2,0,0) thread=5,0,0 lane=0-7
-f bf16 --shape 4,8 $arg3
lanes /x $R18 + threadIdx.x + idx[t]
faults.cu:3,12
*(@shared unsigned int (*)[2])shared#0@2 == &table[1..3]
$d 100/4%5, 12%3
sm=3 kernel=gather all
";

/// A command line's words: `~` is a space within one, and `LINES` the prompt's damaged lines.
pub fn words(line: &str, damaged: &[u8]) -> Vec<String> {
    let word = |word: &str| match word {
        "LINES" => {
            let text = String::from_utf8_lossy(damaged).replace('\0', "");
            HARMLESS
                .iter()
                .cycle()
                .zip(text.lines().take(32))
                .map(|(start, rest)| format!("--ex={start}{rest}"))
                .collect()
        }
        _ => vec![word.replace('~', " ")],
    };
    line.split_whitespace().flat_map(word).collect()
}

fn below(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else {
        return path.is_file().then(|| path.to_owned()).into_iter().collect();
    };
    let mut paths: Vec<PathBuf> =
        entries.flatten().flat_map(|entry| below(&entry.path())).collect();
    paths.sort();
    paths
}

/// Under the repository, or after `corpus/` under the corpus.
fn place(name: &str) -> PathBuf {
    let corpus =
        PathBuf::from(std::env::var_os("WAVETRAP_CORPUS").unwrap_or("/nonexistent".into()));
    name.strip_prefix("corpus/").map_or_else(|| root().join(name), |name| corpus.join(name))
}

/// The files under a place whose names have one of the `parts`, unpacked.
fn files(at: &Path, parts: &[&str]) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: PathBuf| {
        let name = path
            .strip_prefix(at)
            .ok()
            .filter(|it| *it != "")
            .map_or(path.file_name()?.as_ref(), |it| it)
            .to_str()?;
        (parts.iter().any(|part| name.contains(part)) && path.metadata().ok()?.len() < LARGEST)
            .then_some(())?;
        let bytes = std::fs::read(&path).ok()?;
        Some(match name.strip_suffix(".zst") {
            Some(name) => (name.into(), zstd::decode_all(&bytes[..]).ok()?),
            None => (name.into(), bytes),
        })
    };
    below(at).into_iter().filter_map(read).collect()
}

fn case(files: Vec<(PathBuf, Vec<u8>)>, commands: &[&str]) -> Case {
    Case { files, commands: commands.iter().map(|line| (*line).to_owned()).collect() }
}

/// A case for each file, which is called `input` unless the name matters.
fn each(places: &[&str], parts: &[&str], commands: &[&str]) -> Vec<Case> {
    let all = places.iter().flat_map(|name| files(&place(name), parts));
    let named = |(name, bytes): (PathBuf, _)| {
        (if commands[0].contains("input") { "input".into() } else { name }, bytes)
    };
    all.map(|file| case(vec![named(file)], commands)).collect()
}

fn together(at: &str, parts: &[&str], commands: &[&str]) -> Case {
    case(files(&place(at), parts), commands)
}

/// A program and its core. The program is removed, so that only the copy beside the core is found.
fn host_core(compiler: &str, source: &str) -> Option<Case> {
    let folder = crashed(compiler, if compiler == "gcc" { "-O2" } else { "-O0" }, source)?;
    Some(case(files(folder.path(), &["a.out", "core"]), &[EXPLAIN, LOOK]))
}

/// What a tool writes into an empty folder. `~` is a space within a word, and `@` the repository.
fn written_by(program: &str, words: &str, commands: &[&str]) -> Option<Case> {
    let (program, folder) = (tool(program)?, tempdir().unwrap());
    let word = |word: &str| word.replace('~', " ").replace('@', &root().to_string_lossy());
    run(Command::new(program).current_dir(&folder).args(words.split_whitespace().map(word)));
    Some(case(files(folder.path(), &[""]), commands))
}

pub fn cases(family: &str) -> Vec<Case> {
    const AMD: &str = "crates/vendors/amd/fixtures";
    const VE: &str = "crates/vendors/nec/tests/fixtures";
    let (text, dump) = (
        &["explain input --html /dev/null --redact", "explain input --json"][..],
        &[EXPLAIN, LOOK][..],
    );
    match family {
        "logs" => {
            let places = [
                "crates/wavetrap/tests/logs",
                "examples/failed-job",
                "tests/verdicts",
                "corpus/logs",
                "corpus/ascend/logs",
                "corpus/ve/logs",
            ];
            let more = ["corpus/nvidia/transcripts", "corpus/amd/real-logs"];
            each(&[&places[..], &more].concat(), &[".log", ".plog", ".txt", ".out", "dmesg"], text)
        }
        "sanitizers" => each(
            &["crates/wavetrap/tests/sanitizers", "corpus/sanitizers"],
            &[".log", ".txt", ".out"],
            &["explain input --full --sarif /dev/null"],
        ),
        "stacks" => {
            let jobs = ["gloo-skip", "gloo-order-json", "nccl-lock_gil_1st"]
                .map(|it| format!("flight-recorder/{it}"));
            let stacks = [
                "ring-gdb",
                "ring-eu-stack-lines",
                "pyring-py-spy-native",
                "pyring-pystack-native",
            ]
            .map(|it| format!("stacks/{it}"));
            let folders = jobs
                .iter()
                .chain(&stacks)
                .map(|it| together(&format!("corpus/jobs/{it}"), &[""], &[EXPLAIN]));
            folders
                .chain(each(&["corpus/jobs/stat-dot", "corpus/jobs/stacks/public"], &[""], text))
                .collect()
        }
        "archives" => {
            let commands = ["explain input", "jobs input"];
            let tar =
                "-cf input -b 1 --format=pax -C @/examples/failed-job dmesg.node12 src/helpers.cuh";
            let zip =
                "-m zipfile -c input @/examples/failed-job/dmesg.node12 @/examples/failed-job/src";
            [("tar", tar), ("python3", zip)]
                .into_iter()
                .filter_map(|(tool, words)| written_by(tool, words, &commands))
                .collect()
        }
        // Only for the fuzzer: the metadata, a zero, and the start of a stream.
        "traces" => {
            let parts = files(&place("corpus/cerebras/synthetic-ctf"), &[""]).into_iter();
            let parts: Vec<Vec<u8>> =
                parts.map(|(_, bytes)| bytes[..bytes.len().min(16 << 10)].to_vec()).collect();
            vec![case(vec![("trace".into(), parts.join(&0))], &[])]
        }
        "nvidia" => each(&["crates/vendors/nvidia/tests/fixtures"], &[".nvcudmp"], dump),
        "amd" => {
            let dumps = [
                ("gfx90a-fault.core", "gfx90a.co"),
                ("gfx1201-fault.core", "gfx1201.co"),
                ("split.gpucore", "split.hostcore"),
            ];
            let dumps = dumps.iter().map(|(core, other)| together(AMD, &[core, other], dump));
            dumps.chain(each(&[AMD], &["snapshot", "gfx942-fault.agent"], dump)).collect()
        }
        "ascend" => each(
            &["corpus/ascend/constructed"],
            &["a2_aiv", "a5_"],
            &[EXPLAIN, &format!("{LOOK} -ex ascend~info~summary -ex ascend~thread~3")],
        ),
        "cores" => {
            let hosts =
                [("gcc", "variables.c"), ("g++", "variables.cpp"), ("gfortran", "variables.f90")];
            let hosts =
                hosts.into_iter().filter_map(|(compiler, source)| host_core(compiler, source));
            hosts.chain([together(VE, &["4100", "O2.elf"], dump)]).collect()
        }
        "python" => {
            let words = "-nx -batch -ex run -ex gcore~core \
                         --args /usr/bin/python3 -ISc import~os;(lambda:[os.abort()~for~_~in~'a'])()";
            written_by("gdb", words, &["explain core --full"]).into_iter().collect()
        }
        "objects" => {
            let places = [
                AMD,
                VE,
                "corpus/amd/made-objects",
                "corpus/nvidia/cubins",
                "corpus/ascend/kernels",
            ];
            let parts = [
                "gfx942.co",
                "hipfb",
                "kern-O2",
                "faults.sm_90",
                "sm_75.cubin",
                "hamming_small",
                "container_1",
            ];
            let commands = [
                "symbolize input --list",
                "symbolize input 0x40 0x100 0x1614 --json",
                "doctor input",
            ];
            let words = "-fatbin -lineinfo -Xfatbin=-compress-all -arch=sm_90 -o input \
                         @/crates/vendors/nvidia/tests/kernels/faults.cu";
            let fat_binary = written_by("nvcc", words, &commands);
            each(&places, &parts, &commands).into_iter().chain(fat_binary).collect()
        }
        "cerebras" => {
            let commands = [
                "symbol-info show",
                "map",
                "stops",
                "profile",
                "wavelet-trace --x 4 --y 1 trace",
                "instr-trace --x 4 --y 1 trace",
            ];
            let commands: Vec<String> =
                commands.iter().map(|it| format!("wse {it}")).chain([EXPLAIN.to_owned()]).collect();
            let commands: Vec<&str> = commands.iter().map(String::as_str).collect();
            let mut run = together(
                "corpus/cerebras/runs/residual-memcpy-9x4/out",
                &["out_0_0.elf", "generated", "json", "sim.log", "metadata"],
                &commands,
            );
            let streams = files(&place("corpus/cerebras/synthetic-ctf"), &["stream"]).into_iter();
            run.files.extend(
                streams.map(|(name, bytes)| (Path::new("simfab_traces").join(name), bytes)),
            );
            each(&["corpus/cerebras/logs"], &[""], text).into_iter().chain([run]).collect()
        }
        "stored" => {
            let accepted =
                "explain job.log --baseline baseline-v1.json --suppressions suppressions-v1.txt";
            let folders = ["crash", "exit", "hang"].map(|it| {
                together(&format!("crates/wavetrap/tests/run-v1/{it}"), &[""], &[EXPLAIN])
            });
            folders
                .into_iter()
                .chain([case(
                    vec![("acl.json".into(), ACL_JSON.into())],
                    &["doctor --acl-json acl.json"],
                )])
                .chain([together(
                    "crates/wavetrap/tests/sanitizers",
                    &["-v1", "job.log"],
                    &[accepted],
                )])
                .collect()
        }
        "prompt" => {
            let command = format!(
                "debug {} --batch -ex up LINES",
                root().join("examples/failed-job").display().to_string().replace(' ', "~")
            );
            vec![case(vec![("lines".into(), PROMPT_LINES.into())], &[&command])]
        }
        _ => Vec::new(),
    }
}
