//! `wavetrap veorun`

use std::ffi::OsString;
use std::process::ExitCode;

use wavetrap_command::Failure;
use wavetrap_model::RankSet;

use crate::offload::{self, Choice, Terminal};

/// Stand in VEORUN_BIN, and run the chosen NEC VE processes under gdb
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: VeOptions,

    /// Become the command, in the environment of this wrapper
    #[arg(long, value_name = "PID", hide = true)]
    pane_of: Option<u32>,

    /// Your own aveorun [default: the one for the card]
    #[arg(value_name = "AVEORUN", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct VeOptions {
    /// Run under gdb only the VE processes of these ranks, such as 0,4-7
    #[arg(long, value_name = "RANKS", value_parser = numbers)]
    ve_ranks: Option<RankSet>,

    /// Run under gdb only the VE processes on these cards
    #[arg(long, value_name = "CARDS", value_parser = numbers)]
    ve_cards: Option<RankSet>,

    /// Give each of those a gdb prompt in its own window or pane
    #[arg(long, value_name = "TERMINAL", value_parser = ["xterm", "tmux"])]
    ve_terminal: Option<String>,
}

fn numbers(text: &str) -> Result<RankSet, &'static str> {
    RankSet::parse(text)
        .filter(|set| !set.is_empty())
        .ok_or("give numbers and ranges, such as 0,4-7")
}

impl VeOptions {
    pub fn choice(&self) -> Choice {
        Choice { ranks: self.ve_ranks.clone(), cards: self.ve_cards.clone() }
    }

    /// Those that were given, as the wrapper takes them.
    pub fn words(&self) -> Vec<String> {
        let ranks = self.ve_ranks.as_ref().map(|set| format!("--ve-ranks={set}"));
        let cards = self.ve_cards.as_ref().map(|set| format!("--ve-cards={set}"));
        let terminal = self.ve_terminal.as_ref().map(|name| format!("--ve-terminal={name}"));
        [ranks, cards, terminal].into_iter().flatten().collect()
    }
}

pub fn run(Arguments { options, pane_of, command }: &Arguments) -> Result<ExitCode, Failure> {
    if let Some(wrapper) = pane_of {
        return Err(Failure(offload::enter_pane(*wrapper, command)));
    }
    if std::env::var_os("URPC_SHM_SEGID").is_none() {
        return Err(Failure(
            "libveo starts this command; use `wavetrap run --ve-gdb -- PROGRAM`, or set \
             VEORUN_BIN=\"$(command -v wavetrap) veorun\""
                .into(),
        ));
    }
    let terminal = options.ve_terminal.as_deref();
    let terminal =
        terminal.map(|name| if name == "tmux" { Terminal::Tmux } else { Terminal::Xterm });
    offload::wrap(&options.choice(), terminal, command).map_err(Failure)
}
