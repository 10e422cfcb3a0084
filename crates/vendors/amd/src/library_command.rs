//! `wavetrap library`

use std::path::PathBuf;
use std::process::ExitCode;

use wavetrap_command::{Failure, own_program};
use wavetrap_libraries::{HIP_CHECK, ROCM_AGENT};
use wavetrap_model::shell_word;
use wavetrap_vendor::{Arming, Merge};

/// Write out a library for use without `run`, and print the shell commands that load it
#[derive(clap::Args)]
pub struct Arguments {
    name: Name,

    /// A folder that every node can read [default: ~/.cache/wavetrap/libraries]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// In place of AMD's debug agent
    RocmAgent,
    /// Finds a double hipFree, a hipMemcpy out of bounds, or a mismatched deallocation
    HipCheck,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let folder = arguments.folder.clone().or_else(wavetrap_libraries::cache);
    let folder = folder.ok_or(Failure("HOME is not set; name a folder".into()))?;
    let library = match arguments.name {
        Name::RocmAgent => ROCM_AGENT,
        Name::HipCheck => HIP_CHECK,
    };
    let path = library
        .unpack_in(&folder)
        .map_err(|error| Failure(format!("{}: {error}; name another folder", folder.display())))?;
    let mut arming = Arming::default();
    match arguments.name {
        Name::RocmAgent => {
            let program = own_program().map_err(Failure)?;
            crate::libraries::load_agent(&path, &program, &mut arming);
        }
        Name::HipCheck => crate::libraries::load_check(&path, &mut arming),
    }
    let lines = arming.settings.iter().map(|setting| {
        let (name, value) = (setting.name, shell_word(&setting.value.to_string_lossy()));
        let earlier = match setting.merge {
            Merge::After(':') => format!("\"${{{name}:+${name}:}}\""),
            _ => String::new(),
        };
        format!("# {}\nexport {name}={earlier}{value}\n", setting.reason)
    });
    wavetrap_command::output::print(&lines.collect::<String>()).map(|()| ExitCode::SUCCESS)
}
