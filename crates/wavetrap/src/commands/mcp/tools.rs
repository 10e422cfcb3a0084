//! The tools, and the command that each stands for. No argument can become an option.

use rmcp::model::{Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MOST_SAMPLES: u32 = 20;

pub struct Call {
    pub words: Vec<String>,
    pub page: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Explain {
    /// One job's logs, dumps, cores, archives or folders
    paths: Vec<String>,
    /// Give every finding, frame and group of threads
    #[serde(default)]
    full: bool,
    /// Add the rules and the lines of evidence behind each finding
    #[serde(default)]
    why: bool,
    /// Of a long answer, counted from 1
    page: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Jobs {
    /// Many jobs' logs or folders, and any saved output of `sacct`
    paths: Vec<String>,
    /// Give every failure, with the ids of its jobs
    #[serde(default)]
    full: bool,
    /// Of a long answer, counted from 1
    page: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stacks {
    /// Of ranks on this machine, or of their launcher
    #[serde(default)]
    pids: Vec<u32>,
    /// In place of pids: the id of a running Slurm or Flux job
    job: Option<JobId>,
    /// How many looks to take, a second apart. 5 tell stuck from slow
    samples: Option<u32>,
    /// Give every frame and thread
    #[serde(default)]
    full: bool,
    /// Of a long answer, counted from 1
    page: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum JobId {
    Text(String),
    Number(u64),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Debug {
    /// Dumps or cores with their programs, or a job's folder
    paths: Vec<String>,
    /// Run in order, from the faulting thread: `bt`, `frame 2`, `info locals`, `print x`, `focus rank=3`, `help`
    commands: Vec<String>,
    /// Of a long answer, counted from 1
    page: Option<usize>,
}

pub fn all() -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
        let annotations =
            ToolAnnotations::new().read_only(true).destructive(false).open_world(false);
        Tool::new(name, description, serde_json::Map::new())
            .with_input_schema::<T>()
            .annotate(annotations)
    }
    vec![
        tool::<Explain>(
            "explain",
            "Say why one job failed: which rank, device and source line, and what to do.",
        ),
        tool::<Jobs>("jobs", "Explain many jobs: which failures recur, and which hosts are bad."),
        tool::<Stacks>(
            "stacks",
            "Read the stacks of a running job without disturbing it, and say who waits for whom.",
        ),
        tool::<Debug>(
            "debug",
            "Look inside a dump or core with gdb-like commands. Nothing can be changed or written.",
        ),
    ]
}

/// `None` for a name that is no tool's.
pub fn call(name: &str, arguments: Value) -> Option<Result<Call, String>> {
    Some(match name {
        "explain" => parse(arguments).and_then(|Explain { paths, full, why, page }| {
            with_paths(name, flags(&[("--full", full), ("--why", why)]), paths, page)
        }),
        "jobs" => parse(arguments).and_then(|Jobs { paths, full, page }| {
            with_paths(name, flags(&[("--full", full)]), paths, page)
        }),
        "debug" => parse(arguments).and_then(|Debug { paths, commands, page }| {
            let commands = commands.iter().map(|command| format!("--ex={command}"));
            let options = ["--batch", "--read-only"].map(str::to_owned).into_iter().chain(commands);
            with_paths(name, options.collect(), paths, page)
        }),
        "stacks" => parse(arguments).and_then(stacks),
        _ => return None,
    })
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T, String> {
    serde_json::from_value(arguments).map_err(|error| format!("the arguments are wrong: {error}"))
}

fn flags(all: &[(&str, bool)]) -> Vec<String> {
    all.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| (*flag).to_owned()).collect()
}

fn with_paths(
    name: &str,
    options: Vec<String>,
    paths: Vec<String>,
    page: Option<usize>,
) -> Result<Call, String> {
    if paths.is_empty() || paths.iter().any(|path| path == crate::evidence::STDIN) {
        return Err("`paths` must name at least one file or folder".to_owned());
    }
    let words = [vec![name.to_owned()], options, vec!["--".to_owned()], paths].concat();
    Ok(Call { words, page: page.unwrap_or(1) })
}

fn stacks(Stacks { pids, job, samples, full, page }: Stacks) -> Result<Call, String> {
    if pids.is_empty() == job.is_none() {
        return Err("give either `pids` or `job`".to_owned());
    }
    let mut words = vec![
        "stacks".to_owned(),
        format!("--samples={}", samples.unwrap_or(1).clamp(1, MOST_SAMPLES)),
    ];
    words.extend(flags(&[("--full", full)]));
    words.extend(job.map(|job| match job {
        JobId::Text(id) => format!("--job={id}"),
        JobId::Number(id) => format!("--job={id}"),
    }));
    words.extend(pids.iter().map(u32::to_string));
    Ok(Call { words, page: page.unwrap_or(1) })
}
