//! What `docs/limits.md` states, each under a cap on memory and time.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use wavetrap_testkit::root;

use crate::live::WAVETRAP;
use crate::support::{Job, wavetrap};

const FAULT: &str = "[rank3]: Fatal Python error: Segmentation fault\n";
const CORE: &str = "crates/vendors/amd/fixtures/gfx942-fault.core.zst";

/// The status of a shell line, in which `$W` is the program, and all that it printed.
fn capped(job: &Job, line: &str) -> (i32, String) {
    let mut shell = std::process::Command::new("sh");
    shell.arg("-c").arg(format!("ulimit -d 800000; exec 2>&1; {line}"));
    shell.env("W", format!("timeout 60 {WAVETRAP}")).env("ROOT", root());
    let output = shell.env_remove("DEBUGINFOD_URLS").current_dir(job.path()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&output.stdout).into_owned())
}

#[track_caller]
fn assert_ends(job: &Job, line: &str, status: i32, words: &str) {
    let (found, said) = capped(job, line);
    assert!(found == status && said.contains(words), "{line}: status {found}\n{said}");
}

/// A zstd file of `head`, and then so many MiB of one byte.
fn bomb(head: &[u8], byte: u8, mebibytes: usize) -> Vec<u8> {
    let raw = &((head.len() as u32) << 3).to_le_bytes()[..3];
    let repeats = [2, 0, 0x10, byte].repeat(mebibytes * 8);
    [b"\x28\xb5\x2f\xfd\x00\x58", raw, head, &repeats, &[1, 0, 0]].concat()
}

#[test]
#[ignore = "reads hundreds of MiB"]
fn a_log_that_turns_into_data_is_read_up_to_there() {
    let job = Job::with(&[]);
    job.write("job.log.zst", &bomb(FAULT.repeat(200).as_bytes(), 0, 100_000));
    assert_ends(&job, "$W explain --check job.log.zst", 1, "only its start was read");
    job.write("blank.log.zst", &bomb(FAULT.as_bytes(), b'\n', 100_000));
    assert_ends(&job, "$W explain --check blank.log.zst", 1, "over 256 MiB that are no text");
}

#[test]
#[ignore = "writes 4 GiB"]
fn a_decompression_bomb_is_refused() {
    let job = Job::with(&[]);
    job.write("bomb", &bomb(&std::fs::read("/bin/true").unwrap(), 0xff, 20_000));
    for command in ["explain", "stacks", "debug --batch", "symbolize --list", "doctor"] {
        assert_ends(&job, &format!("$W {command} bomb"), 2, "unpacks to more than 4 GiB");
    }
}

#[test]
fn a_debug_section_that_claims_gigabytes_takes_no_memory() {
    let Some(job) = wavetrap_testkit::tool("gcc").map(|_| Job::with(&[("a.c", "int main(){}")]))
    else {
        return;
    };
    let size = 2_u64 << 30;
    let header = [2, size, 1].map(u64::to_le_bytes).concat();
    job.write("packed", &[header, bomb(b"", 0, 2 << 10)].concat());
    let build =
        "gcc -g a.c && objcopy --update-section .debug_str=packed a.out && readelf -SW a.out";
    let (_, sections) = capped(&job, build);
    let row = sections.lines().find(|row| row.contains(".debug_str ")).unwrap();
    let index: usize = row.split(['[', ']']).nth(1).unwrap().trim().parse().unwrap();
    let mut program = std::fs::read(job.path().join("a.out")).unwrap();
    let table = usize::from_le_bytes(program[0x28..0x30].try_into().unwrap());
    // SHF_COMPRESSED
    program[table + 64 * index + 9] |= 8;
    job.write("a.out", &program);
    assert_ends(&job, "$W symbolize a.out main+0x0", 0, "main");
}

#[test]
fn holes_are_skipped_and_checkpoints_are_passed_over() {
    let job = Job::with(&[]);
    let header = format!("{{\"__metadata__\":\"\n{}", FAULT.repeat(300));
    let checkpoint = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    for (name, start) in [("model.safetensors", &checkpoint[..]), ("model.pt", b"")] {
        let file = File::options().write(true).open(job.write(name, start)).unwrap();
        file.set_len(500 << 30).unwrap();
    }
    // As logrotate's `copytruncate` leaves a log.
    let log = File::create(job.path().join("job.log")).unwrap();
    log.write_all_at(&b"step 1\n".repeat(99), 100 << 30).unwrap();
    log.write_all_at(FAULT.as_bytes(), 200 << 30).unwrap();
    assert_ends(&job, "$W explain --check .", 1, "job.log:100");
    assert_ends(&job, "$W explain .", 0, "passed over 2 others");
}

