//! The prompt on dumps and cores.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use wavetrap_testkit::{corpus, crashed, eventually, root, run, tempdir, tool};

use crate::live::WAVETRAP;
use crate::support::wavetrap;

/// The status, stdout and stderr of a batch.
pub fn batch(paths: &[&Path], commands: &[impl AsRef<str>]) -> (i32, String, String) {
    let mut command = wavetrap();
    command.args(["debug", "--batch"]).args(paths);
    let output =
        command.args(commands.iter().flat_map(|it| ["-ex", it.as_ref()])).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// What a batch prints, which must succeed.
pub fn said(path: &Path, commands: &[impl AsRef<str>]) -> String {
    let (status, output, errors) = batch(&[path], commands);
    assert_eq!((status, &*errors), (0, ""), "{output}");
    output
}

/// Compares with runs of spaces as one.
#[track_caller]
pub fn assert_has(output: &str, expected: &[&str]) {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in expected {
        assert!(squeezed(output).contains(&squeezed(part)), "no `{part}` in:\n{output}");
    }
}

fn example() -> std::path::PathBuf {
    root().join("examples/failed-job")
}

#[test]
fn a_jobs_folder_opens_on_the_fault_with_its_rank_and_source() {
    let output = said(
        &example(),
        &[
            "bt",
            "up 2",
            "list",
            "info args",
            "info dumps",
            "info kernels",
            "p blockIdx.x * blockDim.x + threadIdx.x",
        ],
    );
    assert_has(
        &output,
        &[
            "[Focus on rank 11,",
            "in load_at (p=0x7ffe00000000, i=268435456) at helpers.cuh:3 [inlined]",
            "=> 10 out[t] = gather_one",
            "n = 128",
            "threadIdx.x = 69",
            "* 1 11 node12 4242 nvidia",
        ],
    );
}

#[test]
fn a_mistake_is_one_line_with_the_nearest_spelling_and_the_batch_goes_on() {
    let mistakes = [
        ("bakctrace", "did you mean `backtrace`?"),
        ("info regsiters", "did you mean `info registers`?"),
        ("p threadIdz", "did you mean `threadIdx`?"),
        ("p threadIdx.w", "no member `w`"),
        ("p $R1000", "no register `R1000`"),
        ("x/4xw 16", "at 0x10 is not in the dump"),
        ("x -m sharde 0", "did you mean `shared`?"),
        ("x -f bf61 0", "did you mean `bf16`?"),
        ("x -s 0 0", "-s takes from 1"),
        ("focus rank=38", "no thread has rank=38"),
        ("focus wrap=1", "did you mean `warp`?"),
        ("frame 99", "the outermost is 2"),
        ("p 1/0", "division by zero"),
        ("p (1", "`)` is missing"),
        ("tensor -f f32 --shape 99999999999,99999999999 0", "too many"),
        (&format!("p {}1", "(".repeat(5000)), "nested more than"),
    ];
    let commands: Vec<&str> =
        mistakes.iter().map(|(command, _)| *command).chain(["p 6*7"]).collect();
    let (status, output, errors) = batch(&[&example()], &commands);
    assert_eq!((status, errors.lines().count()), (2, mistakes.len()), "{errors}");
    for (error, (_, expected)) in errors.lines().zip(mistakes) {
        assert_has(error, &[expected]);
    }
    assert!(output.ends_with("6*7 = 42\n"), "{output}");
}

#[test]
fn scripts_and_commands_run_in_the_order_given_until_quit() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("script"), "\u{feff}# a comment\r\np 2\r\n\r\np 3\r\n")
        .unwrap();
    let mut command = wavetrap();
    command.current_dir(&folder).arg("debug").arg(example());
    let output =
        run(command.args(["-ex", "p 1", "-x", "script", "-ex", "p 4", "-ex", "q", "-ex", "p 5"]));
    assert!(output.ends_with("1 = 1\n2 = 2\n3 = 3\n4 = 4\n"), "{output}");
}

