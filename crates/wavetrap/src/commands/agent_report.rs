//! `wavetrap agent-report`, which our ROCm agent runs on the snapshot that it has just saved.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use wavetrap_command::Failure;
use wavetrap_debugger::dumps::Dumps;
use wavetrap_debugger::{Console, Debugger};
use wavetrap_report::Style;

use crate::evidence::Evidence;
use crate::sources::Sources;
use crate::vendors::VENDORS;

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
    let (mut report, dumps) = Evidence::gather(&paths, &[])?.open();
    // The prompt's listing of stacks is used instead, since it names a work-group too.
    report.groups.clear();
    let sources = Sources::new(&[], &paths, &[]);
    let verdict = wavetrap_report::text(&report, Style::default(), &sources);
    let mut debugger =
        Debugger::new(Dumps::new(dumps, &report.findings), Rc::new(sources), verdict, VENDORS);
    let mut stdout = std::io::BufWriter::new(std::io::stdout());
    let mut write = |line: &str| drop(writeln!(stdout, "{line}"));
    let never = AtomicBool::new(false);
    let printed = print(arguments, &mut debugger, &mut Console::new(&mut write, &never));
    printed.map(|()| ExitCode::SUCCESS).map_err(|error| Failure(error.to_string()))
}

fn print(
    arguments: &Arguments,
    debugger: &mut Debugger,
    console: &mut Console<'_>,
) -> wavetrap_debugger::Result<()> {
    // A queue's error may have no wave, and then there is nothing to focus on.
    let dump = debugger.dumps.as_ref().map(Dumps::current).filter(|_| arguments.full_text);
    let threads = dump.into_iter().flat_map(|dump| {
        let is_wanted = |unit: &usize| arguments.all || dump.fault_of(*unit).is_some();
        (0..dump.target.unit_count()).filter(is_wanted).map(|unit| dump.thread_of(unit))
    });
    for thread in threads.collect::<Vec<_>>() {
        debugger.dumps.iter_mut().for_each(|dumps| dumps.focus.thread = thread);
        console.line(&"-".repeat(56))?;
        debugger.execute("info wave", console)?;
        console.line("")?;
    }
    console.lines(debugger.verdict.lines())?;
    if arguments.all && debugger.dumps.is_some() {
        console.line("")?;
        debugger.execute("info threads", console)?;
    }
    Ok(())
}
