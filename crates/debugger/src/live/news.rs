//! What the ranks do by themselves: print, stop, exit, and start processes on their devices.

use wavetrap_gdb::{News, State, Stop, frames};
use wavetrap_model::Frame;

use super::Live;
use crate::{Console, Result};

/// `main at /src/ring.c:12`
pub fn place(frame: &Frame) -> String {
    let address = || frame.pc.map_or("??".to_owned(), |pc| format!("{pc:#x}"));
    match (&frame.function, frame.file.as_ref().zip(frame.line), &frame.module) {
        (function, Some((file, line)), _) => {
            format!("{} at {file}:{line}", function.clone().unwrap_or_else(address))
        }
        // Each rank has its libraries at other addresses.
        (function, None, Some(module)) => format!(
            "{} in {}",
            function.as_deref().unwrap_or("??"),
            wavetrap_model::base_name(module)
        ),
        (function, None, None) => function.clone().unwrap_or_else(address),
    }
}

impl Live {
    /// Prints what was printed, and keeps the stops for [`Self::report`]. Returns whether there was one.
    pub(super) fn hear(&mut self, console: &mut Console<'_>) -> Result<bool> {
        let before = self.changed.len();
        while let Some(news) = self.jobs.news.pop_front() {
            match news {
                News::Changed(process) => self.changed.push(process),
                News::Printed(process, line) => {
                    console.output(&format!("<${}>: {line}", self.label(&[process])))
                }
                News::OfLauncher(job, line) => {
                    console.output(&format!("<${}>: {line}", self.jobs.jobs[job].name))
                }
                News::Joined(process)
                    if matches!(self.jobs.processes[process].state, State::New) =>
                {
                    self.welcome(process, console)?
                }
                News::Joined(_) => {}
            }
        }
        Ok(self.changed.len() > before)
    }

    /// The library that started it will not wait long, so it runs at once, with its breakpoints.
    fn welcome(&mut self, process: usize, console: &mut Console<'_>) -> Result<()> {
        let settings = self.jobs.jobs[self.jobs.processes[process].job].gdb.settings();
        self.jobs.ask_each(
            &settings.into_iter().map(|it| (process, it)).collect::<Vec<_>>(),
            console.interrupted(),
        );
        self.insert_breakpoints(process, console);
        let started = self.jobs.ask(&[process], "-exec-run", console.interrupted()).remove(0);
        "-exec-continue".clone_into(&mut self.jobs.processes[process].motion);
        self.say(
            &[process],
            &started.map_or_else(
                |why| format!("could not be started: {why}"),
                |_| "started".to_owned(),
            ),
            console,
        )
    }

    /// Says where ranks have stopped, and lets go of the jobs that have ended.
    pub(super) fn report(&mut self, console: &mut Console<'_>) -> Result<()> {
        let changed = std::mem::take(&mut self.changed);
        let changed: Vec<usize> =
            self.members(&self.all()).into_iter().filter(|it| changed.contains(it)).collect();
        let stop = |process: &usize| {
            if let State::Stopped(stop) = &self.jobs.processes[*process].state {
                Some(stop)
            } else {
                None
            }
        };
        let is_anywhere = |it: &usize| {
            stop(it).is_some_and(|stop| {
                stop.is_pause || stop.record.text("reason") == Some("signal-received")
            })
        };
        let anywhere: Vec<usize> = changed.iter().copied().filter(is_anywhere).collect();
        self.select_main_threads(&anywhere, console);
        let stacks = self.select_users_frames(&anywhere, console);
        let text = |process: usize| match &self.jobs.processes[process].state {
            State::Gone(why) => Some((process, why.clone())),
            State::Stopped(stop) => Some((
                process,
                self.describe(
                    process,
                    stop,
                    stacks.iter().find(|it| it.0 == process).map(|it| &it.1[..]),
                ),
            )),
            _ => None,
        };
        for (processes, text) in super::replies::classes(changed.iter().copied().filter_map(text)) {
            self.say(&processes, &text, console)?;
        }
        let mut jobs: Vec<usize> = changed.iter().map(|it| self.jobs.processes[*it].job).collect();
        jobs.dedup();
        for job in jobs
            .into_iter()
            .filter(|job| self.jobs.jobs.iter().all(|it| it.offload != Some(*job)))
            .collect::<Vec<_>>()
        {
            if self.jobs.of_job(job).iter().all(|it| self.jobs.processes[*it].is_gone()) {
                self.jobs.end(job, self.jobs.jobs[job].is_launched);
                self.hear(console)?;
            }
        }
        Ok(())
    }

