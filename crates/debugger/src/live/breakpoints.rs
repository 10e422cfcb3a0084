//! Breakpoints and watchpoints. Each gdb numbers its own, and the user sees one number for all.

use wavetrap_gdb::Answer;
use wavetrap_model::table;
use wavetrap_vendor::mi::{console as at_prompt, quoted};

use super::replies::Outcome;
use super::threads::Threads;
use super::{Live, Part, Set};
use crate::{Console, Result, options};

pub struct Breakpoint {
    number: u32,
    /// As it was typed.
    text: String,
    set: Set,
    command: String,
    is_enabled: bool,
    /// Each process that has it, with its gdb's number.
    inserted: Vec<(usize, String)>,
}

/// gdb's number, and where it is.
fn inserted(answer: &Answer) -> Option<(String, String)> {
    let Some(row) = answer.fields.get("bkpt") else {
        // `Hardware watchpoint 2: x`
        let (kind, _) =
            answer.console.lines().rfind(|line| line.contains("point "))?.split_once(": ")?;
        let slow = if kind.starts_with("Watchpoint") {
            "(by single steps, which is very slow)"
        } else {
            ""
        };
        return Some((kind.rsplit(' ').next()?.to_owned(), slow.to_owned()));
    };
    // Of several places, the first. Older versions list them after the breakpoint, not in it.
    let located = [row]
        .into_iter()
        .chain(row.list("locations"))
        .chain(answer.fields.items())
        .find(|it| it.text("line").is_some());
    let place =
        match located.and_then(|it| it.text("fullname").or(it.text("file")).zip(it.text("line"))) {
            Some((file, line)) => format!("file {file}, line {line}."),
            None if row.text("pending").is_some() => {
                "pending, until code with that place is loaded.".to_owned()
            }
            None => format!("{}.", row.text("original-location").unwrap_or("set")),
        };
    Some((row.text("number")?.to_owned(), place))
}

/// gdb ties a breakpoint to one thread, or to none.
fn only_thread(set: &Set) -> Result<Option<u32>> {
    let of_part = |part: &Part| match &part.threads {
        None => Ok(None),
        Some(Threads::Named(pattern)) if pattern == "*" => Ok(None),
        Some(Threads::Numbers(numbers)) if numbers.len() == 1 => Ok(numbers.first()),
        Some(_) => Err(()),
    };
    let mut threads: Vec<_> = set.0.iter().map(of_part).collect();
    threads.dedup();
    match threads[..] {
        [] => Ok(None),
        [Ok(thread)] => Ok(thread),
        _ => {
            Err("a breakpoint is for all threads or for one, by its number, as in $a{0..3:2}"
                .into())
        }
    }
}

impl Live {
    pub fn has_breakpoint(&self, number: u32) -> bool {
        self.breakpoints.iter().any(|breakpoint| breakpoint.number == number)
    }

    pub fn breakpoint_number(&self, process: usize, own: &str) -> Option<u32> {
        let has = |it: &&Breakpoint| {
            it.inserted.iter().any(|(known, number)| *known == process && number == own)
        };
        self.breakpoints.iter().find(has).map(|breakpoint| breakpoint.number)
    }

    fn insert(
        &mut self,
        index: usize,
        processes: &[usize],
        console: &Console<'_>,
    ) -> Vec<(usize, Outcome)> {
        let answers =
            self.jobs.ask(processes, &self.breakpoints[index].command, console.interrupted());
        let outcome = |(process, answer): (usize, std::result::Result<Answer, String>)| {
            let found =
                answer.and_then(|answer| inserted(&answer).ok_or("gdb set nothing".to_owned()));
            self.breakpoints[index]
                .inserted
                .extend(found.iter().map(|(number, _)| (process, number.clone())));
            (process, found.map(|(_, place)| place))
        };
        processes.iter().copied().zip(answers).map(outcome).collect()
    }

