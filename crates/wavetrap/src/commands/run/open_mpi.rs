//! Open MPI gives a node that it reaches by ssh only the variables that it is told to. Hydra and
//! Slurm pass them all.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

const HOST_OPTIONS: [&str; 5] = ["H", "host", "hostfile", "machinefile", "rankfile"];
/// With these, other options come from a file that may hold anything.
const FILE_OPTIONS: [&str; 3] = ["app", "tune", "am"];
/// mpirun refuses to start where both this and `-x` are used.
const LIST: &str = "mca_base_env_list";

/// Has `mpirun`, if that is the command, pass the variables with these names on.
pub fn forward(names: &[&str], command: &mut Vec<OsString>) {
    let launcher = command.first().and_then(|word| wavetrap_vendor::find_program(word));
    let launcher = launcher.and_then(|path| path.canonicalize().ok()).unwrap_or_default();
    let is_launcher = ["orterun", "prterun", "mpirun"].iter().any(|it| launcher.ends_with(it));
    if is_launcher && launcher.with_file_name("ompi_info").exists() && !has_list(&launcher) {
        add_options(names, command);
    }
}

fn has_list(launcher: &Path) -> bool {
    let own = std::env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
    let installed = launcher.ancestors().nth(2).map(|prefix| prefix.join("etc"));
    let sites = installed.into_iter().chain(["/etc/openmpi"].map(PathBuf::from));
    let files = sites.map(|folder| folder.join("openmpi-mca-params.conf")).chain(own);
    let mut texts = files.filter_map(|path| std::fs::read_to_string(path).ok());
    std::env::var_os(format!("OMPI_MCA_{LIST}")).is_some()
        || texts.any(|text| text.lines().any(|line| line.trim_start().starts_with(LIST)))
}

fn add_options(names: &[&str], command: &mut Vec<OsString>) {
    let has = |options: &[&str]| {
        let mut given = command.iter().filter_map(|word| word.to_str()?.strip_prefix('-'));
        given
            .any(|it| options.contains(&it.trim_start_matches('-').split('=').next().unwrap_or(it)))
    };
    let is_scheduled = ["PBS_NODEFILE", "LSB_HOSTS", "PE_HOSTFILE"].map(std::env::var_os);
    let has_hosts = has(&HOST_OPTIONS) || is_scheduled.iter().any(Option::is_some);
    if !has_hosts || has(&FILE_OPTIONS) || command.iter().any(|word| word == LIST) {
        return;
    }
    let is_users = |name: &str| {
        let mut values = command.windows(2).filter(|it| it[0] == "-x").map(|it| &it[1]);
        values.any(|it| it.to_string_lossy().split('=').next() == Some(name))
    };
    let ours = names.iter().filter(|name| !is_users(name));
    let options: Vec<OsString> = ours.flat_map(|name| ["-x".into(), name.into()]).collect();
    // Each program of a command has options of its own.
    for at in (0..command.len()).rev() {
        if at == 0 || command[at] == ":" {
            command.splice(at + 1..at + 1, options.iter().cloned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_program_on_other_hosts_gets_what_the_user_has_not_chosen() {
        for (line, wanted) in [
            ("mpirun -n 2 a", "mpirun -n 2 a"),
            ("mpirun -H x -x B=1 a : b", "mpirun -x A -H x -x B=1 a : -x A b"),
            (
                "mpirun --host=x --mca mca_base_env_list C a",
                "mpirun --host=x --mca mca_base_env_list C a",
            ),
        ] {
            let mut command = line.split(' ').map(Into::into).collect();
            add_options(&["A", "B"], &mut command);
            assert_eq!(command.join(" ".as_ref()), wanted);
        }
    }
}
