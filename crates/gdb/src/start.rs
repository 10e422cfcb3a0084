//! Launching a job, attaching to one, and opening dumps.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use wavetrap_collect::{Route, framing};
use wavetrap_vendor::mi::{console, quoted};

use crate::jobs::{Heard, have_ended};
use crate::launcher::is_installed;
use crate::protocol::{self, Agent, Hold};
use crate::{Gdb, Job, Jobs, Launcher, News, State, Stop, station};

pub struct Launch {
    pub count: u32,
    pub program: String,
    /// Shell text.
    pub arguments: String,
    pub launcher: Launcher,
    pub launcher_arguments: String,
    pub variables: Vec<String>,
    /// Command prefixes that reach the nodes, where the launcher has no way to.
    pub via: Vec<String>,
    /// The name and the gdb of the job that the processes which it starts on a device become.
    pub offload: Option<(String, Gdb)>,
}

impl Jobs {
    fn add(&mut self, name: &str, gdb: Gdb, is_launched: bool) -> usize {
        let (agents, launchers, launchers_output, ready_nodes, problems, complaints) =
            Default::default();
        self.jobs.push(Job {
            name: name.to_owned(),
            gdb,
            is_launched,
            offload: None,
            agents,
            launchers,
            launchers_output,
            ready_nodes,
            problems,
            complaints,
        });
        self.jobs.len() - 1
    }

    /// Each is in a group of its own, which neither Ctrl-C nor our death reaches but through its input.
    fn start_agents(&mut self, job: usize, routes: &[Route], agent: &Agent) -> Result<(), String> {
        let words = self.jobs[job].gdb.command("agent", agent);
        let is_for_device = self.jobs[job].gdb.engine.is_some();
        let routes = routes.iter().cloned();
        let routes = routes.map(|route| if is_for_device { route.with_devices() } else { route });
        let mut commands: Vec<_> = routes.map(|route| route.conversation(&words)).collect();
        if commands.is_empty() {
            commands.push(Route::Prefix("exec".to_owned()).conversation(&words));
        }
        for (name, mut command) in commands {
            let spawn = |command: &mut Command| {
                let (output, writer) = std::io::pipe()?;
                command
                    .process_group(0)
                    .stdin(Stdio::piped())
                    .stdout(writer.try_clone()?)
                    .stderr(writer);
                std::io::Result::Ok((command.spawn()?, output))
            };
            let (child, output) = spawn(&mut command)
                .map_err(|error| format!("{name} could not be started: {error}"))?;
            self.jobs[job].agents.push(child);
            let (sender, mut messages) = (self.sender.clone(), framing::Reader::default());
            std::thread::spawn(move || {
                for line in station::lines(output) {
                    let mut deliver = |_, message: &str| {
                        let heard = serde_json::from_str(message)
                            .map(|(station, event)| Heard::From(station, event));
                        heard.map(|heard| sender.send((job, heard))).ok();
                    };
                    if !messages.read(&line, &mut deliver) && !line.trim().is_empty() {
                        sender.send((job, Heard::Complaint(line))).ok();
                    }
                }
            });
        }
        Ok(())
    }

    /// Waits while the job makes progress towards `is_done`. Returns whether it got there.
    fn await_start(
        &mut self,
        job: usize,
        interrupted: &AtomicBool,
        is_done: impl Fn(&Self) -> bool,
    ) -> bool {
        let mut since = Instant::now();
        while !is_done(self)
            && since.elapsed() < self.patience
            && !interrupted.load(Ordering::Relaxed)
        {
            let Job { agents, launchers, .. } = &mut self.jobs[job];
            let is_over = have_ended(agents) || have_ended(launchers);
            match self.listen(true) {
                true => since = Instant::now(),
                false if is_over => break,
                false => {}
            }
        }
        is_done(self)
    }

    /// Ends a job that did not start, and says why with all that was heard.
    fn abandon(&mut self, job: usize, why: String) -> String {
        let of_launcher = |news: &News| {
            if let News::OfLauncher(_, line) = news { Some(line.trim().to_owned()) } else { None }
        };
        let Job { problems, complaints, .. } = &self.jobs[job];
        let said = problems
            .iter()
            .chain(complaints)
            .cloned()
            .chain(self.news.iter().filter_map(of_launcher));
        let said: Vec<String> =
            said.filter(|line| line.contains(char::is_alphabetic)).take(4).collect();
        self.end(job, self.jobs[job].is_launched);
        self.news.retain(|news| matches!(news, News::Changed(it) | News::Printed(it, _) if self.processes[*it].job != job));
        for failed in [Some(job), self.jobs[job].offload].into_iter().flatten() {
            self.jobs[failed].name.clear();
        }
        if said.is_empty() { why } else { format!("{why}: {}", said.join(" / ")) }
    }

