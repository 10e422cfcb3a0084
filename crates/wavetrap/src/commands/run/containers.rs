//! A container gets our variables, and must also see the paths in them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use wavetrap_vendor::{Arming, Merge};

const PYXIS_IMAGE: &[u8] = b"--container-image";
const PYXIS_MOUNTS: &str = "--container-mounts";

fn starts_with(word: &OsStr, start: &[u8]) -> bool {
    word.as_encoded_bytes().starts_with(start)
}

/// Adds mounts of `paths`, if the command starts a container. Returns the command.
pub fn mount(paths: &[PathBuf], command: &[OsString], arming: &mut Arming) -> Vec<OsString> {
    let mut command = command.to_vec();
    let names = |program| command.iter().any(|word| Path::new(word).ends_with(program));
    let variable = [("apptainer", "APPTAINER_BIND"), ("singularity", "SINGULARITY_BIND")]
        .into_iter()
        .find_map(|(program, variable)| names(program).then_some(variable));
    let image = command.iter().position(|word| starts_with(word, PYXIS_IMAGE));
    let image = image.filter(|_| names("srun"));
    if variable.is_none() && image.is_none() {
        return command;
    }
    let is_plain = |path: &&PathBuf| !path.to_string_lossy().contains([':', ',']);
    let (plain, odd): (Vec<_>, Vec<_>) = paths.iter().partition(is_plain);
    for path in odd {
        let problem = "has a colon or comma, and cannot be mounted in the container; rename it";
        arming.problems.push(format!("{} {problem}", path.display()));
    }
    let both_ends = |path: &&PathBuf| [path.as_os_str(); 2].join(OsStr::new(":"));
    let mut mounts = plain.iter().map(both_ends).collect::<Vec<_>>().join(OsStr::new(","));
    if let Some(variable) = variable {
        arming.set(variable, &mounts, "the container sees what is loaded into it").merge =
            Merge::After(',');
    }
    let Some(image) = image else { return command };
    // Of several such options the last counts, so ours joins the user's.
    let own = command.iter().rposition(|word| starts_with(word, PYXIS_MOUNTS.as_bytes()));
    let list = own.map(|at| at + usize::from(command[at] == PYXIS_MOUNTS));
    match list.and_then(|at| command.get_mut(at)) {
        Some(list) => list.extend([OsStr::new(","), &mounts]),
        None => {
            if let Some(users) = std::env::var_os("PYXIS_CONTAINER_MOUNTS") {
                mounts = [users, mounts].join(OsStr::new(","));
            }
            command.insert(image, [OsStr::new(PYXIS_MOUNTS), &mounts].join(OsStr::new("=")));
        }
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounted(line: &str) -> (String, Arming) {
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let mut arming = Arming::default();
        let command = mount(&["/a".into(), "/b".into()], &words, &mut arming);
        (command.join(OsStr::new(" ")).into_string().unwrap(), arming)
    }

    #[test]
    fn mounts_join_the_users_own() {
        for (line, wanted) in [
            ("srun ./app", "srun ./app"),
            (
                "srun --container-image x ./app",
                "srun --container-mounts=/a:/a,/b:/b --container-image x ./app",
            ),
            (
                "srun --container-image=x --container-mounts /d:/e ./app",
                "srun --container-image=x --container-mounts /d:/e,/a:/a,/b:/b ./app",
            ),
        ] {
            assert_eq!(mounted(line).0, wanted);
        }
        let (_, arming) = mounted("srun /usr/bin/apptainer exec x.sif ./app");
        assert_eq!(arming.value("APPTAINER_BIND"), Some("/a:/a,/b:/b"));
    }
}
