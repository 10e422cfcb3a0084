//! PyTorch's flight recorder. Its variables were renamed twice, and a release ignores the names
//! that came after it and warns of those that came before.

use std::path::{Path, PathBuf};

use wavetrap_vendor::check::Node;
use wavetrap_vendor::{Arming, Capture};

pub const NAME: &str = "pytorch";

type Release = (u32, u32);

struct Renamed {
    /// The old name and the new.
    names: &'static [&'static str; 2],
    since: Release,
}

const SIZE: Renamed =
    Renamed { names: &["TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"], since: (2, 8) };
const FILE: Renamed = Renamed {
    names: &["TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "TORCH_FR_DUMP_TEMP_FILE"],
    since: (2, 8),
};
const ON_TIMEOUT: Renamed =
    Renamed { names: &["TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_FR_DUMP_ON_TIMEOUT"], since: (2, 15) };

pub fn arm(capture: &Capture, arming: &mut Arming) {
    if !capture.is_unarmed(NAME) {
        arm_release(installed(&Node::this(), capture), capture, arming);
    }
}

/// An unknown release gets the new names, of which none warns.
fn arm_release(release: Option<Release>, capture: &Capture, arming: &mut Arming) {
    let traces = capture.folder.join("collectives_");
    let settings = [
        (SIZE, "2000".as_ref(), "PyTorch records its last collectives"),
        (ON_TIMEOUT, "1".as_ref(), "and writes them when one times out"),
        (FILE, traces.as_os_str(), "where it writes them"),
    ];
    for (Renamed { names, since }, value, reason) in settings {
        let name = names[usize::from(release.is_none_or(|release| release >= since))];
        arming.set(name, value, reason).synonyms = names;
    }
}

/// The release in the environment of the command's Python, or else of the one on `PATH`. It is
/// read from its files: starting Python on every rank would cost seconds.
fn installed(node: &Node, capture: &Capture) -> Option<Release> {
    let is_python = |program: &PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        ["python", "torchrun", "deepspeed", "accelerate"].iter().any(|it| name.starts_with(it))
    };
    let python = capture.programs().find(is_python).or_else(|| node.program("python3"));
    let prefix = python.as_deref().and_then(Path::parent).and_then(Path::parent);
    // Debian's own Python keeps what pip installs under /usr/local.
    let prefixes = prefix.into_iter().flat_map(|prefix| [prefix.to_owned(), prefix.join("local")]);
    let sites = prefixes.flat_map(|prefix| {
        let has_python = |folder: &PathBuf| {
            folder.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"python3"))
        };
        let folders = Node::entries(&prefix.join("lib")).into_iter().filter(has_python);
        folders.flat_map(|folder| ["site-packages", "dist-packages"].map(|it| folder.join(it)))
    });
    let mut folders = node.folders("PYTHONPATH").map(Path::to_owned).chain(sites);
    folders.find_map(|folder| release_in(&folder.join("torch/version.py")))
}

fn release_in(version_file: &Path) -> Option<Release> {
    let text = std::fs::read_to_string(Some(version_file).filter(|it| it.is_file())?).ok()?;
    let line = text.lines().find(|line| line.starts_with("__version__"))?;
    let mut numbers = line.split(['\'', '"']).nth(1)?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_those_of_the_installed_release() {
        let root = wavetrap_testkit::tempdir().unwrap();
        let package = root.path().join("lib/python3.12/site-packages/torch");
        let programs = root.path().join("bin");
        [&package, &programs].iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
        std::fs::write(programs.join("python3"), "").unwrap();
        let node = Node::under(root.path(), &[("PATH", programs.to_str().unwrap())]);
        let (old, new) = (0, 1);
        for (version, [size, on_timeout, file]) in [
            ("2.7.1+cu126", [old, old, old]),
            ("2.10.0a0+git12ab", [new, old, new]),
            ("2.16.0", [new, new, new]),
            ("unknown", [new, new, new]),
        ] {
            let text = format!("__all__ = ['__version__']\n__version__ = '{version}'\n");
            std::fs::write(package.join("version.py"), text).unwrap();
            let (capture, mut arming) = (Capture::default(), Arming::default());
            arm_release(installed(&node, &capture), &capture, &mut arming);
            let names: Vec<_> = arming.settings.iter().map(|setting| setting.name).collect();
            assert_eq!(names, [SIZE.names[size], ON_TIMEOUT.names[on_timeout], FILE.names[file]]);
        }
    }
}