#[test]
fn msdebugs_procedure_works_command_for_command() {
    let (Some(core), Some(kernel)) = (
        corpus("ascend/constructed/a2_aiv_mte.core"),
        corpus("ascend/kernels/aiv_hamming_profiled.o"),
    ) else {
        return;
    };
    let commands = [
        "ascend info summary",
        "bt",
        "ascend aiv 12",
        "register read $PC GPR3",
        "re r -a",
        "x -m UB -f float16[] 0x0 -s 8 -c 2",
        "memory read -m GM -f float16[] 0x12c0c001b000 -s 4 -c 1 -E 8",
        "ascend aiv 8",
        "var",
        "p paramIdx",
        "disassemble",
        "tensor --region 2 -f f16",
        "q",
    ];
    let (status, output, errors) = batch(&[Path::new("--core"), &core, &kernel], &commands);
    assert_eq!(status, 0, "{errors}");
    assert_has(
        &output,
        &[
            "CoreId CoreType PC DeviceId ChipType DumpId 8 AIV 0x12c0412004c8 0 A2/A3 33 * 9 AIV 0x12c041201a14 0 A2/A3 34",
            "Id DataType MemType Addr Size CoreId CoreType Dim",
            "INPUT_TENSOR GM 0x12c0c0012000 32768 NA NA [8, 2048]",
            "STACK GM/DCACHE 0xff000108000(invalid) 32768 8 AIV NA",
            "only frame 0 can be trusted",
            "stop reason = MTE_ERROR",
            "at hamming_dist_top_k_custom.cpp:567:9 [inlined]",
            "[Switching to focus on CoreId 12, Type aiv]",
            "PC = 0x12c041201a14 GPR3 = 0xc03",
            "REPORTED_PC = 0x12c041201a74",
            "0x00000000: {12 13 14 15} 0x00000008: {16 17 18 19}",
            "0x12c0c001b010: {2 2}",
            "[Switching to focus on CoreId 8, Type aiv]",
            "paramIdx = 1",
            "no public disassembler",
            "f16 [8, 2048] at GM 0x12c0c001b000: 16,384 elements min 2",
        ],
    );
    let (status, output, errors) =
        batch(&[&core], &["x -m GM 0xff000110000", "x -m STACK 0x210000"]);
    assert_eq!((status, errors.matches("marked invalid").count()), (2, 2), "{errors}");
    assert!(!output.contains("0x00000000"), "{output}");
}

/// Each wave's first line, then its registers and rows of local memory by name.
fn waves(text: &str) -> BTreeMap<String, BTreeMap<String, String>> {
    let mut waves = BTreeMap::new();
    for wave in format!("\n{text}").split("\nwave_").skip(1) {
        let (header, body) = wave.split_once('\n').unwrap();
        let (registers, code) = body.split_once("Disassembly").unwrap();
        let mut values = BTreeMap::<String, String>::new();
        let mut name = String::new();
        // The agent lets a long name touch the value before it.
        let registers = registers
            .split("Global memory")
            .next()
            .unwrap()
            .replace("excp_flag", " excp_flag")
            .replace("registers:", "")
            .replace("content:", "")
            .replace("bytes):", "");
        for word in registers.split_whitespace() {
            match word.strip_suffix(':') {
                Some(next) => name = next.to_owned(),
                None if word.len() >= 8 => *values.entry(name.clone()).or_default() += word,
                None => {}
            }
        }
        let current = code.lines().find(|line| line.starts_with(" => ")).unwrap();
        values.insert("=>".into(), current.split_whitespace().take(4).collect());
        // The older agents that these logs are from print no `kernargs`.
        let header = wavetrap_logs::pattern!(r", kernargs=\w+").replace(header, "");
        waves.insert(header.into_owned(), values);
    }
    waves
}

