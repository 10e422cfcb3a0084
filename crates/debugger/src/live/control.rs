//! Setting ranks running, waiting for them, and stopping them.

use std::time::{Duration, Instant};

use wavetrap_gdb::{News, State};

use super::{Live, Set};
use crate::{Console, Result, options};

/// How long the others are waited for at a prompt, once a rank has stopped.
const STRAGGLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Every rank has stopped, or the time is up.
    All,
    /// Some have stopped, and for a moment no more: the others may be waiting for them.
    Some,
}

impl Live {
    pub(super) fn running(&self, set: &Set) -> Vec<usize> {
        self.members(set).into_iter().filter(|it| self.jobs.processes[*it].is_running()).collect()
    }

    /// Ctrl-C halts them.
    pub(super) fn wait(
        &mut self,
        set: &Set,
        until: Until,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let (start, mut last_stop) = (Instant::now(), None);
        loop {
            if self.is_interactive && console.take_interrupt() {
                self.jobs.pause(&self.running(set), console.interrupted());
            }
            console.go_on()?;
            if self.hear(console)? {
                last_stop = Some(Instant::now());
            }
            let is_late = start.elapsed() > self.jobs.patience
                && !(self.is_interactive && until == Until::Some);
            let has_settled =
                until == Until::Some && last_stop.is_some_and(|at| at.elapsed() > STRAGGLING);
            if self.running(set).is_empty() || is_late || has_settled {
                // What was printed just before a stop takes another way here.
                self.jobs.listen(true);
                return self.hear(console).map(drop);
            }
            self.jobs.listen(true);
        }
    }

    pub(super) fn wait_for(
        &mut self,
        set: &Set,
        until: Until,
        patience: Duration,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let usual = std::mem::replace(&mut self.jobs.patience, patience);
        let waited = self.wait(set, until, console);
        self.jobs.patience = usual;
        waited.and_then(|()| self.report(console))?;
        let running = self.running(set);
        if running.is_empty() { Ok(()) } else { self.say(&running, "still running", console) }
    }

    pub(super) fn settle(
        &mut self,
        set: &Set,
        until: Until,
        console: &mut Console<'_>,
    ) -> Result<()> {
        self.wait(set, until, console)?;
        self.report(console)?;
        match (&self.running(set)[..], until) {
            ([], _) => Ok(()),
            (running, Until::Some) => self.say(running, "still running", console),
            (running, Until::All) => {
                self.say(running, &format!("still running after {:?}", self.jobs.patience), console)
            }
        }
    }

    /// Runs `action` with the set's ranks stopped, and lets those go on that were running freely.
    /// One that is within a step is left alone, since the step would be lost.
    pub(super) fn while_stopped<T>(
        &mut self,
        set: &Set,
        console: &mut Console<'_>,
        action: impl FnOnce(&mut Self, &mut Console<'_>) -> T,
    ) -> T {
        let mut free = self.running(set);
        free.retain(|it| self.jobs.processes[*it].motion == "-exec-continue");
        self.jobs.pause(&free, console.interrupted());
        let outcome = action(self, console);
        free.retain(
            |it| matches!(&self.jobs.processes[*it].state, State::Stopped(stop) if stop.is_pause),
        );
        self.jobs.news.retain(|news| !matches!(news, News::Changed(it) if free.contains(it)));
        self.jobs.resume(&free, "-exec-continue", console.interrupted());
        outcome
    }

    /// The set, how long to wait if at all, and the rest of the arguments.
    fn waiting<'a>(&self, arguments: &'a str) -> Result<(Set, Option<Until>, Vec<&'a str>)> {
        let (set, rest) = self.addressed(arguments)?;
        let (flags, rest): (Vec<&str>, _) =
            rest.split_whitespace().partition(|word| ["&", "--any", "--all"].contains(word));
        let until = match flags.last() {
            Some(&"&") => None,
            Some(&"--any") => Some(Until::Some),
            None if self.is_interactive => Some(Until::Some),
            _ => Some(Until::All),
        };
        Ok((set, until, rest))
    }

    /// `command` is gdb/MI's.
    pub(crate) fn resume(
        &mut self,
        command: &str,
        arguments: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let (set, until, rest) = self.waiting(arguments)?;
        let command = match rest[..] {
            [] => command.to_owned(),
            [count] if command.contains("step") || command.contains("next") => {
                format!("{command} {}", options::number(count)?)
            }
            [place] if command == "-exec-until" => format!("{command} {place}"),
            _ => return Err(format!("`{}` is not expected here", rest.join(" ")).into()),
        };
        let members = self.members(&set);
        let stopped: Vec<usize> =
            members.iter().copied().filter(|it| self.jobs.processes[*it].is_stopped()).collect();
        if stopped.is_empty() && (command != "-exec-continue" || self.running(&set).is_empty()) {
            self.stopped(&set, console)?;
        }
        let outcomes = self.jobs.resume(&stopped, &command, console.interrupted());
        until.map_or(Ok(()), |until| self.settle(&set, until, console))?;
        let refusals =
            stopped.into_iter().zip(outcomes).filter(|(it, _)| !self.jobs.processes[*it].is_gone());
        self.refusals(refusals.filter_map(|(process, outcome)| Some((process, outcome.err()?))))
    }
}

pub fn wait(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, until, rest) = live.waiting(arguments)?;
    let patience = rest.first().map(|seconds| seconds_of(seconds)).transpose()?;
    let until = until.filter(|_| patience.is_none()).unwrap_or(Until::All);
    live.wait_for(&set, until, patience.unwrap_or(live.jobs.patience), console)
}

pub fn halt(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let set = if arguments.is_empty() { live.focused() } else { live.whole_set(arguments)? };
    live.jobs.pause(&live.running(&set), console.interrupted());
    live.hear(console)?;
    live.report(console)?;
    live.refusals(
        live.running(&set)
            .into_iter()
            .map(|it| (it, "it does not stop; it may be in uninterruptible sleep".to_owned())),
    )
}

fn seconds_of(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .filter(|it| !it.is_zero())
        .ok_or(format!("`{text}` is not a number of seconds above 0").into())
}

pub fn set_timeout(live: &mut Live, seconds: &str, _: &mut Console<'_>) -> Result<()> {
    live.jobs.patience = seconds_of(seconds)?;
    Ok(())
}

/// The line may set ranks running, as `until` does.
pub fn gdbmode(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, line) = live.addressed(arguments)?;
    if line.is_empty() {
        return Err(
            "`gdbmode` takes one of gdb's commands, as in `gdbmode info sharedlibrary`".into()
        );
    }
    let stopped: Vec<usize> =
        live.members(&set).into_iter().filter(|it| live.jobs.processes[*it].is_stopped()).collect();
    live.pass(&set, line, console)?;
    let moved = stopped.iter().any(|it| live.jobs.processes[*it].is_running());
    if moved {
        live.settle(&set, if live.is_interactive { Until::Some } else { Until::All }, console)
    } else {
        live.poll(console)
    }
}
