//! The prompt on live jobs, with real gdb.

use std::process::{Command, Stdio};

use serde_json::Value;
use wavetrap_testkit::{Cluster, eventually, root, run, tool};

use crate::debug::{Terminal, assert_has};
use crate::live::{NAPPING, WAVETRAP, build, marked, program, stacks, with_subject};

const OVERSUBSCRIBED: &str = "--launcher-args=--oversubscribe --env=LD_PRELOAD=./nap.so --env=OMPI_MCA_mpi_yield_when_idle=1";

/// A cluster with `heat` built without optimisation.
pub fn with_heat(cluster: Option<Cluster>) -> Option<Cluster> {
    let cluster = cluster
        .filter(|cluster| build(cluster, "mpicc", "ring").is_some() && tool("gdb").is_some())?;
    run(Command::new("mpicc")
        .current_dir(cluster.path())
        .args(["-g", "-o", "heat"])
        .arg(program("heat.c")));
    Some(cluster)
}

fn at(mark: &str) -> String {
    format!("heat.c:{}", marked("heat.c", mark))
}

/// `before` is shell text that the command follows.
pub fn debugger(cluster: &Cluster, before: &str, script: &str) -> Command {
    std::fs::write(cluster.path().join("script"), script).unwrap();
    let mut shell = cluster.command("sh");
    shell.args(["-c", &format!("exec {before} \"$0\" debug --batch -x script \"$@\""), WAVETRAP]);
    shell
}

/// Its status, and all that it printed.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn said(cluster: &Cluster, before: &str, script: &str) -> String {
    let (status, output) = outcome(&mut debugger(cluster, before, script));
    assert_eq!(status, 0, "{output}");
    output
}

fn assert_no_strays(cluster: &Cluster, also: &str) {
    eventually(|| {
        let all = run(cluster.command("ps").args(["-e", "-o", "stat=,comm="]));
        let is_stray = |row: &str| {
            !row.starts_with('Z')
                && ["gdb", "wavetrap", also].iter().any(|name| row.ends_with(name))
        };
        if all.lines().any(is_stray) { Err(all) } else { Ok(()) }
    });
}

fn drive(cluster: &Cluster, before: &str, launch_options: &str) {
    let script = format!(
        "launch $a{{4}} ./heat --env=GREETING=hello {launch_options}
         break {ready}\n continue\n print size\n print rank\n defset $odd $a{{1,3}}\n print $odd::rank + $a{{2}}::rank
         tbreak source if cell % 1000 == 3\n continue\n bt\n next\n print heat\n finish
         watch total\n continue\n delete\n focus $a{{2}}\n assign total = 70\n focus $all\n print total
         gdbmode info line main\n info ranks\n release $a",
        ready = at("ready")
    );
    assert_has(
        &said(cluster, before, &script),
        &[
            "a{0..3}: Initial breakpoint, main at",
            "<$a{2}>: rank 2 of 4, hello",
            &format!("a{{0..3}}: Breakpoint 1, main at {}", program(&at("ready")).display()),
            "a{0..3}: 4 a{0}: 0 a{1}: 1 a{2}: 2 a{3}: 3 $odd: a{1,3} a{1}: 3 a{3}: 5",
            &format!(
                "a{{0..3}}: #0 source at {} a{{0..3}}: #1 main at",
                program(&at("source")).display()
            ),
            "a{0}: 3 a{1}: 2 a{2}: 1 a{3}: 0",
            "a{0}: Returned 3.5, main at",
            "a{0..3}: Watchpoint 3, total: 0 -> 1, main at",
            "a{0..1,3}: 1 a{2}: 70",
            "a{0..3}: Line ",
            "a{0..3}: released",
        ],
    );
}

/// The job hangs, and must go on hanging, untraced.
fn attach(cluster: &Cluster, target: &str, pids: &[u32]) {
    let stuck = format!("ring.c:{}", marked("ring.c", "stuck"));
    eventually(|| {
        let output = said(
            cluster,
            "",
            &format!(
                "attach $a {target}\n bt\n print $a{{1}}::$_thread\n continue &\n break {stuck}\n halt\n next $a{{1}} &"
            ),
        );
        let is_settled =
            output.contains("a{1}: #") && output.contains(&stuck) && output.contains("a{1}: 1\n");
        if is_settled { Ok(()) } else { Err(output) }
    });
    assert_running(cluster, pids);
}

