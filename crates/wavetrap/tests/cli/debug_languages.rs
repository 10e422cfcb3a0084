//! Python's objects, C++'s containers and Fortran's descriptors at the prompt, in cores and live.

use std::path::Path;
use std::process::Command;

use wavetrap_debugger::Plain;
use wavetrap_debuginfo::CodeObject;
use wavetrap_testkit::{Cluster, TempDir, crashed, run, tempdir, tool};

use crate::dap::assert_locals;
use crate::debug::{assert_has, batch, said};
use crate::debug_live::{debugger, outcome};
use crate::live::program;

fn assert_lines(output: &str, expected: &[&str]) {
    for line in expected {
        assert!(output.lines().any(|it| it == *line), "no `{line}` in:\n{output}");
    }
}

/// Each line is an expression, ` = `, and what `print` must give for it.
fn assert_prints(folder: &Path, start: &str, expected: &[&str]) {
    let prints = expected.iter().map(|line| format!("print {}", line.split_once(" = ").unwrap().0));
    let commands: Vec<String> = [start.to_owned()].into_iter().chain(prints).collect();
    assert_lines(&said(&folder.join("core"), &commands), expected);
}

const CONTAINERS: [&str; 40] = [
    r#"files = {"in.h5", "a name that is too long for the buffer"}"#,
    r#"hosts = {[10] = "n1", [20] = "n2", [30] = "n3"}"#,
    r#"halos = {["east"] = {}, ["west"] = {1, 2}}"#,
    r#"limits = {["cfl"] = 0.5}"#,
    "seen = {77}",
    r"bytes = {7 '\007', 0 '\000'}",
    "local->depth = 2",
    "peers = {3, 5, 7}",
    "exact = {1.5}",
    "lanes = {{lane = 4}, {lane = 6}}",
    "chain = {1, 2, 3}",
    "pending = {12}",
    "corner = {8, 9}",
    r#"wide = L"wide""#,
    r#"piece = "h5""#,
    r#"reason = "late""#,
    "absent = std::nullopt",
    r#"choice = {[index 1] = "two"}"#,
    "triple = {1, 120 'x', 2.5}",
    "range = {first = 2, second = 4}",
    "hits = 11",
    "expired = <expired>",
    "looped = {1, 2, <damaged or not constructed: its links run in a circle>}",
    "smashed = <damaged or not constructed: its start, end and capacity disagree>",
    r#"hosts[20] = "n2""#,
    r#"halos["west"][1] = 2"#,
    r#"limits.at("cfl") * 4 = 2"#,
    "twice.count('a') = 2",
    "window[2000] = 1999",
    "window.back() - window.front() = 3000",
    "window.size() + chain.size() = 3004",
    r#"files[0] == "in.h5" = true"#,
    r#"found->second = "n2""#,
    "*place = 99",
    r#"limits["\x63f\154"] = 0.5"#,
    "place == place = true",
    "*shared + hits = 53",
    "solver->omega = 0.75",
    "plain->tag = 5",
    "ring->next == ring = true",
];

fn check_containers(folder: &Path) {
    assert_prints(folder, "frame", &CONTAINERS);
    let (_, output, errors) = batch(&[&folder.join("core")], &["info locals", "p hosts[5]"]);
    assert_has(
        &output,
        &["in main (argc=1", "-> (mesh::Jacobi<unsigned long>) {<mesh::Named>", "<a cycle>"],
    );
    assert_eq!(errors, "error: it has no key 5\n");
    let (_, _, errors) = batch(&[&folder.join("core")], &["p place[200]", "p *(found + 1)"]);
    assert_eq!(errors.matches("iterator can be moved").count(), 2, "{errors}");
}

/// The numbers and strings of a container, without gdb's heading and its labels.
fn elements(value: &str) -> Vec<String> {
    let inside = value.split_once('{').map_or(value, |it| it.1);
    let parts = inside
        .split([',', '{', '}'])
        .filter(|part| !part.contains("capacity") && !part.contains("std::"));
    let last = |part: &str| part.rsplit(" = ").next().unwrap().trim().to_owned();
    parts.map(last).filter(|part| !part.is_empty()).collect()
}

