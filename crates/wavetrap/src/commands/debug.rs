//! `wavetrap debug`

mod prompt;
mod terminal;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use wavetrap_command::SourceMap;
use wavetrap_command::files::PAGE;
use wavetrap_command::page::own_names;
use wavetrap_command::{Failure, output};
use wavetrap_debugger::Debugger;
use wavetrap_debugger::dumps::Dumps;
use wavetrap_debuginfo::binaries::{Binaries, Search};
use wavetrap_model::Report;
use wavetrap_report::{Style, Surroundings};

use crate::evidence::Evidence;
use crate::input;
use crate::sources::Sources;
use crate::vendors::VENDORS;
use prompt::Prompt;

/// One prompt for looking inside dumps and cores, and for driving and comparing live jobs
#[derive(clap::Args)]
pub struct Arguments {
    /// Dumps, cores, code objects, logs, or a job's folder
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A dump or core, as gdb and msDebug take it
    #[arg(long, short, value_name = "FILE")]
    core: Vec<PathBuf>,

    /// Run a command; also spelt -ex
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<String>,

    /// Run the commands in a file
    #[arg(long = "command", short = 'x', value_name = "SCRIPT")]
    scripts: Vec<PathBuf>,

    /// Leave after those commands, with status 2 if one failed
    #[arg(long)]
    batch: bool,

    /// With --batch, write what each command said as JSON
    #[arg(long, requires = "batch")]
    json: bool,

    /// Also write the comparisons as one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Leave source text, folders, and user and host names out of the page
    #[arg(long, requires = "html")]
    redact: bool,

    /// Exit with status 1 if a comparison or an assertion found a difference
    #[arg(long)]
    check: bool,

    /// Refuse the commands that write a file, run a program or touch a job
    #[arg(long)]
    read_only: bool,

    /// Be the agent of one node
    #[arg(long, hide = true)]
    agent: Option<String>,

    /// Be one rank of a launched job
    #[arg(long, hide = true)]
    hold: Option<String>,

    /// Read source files that were built under OLD from NEW
    #[arg(long, value_name = "OLD=NEW")]
    source_map: Vec<SourceMap>,

    /// A folder with binaries, debug files or sources that were moved from another machine
    #[arg(long, value_name = "DIR")]
    search_path: Vec<PathBuf>,
}

/// gdb's long options have one dash, which clap would read as a run of short ones.
pub fn respell(word: std::ffi::OsString) -> std::ffi::OsString {
    match word.to_str() {
        Some(option @ ("-ex" | "-batch")) => format!("-{option}").into(),
        _ => word,
    }
}

/// A debugger on whatever dumps are among `paths`.
pub fn open(
    paths: &[PathBuf],
    source_map: &[SourceMap],
    search_path: &[PathBuf],
) -> Result<Debugger, Failure> {
    let sources = Sources::new(source_map, paths, search_path);
    if paths.is_empty() {
        return Ok(Debugger::new(None, Rc::new(sources), String::new(), VENDORS));
    }
    let (report, dumps) = Evidence::gather(paths, search_path)?.open();
    let verdict = wavetrap_report::text(&report, Style::default(), &sources);
    let dumps = Dumps::new(dumps, &report.findings).ok_or_else(|| {
        let problems = report.inputs.iter().flat_map(|input| input.problems.iter().map(|it| format!("{}: {it}\n", input.path)));
        let names: Vec<_> = paths.iter().take(4).map(|path| path.to_string_lossy()).collect();
        Failure(format!(
            "{}{}: there is no dump, core or saved stack with a thread to look at; `wavetrap explain` says what there is",
            problems.take(8).collect::<String>(),
            names.join(", ")
        ))
    })?;
    Ok(Debugger::new(Some(dumps), Rc::new(sources), verdict, VENDORS))
}

