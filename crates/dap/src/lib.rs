//! A Debug Adapter Protocol server over the prompt's commands.
//!
//! An editor knows one process with threads. Here each "thread" is a class of ranks, waves or
//! host threads that have one stack.

mod breakpoints;
mod configuration;
mod dumps;
mod inspection;
mod jobs;
mod session;
mod subject;
mod wire;

use std::io::{BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use emmy_dap_types::events::Event;
use emmy_dap_types::responses::ThreadsResponse;
use emmy_dap_types::types::Capabilities;
use serde_json::Value;
use wavetrap_debugger::{Debugger, Result};

pub use configuration::Configuration;
use session::Session;
use wire::{Editor, Request, body, nothing};

/// How often a job's news is looked for while the editor is silent.
const GLANCE: Duration = Duration::from_millis(20);
/// The requests that end a console command, or a launch, that is under way.
const URGENT: [&str; 3] = ["pause", "disconnect", "terminate"];

/// Makes a debugger on a configuration's dumps, or on none.
pub type Open<'a> = &'a dyn Fn(&Configuration) -> std::result::Result<Debugger, String>;

/// Serves one session, until the editor disconnects or its input ends.
pub fn serve(
    input: impl Read + Send + 'static,
    output: impl Write + 'static,
    open: Open<'_>,
) -> Result<()> {
    let (sender, requests) = mpsc::channel();
    let interrupted = Arc::new(AtomicBool::new(false));
    let mut server = Server {
        editor: Editor::new(Box::new(output)),
        session: None,
        interrupted: interrupted.clone(),
        open,
    };
    std::thread::spawn(move || {
        let mut input = BufReader::new(input);
        while let Some(request) = wire::read(&mut input).transpose() {
            if request.as_ref().is_ok_and(|it| URGENT.contains(&&*it.command)) {
                interrupted.store(true, Ordering::Relaxed);
            }
            let is_broken = request.is_err();
            if sender.send(request).is_err() || is_broken {
                break;
            }
        }
        interrupted.store(true, Ordering::Relaxed);
    });
    while !server.editor.is_gone() {
        match requests.recv_timeout(GLANCE) {
            Ok(request) => {
                let request = request?;
                let outcome = server.answer(&request);
                server.editor.respond(&request, outcome);
                if request.command == "disconnect" {
                    break;
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if let Some(session) = &mut server.session {
            session.tell_news(&mut server.editor);
        }
    }
    Ok(())
}

struct Server<'a> {
    editor: Editor,
    session: Option<Session>,
    interrupted: Arc<AtomicBool>,
    open: Open<'a>,
}

impl Server<'_> {
    fn answer(&mut self, request: &Request) -> Result<Value> {
        if URGENT.contains(&&*request.command) {
            self.interrupted.store(false, Ordering::Relaxed);
        }
        match (&*request.command, &mut self.session) {
            ("initialize", _) => self.initialize(&request.arguments),
            ("launch" | "attach", None) => {
                let configuration = Configuration::read(request)?;
                if let Some(folder) = &configuration.cwd {
                    std::env::set_current_dir(folder)
                        .map_err(|error| format!("{}: {error}; correct `cwd`", folder.display()))?;
                }
                let debugger = (self.open)(&configuration)?;
                let interrupted = self.interrupted.clone();
                let session =
                    Session::start(debugger, configuration, interrupted, &mut self.editor);
                self.session = Some(session?);
                // Only now is there something to put breakpoints in.
                self.editor.event_after_response(Event::Initialized);
                Ok(nothing())
            }
            ("launch" | "attach", Some(_)) => {
                Err("this session has begun; `launch` or `attach` in the console adds a job".into())
            }
            (_, Some(session)) => session.answer(request, &mut self.editor),
            ("disconnect" | "terminate", None) => Ok(nothing()),
            ("threads", None) => Ok(body(ThreadsResponse::default())),
            (command, None) => Err(format!("`{command}` came before `launch` or `attach`").into()),
        }
    }

    fn initialize(&mut self, arguments: &Value) -> Result<Value> {
        if arguments["pathFormat"].as_str().is_some_and(|format| format != "path") {
            return Err("only the `pathFormat` \"path\" is supported".into());
        }
        self.editor.first_line = u32::from(arguments["linesStartAt1"] != false);
        self.editor.first_column = u32::from(arguments["columnsStartAt1"] != false);
        Ok(body(Capabilities {
            supports_completions_request: Some(true),
            supports_conditional_breakpoints: Some(true),
            supports_configuration_done_request: Some(true),
            supports_disassemble_request: Some(true),
            supports_evaluate_for_hovers: Some(true),
            supports_exception_info_request: Some(true),
            supports_function_breakpoints: Some(true),
            supports_hit_conditional_breakpoints: Some(true),
            supports_read_memory_request: Some(true),
            supports_set_variable: Some(true),
            supports_single_thread_execution_requests: Some(true),
            supports_stepping_granularity: Some(true),
            support_terminate_debuggee: Some(true),
            ..Capabilities::default()
        }))
    }
}