pub fn assert_running(cluster: &Cluster, pids: &[u32]) {
    assert_no_strays(cluster, "gdb");
    for pid in pids {
        assert_eq!(cluster.status(*pid, "TracerPid").unwrap(), "0");
        assert!(cluster.status(*pid, "State").unwrap().starts_with(['R', 'S']));
    }
}

fn assert_finishes(cluster: &Cluster) {
    eventually(|| {
        if cluster.path().join("finished").exists() {
            Ok(())
        } else {
            Err("the released job".into())
        }
    });
    assert_no_strays(cluster, "heat");
}

#[test]
fn an_open_mpi_job_is_launched_stepped_watched_and_released() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    drive(&cluster, "", OVERSUBSCRIBED);
    assert_finishes(&cluster);
    let job = cluster.launch(&format!("mpirun --oversubscribe -n 4 {NAPPING} ./ring"));
    attach(&cluster, &job.pid.to_string(), &job.ready(4));
}

#[test]
fn a_job_on_four_slurm_nodes_is_launched_stepped_watched_and_released() {
    let Some(cluster) = with_heat(Cluster::slurm()) else { return };
    // The allocation must outlast the debugger, for the released job to end in it.
    let salloc = "salloc -Q -N4 sh -c '\"$0\" \"$@\" && until [ -e finished ]; do sleep 0.1; done'";
    drive(&cluster, salloc, &OVERSUBSCRIBED.replace("--oversubscribe", "--mpi=pmix"));
    assert_finishes(&cluster);
    let job = cluster.launch(&format!("srun -N4 -n4 --mpi=pmix {NAPPING} ./ring"));
    attach(&cluster, "2", &job.ready(4));
}

#[test]
fn a_planted_difference_is_found_between_jobs_of_any_size() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    let (done, stepped) = (at("done"), format!("\"heat.c\":{}", marked("heat.c", "stepped")));
    let script = format!(
        "launch $serial ./heat {OVERSUBSCRIBED}\n launch $a{{4}} ./heat {OVERSUBSCRIBED}
         launch $b{{4}} ./heat --args=2345 {OVERSUBSCRIBED}
         build $s\n assert $a::u[0]@count@{stepped} == $b::u[0]@count@{stepped}\n end\n start $s\n print $b::step
         break {done}\n continue
         compare $a::u[0]@count == $b::u[0]@count\n compare --abs 0.3 $a::u[0..999] == $b::u[0..999]
         compare $a::report == $b::report\n compare $a::size == 4
         decomposition $blocks 4000/4\n compare $serial::u[0]@4000 == $blocks{{$b::u}}
         decomposition $dealt\n dimension 12\n distribute cyclic\n proc_grid 4\n end\n compare $serial::cyclic == $dealt{{$a::cyclic}}"
    );
    let output = debugger(&cluster, "", &script)
        .args(["--json", "--check", "--html", "page.html"])
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{report:#}");
    let lines = report["commands"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["output"].as_array().unwrap());
    assert_has(
        &lines.map(|line| format!("{}\n", line.as_str().unwrap())).collect::<String>(),
        &[
            "Assertion 1 fails on pass 3",
            "2 [345] 1.5 1.75 +2.500e-1 1 of 4,000 values differs.",
            "Number Passed Warned Failed Assertion 1 2 0 1",
            "b{0..3}: 2",
            "2 [345] 2.5 2.75 +2.500e-1 1 of 4,000 values differs. No difference in 4,000 values; 1 unequal within the tolerance.",
            "1 .range.high 0 1",
            "No difference in 4 values.",
            "0 / 2 [2345] 2.5 2.75",
            "No difference in 12 values.",
        ],
    );
    assert_eq!(report["comparisons"].as_array().unwrap().len(), 7);
    assert!(
        report["commands"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["replies"][0]
                == serde_json::json!({"job": "b", "ranks": "0-3", "text": "2"}))
    );
    assert!(std::fs::read_to_string(cluster.path().join("page.html")).unwrap().contains("[2345]"));
    assert_no_strays(&cluster, "heat");
}

