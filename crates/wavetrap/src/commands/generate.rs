//! `wavetrap completions` and `wavetrap man-pages`, from the definitions of the commands.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use wavetrap_command::Failure;
use wavetrap_command::files::Kind;

use crate::Cli;

/// Print a script that completes wavetrap's commands and options in a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
pub struct ManPages {
    /// Such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// The generators of completions would offer what wavetrap runs only for itself.
fn public(whole: &Command) -> Command {
    let commands = whole.get_subcommands().filter(|it| !it.is_hide_set()).map(public);
    let groups = whole.get_groups().filter(|group| {
        group
            .get_args()
            .all(|id| whole.get_arguments().any(|it| it.get_id() == id && !it.is_hide_set()))
    });
    Command::new(whole.get_name().to_owned())
        .about(whole.get_about().cloned().unwrap_or_default())
        .version(clap::builder::Resettable::from(
            whole.get_version().map(|it| it.to_owned().into()),
        ))
        .args(whole.get_arguments().filter(|argument| !argument.is_hide_set()))
        .groups(groups)
        .subcommands(commands)
        .disable_help_subcommand(true)
}

pub fn completions(arguments: &Completions) -> Result<ExitCode, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public(&Cli::command()), "wavetrap", &mut script);
    wavetrap_command::output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
}

const MAN_PAGE: Kind = Kind { name: "man page", is_ours: |head| head.contains(".THwavetrap") };

/// Each with its file's name.
fn pages(command: &Command) -> Vec<(String, String)> {
    let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
    page.render(&mut text).expect("a vector takes any text");
    let below = command.get_subcommands().filter(|it| !it.is_hide_set()).flat_map(pages);
    below.chain([(page.get_filename(), String::from_utf8_lossy(&text).into_owned())]).collect()
}

pub fn man_pages(ManPages { folder }: &ManPages) -> Result<ExitCode, Failure> {
    std::fs::create_dir_all(folder)
        .map_err(|error| Failure(format!("{}: {error}; name another folder", folder.display())))?;
    let mut whole = Cli::command().disable_help_subcommand(true);
    whole.build();
    let pages = pages(&whole);
    pages.iter().try_for_each(|(name, _)| MAN_PAGE.check(&folder.join(name)))?;
    pages.iter().try_for_each(|(name, text)| MAN_PAGE.save(&folder.join(name), text))?;
    Ok(ExitCode::SUCCESS)
}