#[test]
fn deep_folders_and_large_documents_are_named_and_left_out() {
    let deep = format!("{}job.log", "d/".repeat(300));
    let job = Job::with(&[("job.log", FAULT), (&deep, FAULT)]);
    assert_ends(&job, "$W explain --check .", 1, "64 folders down");
    job.write("nested_1", format!("{{\"pg_config\":{}", "[".repeat(100_000)).as_bytes());
    assert_ends(&job, "$W stacks nested_1", 2, "recursion limit");
    job.write("marks_1", &bomb(b"\x80\x02\x8c\x09pg_config", b'(', 9));
    assert_ends(&job, "$W stacks marks_1", 2, "8,000,000 values");
    job.write("wide_1", &bomb(b"{\"pg_config\":", b',', 9));
    assert_ends(&job, "$W stacks wide_1", 2, "8,000,000 values");
}

#[test]
fn endless_input_is_refused() {
    let job = Job::with(&[("job.log", FAULT)]);
    for option in ["explain job.log --baseline", "explain job.log --suppressions", "debug -x"] {
        assert_ends(&job, &format!("$W {option} /dev/zero"), 2, "larger than 256 MiB");
    }
    for command in ["symbolize /bin/sh", "debug"] {
        assert_ends(&job, &format!("$W {command} </dev/zero"), 2, "longer than 1 MiB");
    }
}

#[test]
fn a_fifo_that_evidence_names_is_never_opened() {
    let log =
        "Traceback (most recent call last):\n  File \"train.py\", line 1, in f\nKeyError: 1\n";
    let job = Job::with(&[("job.log", log)]);
    let pipes = format!(
        "cp $ROOT/{CORE} .; cp -r $ROOT/crates/wavetrap/tests/run-v1/crash .; ln -s loop loop
         mkfifo train.py crash.hip crash-gfx942.co sim.log crash/processes/n9.tsv crash/ends/a.json"
    );
    assert_eq!(capped(&job, &pipes), (0, String::new()));
    assert_ends(&job, "$W explain . --html page.html", 0, "not a regular file");
    assert_ends(&job, "$W debug --batch . -ex bt", 0, "#0");
    for command in ["symbolize --list", "doctor", "wse stops --artifact_dir"] {
        assert_ends(&job, &format!("$W {command} sim.log"), 2, "sim.log: ");
    }

    let Some(folder) = wavetrap_testkit::crashed("gcc", "-O0", "variables.c") else {
        return;
    };
    let line = format!(
        "cd {}; for f in *; do case $f in core*) ;; *) rm $f; mkfifo $f;; esac; done; $W explain --check .",
        folder.path().display()
    );
    assert_ends(&job, &line, 1, "address");
}

#[test]
fn a_file_that_shrinks_while_it_is_mapped_is_named() {
    let Some(folder) = wavetrap_testkit::crashed("gcc", "-O0", "variables.c") else {
        return;
    };
    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap());
    let core = files.map(|it| it.path()).max_by_key(|it| it.metadata().unwrap().len()).unwrap();
    let mut prompt = wavetrap();
    prompt.arg("debug").arg(&core).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut prompt = prompt.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(prompt.stdout.take().unwrap());
    said.read_line(&mut String::new()).unwrap();
    File::create(&core).unwrap();
    prompt.stdin.take().unwrap().write_all(b"x/8x $rsp\n").ok();
    let output = prompt.wait_with_output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{error}");
    assert!(error.contains(&format!("{}: it shrank", core.display())), "{error}");
}

#[test]
fn a_closed_pipe_and_a_full_disk_end_cleanly() {
    let job = Job::with(&[("job.log", FAULT)]);
    let debug = format!("debug --batch -ex bt $ROOT/{CORE}");
    for command in ["explain job.log", "symbolize --list /bin/sh", "doctor /bin/sh", &debug] {
        assert_ends(&job, &format!("$W {command} >/dev/full"), 2, "No space left");
        assert_ends(&job, &format!("$W {command} >/dev/full 2>&1"), 2, "");
        assert_ends(&job, &format!("$W {command} --html /dev/full"), 2, "cannot be written");
    }
    let endless = "yes 0x10 2>&- | { $W symbolize /bin/sh; echo status $? >&2; } | head -1";
    assert_ends(&job, endless, 0, "status 0");
    assert_ends(&job, "ulimit -f 2; $W explain job.log --html page", 2, "File too large");
    assert!(!job.path().join("page").exists());
}

#[test]
fn an_input_is_not_overwritten_under_any_name() {
    let job = Job::with(&[("job.log", FAULT)]);
    for line in [
        "ln job.log same; $W explain job.log --html same".to_owned(),
        r"odd=$(printf 'caf\351'); cp job.log $odd; $W explain $odd --sarif $odd".to_owned(),
        format!("cp $ROOT/{CORE} core; $W debug --batch . --html core"),
    ] {
        assert_ends(&job, &line, 2, "left alone");
    }
}

#[test]
fn to_be_in_the_root_folder_offers_no_files() {
    let log =
        "Traceback (most recent call last):\n  File \"/etc/passwd\", line 1, in f\nKeyError: 1\n";
    let job = Job::with(&[("job.log", log)]);
    let (_, said) = capped(&job, "log=$PWD/job.log; cd /; $W explain $log");
    assert!(!said.contains("root:") && said.contains("--search-path /etc"), "{said}");
}