#[test]
fn a_tolerance_is_for_floating_point_numbers_even_if_they_are_whole() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    let script = format!(
        "launch $a ./heat {OVERSUBSCRIBED}
         compare $a::(double)8 == $a::(double)9 --abs 2\n compare $a::8 == $a::9 --abs 2"
    );
    let expected = ["1 unequal within the tolerance", "1 of 1 value differs"];
    assert_has(&said(&cluster, "", &script), &expected);
}

#[test]
fn a_fortran_array_is_compared_through_a_decomposition() {
    let (Some(cluster), Some(gfortran), Some(_)) = (Cluster::bare(), tool("gfortran"), tool("gdb"))
    else {
        return;
    };
    run(Command::new(gfortran)
        .current_dir(cluster.path())
        .args(["-g", "-o", "plate"])
        .arg(program("plate.f90")));
    let script = format!(
        "launch $a ./plate --non-mpi\n launch $b{{4}} ./plate --non-mpi\n break plate.f90:{}\n continue
         decomposition $d 100, 8/4\n compare $a::cells == $d{{$b::cells}}\n compare $b{{2}}::cells(17,:) == $b{{3}}::cells(17,:)\n continue",
        marked("plate.f90", "filled")
    );
    let expected = [
        "0 / 2 (17,6) 6017 -1",
        "1 of 800 values differs.",
        "2 / 3 (2) -1 8017",
        "a{0},b{0..3}: exited with status 0",
    ];
    assert_has(&said(&cluster, "", &script), &expected);
}

#[test]
fn blocked_ranks_and_dead_ones_leave_the_others_to_be_asked() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    let script = format!(
        "launch $a{{3}} ./heat {OVERSUBSCRIBED}\n break $a{{0}}::{barrier}\n continue --any\n print rank\n set timeout 1\n continue $a{{1,2}}
         set timeout 60\n bt $a{{1,2}}\n halt\n gdbmode $a{{2}} shell kill -9 $PPID\n print rank\n break nowhere.c:3\n print $b::x\n print $a{{7}}::x
         launch $b{{2}} ./heat --gdb=/no/gdb --non-mpi\n launch $b ./absent\n launch $b{{2}} ./heat --launcher-args=--nonsense\n attach $b 99999\n print 6*7",
        barrier = at("barrier")
    );
    let (status, output) = outcome(&mut debugger(&cluster, "", &script));
    assert_eq!(status, 2);
    assert_has(
        &output,
        &[
            "a{1..2}: still running a{1..2}: running a{0}: 0",
            "a{1..2}: still running after 1s",
            "a{2}: its gdb ended",
            "a{0}: 0 a{1}: 1 ",
            "a{0..1}: 42",
            "No source file named nowhere.c",
            "no set `$b`",
            "$a has no rank 7",
            "/no/gdb could not be started",
            "./absent: no such program",
            "mpirun started 0 of 2 ranks",
            "no process has pid 99999",
        ],
    );
    assert_no_strays(&cluster, "heat");
}

#[test]
fn our_own_death_leaves_an_attached_job_running_and_ends_a_launched_one() {
    let Some(cluster) = with_heat(with_subject()) else { return };
    let job = cluster.launch(&format!("mpirun --oversubscribe -n 2 {NAPPING} ./ring"));
    let pids = job.ready(2);
    // A breakpoint that is left behind would kill the job.
    let script = format!(
        "attach $a {}\n launch $b ./heat --non-mpi\n break $a::nanosleep if 0\n continue $a &\n print $b::6*7\n wait $a",
        job.pid
    );
    std::fs::write(cluster.path().join("script"), script).unwrap();
    let front = cluster.launch(&format!("{WAVETRAP} debug --batch -x script"));
    while front.line() != "b{0}: 42" {}
    cluster.signal("KILL", &[front.pid]);
    assert_no_strays(&cluster, "heat");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_running(&cluster, &pids);
}

