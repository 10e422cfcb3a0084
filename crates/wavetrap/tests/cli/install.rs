//! The ways to install, each tried from outside the checkout, and the files that are generated.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetrap_testkit::{TempDir, root, run, tempdir, tool};

use crate::live::WAVETRAP;
use crate::support::wavetrap;

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/wavetrap"),
    ("zsh", "zsh/site-functions/_wavetrap"),
    ("fish", "fish/vendor_completions.d/wavetrap.fish"),
];

fn share() -> PathBuf {
    root().join("packaging/data/share")
}

fn files(folder: &Path) -> BTreeMap<String, String> {
    let paths = run(Command::new("find").current_dir(folder).args([".", "-type", "f"]));
    paths.lines().map(|it| (it.to_owned(), fs::read_to_string(folder.join(it)).unwrap())).collect()
}

fn generate(folder: &Path) {
    run(wavetrap().arg("man-pages").arg(folder.join("man/man1")));
    for (shell, file) in COMPLETIONS {
        fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
        fs::write(folder.join(file), run(wavetrap().args(["completions", shell]))).unwrap();
    }
}

#[test]
fn generated_files_are_current() {
    if std::env::var_os("WAVETRAP_UPDATE_DOCS").is_some() {
        fs::remove_dir_all(share()).ok();
        generate(&share());
    }
    let fresh = tempdir().unwrap();
    generate(fresh.path());
    assert!(
        files(fresh.path()) == files(&share()),
        "packaging/ is stale: run WAVETRAP_UPDATE_DOCS=1 cargo test --test cli generated_files"
    );
}

#[test]
fn shells_and_man_take_what_is_generated() {
    let folder = tempdir().unwrap();
    generate(folder.path());
    let said = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(tool(program)?);
        Some(run(command.current_dir(&folder).env("HOME", folder.path()).args(arguments)))
    };
    let [bash, zsh, fish] = COMPLETIONS.map(|(_, file)| file);
    let press_tab = format!(
        ". {bash}; COMP_WORDS=(wavetrap ru) COMP_CWORD=1; _wavetrap wavetrap ru wavetrap; echo ${{COMPREPLY[@]}}"
    );
    assert_eq!(said("bash", &["-c", &press_tab]).unwrap(), "run\n");
    said("zsh", &["-n", zsh]);
    if let Some(offered) =
        said("fish", &["-c", &format!("source {fish}; complete -C 'wavetrap debug --h'")])
    {
        let options: Vec<_> = offered.lines().filter_map(|it| it.split('\t').next()).collect();
        assert_eq!(options, ["--help", "--html"]);
    }
    if let Some(page) = said("mandoc", &["-Werror", "-Thtml", "man/man1/wavetrap-run.1"]) {
        assert!(page.contains("--hang-after"), "{page}");
    }
}

/// With an empty environment and home, in a folder of its own.
fn use_installed(prefix: &Path) {
    let home = tempdir().unwrap();
    run(Command::new("cp").arg("-r").arg(root().join("examples/.")).arg(home.path()));
    let mut script = Command::new(root().join("scripts/try-installed"));
    script.env_clear().env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()));
    run(script.env("HOME", home.path()).current_dir(&home).arg("failed-job"));
}

fn fresh_environment() -> Option<(TempDir, Command)> {
    let folder = tempdir().unwrap();
    run(Command::new(tool("python3")?).args(["-m", "venv"]).arg(folder.path()));
    let mut pip = Command::new(folder.path().join("bin/pip"));
    pip.args(["install", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]);
    Some((folder, pip))
}

/// maturin's own build would compile everything again, as tests unify features differently. So its
/// cargo answers with the program that these tests run. The slow tier builds for real.
#[test]
fn the_wheel_works_in_a_fresh_environment() {
    let Some((maturin, (prefix, mut pip))) = tool("maturin").zip(fresh_environment()) else {
        return;
    };
    let scratch = tempdir().unwrap();
    let built = scratch.path().join("wavetrap");
    run(Command::new("strip").args(["--strip-debug", WAVETRAP, "-o"]).arg(&built));
    let mut build = Command::new(maturin);
    build.current_dir(root()).env("CARGO", crate::live::program("cargo-prebuilt"));
    build.env("REAL_CARGO", env!("CARGO")).env("PREBUILT", built);
    build.args(["build", "--compression-method=stored", "--target-dir"]).arg(scratch.path());
    run(build.arg("--out").arg(scratch.path().join("wheels")));
    let wheel = scratch.path().join("wheels").read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(wheel.to_string_lossy().contains("-py3-none-manylinux"), "{wheel:?}");
    run(pip.arg("--no-index").arg(wheel));
    drop(scratch);
    use_installed(prefix.path());
    assert!(files(&prefix.path().join("share")) == files(&share()));
}

/// Of what is committed.
#[test]
#[ignore = "slow: builds everything again"]
fn cargo_and_pip_install_from_a_git_url() {
    let (scratch, target) =
        (tempdir().unwrap(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("install"));
    let repository = scratch.path().join("repository");
    run(Command::new("git").args(["clone", "--quiet"]).arg(root()).arg(&repository));
    let url = format!("file://{}", repository.display());
    let mut cargo = Command::new("cargo");
    cargo.current_dir(&scratch).env("CARGO_TARGET_DIR", &target);
    run(cargo.args(["install", "--locked", "--debug", "--root=.", "--git", &url, "wavetrap"]));
    let Some((prefix, mut pip)) = fresh_environment() else { return };
    pip.current_dir(&scratch).env("CARGO_TARGET_DIR", &target);
    run(pip.env("MATURIN_PEP517_ARGS", "--profile=dev").arg(format!("git+{url}")));
    fs::remove_dir_all(repository).unwrap();
    use_installed(scratch.path());
    use_installed(prefix.path());
}

#[test]
fn the_libraries_that_a_job_loads_need_only_glibc_2_17() {
    let Some(objdump) = wavetrap_testkit::tool("objdump") else { return };
    let folder = wavetrap_testkit::tempdir().unwrap();
    for library in [wavetrap_libraries::HIP_CHECK, wavetrap_libraries::ROCM_AGENT] {
        let mut command = std::process::Command::new(&objdump);
        let symbols =
            wavetrap_testkit::run(command.arg("-T").arg(library.unpack_in(folder.path()).unwrap()));
        let newer = wavetrap_logs::pattern!(r"GLIBC_2\.(?:1[89]|[2-9][0-9]).*");
        let newer: Vec<&str> = newer.find_iter(&symbols).map(|found| found.as_str()).collect();
        assert!(
            symbols.contains("GLIBC_2.") && newer.is_empty(),
            "add to old-glibc/link.rs: {newer:?}"
        );
    }
}
