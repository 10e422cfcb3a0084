//! Telling the frames of language runtimes, MPI and system libraries from the user's own.
//!
//! A frame from a log may have only a module, only a file or only a name, so each is tried. A name
//! says least: it counts only where no file shows whose code it is.

use wavetrap_model::{Frame, base_name};

/// Libraries, without `lib` and from the first `.` on. Those that end in `*` are prefixes.
const LIBRARIES: &[&str] = &[
    // What `wavetrap run` loads.
    "wavetrap_*",
    // The system.
    "c",
    "c-2",
    "m",
    "m-2",
    "mvec",
    "dl",
    "dl-2",
    "rt",
    "rt-2",
    "pthread",
    "pthread-2",
    "gcc_s*",
    "unwind*",
    "ffi*",
    "event_*",
    "event-2",
    "uv",
    "hwloc*",
    "numa",
    "backtrace",
    "SegFault",
    "jemalloc",
    "tcmalloc*",
    "glog",
    // Languages.
    "stdc++",
    "c++",
    "c++abi",
    "gfortran*",
    "quadmath*",
    "gomp*",
    "omp",
    "omptarget",
    "iomp5",
    "ifcore*",
    "ifport",
    "intlc",
    "irc",
    "imf",
    "svml",
    "flang*",
    "FortranRuntime",
    "nvf",
    "nvc",
    "nvomp",
    "tbb*",
    "python2*",
    "python3*",
    "std-*",
    // Sanitizers.
    "asan",
    "hwasan",
    "lsan",
    "tsan",
    "ubsan",
    "clang_rt",
    // Communication.
    "mpi",
    "mpi_cxx",
    "mpi_mpifh",
    "mpi_usempi*",
    "mpi_gnu*",
    "mpi_cray*",
    "mpi_intel*",
    "mpi_nvidia*",
    "mpi_gtl*",
    "mpi_ibm*",
    "mpich*",
    "mpifort*",
    "mpicxx",
    "open-pal",
    "open-rte",
    "mca_*",
    "pmi",
    "pmi2",
    "pmix",
    "ucs",
    "ucp",
    "uct",
    "uct_*",
    "ucm",
    "ucc",
    "ucc_*",
    "hcoll",
    "fabric",
    "psm2",
    "psm_infinipath",
    "ibverbs",
    "rdmacm",
    "mlx5*",
    "nccl*",
    "rccl*",
    "hccl*",
    "gloo*",
    // Frameworks and numerical libraries.
    "torch",
    "torch_*",
    "c10",
    "c10_*",
    "blas",
    "lapack",
    "openblas*",
    "mkl_*",
];

/// Other modules, by the start of their file name.
const MODULES: &[&str] = &[
    "ld-linux",
    "ld-musl",
    "ld-2.",
    "linux-vdso",
    "[vdso]",
    "mca_",
    "python2",
    "python3",
    "pt_main_thread",
];

/// Parts of the path of an installed Python, or of a package in it.
const PYTHON_PATHS: &[&str] = &[
    "/site-packages/",
    "/dist-packages/",
    "/lib/python2.",
    "/lib/python3",
    "/lib64/python3",
    "/lib-dynload/",
];

/// Parts of the paths of headers and of runtimes' sources.
const SOURCE_PATHS: &[&str] = &[
    "/usr/include/",
    "/usr/lib/gcc",
    "/include/c++/",
    "/lib/clang/",
    "/libstdc++-v3/",
    "/libgcc/",
    "/libgfortran/",
    "/libgomp/",
    "/libsanitizer/",
    "/compiler-rt/",
    "/libcxx/",
    "/libcxxabi/",
    "/openmp/runtime/",
    "/sysdeps/",
    "/glibc-2.",
    "/rustc/",
    "/lib/rustlib/",
    "/.cargo/registry/",
    "/rust/deps/",
    "/ompi/mca/",
    "/ompi/mpi/",
    "/opal/mca/",
    "/src/ucs/",
    "/src/ucp/",
    "/src/uct/",
    "/src/mpid/",
    "/usr/src/debug/",
    "/usr/local/src/conda/",
    "/torch/csrc/",
    "/aten/src/ATen/",
    "/c10/",
    "/pybind11/",
];

/// How the relative paths of glibc, CPython and Rust's library start, after any `./` or `../`.
const SOURCE_STARTS: &[&str] = &[
    "sysdeps/",
    "nptl/",
    "csu/",
    "libio/",
    "stdio-common/",
    "stdlib/abort.c",
    "assert/assert.c",
    "malloc/malloc.c",
    "Python/",
    "Objects/",
    "Modules/",
    "library/std/",
    "library/core/",
    "library/alloc/",
    "<frozen ",
    "<built-in",
    // py-spy prints a package's files without the folder that it is installed in.
    "torch/",
    "torch_npu/",
    "deepspeed/",
    "mpi4py/",
    "numpy/",
    "jax/",
    "ray/",
    "asyncio/",
    "concurrent/futures/",
    "multiprocessing/",
    "threading.py",
    "queue.py",
    "selectors.py",
    "socket.py",
    "socketserver.py",
    "subprocess.py",
    "runpy.py",
    "contextlib.py",
    "tqdm/",
];