    /// Runs `commands` in each process after the settings. A process for which one fails is given up.
    fn prepare(
        &mut self,
        job: usize,
        commands: impl Fn(&crate::Process) -> Vec<String>,
        interrupted: &AtomicBool,
    ) -> Result<Vec<usize>, String> {
        let (processes, settings) = (self.of_job(job), self.jobs[job].gdb.settings());
        let each = |commands: &dyn Fn(usize) -> Vec<String>| -> Vec<(usize, String)> {
            processes
                .iter()
                .flat_map(|process| commands(*process).into_iter().map(|it| (*process, it)))
                .collect()
        };
        let (settings, own) =
            (each(&|_| settings.clone()), each(&|process| commands(&self.processes[process])));
        let outcomes = self.ask_each(&[&settings[..], &own].concat(), interrupted);
        for ((process, _), outcome) in own.iter().zip(&outcomes[settings.len()..]) {
            if let (Err(why), false) = (outcome, self.processes[*process].is_gone()) {
                let advice = self.processes[*process]
                    .pid
                    .filter(|_| why.contains("ptrace"))
                    .map(|_| "; `wavetrap stacks` says why");
                self.processes[*process].state =
                    State::Gone(format!("{why}{}", advice.unwrap_or_default()));
                self.news.push_back(News::Changed(*process));
            }
        }
        let alive: Vec<usize> =
            processes.iter().copied().filter(|it| !self.processes[*it].is_gone()).collect();
        match processes.first().map(|first| &self.processes[*first].state) {
            Some(State::Gone(why)) if alive.is_empty() => Err(self.abandon(job, why.clone())),
            None => Err(self.abandon(job, "no process of the job was found".to_owned())),
            _ => Ok(alive),
        }
    }

    /// Returns once every rank is on its way to `main`.
    pub fn launch(
        &mut self,
        name: &str,
        gdb: Gdb,
        launch: &Launch,
        interrupted: &AtomicBool,
    ) -> Result<usize, String> {
        if !is_installed(&launch.program) && !std::path::Path::new(&launch.program).is_file() {
            return Err(format!("{}: no such program; check the path", launch.program));
        }
        let routes = match &launch.via[..] {
            [] => launch.launcher.routes()?,
            via => via.iter().cloned().map(Route::Prefix).collect(),
        };
        let socket = format!("wavetrap-{:016x}{:016x}", protocol::random(), protocol::random());
        let hold = |gdb: &Gdb, rank, is_offload| {
            gdb.command(
                "hold",
                &Hold { socket: socket.clone(), gdb: gdb.program.clone(), rank, is_offload },
            )
        };
        let commands = launch
            .launcher
            .commands(launch.count, &launch.launcher_arguments, |rank| hold(&gdb, rank, false));
        let mut variables = launch.variables.clone();
        if let Some((gdb, engine)) =
            launch.offload.as_ref().and_then(|(_, gdb)| Some((gdb, gdb.engine?)))
        {
            variables.extend(engine.offload_variables(&hold(gdb, None, true))?);
        }
        let job = self.add(name, gdb, true);
        self.jobs[job].offload =
            launch.offload.as_ref().map(|(name, gdb)| self.add(name, gdb.clone(), true));
        let started = self
            .start_agents(job, &routes, &Agent::Listen(socket.clone()))
            .and_then(|()| self.start_launchers(job, commands));
        started.map_err(|why| self.abandon(job, why))?;
        if !self
            .await_start(job, interrupted, |jobs| jobs.of_job(job).len() >= launch.count as usize)
        {
            let why = format!(
                "{} started {} of {} ranks",
                launch.launcher.name(),
                self.of_job(job).len(),
                launch.count
            );
            return Err(self.abandon(job, why));
        }
        let mut commands: Vec<String> =
            variables.iter().map(|it| console(&format!("set environment {it}"))).collect();
        commands.push(format!("-file-exec-and-symbols {}", quoted(&launch.program)));
        // A later redirection of the user's wins.
        commands.push(console(&format!("set args </dev/null {}", launch.arguments)));
        let ranks = self.prepare(job, |_| commands.clone(), interrupted)?;
        // A stripped program has no `main`.
        let mains = self.ask(&ranks, &console("info address main"), interrupted);
        let has_main = mains.iter().any(Result::is_ok);
        if !has_main {
            self.ask(&ranks, "-break-insert -t -f __libc_start_main", interrupted);
        }
        let run = if has_main { "-exec-run --start" } else { "-exec-run" };
        if let Some(Err(why)) = self.ask(&ranks, run, interrupted).into_iter().find(Result::is_err)
        {
            return Err(self.abandon(job, why));
        }
        ranks
            .into_iter()
            .for_each(|rank| "-exec-continue".clone_into(&mut self.processes[rank].motion));
        Ok(job)
    }