#[test]
fn containers_are_gdbs_in_a_core_and_can_be_indexed_in_a_job() {
    let Some(folder) = crashed("g++", "-std=c++17", "containers.cpp") else { return };
    check_containers(folder.path());
    assert_prints(folder.path(), "frame", &["nowhere = <end>"]);
    let names = "files flags hosts twice limits seen peers exact lanes chain window pending reason choice triple hits";
    let prints: Vec<String> = names.split(' ').map(|name| format!("print {name}")).collect();
    let mut gdb = Command::new("gdb");
    gdb.current_dir(&folder).args(["-nx", "-batch", "-ex", "frame function main", "a.out", "core"]);
    let theirs = run(gdb.args(prints.iter().flat_map(|it| ["-ex", it])));
    let ours =
        said(folder.path(), &prints).replace("false <repeats 67 times>", &["false"; 67].join(", "));
    for (name, number) in names.split(' ').zip(1..) {
        let value = |output: &str, start: String| {
            elements(output.lines().find_map(|line| line.strip_prefix(&start)).unwrap())
        };
        assert_eq!(
            value(&ours, format!("{name} = ")),
            value(&theirs, format!("${number} = ")),
            "{name}"
        );
    }
    check_noise(&folder.path().join("a.out"));
    let rows: [(&[&str], _); 3] = [
        (&["halos", "[\"west\"]", "[1]"], "2"),
        (&["plain", "omega"], "0.75"),
        (&["triple", "[2]"], "2.5"),
    ];
    assert_locals(folder.path(), "main", &rows);

    let Some(cluster) = Cluster::bare() else { return };
    let script = format!(
        "launch $a {} --non-mpi\n continue\n p hosts[20]\n p hosts[5]\n p hosts.size()\n p *plain\n info locals",
        folder.path().join("a.out").display()
    );
    let (_, output) = outcome(&mut debugger(&cluster, "", &script));
    assert_has(
        &output,
        &[
            r#"a{0}: "n2" a{0}: 3 a{0}: (mesh::Jacobi<unsigned long>) {"#,
            "it has no key 5",
            "a{0}: round = 0",
            "run in a circle",
        ],
    );
}

/// Memory in which every word is the address of some other.
fn check_noise(program: &Path) {
    let bytes = std::fs::read(program).unwrap();
    let code = CodeObject::new(wavetrap_binary::Elf::parse(bytes.into()).unwrap());
    let types = [
        "std::set<int, std::less<int>, std::allocator<int> >",
        "std::__cxx11::list<long, std::allocator<long> >",
        "std::deque<int, std::allocator<int> >",
        "mesh::Ring",
    ];
    let mut damaged = 0;
    for seed in 1..=8_u64 {
        let word = |index: u64| ((index * seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) * 8;
        let memory: Vec<u8> = (0..80).flat_map(|index| word(index).to_le_bytes()).collect();
        for name in types {
            let text = Plain(&memory).show(&code, name, 8).expect(name);
            assert!(text.len() < 10_000, "{text}");
            damaged += usize::from(text.contains("damaged"));
        }
    }
    assert!(damaged >= 16, "{damaged}");
}

#[test]
#[ignore = "compiles a long program eight times"]
fn containers_of_every_compiler_and_library() {
    let builds = [
        ("g++", "-O2"),
        ("g++", "-D_GLIBCXX_USE_CXX11_ABI=0 -no-pie"),
        ("g++", "-gsplit-dwarf -fdebug-types-section"),
        ("g++", "-gdwarf-4 -gsplit-dwarf -fdebug-types-section"),
        ("clang++-19", "-O0"),
        ("clang++-19", "-gdwarf-4 -fdebug-types-section"),
        ("clang++-19", "-stdlib=libc++"),
        ("clang++-19", "-stdlib=libc++ -O2 -gsplit-dwarf -fdebug-types-section"),
    ];
    for (compiler, options) in builds {
        let Some(folder) = crashed(compiler, &format!("-std=c++17 {options}"), "containers.cpp")
        else {
            return;
        };
        check_containers(folder.path());
        if options.contains("split") {
            pack(
                folder.path(),
                if compiler == "g++" && options.contains("-4") { "dwp" } else { "llvm-dwp-19" },
            );
            check_containers(folder.path());
        }
    }
}

/// Puts a `.dwp` file in the place of the `.dwo` files.
fn pack(folder: &Path, packer: &str) {
    run(Command::new(tool(packer).unwrap()).current_dir(folder).args([
        "-e",
        "a.out",
        "-o",
        "a.out.dwp",
    ]));
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|it| it.extension().is_some_and(|it| it == "dwo"))
        .for_each(|it| std::fs::remove_file(it).unwrap());
}