    /// For a process that has just started.
    pub(super) fn insert_breakpoints(&mut self, process: usize, console: &Console<'_>) {
        for index in 0..self.breakpoints.len() {
            if self.breakpoints[index].is_enabled
                && self.members(&self.breakpoints[index].set).contains(&process)
            {
                self.insert(index, &[process], console);
            }
        }
    }

    /// Returns its number, and what each rank said. It is kept unless every rank refused it.
    pub(super) fn add_breakpoint(
        &mut self,
        set: &Set,
        text: String,
        command: String,
        console: &mut Console<'_>,
    ) -> (u32, Vec<(usize, Outcome)>) {
        let (number, index) = (self.breakpoints_made + 1, self.breakpoints.len());
        self.breakpoints.push(Breakpoint {
            number,
            text,
            set: set.clone(),
            command,
            is_enabled: true,
            inserted: Vec::new(),
        });
        let outcomes = self.while_stopped(set, console, |live, console| {
            let alive: Vec<usize> = live
                .members(set)
                .into_iter()
                .filter(|it| !live.jobs.processes[*it].is_gone())
                .collect();
            live.insert(index, &alive, console)
        });
        match !outcomes.is_empty() && outcomes.iter().all(|(_, outcome)| outcome.is_err()) {
            true => drop(self.breakpoints.pop()),
            false => self.breakpoints_made = number,
        }
        (number, outcomes)
    }

    /// `LOCATION [if CONDITION]`. A device's code is loaded late, so there a place may be pending.
    pub fn break_at(
        &mut self,
        set: &Set,
        text: &str,
        is_temporary: bool,
        console: &mut Console<'_>,
    ) -> (u32, Vec<(usize, Outcome)>) {
        let (place, condition) = text
            .split_once(" if ")
            .map_or((text, None), |(place, condition)| (place, Some(condition)));
        let (place, may_wait) =
            place.strip_prefix("--pending").map_or((place, false), |place| (place, true));
        let may_wait =
            may_wait || set.0.iter().any(|part| self.jobs.jobs[part.job].gdb.engine.is_some());
        let mut command = "-break-insert".to_owned();
        command.extend(
            [(is_temporary, " -t"), (may_wait, " -f")].into_iter().filter(|it| it.0).map(|it| it.1),
        );
        command.extend(only_thread(set).ok().flatten().map(|thread| format!(" -p {thread}")));
        command.extend(condition.map(|condition| format!(" -c {}", quoted(condition))));
        command.extend(
            Some(place.trim())
                .filter(|place| !place.is_empty())
                .map(|place| format!(" {}", quoted(place))),
        );
        self.add_breakpoint(
            set,
            format!("{} {text}", if is_temporary { "tbreak" } else { "break" }),
            command,
            console,
        )
    }

    pub(crate) fn set_breakpoint(
        &mut self,
        kind: &str,
        arguments: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let (set, text) = self.addressed(arguments)?;
        // gdb4hpc's flags.
        let (kind, text) = match (kind, text.split_once(' ')) {
            ("watch", Some(("-r", rest))) => ("rwatch", rest),
            ("watch", Some(("-a", rest))) => ("awatch", rest),
            ("watch", Some(("-w", rest))) => ("watch", rest),
            (_, _) if text.is_empty() => {
                return Err(
                    format!("`{kind}` needs a place or an expression; see `help {kind}`").into()
                );
            }
            _ => (kind, text),
        };
        let thread =
            only_thread(&set)?.map(|thread| format!(" thread {thread}")).unwrap_or_default();
        let (watched, condition) = text.split_at(text.find(" if ").unwrap_or(text.len()));
        let (number, outcomes) = match kind {
            "break" | "tbreak" => self.break_at(&set, text, kind == "tbreak", console),
            // Not every vendor's gdb has -break-watch.
            _ => self.add_breakpoint(
                &set,
                format!("{kind} {text}"),
                at_prompt(&format!("{kind} {watched}{thread}{condition}")),
                console,
            ),
        };
        let said = |place: String| match kind.contains("break") {
            true => format!("Breakpoint {number}: {place}"),
            false => format!("Watchpoint {number}: {text} {place}").trim_end().to_owned(),
        };
        let hint = |why: String| {
            if why.starts_with("Function") || why.starts_with("No source") {
                format!("{why} For code that is loaded later, use `break --pending`.")
            } else {
                why
            }
        };
        console.lines(
            outcomes
                .is_empty()
                .then(|| said("(for the processes that are yet to start)".to_owned())),
        )?;
        self.conclude(
            outcomes
                .into_iter()
                .map(|(process, it)| (process, it.map(said).map_err(hint)))
                .collect(),
            console,
        )
    }