    fn start_launchers(&mut self, job: usize, commands: Vec<Command>) -> Result<(), String> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            self.jobs[job].launchers_output = Some(ours);
            commands.into_iter().try_for_each(|mut command| {
                command
                    .stdout(OwnedFd::from(theirs.try_clone()?))
                    .stderr(OwnedFd::from(theirs.try_clone()?));
                self.jobs[job]
                    .launchers
                    .push(command.stdin(Stdio::null()).process_group(0).spawn()?);
                std::io::Result::Ok(())
            })
        };
        start().map_err(|error| format!("the ranks could not be started: {error}"))
    }

    /// Returns with every rank stopped, and what was wrong on the way.
    pub fn attach(
        &mut self,
        name: &str,
        gdb: Gdb,
        target: &wavetrap_collect::Job,
        interrupted: &AtomicBool,
    ) -> Result<(usize, Vec<String>), String> {
        let agent =
            Agent::Attach { selection: target.selection.to_string(), gdb: gdb.program.clone() };
        let job = self.add(name, gdb, false);
        self.start_agents(job, &target.routes, &agent).map_err(|why| self.abandon(job, why))?;
        // A prefix may reach any number of nodes, so there the last is known only by the silence after it.
        let expected = target.nodes.len().max(target.routes.len()).max(1);
        self.await_start(job, interrupted, |jobs| jobs.jobs[job].ready_nodes.len() >= expected);
        let mut since = Instant::now();
        while target.routes.iter().any(|route| matches!(route, Route::Prefix(_)))
            && since.elapsed().as_secs() < 2
        {
            since = if self.listen(true) { Instant::now() } else { since };
        }
        let is_heard = |node: &&String| {
            self.jobs[job]
                .ready_nodes
                .iter()
                .any(|it| it.split('.').next() == node.split('.').next())
        };
        let silent: Vec<String> = target
            .nodes
            .iter()
            .filter(|node| !is_heard(node))
            .map(|node| format!("{node} did not answer"))
            .collect();
        self.jobs[job].problems.extend(silent);
        let ranks = self.prepare(
            job,
            |process| vec![format!("-target-attach {}", process.pid.unwrap_or(0))],
            interrupted,
        )?;
        self.await_start(job, interrupted, |jobs| {
            ranks.iter().all(|it| jobs.processes[*it].is_stopped() || jobs.processes[*it].is_gone())
        });
        Ok((job, [target.remarks.clone(), std::mem::take(&mut self.jobs[job].problems)].concat()))
    }

    /// Each dump is a rank, in the order given.
    pub fn open(
        &mut self,
        name: &str,
        gdb: Gdb,
        program: Option<&str>,
        dumps: &[String],
        interrupted: &AtomicBool,
    ) -> Result<usize, String> {
        if let Some(odd) =
            dumps.iter().find(|path| !std::path::Path::new(path).is_file() || path.contains('\n'))
        {
            return Err(format!("{odd}: no such file; check the path"));
        }
        let (agent, engine) =
            (Agent::Open { count: dumps.len() as u32, gdb: gdb.program.clone() }, gdb.engine);
        let job = self.add(name, gdb, false);
        self.start_agents(job, &[], &agent).map_err(|why| self.abandon(job, why))?;
        self.await_start(job, interrupted, |jobs| !jobs.jobs[job].ready_nodes.is_empty());
        let commands = |process: &crate::Process| {
            let dump = &dumps[process.rank as usize];
            let open = engine.map_or_else(
                || console(&format!("core-file {dump}")),
                |engine| engine.open_dump(dump),
            );
            // A dump may name scripts, which nobody asked to run.
            let program =
                program.map(|program| format!("-file-exec-and-symbols {}", quoted(program)));
            [Some(console("set auto-load off")), program, Some(open)]
                .into_iter()
                .flatten()
                .collect()
        };
        for process in self.prepare(job, commands, interrupted)? {
            self.processes[process].state =
                State::Stopped(Stop { is_pause: true, ..Stop::default() });
            self.news.push_back(News::Changed(process));
        }
        Ok(job)
    }
}