#[test]
fn split_files_and_type_units_describe_as_much_as_one_file() {
    let all = |options: &str| crashed("gcc", &format!("-O2 {options}"), "variables.c");
    let (Some(whole), Some(split)) =
        (all("-gdwarf-4"), all("-gdwarf-4 -gsplit-dwarf -fdebug-types-section"))
    else {
        return;
    };
    let frames = |folder: &TempDir| {
        let output =
            said(&folder.path().join("core"), &["bt full", "p BLUE", "p sizeof(struct node)"]);
        // The stack's addresses depend on the folder's name, which has one length.
        output
            .lines()
            .skip(4)
            .filter(|it| !it.contains(".tmp"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let expected = frames(&whole);
    assert!(
        expected.len() > 20 && expected.iter().any(|it| it.contains("[inlined]")),
        "{expected:?}"
    );
    assert_eq!(frames(&split), expected);
    pack(split.path(), "dwp");
    assert_eq!(frames(&split), expected);
    std::fs::remove_file(split.path().join("a.out.dwp")).unwrap();
    assert_has(
        &said(&split.path().join("core"), &["info locals"]),
        &["variables.dwo, which describes", "is missing"],
    );
}

#[test]
#[ignore = "compiles Kokkos's headers"]
fn kokkos_views_show_their_extents_and_data() {
    let options = "-I/usr/include/trilinos -Wl,--no-as-needed -ltrilinos_kokkoscore";
    for compiler in ["g++", "clang++-19"] {
        let Some(folder) = crashed(compiler, options, "views.cpp") else { return };
        let expected = [
            r#"rows = View "rows" of extents (2, 3) = {{0, 1, 2}, {10, 11, 12}}"#,
            r#"columns = View "columns" of extents (2, 3) = {{0, 1, 2}, {10, 11, 12}}"#,
            r#"single = View "single" of extents () = 7"#,
            "unset = View of extents (0) = {}",
            r#"column = View "rows" of extents (2) = {1, 11}"#,
            r#"block = View "rows" of extents (2, 2) = {{1, 2}, {11, 12}}"#,
            r#"top = View "columns" of extents (1, 3) = {{0, 1, 2}}"#,
            r#"slab = View "cube" of extents (2, 4) = {{4, 5, 6, 7}, {12, 13, 14, 15}}"#,
            "columns(1, 2) + cube.extent(2) = 16",
        ];
        // Clang does not describe the record that has the label.
        let unlabelled = |line: &str| {
            line.split(' ')
                .filter(|it| compiler == "g++" || !it.starts_with('"'))
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_prints(
            folder.path(),
            "frame",
            &expected.map(unlabelled).each_ref().map(String::as_str),
        );
    }
}

#[test]
fn fortran_has_its_strings_bounds_and_intrinsics() {
    let Some(folder) = crashed("gfortran", "-O0", "deferred.f90") else { return };
    let patches = r#"{{label = "north", ghosts = {5, 6}}, {label = <not allocated>, ghosts = <not allocated>}}"#;
    let expected = [
        r#"case_name = "estuary""#,
        r#"trim(given) = "tide""#,
        "unnamed = <not allocated>",
        &format!("patches = {patches}"),
        "level + len(case_name) + len(own) = 21",
        "*level = 8",
        r#"*case_name = "estuary""#,
        "case_name == 'estuary' = true",
        "size(depth) * size(depth, dim=2) = 12",
        "lbound(depth) = {-1, 1}",
        "ubound(depth, 1) = 1",
        "maxval(depth) - minval(depth(:,1)) + sum(depth(0,:)) = 17",
        "allocated(depth) .and. .not. allocated(patches(2)%ghosts) = true",
    ];
    assert_prints(folder.path(), "frame", &expected);
    let output = said(&folder.path().join("core"), &["whatis depth", "up", "info locals"]);
    assert_has(&output, &["type = real(kind=8) (-1:1,2)", r#"call report(own) own = "tide ""#]);

    let Some(cluster) = Cluster::bare() else { return };
    let script = format!(
        "launch $a {} --non-mpi\n continue\n p case_name\n p patches\n p patches(1)\n p maxval(depth)\n p depth",
        folder.path().join("a.out").display()
    );
    let (_, output) = outcome(&mut debugger(&cluster, "", &script));
    assert_has(
        &output,
        &[
            &format!(r#"a{{0}}: "estuary" a{{0}}: {patches} a{{0}}: {{label = "north""#),
            "a{0}: 9 a{0}: ((4, 9, 2) (7, 1, 3))",
        ],
    );
}

#[test]
fn a_core_opens_at_the_crash_and_not_in_its_handler() {
    let Some(folder) = crashed("gcc", "-O0", "passing_on.c") else { return };
    assert_lines(&said(&folder.path().join("core"), &["print cells"]), &["cells = 5"]);
}

/// Returns the folder of its core.
fn check_python(python: &Path) -> TempDir {
    let folder = tempdir().unwrap();
    let executable = run(Command::new(python).args(["-c", "import sys; print(sys.executable)"]));
    let commands = [
        "-nx",
        "-batch",
        "-readnever",
        "-ex",
        "run",
        "-ex",
        "gcore core",
        "--args",
        executable.trim(),
    ];
    std::fs::copy(program("values.py"), folder.path().join("values.py")).unwrap();
    run(Command::new("gdb").current_dir(&folder).args(commands).arg("values.py"));
    let own = std::fs::read_to_string(folder.path().join("expected")).unwrap();
    let expected = [
        "nested[3, 'x'] = []",
        "options.layers[-1] * span.last = 16",
        "slotted = Slotted(kept=4)",
        "slotted.shared + RANK = 9",
        "(len(many), many[-2:], recent[70]) = (1000, [998, 999], 170)",
        "ordered = OrderedDict({'b': 2, 'a': 1})",
        "expected = <_io.TextIOWrapper name='expected'>",
        "-step // 7 == -15 = True",
    ];
    assert_prints(folder.path(), "up", &expected);
    let commands = [
        "info args",
        "p step",
        "up",
        "info locals",
        "p later",
        "p slotted.derived",
        "p idle(1)",
        "p doubled[0]",
        "frame 0",
        "p step",
    ];
    let (_, output, errors) = batch(&[&folder.path().join("core")], &commands);
    assert_lines(&output, &own.lines().collect::<Vec<_>>());
    assert_has(&output, &["os.abort() wait = False rest = (<function fit.<locals>.<lambda>>,) #"]);
    assert!(
        own.lines().count() == 12
            && (errors.matches("` has one").count() == 2 || output.contains("(doubtful")),
        "{output}{errors}"
    );
    assert_has(
        &errors,
        &[
            "no variable `step` in this frame",
            "`later` has no value yet",
            "`derived` is not stored",
            "has its own __getitem__",
            "no Python code is run: only",
        ],
    );
    folder
}

const ARRAYS: [&str; 3] = [
    "turned = ndarray(shape=(3, 2), dtype=float32, data=[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]])",
    "grid[1, -1] + scalar = 2.0",
    "grid.shape = (2, 3)",
];

#[test]
fn python_values_are_what_repr_gives() {
    let Some(python) = tool("python-numpy").filter(|_| tool("gdb").is_some()) else { return };
    let folder = check_python(&python);
    assert_prints(folder.path(), "up", &ARRAYS);
    assert_locals(
        folder.path(),
        "fit",
        &[(&["options", "layers", "[0]"], "8"), (&["step"], "100")],
    );
    assert_has(&said(&folder.path().join("core"), &["up", "tensor grid"]), &["max 5 at [1, 2]"]);
}

#[test]
#[ignore = "needs nine interpreters and PyTorch"]
fn python_values_in_every_release_and_tensors() {
    for version in ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"] {
        tool(&format!("cpython-{version}")).iter().for_each(|python| drop(check_python(python)));
    }
    // Debian's is stripped.
    check_python(Path::new("/usr/bin/python3"));
    let Some(python) = tool("python-torch") else { return };
    let tensors = [
        "batch = Tensor(shape=(2, 2), dtype=int64, device=cpu, data=[[4, 6], [8, 10]])",
        "loss = Tensor(shape=(), dtype=bfloat16, device=cpu, data=nan)",
        "ghost = Tensor(shape=(8, 2048), dtype=float32, device=meta)",
        "sparse = Tensor(shape=(2, 2), dtype=float32, device=cpu)",
        "ragged = <this kind of tensor cannot be read>",
        "deep.shape = (1, 1, 1, 1, 1, 2)",
        "model.weight.shape = (2, 3)",
    ];
    assert_prints(check_python(&python).path(), "up", &[&ARRAYS[..], &tensors].concat());
}

#[test]
fn live_python_ranks_show_who_is_at_another_step_in_each_thread() {
    let Some(cluster) = Cluster::bare().filter(|_| tool("gdb").is_some()) else { return };
    let start = |rank| {
        cluster.launch(&format!(
            "env RANK={rank} /usr/bin/python3 {} wait",
            program("values.py").display()
        ))
    };
    let ranks = [0, 1, 2].map(start);
    let pids = ranks.each_ref().map(|rank| rank.ready(1)[0].to_string()).join(" ");
    let script = "across captured\n across step\n bt\n up\n p $a{2}::step - $a{0}::step\n p path\n assign step = 1
        p $a{1..2:2}::shard\n bt $a{*:*} 2\n p $a{*:*}::1\n thread apply all bt 1\n defset $idle $a{0:2}\n focus $idle\n info locals\n focus $all\n p step\n frame 0\n p step\n p path
        shell -r $a{1} grep -z ^RANK= /proc/$WAVETRAP_PID/environ | tr -d '\\0'\n kill $a{0} USR1\n kill $a STOP\n kill $a 15";
    let (_, output) = outcome(&mut debugger(&cluster, "", &format!("attach $a {pids}\n{script}")));
    assert_has(
        &output,
        &[
            "ranks 0-2 6 ranks 0-1 100 rank 2 99 <- outlier",
            "fit at",
            "a{2}: -1 a{0..2}: '/data/part-7.tar' a{1:2}: 1 a{2:2}: 2 a{0..2:1}: #0",
            "a{0..2:2}: #1 idle at",
            "a{0..2:1..2}: 1 a{0..2:1..2}: #0",
            "$idle: a{0:2} [Focus on a{0:2}] a{0:2}: shard = 0 [Focus on a{0..2}] a{0..1}: 100 a{2}: 99 a{0..2}: #0",
            "a{1}: RANK=1",
            "a{0..2}: no variable `step` in this frame; `frame 2` has one error: a{0..2}: no variable `path`",
            "a{0}: sent SIGUSR1 a{0}: ended by SIGUSR1 a{1..2}: sent SIGTERM a{1..2}: ended by SIGTERM",
            "`assign` does not work in a Python frame",
            "ranks are stopped with `halt`",
        ],
    );
}

#[test]
fn a_script_ends_at_its_first_error_and_cannot_run_itself() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("again");
    std::fs::write(&path, format!("shell echo once\nsource {}\nshell echo never", path.display()))
        .unwrap();
    let commands = [
        &format!("source {}", path.display()),
        "shell echo out; exit 3",
        "source /dev/zero",
        "shell -r true",
    ];
    let (status, output, errors) = batch(&[], &commands);
    assert_eq!((status, &*output), (2, "once\nout\n"));
    assert_has(
        &errors,
        &[
            "again:2: ",
            "is already being run",
            "exit status: 3",
            "not a file of commands",
            "there is none",
        ],
    );
}
