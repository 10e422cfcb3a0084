//! Finding binaries and debug files, and refusing the wrong ones.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::binaries::{Binaries, Debuginfod, Search, Wanted};
use wavetrap_testkit::tool;
use wavetrap_vendor::{Context, InputFile};

use crate::program::{Program, fault, line, names, open, open_with, source};

const SPLIT: &str = "objcopy --only-keep-debug crash crash.debug; strip crash";
const LINK: &str = "objcopy --add-gnu-debuglink=crash.debug crash";
const ID: &str = "-g -O2 -Wl,--build-id=0xabcdef0123456789";

fn assert_resolved(core: &Path, context: &Context) {
    let target = open_with(core, context);
    let frames = fault(&*target).frames;
    assert_eq!((names(&frames)[0], frames[0].line), ("store", line("store")));
    assert_eq!(target.problems(), [""; 0]);
}

fn assert_unresolved(core: &Path, problem: &str) {
    let target = open(core);
    let top = fault(&*target).frames[0].clone();
    assert_eq!((top.function, top.line), (None, None));
    assert!(top.module.unwrap().ends_with("/crash") && top.offset.is_some());
    let problems = target.problems();
    assert!(problems.len() == 1 && problems[0].contains(problem), "{problems:?}");
}

fn searching(folder: &Path) -> Context {
    Context { search_path: vec![folder.to_owned()], ..Context::default() }
}

fn given(path: &Path) -> Context {
    let file = InputFile { path: path.to_owned(), bytes: Bytes::map(path).unwrap() };
    Context { objects: vec![file], ..Context::default() }
}

#[test]
fn a_moved_binary_is_found() {
    let Some(program) = Program::c(ID) else { return };
    let (core, folder) = (program.crash(""), program.folder.path());
    program.shell("mkdir -p far/away; mv crash far/away/renamed");
    assert_unresolved(&core, "crash (build id abcdef0123456789) was not found");
    assert_resolved(&core, &searching(&folder.join("far")));
    assert_resolved(&core, &given(&folder.join("far/away/renamed")));
    std::fs::rename(folder.join("far/away/renamed"), core.with_file_name("crash")).unwrap();
    assert_resolved(&core, &Context::default());
}

#[test]
fn a_rebuilt_binary_is_reported_and_not_used() {
    for id in ["sha1", "none"] {
        let Some(program) = Program::c(&format!("-g -O2 -Wl,--build-id={id}")) else { return };
        let core = program.crash("");
        program
            .shell(&format!("gcc -g -Wl,--build-id={id} -o crash {}", source("crash.c").display()));
        assert_unresolved(&core, "crash does not match the file that ran");
    }
}

#[test]
fn frame_pointers_lead_through_a_missing_binary() {
    let Some(program) = Program::c("-g -O0") else { return };
    let core = program.crash("");
    let pcs = |core| {
        let mut pcs = Vec::new();
        open(core).each_stack(&mut |stack| pcs = stack.pcs.to_vec());
        pcs
    };
    let whole = pcs(&core);
    program.shell("rm crash");
    assert_eq!(pcs(&core), whole);
    assert!(fault(&*open(&core)).frames[1].inferred);
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let Some(program) = Program::c(ID) else { return };
    program.shell(SPLIT);
    let (core, folder) = (program.crash(""), program.folder.path());
    assert!(fault(&*open(&core)).next_steps[0].to_string().contains("build crash with -g"));
    assert_resolved(&core, &given(&folder.join("crash.debug")));
    program.shell("mkdir -p d/.build-id/ab; mv crash.debug d/.build-id/ab/cdef0123456789.debug");
    assert_resolved(&core, &searching(&folder.join("d")));
}

#[test]
fn a_debug_link_is_followed_and_checked() {
    let Some(program) = Program::c("-g -O2 -Wl,--build-id=none") else { return };
    program.shell(&format!("{SPLIT}; {LINK}; mkdir .debug; mv crash.debug .debug"));
    let core = program.crash("");
    assert_resolved(&core, &Context::default());
    program.shell("echo >>.debug/crash.debug");
    assert_unresolved(&core, "crash.debug is the debug file of another build");
}

#[test]
fn what_dwz_moved_out_is_read() {
    let Some(program) = tool("dwz").and_then(|_| Program::c(ID)) else { return };
    program.shell(&format!("cp crash twin; dwz -m common.debug crash twin; {SPLIT}; {LINK}"));
    let core = program.crash("");
    assert_resolved(&core, &Context::default());
    program.shell("rm common.debug");
    let target = open(&core);
    assert_eq!(fault(&*target).frames[0].line, line("store"));
    assert!(target.problems()[0].starts_with("common.debug, which holds part"));
    program.shell("rm crash.debug");
    let target = open(&core);
    assert_eq!((fault(&*target).frames[0].line, target.problems().len()), (None, 0));
}

/// Answers one request with `body`, and returns the request's first line.
fn serve_once(body: Vec<u8>) -> (String, std::thread::JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
        head.remove(0)
    });
    (url, server)
}

#[test]
fn debuginfod_fills_the_cache_with_the_right_build_only() {
    let Some(program) = Program::c(ID) else { return };
    program.shell(SPLIT);
    let folder = program.folder.path();
    let head = Elf::parse(Bytes::map(&program.path).unwrap()).unwrap();
    let ask = |url: &str| {
        let client = Debuginfod::new(url, folder.join("cache"));
        let machine = head.header.machine;
        let wanted =
            Wanted { path: &program.path, machine, head: Some(&head), dynamic: None, folder };
        let binary =
            Binaries::new(Search::new(Vec::new(), Vec::new(), client)).find(&wanted).unwrap();
        (binary.object().has_lines(), binary.problems().join("\n"))
    };
    assert_eq!(ask(""), (false, String::new()));

    let (url, server) = serve_once(b"not a debug file".to_vec());
    let (has_lines, problem) = ask(&url);
    assert!(!has_lines && problem.contains("another build id"), "{problem}");
    server.join().unwrap();

    let (url, server) = serve_once(std::fs::read(folder.join("crash.debug")).unwrap());
    assert_eq!(ask(&url), (true, String::new()));
    assert_eq!(server.join().unwrap(), "GET /buildid/abcdef0123456789/debuginfo HTTP/1.1");
    assert!(folder.join("cache/abcdef0123456789/debuginfo").is_file());
    // The server has gone, so this is the cache.
    assert_eq!(ask(&url), (true, String::new()));
}
