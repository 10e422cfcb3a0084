//! What the user writes in the editor's `launch` or `attach` configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use wavetrap_debugger::Result;
use wavetrap_model::shell_word;

use crate::wire::Request;

pub struct Configuration {
    /// Dumps, cores, logs or a job's folder.
    pub paths: Vec<PathBuf>,
    /// From the folder that a file was built in to the one where it is.
    pub source_map: BTreeMap<PathBuf, PathBuf>,
    pub search_path: Vec<PathBuf>,
    pub(crate) cwd: Option<PathBuf>,
    /// The prompt's commands that begin the session.
    pub(crate) commands: Vec<String>,
    pub(crate) stops_on_entry: bool,
}

/// A list, or its one item. Editors that ask the user for a value give one, and as text.
fn words(request: &Request, name: &str) -> Result<Vec<String>> {
    let word = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(format!("`{name}` cannot hold {value}; give text or a number").into()),
    };
    match &request.arguments[name] {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items.iter().map(word).collect(),
        one => word(one).map(|word| vec![word]),
    }
}

fn word(request: &Request, name: &str) -> Result<Option<String>> {
    let mut all = words(request, name)?;
    if all.len() > 1 { Err(format!("`{name}` takes one value").into()) } else { Ok(all.pop()) }
}

fn paths(request: &Request, name: &str) -> Result<Vec<PathBuf>> {
    Ok(words(request, name)?.into_iter().map(PathBuf::from).collect())
}

fn quoted(words: &[String]) -> String {
    words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
}

/// The options that `launch` and `attach` share.
fn options(request: &Request) -> Result<Vec<String>> {
    let mut options = words(request, "options")?;
    options.extend(request.get_or("gpu", false)?.then(|| "--gpu".to_owned()));
    options.extend(word(request, "gdb")?.map(|gdb| format!("--gdb={gdb}")));
    Ok(options)
}

fn launch(request: &Request) -> Result<Option<String>> {
    let Some(program) = word(request, "program")? else { return Ok(None) };
    let (ranks, mut line) = (word(request, "ranks")?, options(request)?);
    let launcher = word(request, "launcher")?.or(ranks.is_none().then(|| "none".to_owned()));
    line.extend(launcher.map(|name| format!("--launcher={name}")));
    let for_launcher = words(request, "launcherArgs")?;
    line.extend(
        (!for_launcher.is_empty()).then(|| format!("--launcher-args={}", quoted(&for_launcher))),
    );
    let variables: BTreeMap<String, String> = request.get_or("env", BTreeMap::new())?;
    line.extend(variables.iter().map(|(name, value)| format!("--env={name}={value}")));
    line.extend(["--".to_owned(), program]);
    line.extend(words(request, "args")?);
    Ok(Some(format!("launch $a{{{}}} {}", ranks.as_deref().unwrap_or("1"), quoted(&line))))
}

fn attach(request: &Request) -> Result<Option<String>> {
    let target = match (word(request, "job")?, words(request, "pids")?) {
        (None, pids) if pids.is_empty() => return Ok(None),
        (None, pids) => [vec!["--pid".to_owned()], pids].concat(),
        (Some(job), pids) if pids.is_empty() => vec![job],
        (Some(_), _) => return Err("give `job` or `pids`, not both".into()),
    };
    Ok(Some(format!("attach $a {}", quoted(&[options(request)?, target].concat()))))
}

impl Configuration {
    pub(crate) fn read(request: &Request) -> Result<Self> {
        let is_attach = request.command == "attach";
        let start = if is_attach { attach(request)? } else { launch(request)? };
        let configuration = Self {
            paths: paths(request, "paths")?,
            source_map: request.get_or("sourceMap", BTreeMap::new())?,
            search_path: paths(request, "searchPath")?,
            cwd: word(request, "cwd")?.map(PathBuf::from),
            commands: start.iter().cloned().chain(words(request, "commands")?).collect(),
            stops_on_entry: request.get_or("stopOnEntry", is_attach)?,
        };
        match (configuration.paths.is_empty(), start) {
            (false, Some(_)) => {
                Err("give `paths` or a job to run, not both; a core's program goes in `paths`".into())
            }
            (true, None) if configuration.commands.is_empty() => Err(
                "nothing to debug; `launch` takes `paths` or `program`, and `attach` takes `job` or `pids`"
                    .into(),
            ),
            _ => Ok(configuration),
        }
    }

    /// The name that the compiler recorded for a file that is open in the editor.
    pub(crate) fn recorded(&self, file: &Path) -> Option<PathBuf> {
        self.source_map.iter().rev().find_map(|(old, new)| {
            let new = std::path::absolute(new).ok()?;
            Some(old.join(file.strip_prefix(new).ok()?))
        })
    }
}
