//! Lets a library that is built on a new glibc load into a container with 2.17. A linker would bind
//! each function to its newest version.

use std::path::Path;
use std::process::Command;

/// These moved into libc, with a new version. Linked against stubs of their old homes, they get none.
const MOVED: [(&str, &str); 2] = [
    ("libdl.so.2", "dlerror dlopen dlsym dlvsym"),
    (
        "libpthread.so.0",
        "pthread_attr_getguardsize pthread_attr_getstack pthread_attr_setstacksize pthread_create \
         pthread_detach pthread_getattr_np pthread_getspecific pthread_join pthread_key_create \
         pthread_key_delete pthread_mutex_trylock pthread_once pthread_setname_np \
         pthread_setspecific pthread_sigmask",
    ),
];
/// `stat.c` stands in for the first three. Rust's standard library takes the others for absent,
/// and does without them.
const WRAPPED: &str = "fstat64 lstat64 stat64 __cxa_thread_atexit_impl copy_file_range getrandom \
    gettid pidfd_getpid pidfd_spawnp posix_spawn_file_actions_addchdir \
    posix_spawn_file_actions_addchdir_np statx";

fn compile(finish: impl FnOnce(&mut Command) -> &mut Command) {
    let mut compiler = cc::Build::new().opt_level(2).pic(true).get_compiler().to_command();
    let status = finish(&mut compiler).status();
    assert!(status.as_ref().is_ok_and(|it| it.success()), "{compiler:?}: {status:?}");
}

/// More arguments for the C compiler, or else for rustc.
pub fn arguments(out: &Path, is_c: bool) -> Vec<String> {
    let is_known = ["x86_64", "aarch64"].contains(&&*crate::variable("CARGO_CFG_TARGET_ARCH"));
    if !is_known || crate::variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Vec::new();
    }
    println!("cargo::rerun-if-changed=old-glibc");
    let mut arguments = vec![format!("-L{}", out.display())];
    for (number, (library, functions)) in MOVED.into_iter().enumerate() {
        let (source, stub) = (out.join("stub.c"), out.join(format!("libstub{number}.so")));
        let code: String =
            functions.split(' ').map(|it| format!("void {it}(void) {{}}\n")).collect();
        std::fs::write(&source, code).expect("OUT_DIR can be written");
        let name = format!("-Wl,-soname,{library}");
        compile(|cc| cc.args(["-shared", "-nostdlib", "-w", &name, "-o"]).args([stub, source]));
        // Both compilers put these before libc.
        arguments.push(format!("-lstub{number}"));
    }
    if !is_c {
        let object = out.join("stat.o");
        compile(|cc| cc.args(["-c", "old-glibc/stat.c", "-o"]).arg(&object));
        arguments.push(format!("-Clink-arg={}", object.display()));
        arguments.extend(WRAPPED.split(' ').map(|name| format!("-Clink-arg=-Wl,--wrap={name}")));
    }
    arguments
}
