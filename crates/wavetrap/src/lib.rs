//! The command line.

pub mod accepted;
mod catalogue;
mod check;
pub mod commands;
pub mod evidence;
pub mod files;
mod input;
mod reporting;
mod run_folder;
mod sources;
pub mod vendors;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use wavetrap_command::{Failure, output};

/// One debugger for accelerator jobs: which rank, device, wave and source line, and why.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Explain(commands::explain::Arguments),
    Run(commands::run::Arguments),
    #[command(hide = true, subcommand)]
    RunHelper(commands::run::helper::Task),
    Stacks(commands::stacks::Arguments),
    Jobs(commands::jobs::Arguments),
    Debug(commands::debug::Arguments),
    Symbolize(commands::symbolize::Arguments),
    Doctor(commands::doctor::Arguments),
    Wse(wavetrap_wse::Arguments),
    Dap(commands::dap::Arguments),
    Mcp(commands::mcp::Arguments),
    Library(wavetrap_amd::library_command::Arguments),
    Veorun(wavetrap_nec::offload::command::Arguments),
    Completions(commands::generate::Completions),
    ManPages(commands::generate::ManPages),
    #[command(hide = true)]
    AgentReport(commands::agent_report::Arguments),
}

/// Every command and option, for the tests that keep them from changing.
pub fn command_line() -> clap::Command {
    Cli::command()
}

/// `words` start with the program's name.
pub fn main(words: Vec<std::ffi::OsString>) -> ExitCode {
    let is_debug = words.get(1).is_some_and(|word| word == "debug");
    let words =
        words.into_iter().map(|word| if is_debug { commands::debug::respell(word) } else { word });
    let matches = Cli::command().get_matches_from(words);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if !matches!(cli.command, Command::Run(_) | Command::RunHelper(_) | Command::Veorun(_)) {
        // A write past `ulimit -f` then fails, as one to a full disk does.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default()).ok();
    }
    let rules =
        matches.subcommand().and_then(|(_, it)| it.try_get_many::<PathBuf>("rules").ok()?);
    let rules = catalogue::add_rules(&rules.into_iter().flatten().cloned().collect::<Vec<_>>());
    let outcome = rules.and_then(|()| match cli.command {
        Command::Debug(arguments) => commands::debug::run(
            &arguments,
            matches.subcommand_matches("debug").unwrap_or(&matches),
        ),
        Command::Completions(arguments) => commands::generate::completions(&arguments),
        Command::ManPages(arguments) => commands::generate::man_pages(&arguments),
        Command::Dap(arguments) => commands::dap::run(&arguments),
        Command::Jobs(arguments) => commands::jobs::run(&arguments),
        Command::Mcp(arguments) => commands::mcp::run(&arguments),
        Command::Doctor(arguments) => commands::doctor::run(&arguments),
        Command::AgentReport(arguments) => commands::agent_report::run(&arguments),
        Command::Library(arguments) => wavetrap_amd::library_command::run(&arguments),
        Command::Veorun(arguments) => wavetrap_nec::offload::command::run(&arguments),
        Command::Explain(arguments) => commands::explain::run(&arguments),
        Command::Run(arguments) => commands::run::run(&arguments),
        Command::RunHelper(task) => Ok(commands::run::helper::run(task)),
        Command::Stacks(arguments) => commands::stacks::run(&arguments),
        Command::Symbolize(arguments) => commands::symbolize::run(&arguments),
        Command::Wse(arguments) => wavetrap_wse::run(&arguments),
    });
    outcome.unwrap_or_else(|Failure(message)| {
        message.lines().for_each(output::warn);
        ExitCode::from(2)
    })
}
