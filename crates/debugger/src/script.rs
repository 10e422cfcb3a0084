//! `source` and `shell`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::{Console, Debugger, Error, Result};

const LARGEST_SCRIPT: u64 = 16 << 20;
const DEEPEST: usize = 32;
const LONGEST_LINE: u64 = 1 << 16;
const GLANCE: Duration = Duration::from_millis(20);
/// How long output is still taken after the shell has ended. What it left running may print for ever.
const DRAINING: Duration = Duration::from_secs(1);

/// As in gdb, the first error ends the script.
pub fn source(debugger: &mut Debugger, name: &str, console: &mut Console<'_>) -> Result<()> {
    let name = name.trim_matches(['"', '\'']);
    if name.is_empty() {
        return Err("`source` needs a file of commands".into());
    }
    let unreadable = |error: std::io::Error| format!("{name}: {error}");
    let path = std::fs::canonicalize(name).map_err(unreadable)?;
    let about = path.metadata().map_err(unreadable)?;
    if !about.is_file() || about.len() > LARGEST_SCRIPT {
        return Err(format!("{name} is not a file of commands").into());
    } else if debugger.scripts.contains(&path) {
        return Err(format!("{name} is already being run, and would never end").into());
    } else if debugger.scripts.len() == DEEPEST {
        return Err(format!("scripts are nested more than {DEEPEST} deep").into());
    }
    let text = std::fs::read_to_string(&path).map_err(unreadable)?;
    let was_interactive = std::mem::take(&mut debugger.live.is_interactive);
    debugger.scripts.push(path);
    let outcome = (1..).zip(text.lines()).try_for_each(|(number, line): (u32, _)| {
        console.go_on()?;
        let outcome = if debugger.is_done { Ok(()) } else { debugger.execute(line, console) };
        outcome.map_err(|why| Error::new(format!("{name}:{number}: {why}")))
    });
    debugger.scripts.pop();
    debugger.live.is_interactive = was_interactive;
    match debugger.live.drop_block() && outcome.is_ok() {
        true => Err(format!("{name}: a `build` or `decomposition` has no `end`").into()),
        false => outcome,
    }
}

pub fn shell(debugger: &mut Debugger, command: &str, console: &mut Console<'_>) -> Result<()> {
    if let Some(command) =
        command.strip_prefix("-r").filter(|it| it.is_empty() || it.starts_with(' '))
    {
        return debugger.live.shell(command.trim_start(), console);
    }
    run(command, &[], |line| line.map_or(console.go_on(), |line| console.line(line)))
}

/// `hear` is given each line, and now and then none. If it fails, the shell is killed.
pub fn run(
    command: &str,
    variables: &[(&str, String)],
    mut hear: impl FnMut(Option<&str>) -> Result<()>,
) -> Result<()> {
    if command.is_empty() {
        return Err("`shell` needs a command, as in `shell ls`".into());
    }
    let start = || {
        let (output, writer) = std::io::pipe()?;
        let mut shell = Command::new("sh");
        // Our own input is the rest of a script, or an editor's requests.
        shell.args(["-c", command]).envs(variables.iter().cloned()).stdin(Stdio::null());
        std::io::Result::Ok((shell.stdout(writer.try_clone()?).stderr(writer).spawn()?, output))
    };
    let (mut child, output) =
        start().map_err(|error| format!("sh could not be started: {error}"))?;
    let (sender, lines) = mpsc::sync_channel(64);
    std::thread::spawn(move || {
        let (mut output, mut line) = (BufReader::new(output), Vec::new());
        while matches!(output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line), Ok(1..)) {
            sender.send(std::mem::take(&mut line)).ok();
        }
    });
    let mut ended = None;
    let status = loop {
        let line = lines.recv_timeout(GLANCE);
        let text =
            line.as_ref().ok().map(|line| String::from_utf8_lossy(line).replace('\t', "    "));
        if let Err(why) = hear(text.as_deref().map(|text| text.trim_end_matches('\n'))) {
            child.kill().and_then(|()| child.wait()).ok();
            return Err(why);
        }
        match ended {
            None => {
                ended =
                    child.try_wait().map_err(|error| error.to_string())?.zip(Some(Instant::now()))
            }
            Some((status, at)) if line.is_err() || at.elapsed() > DRAINING => break status,
            Some(_) => {}
        }
        if line == Err(RecvTimeoutError::Disconnected) && ended.is_none() {
            std::thread::sleep(GLANCE / 4);
        }
    };
    if status.success() { Ok(()) } else { Err(format!("the command ended with {status}").into()) }
}
