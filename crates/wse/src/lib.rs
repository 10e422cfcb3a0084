//! `wavetrap wse`. Flags and tables are those of the SDK's `sdk_debug_shell`.

mod follow;
mod instructions;
mod map;
mod page;
mod profile;
mod selection;
mod stops;
mod symbols;
mod timeline;
mod wavelets;
mod web_page;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use wavetrap_command::Failure;

use wavetrap_cerebras::Problem;

/// Cerebras traces, routes and symbols; stands in for sdk_debug_shell
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the CSLang compiler
    Compile {
        /// Handed to cslc
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
    InstrTrace(instructions::Arguments),
    SymbolInfo(symbols::Arguments),
    WaveletTrace(wavelets::Arguments),
    Map(map::Arguments),
    Follow(follow::Arguments),
    Profile(profile::Arguments),
    Stops(stops::Arguments),
    Perfetto(timeline::Arguments),
    #[command(hide = true, disable_help_flag = true)]
    Visualize {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        ignored: Vec<OsString>,
    },
}

fn failure(problem: Problem) -> Failure {
    Failure(problem.to_string())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    match &arguments.command {
        Command::Compile { options } => Err(compile(options)),
        Command::InstrTrace(arguments) => instructions::run(arguments),
        Command::SymbolInfo(arguments) => symbols::run(arguments),
        Command::WaveletTrace(arguments) => wavelets::run(arguments),
        Command::Map(arguments) => map::run(arguments),
        Command::Follow(arguments) => follow::run(arguments),
        Command::Profile(arguments) => profile::run(arguments),
        Command::Stops(arguments) => stops::run(arguments),
        Command::Perfetto(arguments) => timeline::run(arguments),
        Command::Visualize { .. } => wavetrap_command::output::print(
            "visualize is deprecated. For the routes of a color: wavetrap wse map --color N [--svg FILE]\n\
             For a timeline: wavetrap wse perfetto --out FILE\n",
        ),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Becomes the compiler, so that its status and signals are the caller's. Returns only if it cannot.
fn compile(options: &[OsString]) -> Failure {
    let error = std::process::Command::new("cslc").args(options).exec();
    Failure(match error.kind() {
        io::ErrorKind::NotFound => {
            "cslc is not installed: compiling needs the Cerebras SDK; put its folder on PATH".into()
        }
        _ => format!("cslc cannot be started: {error}; check the SDK's installation"),
    })
}
