//! Variables and expressions at the prompt, against gdb on real cores and cuda-gdb on a dump.

use std::path::Path;
use std::process::Command;

use wavetrap_testkit::{corpus, crashed, run, tempdir, tool};

use crate::debug::{assert_has, batch, said};

fn gdb(program: &str, start: &[&str], folder: &Path, commands: &[String]) -> Option<String> {
    let mut gdb = Command::new(tool(program)?);
    gdb.current_dir(folder).env_remove("DEBUGINFOD_URLS");
    gdb.args([
        "-nx",
        "-batch",
        "-iex",
        "set auto-load off",
        "-ex",
        "set print symbol off",
        "-ex",
        "set print static-members off",
    ]);
    let output = gdb.args(start).args(commands.iter().flat_map(|it| ["-ex", it])).output().unwrap();
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A value's numbers and words, without what the two spell differently.
fn essence(value: &str) -> Vec<String> {
    let mut value = value.replace("<optimized out>", "lost").replace("<optimised out>", "lost");
    value = value
        .replace("<synthetic pointer>", "lost")
        .replace("physics::Phase::", "")
        .replace("\\000", "");
    // gdb puts the type before a pointer, and the address before a reference.
    if let Some((_, rest)) =
        value.split_once(") ").filter(|_| value.starts_with('(') && value.contains(['*', '&']))
    {
        value = rest.to_owned();
    }
    if let Some((_, rest)) = value.split_once(": ").filter(|_| value.starts_with('@')) {
        value = rest.to_owned();
    }
    let words =
        value.split([' ', ',', '{', '}', '(', ')', '=', '"', '\'']).filter(|word| !word.is_empty());
    let number = |word: &str| {
        Some(format!("{:.6e}", word.strip_suffix('i').unwrap_or(word).parse::<f64>().ok()?))
    };
    words.map(|word| number(word).unwrap_or(word.to_owned())).collect()
}

/// Each variable of each frame.
fn listed(output: &str) -> Vec<(String, String, Vec<String>)> {
    let (mut frame, mut all) = (String::new(), Vec::new());
    for line in output.lines() {
        if line.starts_with('#') {
            frame = line.split(' ').next().unwrap().to_owned();
        } else if let Some((name, value)) = line.split_once(" = ")
            && name.chars().all(|it| it.is_alphanumeric() || it == '_')
        {
            all.push((frame.clone(), name.to_owned(), essence(value)));
        }
    }
    all.sort_by_key(|(frame, name, _)| (frame.clone(), name.clone()));
    // gdb lists an inlined variable a second time, as lost, if its copy is in another block.
    all.dedup_by(|later, first| {
        (&later.0, &later.1) == (&first.0, &first.1) && later.2 == ["lost"]
    });
    all
}

fn in_each_frame(frames: usize) -> Vec<String> {
    (0..frames)
        .flat_map(|frame| [format!("frame {frame}"), "info args".into(), "info locals".into()])
        .collect()
}

fn assert_same_values(folder: &Path, frame: usize, expressions: &[&str]) {
    let prints = expressions.iter().map(|expression| format!("print {expression}"));
    let commands: Vec<String> = [format!("frame {frame}")].into_iter().chain(prints).collect();
    let (ours, theirs) =
        (said(folder, &commands), gdb("gdb", &["a.out", "core"], folder, &commands).unwrap());
    for (expression, number) in expressions.iter().zip(1..) {
        let value = |output: &str, name: &str| {
            let value = output.lines().find_map(|line| line.strip_prefix(&format!("{name} = ")));
            essence(value.unwrap_or_else(|| panic!("no {expression} in {output}")))
        };
        assert_eq!(value(&ours, expression), value(&theirs, &format!("${number}")), "{expression}");
    }
}

#[test]
fn every_variable_of_a_c_program_is_gdbs() {
    let builds = [
        ("gcc", "-O0"),
        ("gcc", "-O2"),
        ("gcc", "-O2 -gdwarf-3"),
        ("clang-19", "-O0"),
        ("clang-19", "-O2"),
    ];
    for (compiler, options) in builds {
        let Some(folder) = crashed(compiler, options, "variables.c") else { return };
        let commands = in_each_frame(4);
        let theirs = listed(&gdb("gdb", &["a.out", "core"], folder.path(), &commands).unwrap());
        let ours = listed(&said(folder.path(), &commands));
        assert!(
            theirs.len() >= 22 && ours.len() == theirs.len(),
            "{compiler} {options}: {ours:?}\n{theirs:?}"
        );
        for (ours, theirs) in ours.iter().zip(&theirs) {
            // Of an array whose length is lost, gdb shows the address alone.
            let is_open = ours.2.last().is_some_and(|word| word == "unknown>");
            let gdb_fails = theirs.2[0] == "<error";
            // Clang names registers that a callee may have overwritten, and gdb reads them as they are.
            let is_cautious = (compiler, options) == ("clang-19", "-O2")
                && !["#0", "#1"].contains(&&*ours.0)
                && ours
                    .2
                    .iter()
                    .zip(&theirs.2)
                    .all(|(ours, theirs)| ours == theirs || ours == "lost");
            assert!(
                ours == theirs || is_open || gdb_fails || is_cautious,
                "{compiler} {options}: {ours:?}, but gdb has {theirs:?}"
            );
        }
    }
}

#[test]
fn c_expressions_are_gdbs() {
    let Some(folder) = crashed("gcc", "-O0", "variables.c") else { return };
    let expressions = [
        "*node->next",
        "node->next->halves[1]",
        "node->next->flags.middle * -2",
        "grid",
        "*grid@2",
        "grid[1][2] / 4",
        "&grid[1][1] - &grid[0][0]",
        "(unsigned char)grid[1][2] + 0",
        "sizeof(struct node)",
        "sizeof lengths",
        "((struct pair *)&node->pair)->second * 2",
        "lengths[i] << 3 | 1",
        "(-1 < 1UL << 40) + 2 * (count && !node->next->next)",
        "colour == BLUE ? 1.5 : 2",
        "(enum colour)5",
        "counter",
        "*(short *)grid@4",
        "node->name[1]",
        "~count % 7",
        "limit - 1",
        "field[1]",
        "(long)$rsp",
        "$sp",
        "(int)$rbx",
        "*(short (*)[3])grid",
    ];
    assert_same_values(folder.path(), 2, &expressions);
    assert_prints(folder.path(), "frame 2", &[("(short[3][2])grid", "{{1, 2}, {3, 4}, {5, -6}}")]);
    // In a caller, gdb 13 takes a part of a register from the innermost frame.
    assert_same_values(folder.path(), 0, &["$ebx", "$bh + $r12w", "$sil"]);
}

#[test]
fn members_references_and_bases_are_gdbs() {
    for options in ["-O0", "-O2"] {
        let Some(folder) = crashed("g++", options, "variables.cpp") else { return };
        let expressions = [
            "sizes",
            "this->phase",
            "other.mass",
            "steps + 1",
            "physics::gravity",
            "pull",
            "references",
            "other.references",
        ];
        assert_same_values(
            folder.path(),
            0,
            if options == "-O0" { &expressions } else { &expressions[3..5] },
        );
        if options == "-O0" {
            let output = said(folder.path(), &["up", "p numbers", "p numbers[2]", "p name"]);
            assert!(
                output.ends_with("numbers = {3, 1, 4}\nnumbers[2] = 4\nname = \"cumulus\"\n"),
                "{output}"
            );
        }
    }
}

#[test]
fn fortran_arrays_are_gdbs() {
    let Some(folder) = crashed("gfortran", "-O0 -fno-backtrace", "variables.f90") else { return };
    let expressions = [
        "row",
        "row(3)",
        "squares",
        "squares(-1)",
        "label",
        "p",
        "p%x(2)",
        "field",
        "field(2,1)",
        "STEPS",
        "unused",
    ];
    assert_same_values(folder.path(), 0, &expressions);
}

#[test]
fn every_variable_of_a_cuda_dump_is_cuda_gdbs() {
    let Some(dump) = corpus("nvidia/synthetic/debug-vars.nvcudmp") else { return };
    for lane in [0, 5, 31] {
        let target = format!("target cudacore {}", dump.display());
        let start = ["-ex", &target, "-ex", &format!("cuda lane {lane}")];
        let Some(theirs) = gdb("cuda-gdb", &start, Path::new("."), &in_each_frame(3)) else {
            return;
        };
        let ours =
            batch(&[&dump], &[vec![format!("focus lane={lane}")], in_each_frame(3)].concat()).1;
        assert_eq!(listed(&ours), listed(&theirs));
        assert_eq!(listed(&ours).len(), 11);
    }
}

fn assert_prints(folder: &Path, start: &str, expected: &[(&str, &str)]) {
    let prints = expected.iter().map(|(expression, _)| format!("print {expression}"));
    let output = said(folder, &[start.to_owned()].into_iter().chain(prints).collect::<Vec<_>>());
    for (expression, value) in expected {
        let line = format!("{expression} = {value}");
        assert!(output.lines().any(|it| it == line), "no `{line}` in:\n{output}");
    }
}

#[test]
fn names_casts_and_literals_mean_what_they_do_in_the_source() {
    let Some(folder) = crashed("g++", "-O0", "scopes.cpp") else { return };
    let expected = [
        ("limit", "2"),
        ("::limit", "1"),
        ("((solver::Both *)base)->first", "3"),
        ("((solver::Second *)this)->second", "4"),
        ("*owned + shared->second", "9"),
        ("numbers.size()", "2"),
        ("&numbers[2] - &numbers[0]", "2"),
        ("tenth == 0.1f", "true"),
        ("minus == 0xffffffff", "true"),
    ];
    assert_prints(folder.path(), "frame 0", &expected);
    let output = said(folder.path(), &["print numbers[2]", "up", "thread apply all bt 1", "frame"]);
    assert_has(
        &output,
        &["(doubtful: the index is outside the array's bounds)", "Thread 1 (thread"],
    );
    assert!(output.split_once("Thread 1").unwrap().1.contains("\n#1 "), "{output}");
}

#[test]
fn fortran_arrays_keep_their_bounds_and_order() {
    let Some(folder) = crashed("gfortran", "-O0 -fno-backtrace", "bounds.f90") else { return };
    let expected = [
        ("grid(1,:)", "{2, 4, 6}"),
        ("grid(:,0:)", "{{3, 4}, {5, 6}}"),
        ("grid(0,0) /= 3 .or. 1.eq.2", "false"),
        ("25d-1", "2.5"),
    ];
    assert_prints(folder.path(), "up", &expected);
    let output = said(folder.path(), &["up", "tensor grid", "tensor grid --shape 3,2"]);
    assert_has(&output, &["min 1 at (0, -1), max 6 at (1, 1)", "i32 [3, 2]", "max 6 at (3, 2)"]);
    let (_, output, errors) =
        batch(&[folder.path()], &["p backwards[1..2]", "tensor backwards", "up", "p grid(1)"]);
    assert_has(&output, &["backwards[1..2] = {4, 3}"]);
    assert_has(&errors, &["not in order", "with 2 dimensions, not 1"]);
}

#[test]
fn variables_of_libraries_are_found_in_each_thread() {
    let (Some(gcc), Some(_), folder) = (tool("gcc"), tool("gdb"), tempdir().unwrap()) else {
        return;
    };
    for options in [
        "-DLIBRARY -DNAME=early -shared -fPIC -o libearly.so",
        "-DLIBRARY -DNAME=late -shared -fPIC -o liblate.so",
        "-pthread ./libearly.so -ldl",
    ] {
        let source = crate::live::program("library.c");
        run(Command::new(&gcc).current_dir(&folder).arg("-g").arg(source).args(options.split(' ')));
    }
    gdb("gdb", &["a.out"], folder.path(), &["run".into(), "gcore core".into()]);
    let expected = [("early", "41"), ("late", "42"), ("copied", "104"), ("main::table[1][2]", "6")];
    assert_prints(folder.path(), "thread 1", &expected);
    assert_prints(folder.path(), "thread 2", &[("early", "50"), ("late", "<not allocated>")]);
    assert_has(&said(folder.path(), &["list add"]), &["int add(int amount) {"]);
}

#[test]
fn a_frame_is_where_gdb_has_it() {
    let Some(folder) = crashed("gcc", "-O0", "variables.c") else { return };
    let commands = ["up", "info frame", "info symbol $pc", "disassemble", "thread apply 1 bt 1"];
    let ours = said(folder.path(), &commands);
    let theirs =
        gdb("gdb", &["a.out", "core"], folder.path(), &commands.map(String::from)).unwrap();
    let after = |words| theirs.split_once(words).unwrap().1.split([':', '\n']).next().unwrap();
    let callee = ours.split_once(" in ").unwrap().1;
    let callee = callee.split_once("\n#0 ").map_or(callee, |it| it.1.split_once(" in ").unwrap().1);
    assert_has(
        &ours,
        &[
            &format!("frame at {} called by frame 2", after("frame at ")),
            &format!("where it returns to {}", after("saved rip = ")),
            &format!("<{}> =>", callee.split(' ').next().unwrap()),
            "Thread 1 (thread",
        ],
    );
}