#[test]
fn at_a_terminal_news_arrives_by_itself_and_leaving_asks_first() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    let enter = format!(
        "cd {0}; {1} run {0}",
        cluster.path().display(),
        root().join("scripts/test-cluster").display()
    );
    let Some(terminal) = Terminal::running(&format!("trap \"\" INT; {enter} {WAVETRAP} debug"))
    else {
        return;
    };
    let type_line = |line: &str, expected: &str| {
        terminal.press(&[line, "Enter"]);
        terminal.expect(expected);
    };
    terminal.expect("(wavetrap)");
    type_line(&format!("launch $a{{2}} ./heat {OVERSUBSCRIBED}"), "\n(wavetrap)");
    type_line(&format!("break $a{{0}}::{}", at("done")), ".\n(wavetrap)");
    type_line("c &", "(wavetrap)");
    terminal.shows("a{0}: Breakpoint 1, main at");
    type_line("c $a{1}", "c $a{1}");
    terminal.press(&["C-c"]);
    terminal.shows("a{1}: Stopped in");
    type_line("focus $a{1}", "(wavetrap a{1})");
    type_line("q", "Leave? (y or n)");
    type_line("n", "(wavetrap a{1})");
    type_line("q", "Leave? (y or n)");
    type_line("y", "status 0");
    assert_no_strays(&cluster, "heat");
}

pub fn cuda_dump(cluster: &Cluster, name: &str) -> Option<()> {
    let packed = root().join(format!("crates/vendors/nvidia/tests/fixtures/{name}.nvcudmp.zst"));
    run(Command::new(tool("zstd")?)
        .arg("-qd")
        .arg(packed)
        .arg("-o")
        .arg(cluster.path().join(name)));
    tool("cuda-gdb").map(drop)
}

#[test]
fn the_real_cuda_gdb_is_driven_on_dumps() {
    let Some(cluster) = with_subject()
        .filter(|it| cuda_dump(it, "debug-vars").and(cuda_dump(it, "hang-r590")).is_some())
    else {
        return;
    };
    let script = "attach $a --gdb=cuda-gdb --core debug-vars debug-vars\n focus $a{1} block=2,0,0 thread=5,0,0\n focus $all\n print i
                  bt\n info registers R18\n x/i $pc\n info kernels\n focus lane=7\n up\n print t\n compare $a{0}::idx[64]@8 == $a{1}::idx[65]@8 --limit 1";
    assert_has(
        &said(&cluster, "", script),
        &[
            "a{0}: 64 a{1}: 268435456",
            "a{0..1}: #0 load_at at /src/helpers.cuh:3 a{0..1}: #1 gather_one",
            "a{1}: R18 0x40000000",
            "LD.E R18",
            "a{0..1}: 71",
            "0 / 1 [0] 64 65",
        ],
    );

    // With no GPU here, attaching is turned into opening a dump.
    let stand_in = cluster.path().join("dump-cuda-gdb");
    let swap = r#"s/-target-attach.*/-interpreter-exec console "target cudacore hang-r590"\n-interpreter-exec console "shell echo '*stopped'"/"#;
    std::fs::write(cluster.path().join("swap.sed"), swap).unwrap();
    std::fs::write(&stand_in, "#!/bin/bash\nexec cuda-gdb \"$@\" < <(sed -uf swap.sed)\n").unwrap();
    run(Command::new("chmod").arg("+x").arg(&stand_in));
    let job = cluster.launch("sleep 600");
    let report: Value = serde_json::from_str(&run(stacks(
        &cluster,
        &format!("{} --json --gpu --gdb ./dump-cuda-gdb", job.pid),
    )
    .stderr(Stdio::inherit())))
    .unwrap();
    let on_device =
        report["groups"].as_array().unwrap().iter().filter(|group| group["vendor"] == "nvidia");
    let mut places: Vec<_> = on_device
        .map(|it| (it["frames"][0]["line"].as_u64().unwrap(), it["count"].as_u64().unwrap()))
        .collect();
    places.sort_unstable();
    assert_eq!(places, [(37, 2), (38, 62), (39, 64)], "{report:#}");
}