#[test]
fn info_wave_has_the_debug_agents_values() {
    let (Some(folder), Some(_)) = (corpus("amd/made-cores"), tool("llvm-mc-19")) else { return };
    for name in ["gfx942-fault", "gfx942-assert", "gfx90a-assert-nottmp", "gfx1201-fault"] {
        let theirs =
            waves(&std::fs::read_to_string(folder.join(format!("{name}.agent.log"))).unwrap());
        let commands: Vec<String> = (1..=theirs.len())
            .flat_map(|wave| [format!("focus wave={wave}"), "info wave".into()])
            .collect();
        let ours = waves(&said(&folder.join(format!("{name}.core")), &commands));
        assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>());
        for (header, values) in &theirs {
            assert!(values.len() > 50, "{values:?}");
            for (register, value) in values {
                assert_eq!(
                    ours[header].get(register),
                    Some(value),
                    "{register} of {name}, wave {header}"
                );
            }
        }
    }
}

#[test]
fn the_lane_with_the_bad_index_is_focused_and_marked() {
    let (Some(dump), Some(_)) = (corpus("nvidia/synthetic/debug-vars.nvcudmp"), tool("nvdisasm"))
    else {
        return;
    };
    let output = said(
        &dump,
        &[
            "across i",
            "x/4dw shared#0",
            "disassemble",
            "up",
            "focus thread=7",
            "p t",
            "focus fault",
            "p i",
        ],
    );
    assert_has(
        &output,
        &[
            "lanes 0-4,6-31 64 to 95, +1 for each lane lane 5 268435456 <- outlier",
            "11 22 33 44",
            "=> 0x7fff00a00e10 <+1808>: LD.E R18, desc[UR4][R18.64]",
            "t = 71",
            "i = 268435456",
        ],
    );
}

#[test]
fn without_a_disassembler_there_are_raw_words_and_the_reason() {
    let Some(folder) = corpus("ve/made") else { return };
    let paths = [folder.join("core.4100.ve"), folder.join("kern-O2.elf")];
    let disassemble = |path: &str| {
        run(wavetrap()
            .env("PATH", path)
            .args(["debug", "--batch", "-ex", "disassemble"])
            .args(&paths))
    };
    assert_has(
        &disassemble(""),
        &["raw words: llvm-mc is not installed", "=> 0x600000000060 <+32>: .long 0x"],
    );
    if tool("llvm-mc-19").is_some() {
        assert_has(
            &disassemble("/usr/bin"),
            &["3 return g->v[i]; => 0x600000000060 <+32>: ld %s3, (, %s2)"],
        );
    }
}

#[test]
fn tensors_are_summarised_and_numpy_reads_them() {
    let (Some(folder), Some(python)) = (crashed("gcc", "-O0", "variables.c"), tool("python-numpy"))
    else {
        return;
    };
    let save = |name: &str, tensor: &str| {
        format!("save tensor {} {tensor}", folder.path().join(name).display())
    };
    let commands = [
        "tensor field".into(),
        "x -f bf16 -c 4 brains".into(),
        "x/2i $pc".into(),
        save("a.npy", "field"),
        save("b.npy", "-f bf16 --shape 2,2 brains"),
    ];
    assert_has(
        &said(folder.path(), &commands),
        &[
            "f32 [4, 8]",
            "min -4.5 at [0, 0], max 26.5 at [3, 7]",
            "1 NaN, the first at [2, 5]; 1 infinite, the first at [3, 0]",
            ": 1 -2 3.14 inf",
            ": mov dword [",
        ],
    );
    let script = "from numpy import load; a, b = load('a.npy'), load('b.npy'); print(a.shape, a[1, 2], b.dtype, b.tolist())";
    assert_eq!(
        run(Command::new(python).current_dir(&folder).args(["-c", script])),
        "(4, 8) 5.5 float32 [[1.0, -2.0], [3.140625, inf]]\n"
    );

    let before = std::fs::read(folder.path().join("core")).unwrap();
    assert_has(&batch(&[folder.path()], &[save("core", "field")]).2, &["exists"]);
    assert!(std::fs::read(folder.path().join("core")).unwrap() == before);
}

#[test]
fn saved_code_objects_can_be_symbolised() {
    let folder = tempdir().unwrap();
    said(&example(), &[format!("save code {}", folder.path().display())]);
    let output = run(wavetrap()
        .arg("symbolize")
        .arg(folder.path().join("module0.cubin"))
        .arg("gather+0x710"));
    assert_has(&output, &["helpers.cuh:3"]);
}