    /// `command` is gdb/MI's, and `more` goes after each gdb's own number.
    pub fn change_breakpoint(
        &mut self,
        number: u32,
        command: &str,
        more: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let index = self
            .breakpoints
            .iter()
            .position(|it| it.number == number)
            .ok_or(format!("no breakpoint {number}; `info breakpoints` lists them"))?;
        let Breakpoint { set, inserted, .. } = &self.breakpoints[index];
        let alive = inserted.iter().filter(|(it, _)| !self.jobs.processes[*it].is_gone());
        let commands: Vec<_> =
            alive.map(|(process, own)| (*process, format!("{command} {own} {more}"))).collect();
        let answers = self.while_stopped(&set.clone(), console, |live, console| {
            live.jobs.ask_each(&commands, console.interrupted())
        });
        match command {
            "-break-delete" => drop(self.breakpoints.remove(index)),
            "-break-condition" if answers.iter().all(|it| it.is_ok()) => {
                let text = &mut self.breakpoints[index].text;
                text.truncate(text.find(" if ").unwrap_or(text.len()));
                text.extend((!more.is_empty()).then(|| format!(" if {more}")));
            }
            "-break-enable" | "-break-disable" => {
                self.breakpoints[index].is_enabled = command == "-break-enable"
            }
            _ => {}
        }
        self.refusals(
            commands
                .into_iter()
                .zip(answers)
                .filter_map(|((process, _), answer)| Some((process, answer.err()?))),
        )
    }

    /// Without numbers, all of them.
    pub(crate) fn change_breakpoints(
        &mut self,
        command: &str,
        numbers: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let given = numbers
            .split_whitespace()
            .map(|number| Ok(options::number(number)? as u32))
            .collect::<Result<Vec<_>>>()?;
        let numbers = if given.is_empty() {
            self.breakpoints.iter().map(|it| it.number).collect()
        } else {
            given
        };
        numbers
            .into_iter()
            .try_for_each(|number| self.change_breakpoint(number, command, "", console))
    }

    pub(crate) fn qualify_breakpoint(
        &mut self,
        command: &str,
        arguments: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let (number, more) = arguments.split_once(' ').unwrap_or((arguments, ""));
        self.change_breakpoint(options::number(number)? as u32, command, more.trim(), console)
    }
}

pub fn list(live: &mut Live, _: &str, console: &mut Console<'_>) -> Result<()> {
    let row = |it: &Breakpoint| {
        let has: Vec<usize> = live
            .members(&it.set)
            .into_iter()
            .filter(|process| it.inserted.iter().any(|own| own.0 == *process))
            .collect();
        vec![
            it.number.to_string(),
            if it.is_enabled { "yes" } else { "no" }.to_owned(),
            live.label_with(&has, it.set.0.first().and_then(|part| part.threads.as_ref())),
            it.text.clone(),
        ]
    };
    let current = live
        .breakpoints
        .iter()
        .filter(|it| it.set.0.iter().any(|part| !live.jobs.jobs[part.job].name.is_empty()));
    console.lines(table(&["Number", "Enabled", "Ranks", "What"], current.map(row)))
}