    /// Any thread may be the one that took our signal.
    fn select_main_threads(&mut self, processes: &[usize], console: &Console<'_>) {
        let is_ours = |it: &usize| matches!(&self.jobs.processes[*it].state, State::Stopped(stop) if stop.record.text("signal-name") == Some("SIGSTOP"));
        let is_host =
            |it: &usize| self.jobs.jobs[self.jobs.processes[*it].job].gdb.engine.is_none();
        let paused: Vec<usize> =
            processes.iter().copied().filter(|it| is_ours(it) && is_host(it)).collect();
        self.jobs.ask(&paused, "-thread-select 1", console.interrupted());
    }

    /// A rank that is stopped anywhere is mostly deep in a library, and at another depth than the
    /// next. Returns each one's frames, from the library call that its own code made.
    pub(super) fn select_users_frames(
        &mut self,
        processes: &[usize],
        console: &Console<'_>,
    ) -> Vec<(usize, Vec<Frame>)> {
        let mut native = self.stacks(processes, console);
        let woven = self.weave(&native, false, console);
        native.retain(|(process, _)| woven.iter().all(|it| it.position.process != *process));
        self.select_woven(
            &woven.iter().map(|it| (it, it.stack.users)).collect::<Vec<_>>(),
            console,
        );
        let (mut selections, mut stacks) = (Vec::new(), Vec::new());
        for (process, frames) in native {
            let frames = frames.unwrap_or_default();
            let own = self.users_frame(&frames).unwrap_or(0);
            selections.push((process, format!("-stack-select-frame {own}")));
            stacks.push((process, frames, own));
        }
        self.jobs.ask_each(&selections, console.interrupted());
        stacks.extend(
            woven.iter().map(|it| (it.position.process, it.stack.frames(), it.stack.users)),
        );
        let call = |(process, mut frames, own): (usize, Vec<Frame>, usize)| {
            frames.truncate(own + 1);
            (process, frames.split_off(own.saturating_sub(1)))
        };
        stacks.into_iter().map(call).collect()
    }

    fn describe(&self, process: usize, stop: &Stop, stack: Option<&[Frame]>) -> String {
        let record = &stop.record;
        let watchpoint =
            ["wpt", "hw-rwpt", "hw-awpt"].into_iter().find_map(|name| record.get(name));
        let number = |own: Option<&str>| self.breakpoint_number(process, own?);
        let what = match (record.text("reason").unwrap_or_default(), watchpoint) {
            _ if stop.is_pause => "Stopped in ".to_owned(),
            (_, Some(watchpoint)) => {
                let value = |name| record.get("value").and_then(|value| value.text(name));
                let change = [value("old"), value("new").or(value("value"))]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" -> ");
                let number = number(watchpoint.text("number"))
                    .map(|it| format!(" {it}"))
                    .unwrap_or_default();
                format!(
                    "Watchpoint{number}, {}: {change}, ",
                    watchpoint.text("exp").unwrap_or_default()
                )
            }
            ("breakpoint-hit", _) => match number(record.text("bkptno")) {
                Some(number) => format!("Breakpoint {number}, "),
                None if record.text("disp") == Some("del") => "Initial breakpoint, ".to_owned(),
                None => "Breakpoint, ".to_owned(),
            },
            ("watchpoint-scope", _) => "A watched variable has gone out of scope, ".to_owned(),
            ("signal-received", _) => {
                let words = ["signal-name", "signal-meaning"]
                    .map(|name| record.text(name).unwrap_or_default());
                format!("Signal {}, in ", words.join(", "))
            }
            _ => record
                .text("return-value")
                .map(|value| format!("Returned {value}, "))
                .unwrap_or_default(),
        };
        let own = frames(record);
        let stack = stack.filter(|stack| !stack.is_empty()).unwrap_or(&own);
        let places: Vec<String> = stack.iter().map(place).collect();
        let mut text = format!("{what}{}", places.join(", called from "));
        let axes = self.jobs.jobs[self.jobs.processes[process].job]
            .gdb
            .engine
            .map(|engine| engine.stopped_at(record));
        text.extend(axes.filter(|axes| !axes.is_empty()).map(|axes| format!(" ({axes})")));
        text.extend(
            stack
                .last()
                .and_then(|frame| crate::source::line_of(&*self.sources, frame))
                .map(|line| format!("\n{line}")),
        );
        text
    }
}
