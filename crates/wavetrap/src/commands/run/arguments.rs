//! The options of `run`, and what each arms.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use wavetrap_libraries::{CRASH_HANDLER, Library};
use wavetrap_vendor::{Arming, Capture, CoreNeed};

use super::plan::Plan;
use super::{containers, dumps};
use crate::run_folder::{Folder, Site};
use crate::vendors::VENDORS;

/// Run a job so that its next crash or hang explains itself
#[derive(clap::Args)]
pub struct Arguments {
    /// The evidence folder, which every node must see [default: wavetrap-JOB]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Report a job with no output, and no sign of progress on any rank, for this long
    #[arg(long, value_name = "SECONDS", value_parser = crate::commands::stacks::timeout)]
    pub hang_after: Option<Duration>,

    /// If it is proven stuck, then dump its devices and end it, with exit status 124
    #[arg(long, requires = "hang_after")]
    pub kill_on_hang: bool,

    /// Dump the devices of a hung job that is to go on, though it may not survive that
    #[arg(long, requires = "hang_after")]
    dump_on_hang: bool,

    /// At a crash or hang, run this shell command once, with the JSON report on its standard input
    #[arg(long, value_name = "COMMAND")]
    pub on_failure: Option<OsString>,

    /// Also know the messages in this file, which come before the built-in ones
    #[arg(long, value_name = "FILE")]
    pub rules: Vec<PathBuf>,

    /// Print what the job would be started with, and start nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Trade speed for an exact PC on the device
    #[arg(long)]
    precise: bool,

    /// Dump all of a device's memory, not only the state of its kernels
    #[arg(long)]
    pub full_dumps: bool,

    /// Also take dumps that end the program or may fault others on its device: Ascend's, and CUDA's under MPS
    #[arg(long)]
    invasive_dumps: bool,

    /// Set nothing for these vendors or frameworks
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = armed_names())]
    unarmed: Vec<String>,

    /// Keep this many dumps for the job [default: 256, or 4 with --full-dumps]
    #[arg(long, value_name = "N")]
    pub max_dumps: Option<u32>,

    /// Keep this much of dumps for the job, such as 500M or 2T
    #[arg(long, value_name = "SIZE", default_value = "256G", value_parser = size)]
    pub max_dump_size: u64,

    /// Run the command under NVIDIA's compute-sanitizer
    #[arg(long, value_name = "TOOL", num_args = 0..=1, require_equals = true,
        default_missing_value = "memcheck",
        value_parser = ["memcheck", "racecheck", "initcheck", "synccheck"])]
    compute_sanitizer: Option<String>,

    #[command(flatten)]
    pub tools: super::tools::Tools,

    /// The job: a launcher, or inside a launcher, the program
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn size(text: &str) -> Result<u64, String> {
    let text = text.trim_end_matches(['B', 'b']).trim_end_matches('i').to_uppercase();
    let power = ['K', 'M', 'G', 'T'].iter().position(|unit| text.ends_with(*unit));
    let number = text[..text.len() - usize::from(power.is_some())].trim().parse::<f64>().ok();
    let unit = 1024_f64.powi(power.map_or(0, |power| power as i32 + 1));
    let bytes = number.filter(|number| *number >= 0.0).map(|number| (number * unit) as u64);
    bytes.ok_or_else(|| "give a size, such as 500M or 2T".to_owned())
}

fn armed_names() -> PossibleValuesParser {
    PossibleValuesParser::new(VENDORS.iter().flat_map(|vendor| vendor.armed_names()).copied())
}

/// What the vendors ask for. This writes nothing.
fn of_vendors(capture: &Capture) -> Arming {
    let mut arming = Arming::default();
    let armed = VENDORS.iter().filter(|vendor| !capture.is_unarmed(vendor.name()));
    armed.for_each(|vendor| vendor.arm(capture, &mut arming));
    arming
}

impl Arguments {
    pub fn dumps_on_hang(&self) -> bool {
        self.dump_on_hang || self.kill_on_hang
    }

    pub fn leaves_alone(&self, name: &str) -> bool {
        self.unarmed.iter().any(|it| it == name)
    }

    /// Whether something is armed that writes its dumps into a folder, under names of its own.
    pub fn needs_dump_folder(&self) -> bool {
        self.invasive_dumps || self.tools.rocm_agent
    }

    /// How many processes may write a host core beside their device's, if cores are off.
    pub fn host_cores(&self) -> Option<u32> {
        let need = of_vendors(&self.capture(&Folder(PathBuf::new()), None)).needs_cores;
        need.map(|_| self.max_dumps.unwrap_or(dumps::MOST_WHOLE))
    }

    fn capture(&self, folder: &Folder, task: Option<u32>) -> Capture {
        Capture {
            folder: folder.0.clone(),
            loose_dumps: folder.loose_dump_start(),
            command: self.command.clone(),
            task,
            precise: self.precise,
            full_dumps: self.full_dumps,
            invasive_dumps: self.invasive_dumps,
            dumps_on_hang: self.dumps_on_hang(),
            unarmed: self.unarmed.clone(),
            device_sanitizer: self.compute_sanitizer.clone(),
        }
    }

    /// With what was asked for and cannot be done.
    pub fn plan(&self, site: &Site, folder: &Folder, task: Option<u32>) -> (Plan, Vec<String>) {
        let capture = &self.capture(folder, task);
        let mut arming = of_vendors(capture);
        for (path, text) in arming.files.iter().filter(|_| !self.dry_run) {
            if let Err(error) = std::fs::write(path, text) {
                arming.settings.retain(|setting| setting.value != *path);
                arming.problems.push(format!("{}: cannot be written: {error}", path.display()));
            }
        }
        // In the cache it outlasts the job, for the processes that do too.
        let cache = wavetrap_libraries::cache().filter(|_| site.shares_cache());
        let homes = [cache, Some(folder.path(Capture::SCRATCH)), wavetrap_libraries::cache()];
        let homes: Vec<PathBuf> = homes.into_iter().flatten().collect();
        let program = std::env::current_exe().unwrap_or_default();
        let mut paths = vec![folder.0.clone(), program.clone()];
        let mut unpack = |library: Library, arming: &mut Arming| {
            // A dry run writes nothing.
            let path =
                if self.dry_run { Ok(library.path_in(&homes[0])) } else { library.unpack(&homes) };
            let path = path.map_err(|problem| arming.problems.push(problem)).ok()?;
            paths.extend((!path.starts_with(&folder.0)).then(|| path.clone()));
            Some(path)
        };
        if let Some(handler) = unpack(CRASH_HANDLER, &mut arming) {
            arming.preload(&handler, "holds a crashed process while its stacks are read");
            arming.set(super::FOLDER_VARIABLE, &folder.0, "where it saves them");
            arming.set("WAVETRAP_RUN_PROGRAM", program, "what reads them");
            let variables = crate::run_folder::recorded_variables();
            arming.set("WAVETRAP_RUN_VARIABLES", variables, "the only variables that are saved");
            if let Some(CoreNeed { reason, library, marker }) = arming.needs_cores {
                let (size, count) = (self.max_dump_size, dumps::most(self));
                let cores = format!("{size} {count} {library} {}", marker.unwrap_or_default());
                arming.set("WAVETRAP_RUN_CORES", cores, reason);
            }
        }
        self.tools.arm(capture, &mut arming, &mut unpack);
        let command = containers::mount(&paths, &self.command, &mut arming);
        (Plan::new(&arming, &command), arming.problems)
    }
}