/// A real terminal, in a tmux server of its own.
pub struct Terminal(wavetrap_testkit::TempDir);

impl Terminal {
    pub fn running(shell_line: &str) -> Option<Self> {
        let terminal = tool("tmux").map(|_| Self(tempdir().unwrap()))?;
        let line = format!(
            "XDG_STATE_HOME={} sh -c '{shell_line}; echo status $?; cat'",
            terminal.0.path().display()
        );
        terminal.tmux(&["-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "60", &line]);
        Some(terminal)
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        run(Command::new("tmux").arg("-S").arg(self.0.path().join("socket")).args(arguments))
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Waits until the screen ends in `text`.
    pub fn expect(&self, text: &str) {
        self.wait_for(text, |screen| screen.trim_end().ends_with(text));
    }

    pub fn shows(&self, text: &str) {
        self.wait_for(text, |screen| screen.contains(text));
    }

    fn wait_for(&self, text: &str, is_there: impl Fn(&str) -> bool) {
        eventually(|| {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if is_there(&screen) { Ok(()) } else { Err(format!("no `{text}` in:\n{screen}")) }
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        Command::new("tmux")
            .arg("-S")
            .arg(self.0.path().join("socket"))
            .arg("kill-server")
            .output()
            .ok();
    }
}

#[test]
fn a_terminal_has_completion_history_and_an_interrupt_that_spares_the_prompt() {
    let Some(folder) = crashed("gcc", "-O0 -DHOARD", "variables.c") else { return };
    let [first, second] =
        [example(), folder.path().into()].map(|it| format!("{WAVETRAP} debug {}", it.display()));
    let Some(terminal) = Terminal::running(&format!("trap : INT; {first}; {second}")) else {
        return;
    };
    terminal.expect("(wavetrap)");
    terminal.press(&["info ker", "Tab"]);
    terminal.expect("(wavetrap) info kernels");
    terminal.press(&["C-c"]);
    terminal.expect("\n(wavetrap)");
    terminal.press(&["p blockD", "Tab", ".y", "Enter"]);
    terminal.expect("blockDim.y = 1\n(wavetrap)");
    terminal.press(&["q", "Enter"]);
    terminal.expect("/* crash */\n(wavetrap)");
    // The history is the first run's.
    terminal.press(&["Up", "Up"]);
    terminal.expect("(wavetrap) p blockDim.y");
    terminal.press(&["C-u", "up 1", "Enter"]);
    terminal.shows("#1 ");
    terminal.expect("\n(wavetrap)");
    terminal.press(&["Enter"]);
    terminal.shows("#2 ");
    terminal.expect("\n(wavetrap)");
    terminal.press(&["x/99999999ub hoard", "Enter"]);
    terminal.expect("0  0  0");
    terminal.press(&["C-c"]);
    terminal.expect("error: interrupted\n(wavetrap)");
    terminal.press(&["C-d"]);
    terminal.expect("status 0");
}

#[test]
fn a_run_that_saved_only_stacks_opens_on_the_guilty_rank() {
    let folder = |name| root().join("crates/wavetrap/tests/run-v1").join(name);
    let crash = said(&folder("crash"), &["bt", "info threads"]);
    assert_has(
        &crash,
        &["[Focus on rank 2, thread 127]", "SIGSEGV", "#1 main at failing.c:21", "thread 130"],
    );
    let commands =
        ["bt", "focus rank=1", "bt", "info units", "print rank", "x 0", "info registers"];
    let (status, hang, errors) = batch(&[&folder("hang")], &commands);
    assert_has(
        &hang,
        &["rank 2, thread 248]", "#3 fail at failing.c:12", "rank 1, thread 239]", "MPI_Barrier"],
    );
    assert!(!hang.contains(" 0x0 "), "{hang}");
    assert_eq!((status, errors.matches("only this process's stacks were saved").count()), (2, 3));
}

#[test]
fn a_block_without_its_end_fails_the_batch() {
    let (status, _, errors) = batch(&[], &["decomposition $d", "dimension 12"]);
    assert!(status == 2 && errors.contains("has no `end`"), "{errors}");
}
