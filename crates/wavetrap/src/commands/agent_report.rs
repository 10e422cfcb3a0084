//! `wavetrap agent-report`, which our ROCm agent runs on the snapshot that it has just saved.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use wavetrap_debugger::Console;
use wavetrap_report::Style;

use crate::Failure;
use crate::evidence::Evidence;
use crate::sources::Sources;

#[derive(clap::Args)]
pub struct Arguments {
    snapshot: PathBuf,

    /// Every wave, not only those that faulted
    #[arg(long)]
    all: bool,

    /// Each wave as AMD's agent prints it
    #[arg(long)]
    full_text: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let paths = [arguments.snapshot.clone()];
    let (mut report, _) = Evidence::gather(&paths, &[])?.open();
    if !arguments.all {
        report
            .groups
            .retain(|group| group.state.as_ref().is_some_and(|it| it.starts_with("stopped")));
    }
    if arguments.full_text {
        print_waves(&paths, arguments.all)?;
    }
    let style = Style { full: arguments.all, ..Style::default() };
    crate::output::print(&wavetrap_report::text(&report, style, &Sources::new(&[], &paths, &[])))?;
    Ok(ExitCode::SUCCESS)
}

fn print_waves(paths: &[PathBuf], all: bool) -> Result<(), Failure> {
    // A queue's error may have no wave.
    let Ok(mut debugger) = super::debug::open(paths, &[], &[]) else { return Ok(()) };
    let Some(dump) = debugger.dumps.as_ref().map(|dumps| dumps.current()) else { return Ok(()) };
    let units = (0..dump.target.unit_count()).filter(|unit| all || dump.fault_of(*unit).is_some());
    let threads: Vec<_> = units.map(|unit| dump.thread_of(unit)).collect();
    let mut stdout = std::io::BufWriter::new(std::io::stdout());
    let (mut write, never) =
        (|line: &str| drop(writeln!(stdout, "{line}")), AtomicBool::new(false));
    let mut console = Console::new(&mut write, &never);
    for thread in threads {
        debugger.dumps.iter_mut().for_each(|dumps| dumps.focus.thread = thread);
        let printed = console
            .line(&"-".repeat(56))
            .and_then(|()| debugger.execute("info wave", &mut console))
            .and_then(|()| console.line(""));
        printed.map_err(|error| Failure(error.to_string()))?;
    }
    Ok(())
}