/// As for gdb, nothing is fetched, and the C library's lines are not read.
fn oracle(pid: Option<u32>, question: &str) -> String {
    static BINARIES: LazyLock<Arc<Binaries>> =
        LazyLock::new(|| Arc::new(Binaries::new(Search::default().without_c_library_lines())));
    wavetrap_debugger::live::answer(pid, question, &|pid, thread, registers| {
        wavetrap_host::open_stopped(pid, thread, registers, &BINARIES)
    })
}

/// The lines of `-ex` and `-x`, in the order in which they were given.
fn commands(arguments: &Arguments, matches: &clap::ArgMatches) -> Result<Vec<String>, Failure> {
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let mut texts: Vec<(usize, String)> = places("ex").zip(arguments.ex.clone()).collect();
    for (place, path) in places("scripts").zip(&arguments.scripts) {
        texts.push((place, input::file(path)?));
    }
    texts.sort_by_key(|(place, _)| *place);
    Ok(texts.iter().flat_map(|(_, text)| text.lines()).map(str::to_owned).collect())
}

pub fn run(arguments: &Arguments, matches: &clap::ArgMatches) -> Result<ExitCode, Failure> {
    let paths = [arguments.core.clone(), arguments.paths.clone()].concat();
    if let Some(word) = &arguments.agent {
        return wavetrap_gdb::agent::run(word, oracle).map(|()| ExitCode::SUCCESS).map_err(Failure);
    }
    if let Some(word) = &arguments.hold {
        let command: Vec<_> = paths.into_iter().map(PathBuf::into_os_string).collect();
        let engine = VENDORS.iter().filter_map(|vendor| vendor.engine()).find(|it| it.offloads());
        return wavetrap_gdb::hold::run(word, &command, engine, oracle)
            .map(ExitCode::from)
            .map_err(Failure);
    }
    arguments.html.iter().try_for_each(|page| PAGE.check(page))?;
    let commands = commands(arguments, matches)?;
    let mut debugger = open(&paths, &arguments.source_map, &arguments.search_path)?;
    debugger.is_read_only = arguments.read_only;
    let mut prompt = Prompt::new(debugger, arguments.json)?;
    prompt.execute(None);
    prompt.run_all(commands.into_iter());
    if !arguments.batch && std::io::stdin().is_terminal() {
        prompt.converse()?;
    } else if !arguments.batch {
        let mut unread = Ok(());
        prompt.run_all(
            input::stdin_lines().map_while(|line| line.map_err(|it| unread = Err(it)).ok()),
        );
        unread?;
    }
    prompt.end_script();
    finish(prompt, arguments, &[paths, arguments.scripts.clone()].concat())
}

fn finish(
    mut prompt: Prompt,
    arguments: &Arguments,
    inputs: &[PathBuf],
) -> Result<ExitCode, Failure> {
    if let Some(error) =
        prompt.unwritable.take().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
    {
        return Err(Failure(format!("cannot write the output: {error}")));
    }
    let report = Report {
        comparisons: std::mem::take(&mut prompt.debugger.live.comparisons),
        ..Report::default()
    };
    let (style, sources) = (Style::default(), Sources::new(&[], &[], &[]));
    if let Some(path) = &arguments.html {
        let mut report = report.clone();
        let redacted = arguments.redact.then(|| own_names(inputs).redact(&mut report, &sources));
        let around: &dyn Surroundings = redacted.as_ref().map_or(&sources, |it| it);
        PAGE.save(path, &wavetrap_report::html(&report, style, around))?;
    }
    if let Some(commands) = prompt.transcript.take() {
        let comparisons =
            wavetrap_report::json(&report, style, &sources).get("comparisons").cloned();
        let document = serde_json::json!({"schema": 1, "commands": commands, "comparisons": comparisons.unwrap_or(serde_json::json!([]))});
        output::print(&format!("{document:#}\n"))?;
    }
    let differs = report.comparisons.iter().any(|comparison| comparison.different > 0);
    // A comparison that could not be made is no pass.
    let is_unchecked = arguments.check && !differs;
    Ok(ExitCode::from(if prompt.has_failed && (arguments.batch || is_unchecked) {
        2
    } else {
        u8::from(arguments.check && differs)
    }))
}
