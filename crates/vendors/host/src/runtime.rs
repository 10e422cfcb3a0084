//! Telling the frames of language runtimes, MPI and system libraries from the user's own.
//!
//! A frame from a log may have only a module, only a file or only a name, so each is tried. A name
//! says least: it counts only where no file shows whose code it is.

use std::sync::LazyLock;

use serde::Deserialize;
use wavetrap_model::{Frame, base_name};

#[derive(Deserialize)]
struct Owners {
    runtime: Lists,
    library: Lists,
}

#[derive(Deserialize)]
struct Lists {
    libraries: Vec<String>,
    modules: Vec<String>,
    python_paths: Vec<String>,
    source_paths: Vec<String>,
    source_starts: Vec<String>,
    functions: Vec<String>,
}

static OWNERS: LazyLock<Owners> =
    LazyLock::new(|| toml::from_str(include_str!("runtime.toml")).expect("a valid table"));

fn is_listed(name: &str, patterns: &[String]) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    })
}

impl Lists {
    fn has_module(&self, path: &str) -> bool {
        let name = base_name(path);
        let library = name
            .strip_prefix("lib")
            .filter(|_| name.contains(".so"))
            .and_then(|name| name.split('.').next());
        library.is_some_and(|library| is_listed(library, &self.libraries))
            || self.modules.iter().any(|start| name.starts_with(start))
            || self.python_paths.iter().any(|part| path.contains(part))
    }

    fn has_file(&self, path: &str) -> bool {
        let relative = path.trim_start_matches(['.', '/']);
        self.python_paths.iter().chain(&self.source_paths).any(|part| path.contains(part))
            || (!path.starts_with('/')
                && self.source_starts.iter().any(|start| relative.starts_with(start)))
    }

    fn has(&self, frame: &Frame) -> bool {
        // Tools that print a file without its folder hide whose it is.
        let has_path =
            frame.file.as_deref().is_some_and(|file| file.contains('/') || file.ends_with(".py"));
        let is_named = |name: &Option<String>| {
            name.as_deref().is_some_and(|name| is_listed(name, &self.functions))
        };
        frame.module.as_deref().is_some_and(|path| self.has_module(path))
            || frame.file.as_deref().is_some_and(|path| self.has_file(path))
            || (!has_path && (is_named(&frame.function) || is_named(&frame.symbol)))
    }
}

pub fn is_runtime_frame(frame: &Frame) -> bool {
    let is_python = |path: &str| base_name(path) == "python" || path.starts_with("mpi4py");
    // Clang's runtimes have no lines, so its symbolizer gives the names of their object files.
    let is_sanitizers = |path: &str| {
        let tool = path.split_once('_').filter(|_| path.ends_with(".cpp.o"));
        tool.is_some_and(|(tool, _)| tool.ends_with("san") || tool == "sanitizer")
    };
    OWNERS.runtime.has(frame)
        || frame.module.as_deref().is_some_and(is_python)
        || frame.file.as_deref().is_some_and(is_sanitizers)
}

/// What is neither a runtime's nor the user's.
pub fn is_library_frame(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    // Cython records a package's files as they were named when it was built.
    let is_cython = [".pyx", ".pxi", ".pxd"].iter().any(|it| file.ends_with(it))
        && file.contains('/')
        && !file.starts_with('/');
    let is_typed_in = file.starts_with("<ipython") || file == "<stdin>";
    let is_generated = file.starts_with('<') && !file.ends_with(".py");
    // pip writes these to start a package's commands.
    let is_entry_point = file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains('.'));
    // Compiled from Python, a function has its package's whole name.
    let is_compiled = file.ends_with(".py")
        && !file.starts_with('/')
        && frame.function.as_ref().is_some_and(|it| it.matches('.').count() > 2);
    is_cython
        || is_compiled
        || is_entry_point
        || ((is_generated || OWNERS.library.has(frame)) && !is_typed_in)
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
    fn generated_code_is_not_the_users() {
        let at = |file| is_library_frame(&Frame::at(Some("f"), file, 1));
        assert!(at("<string>") && at("h5py/h5f.pyx") && at("/tmp/torchinductor_ada/c.py"));
        assert!(!at("<ipython-input-3>") && !at("/home/u/fast.pyx") && !at("train.py"));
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