#[test]
fn waves_and_lanes_are_selected_through_a_stand_in_for_rocgdb() {
    let Some(cluster) = Cluster::bare() else { return };
    let job = cluster.launch("sleep 600");
    let script = format!(
        "attach $a {} --gdb={}\n break k.hip:12\n continue\n focus block=0 wave_in_block=1 lane=9\n print x\n focus wave=3\n print x",
        job.pid,
        program("rocgdb").display()
    );
    let expected = [
        "pending",
        "Breakpoint 1, scale at /k.hip:12 (lane 2, hit lanes 2-4 10)",
        "a{0}: thread 3 lane 9",
        "a{0}: thread 4 lane 9",
    ];
    assert_has(&said(&cluster, "", &script), &expected);
}

#[test]
fn offloaded_processes_are_a_set_of_their_own_under_a_stand_in_for_necs_gdb() {
    let Some(cluster) = with_heat(Cluster::bare()) else { return };
    // As libveo does, the host runs VEORUN_BIN split at its spaces.
    let script = format!(
        "launch $host /bin/sh --non-mpi --offload=$ve --offload-gdb={} -- -c '$VEORUN_BIN; echo back'
         break $ve::{}\n continue --any\n watch $ve::total\n continue $ve\n print $ve::step\n delete\n continue",
        program("ve-gdb").display(),
        at("ready")
    );
    let expected = [
        "ve{0}: started",
        "ve{0}: Breakpoint 1, main",
        "host{0}: still running",
        "total: 0 -> 1",
        "ve{0}: 1",
        "<$host{0}>: back",
    ];
    assert_has(&said(&cluster, "env VEORUN_BIN=./heat", &script), &expected);
    assert_no_strays(&cluster, "heat");
}

fn with_loop() -> Option<Cluster> {
    let (cluster, gcc, _) = (Cluster::bare()?, tool("gcc")?, tool("gdb")?);
    run(Command::new(gcc)
        .current_dir(cluster.path())
        .args(["-g", "-o", "loop"])
        .arg(program("loop.c")));
    Some(cluster)
}

#[test]
fn another_ranks_value_keeps_its_type_and_no_output_is_lost() {
    let Some(cluster) = with_loop() else { return };
    let script = format!(
        "launch $a{{2}} ./loop --non-mpi\n until {}\n print sum / $a{{1}}::two\n print 10 + (tenth == $a{{1}}::tenth)
         assign sum += $rank\n compare $a::near == $a::exact\n compare $a::wide == $a::tall\n print sum + $a{{1}}::wide
         nexti\n info frame\n watch -r two\n delete\n continue",
        marked("loop.c", "summed")
    );
    let expected = [
        "<$a{1}>: halfway",
        "a{0..1}: 3.5",
        "a{0..1}: 11",
        "a{0}: 7 a{1}: 8",
        "0.10000000149011612 0.1",
        "another shape",
        "wide is no single number",
        "Stack level 0",
        "Watchpoint 1: two",
        "<$a{0}>: done",
    ];
    assert_has(&outcome(&mut debugger(&cluster, "", &script)).1, &expected);
}

#[test]
fn a_function_that_never_returns_is_given_up() {
    let Some(cluster) = with_loop() else { return };
    let script = "launch $a ./loop --non-mpi\n set timeout 1\n print forever()\n set timeout 60\n print 6*7\n continue";
    let expected = ["no answer in 1s", "a{0}: 42", "a{0}: exited with status 0"];
    assert_has(&outcome(&mut debugger(&cluster, "", script)).1, &expected);
}

#[test]
fn a_redacted_page_keeps_the_differences_without_folders_and_users() {
    let Some(cluster) = with_loop() else { return };
    let script = "launch $a ./loop --non-mpi --args=/home/ada/secret/a.dat\n launch $b ./loop --non-mpi --args='b.dat by ada'
                  compare $a::words[1] == $b::words[1]\n compare $a::count == $b::count";
    let page = |options: &[&str]| {
        run(debugger(&cluster, "", script).args(["--html", "page.html"]).args(options));
        std::fs::read_to_string(cluster.path().join("page.html")).unwrap()
    };
    let (whole, redacted) = (page(&[]), page(&["--redact"]));
    for private in ["ada/", "secret"] {
        assert!(whole.contains(private) && !redacted.contains(private), "{private}");
    }
    assert_has(&redacted, &["a.dat", "$a::count"]);
}
