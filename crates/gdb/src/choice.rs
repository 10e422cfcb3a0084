//! Which gdb a job runs under, and how it is set up.

use wavetrap_vendor::engine::Engine;

use crate::launcher::is_installed;
use crate::protocol;

/// An older gdb refuses those that it does not know, and goes on.
const SETTINGS: [&str; 13] = [
    "-gdb-set mi-async on",
    "-gdb-set confirm off",
    "-gdb-set pagination off",
    "-gdb-set width 0",
    "-gdb-set breakpoint pending on",
    "-gdb-set print thread-events off",
    "-gdb-set print inferior-events off",
    "-gdb-set max-value-size unlimited",
    "-gdb-set debuginfod enabled off",
    // A function in an expression that crashes or is given up must leave the program as it was.
    "-gdb-set unwindonsignal on",
    "-interpreter-exec console \"handle SIGSTOP stop print nopass\"",
    // Runtimes use these for themselves.
    "-interpreter-exec console \"handle SIGCONT SIGUSR1 SIGUSR2 SIGPIPE nostop noprint pass\"",
    "-interpreter-exec console \"unset environment LINES\"",
];
/// Reading the system's debug files is most of what gdb does at the start, in every rank.
const NO_SYSTEM_SYMBOLS: &str = "-gdb-set debug-file-directory /nonexistent";

#[derive(Clone)]
pub struct Gdb {
    pub program: String,
    /// `None` for the host's own.
    pub engine: Option<&'static dyn Engine>,
    pub reads_system_symbols: bool,
    /// Where wavetrap is on the job's nodes.
    pub collector: String,
}

impl Gdb {
    /// The one that is named, or else the host's, or with `for_device` the first of a vendor's.
    pub fn choose(
        named: Option<&str>,
        for_device: bool,
        engines: &[&'static dyn Engine],
    ) -> Result<Self, String> {
        let mut known = engines
            .iter()
            .flat_map(|engine| engine.programs().iter().map(|program| (*program, *engine)));
        let (program, engine) = match named {
            Some(named) => {
                let is_it = |program: &str| {
                    named == program || !program.contains('/') && named.contains(program)
                };
                (named, known.find(|(program, _)| is_it(program)).map(|(_, engine)| engine))
            }
            None if for_device => {
                let names: Vec<&str> = engines.iter().map(|engine| engine.programs()[0]).collect();
                let found = known.find(|(program, _)| is_installed(program));
                let (program, engine) = found.ok_or(format!(
                    "none of {} is installed; name one with --gdb",
                    names.join(", ")
                ))?;
                (program, Some(engine))
            }
            None => ("gdb", None),
        };
        let own =
            std::env::current_exe().ok().and_then(|path| path.into_os_string().into_string().ok());
        Ok(Self {
            program: program.to_owned(),
            engine,
            reads_system_symbols: false,
            collector: own.unwrap_or("wavetrap".into()),
        })
    }

    /// What each gdb is told before it is given its program.
    pub fn settings(&self) -> Vec<String> {
        let all = SETTINGS.iter().chain((!self.reads_system_symbols).then_some(&NO_SYSTEM_SYMBOLS));
        all.map(|setting| (*setting).to_owned()).collect()
    }

    pub(crate) fn command(&self, option: &str, message: &impl serde::Serialize) -> Vec<String> {
        vec![
            self.collector.clone(),
            "debug".to_owned(),
            format!("--{option}={}", protocol::word(message)),
        ]
    }
}