/// Whole names, or with `*` prefixes.
const FUNCTIONS: &[&str] = &[
    "<signal handler called>",
    "<frames omitted>",
    "_start",
    "start_thread",
    "clone",
    "clone3",
    "__clone*",
    "raise",
    "gsignal",
    "abort",
    "kill",
    "killpg",
    "tgkill",
    "syscall",
    "sleep",
    "usleep",
    "nanosleep",
    "clock_nanosleep",
    "pause",
    "poll",
    "ppoll",
    "select",
    "epoll_wait",
    "epoll_pwait",
    "sched_yield",
    "wait4",
    "waitpid",
    "sem_wait",
    "read",
    "write",
    "recv",
    "recvmsg",
    "accept",
    "accept4",
    "ioctl",
    "__sleep",
    "__nanosleep",
    "__clock_nanosleep",
    "__poll",
    "__select",
    "__sched_yield",
    "event_base_loop",
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "malloc_printerr",
    "_int_malloc",
    "_int_free",
    "memcpy",
    "memmove",
    "memset",
    "strlen",
    "operator new*",
    "operator delete*",
    "pthread_*",
    "__pthread_*",
    "__libc_*",
    "__GI_*",
    "__assert_*",
    "__restore_rt",
    "__kernel_*",
    "__vdso_*",
    "__futex_*",
    "__mem*",
    "__str*",
    "__stack_chk_fail",
    "__fortify_fail",
    "__chk_fail",
    "_dl_*",
    "_IO_*",
    "std::*",
    "__gnu_cxx::*",
    "__cxxabiv1::*",
    "__cxa_*",
    "__gxx_*",
    "_Unwind_*",
    "_gfortran*",
    "for__*",
    "GOMP_*",
    "gomp_*",
    "__kmp*",
    "core::panicking::*",
    "core::ops::function::*",
    "rust_panic*",
    "rust_begin_unwind",
    "__rust*",
    "__asan*",
    "__hwasan*",
    "__lsan*",
    "__msan*",
    "__tsan*",
    "__ubsan*",
    "__sanitizer*",
    "__interceptor_*",
    "___interceptor_*",
    "MPI_*",
    "PMPI_*",
    "MPIR_*",
    "MPID*",
    "pmpi_*",
    "ompi_*",
    "opal_*",
    "orte_*",
    "mca_*",
    "PMIx_*",
    "pmix_*",
    "ucs_*",
    "ucp_*",
    "uct_*",
    "_Py*",
    "Py_*",
    "PyEval_*",
    "PyObject_*",
    "PyRun_*",
    "faulthandler_*",
    "c10::*",
    "c10d::*",
    "at::*",
    "torch::*",
    "gloo::*",
    "pybind11::*",
];

fn is_listed(name: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == *pattern,
    })
}

fn is_runtime_module(path: &str) -> bool {
    let name = base_name(path);
    let library = name
        .strip_prefix("lib")
        .filter(|_| name.contains(".so"))
        .and_then(|name| name.split('.').next());
    library.is_some_and(|library| is_listed(library, LIBRARIES))
        || name == "python"
        || path.starts_with("mpi4py")
        || MODULES.iter().any(|start| name.starts_with(start))
        || PYTHON_PATHS.iter().any(|part| path.contains(part))
}

fn is_runtime_file(path: &str) -> bool {
    let relative = path.trim_start_matches(['.', '/']);
    // Clang's runtimes have no lines, so its symbolizer gives the names of their object files.
    let is_sanitizers = path.ends_with(".cpp.o")
        && path
            .split_once('_')
            .is_some_and(|(tool, _)| tool.ends_with("san") || tool == "sanitizer");
    is_sanitizers
        || PYTHON_PATHS.iter().chain(SOURCE_PATHS).any(|part| path.contains(part))
        || (!path.starts_with('/') && SOURCE_STARTS.iter().any(|start| relative.starts_with(start)))
}

pub fn is_runtime_frame(frame: &Frame) -> bool {
    // Tools that print a file without its folder hide whose it is.
    let has_path =
        frame.file.as_deref().is_some_and(|file| file.contains('/') || file.ends_with(".py"));
    let is_named =
        |name: &Option<String>| name.as_deref().is_some_and(|name| is_listed(name, FUNCTIONS));
    frame.module.as_deref().is_some_and(is_runtime_module)
        || frame.file.as_deref().is_some_and(is_runtime_file)
        || (!has_path && (is_named(&frame.function) || is_named(&frame.symbol)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_module(path: &str) -> bool {
        is_runtime_frame(&Frame { module: Some(path.to_owned()), ..Frame::default() })
    }

    #[test]
    fn a_module_alone_is_enough() {
        for path in [
            "/lib/x86_64-linux-gnu/libc.so.6",
            "libpthread-2.17.so",
            "libgfortran-040039e1.so.5.0.0",
            "/opt/ompi/lib/openmpi/mca_pml_ob1.so",
            "libmpi.so.40",
            "libpython3.11.so.1.0",
            "/usr/bin/python3.11",
            "libclang_rt.asan-x86_64.so",
        ] {
            assert!(in_module(path), "{path}");
        }
        for path in ["./solver", "libcloud.so", "libmpi_solver.so", "/home/u/libm_io.so", "libc"] {
            assert!(!in_module(path), "{path}");
        }
    }

    #[test]
    fn a_file_outweighs_a_name() {
        let at = |function, file| is_runtime_frame(&Frame::at(Some(function), file, 1));
        assert!(at("run", "/env/lib/python3.12/site-packages/torch/nn/modules/module.py"));
        assert!(at("_run_code", "<frozen runpy>"));
        assert!(at("at", "/usr/include/c++/12/bits/stl_vector.h"));
        assert!(at("f", "../sysdeps/posix/raise.c") && at("abort", "abort.c"));
        assert!(!at("free", "/home/u/pool.c") && !at("abort", "train.py"));
        assert!(!at("step", "/home/u/Modules/grid.f90"));
        assert!(is_runtime_frame(&Frame::named("PMPI_Allreduce")));
        assert!(!is_runtime_frame(&Frame::named("main")));
    }
}
