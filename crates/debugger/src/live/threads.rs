//! Sets that name threads, such as `$a{0:2..4}`. A command runs in each, and equal answers merge.

use std::collections::BTreeMap;

use wavetrap_model::RankSet;
use wavetrap_vendor::mi::Value;

use super::inquiry::Position;
use super::sets::Part;
use super::{Live, Set, classes};
use crate::{Console, Error, Result};

/// Of each rank.
#[derive(Clone, Debug)]
pub enum Threads {
    /// As `info threads` numbers them.
    Numbers(RankSet),
    /// With `*` for any text.
    Named(String),
}

impl Threads {
    pub fn parse(text: &str) -> Result<Self> {
        match text
            .strip_prefix('"')
            .and_then(|it| it.strip_suffix('"'))
            .or((text == "*").then_some(text))
        {
            Some(pattern) => Ok(Self::Named(pattern.to_owned())),
            None => RankSet::parse(&text.replace("..", "-")).map(Self::Numbers).ok_or_else(|| {
                format!("`{text}` is not a list of threads, such as 2..4, * or \"omp*\"").into()
            }),
        }
    }

    fn contains(&self, number: u32, name: &str) -> bool {
        let pattern = match self {
            Self::Numbers(numbers) => return numbers.contains(number),
            Self::Named(pattern) => pattern,
        };
        let mut pieces = pattern.split('*');
        let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
        let rest = name
            .strip_prefix(first)
            .and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)));
        rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
    }
}

impl std::fmt::Display for Threads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Numbers(numbers) => f.write_str(&numbers.to_string().replace('-', "..")),
            Self::Named(pattern) if pattern == "*" => f.write_str("*"),
            Self::Named(pattern) => write!(f, "\"{pattern}\""),
        }
    }
}

/// While a command runs in one thread of some ranks.
pub(super) struct Visit {
    pub processes: Vec<usize>,
    /// What it has said of whom.
    pub said: std::cell::RefCell<Vec<(Vec<usize>, String)>>,
}

impl Set {
    pub fn names_threads(&self) -> bool {
        self.0.iter().any(|part| part.threads.is_some())
    }
}

impl Live {
    /// Each thread's number, with the ranks in which the set has it.
    fn threads_of(
        &mut self,
        set: &Set,
        positions: &[Position],
        console: &Console<'_>,
    ) -> Result<BTreeMap<u32, Vec<usize>>> {
        let processes: Vec<usize> = positions.iter().map(|it| it.process).collect();
        let mut all = BTreeMap::<u32, Vec<usize>>::new();
        for (position, answer) in
            positions.iter().zip(self.jobs.ask(&processes, "-thread-info", console.interrupted()))
        {
            let process = &self.jobs.processes[position.process];
            let parts: Vec<&Part> = set.0.iter().filter(|part| part.contains(process)).collect();
            let number = |thread: &Value| {
                let (number, name) =
                    (thread.text("id")?.parse().ok()?, thread.text("name").unwrap_or_default());
                let has = |part: &&Part| {
                    part.threads
                        .as_ref()
                        .map_or(number == position.thread, |it| it.contains(number, name))
                };
                parts.iter().any(has).then_some(number)
            };
            answer?
                .fields
                .list("threads")
                .filter_map(number)
                .for_each(|it| all.entry(it).or_default().push(position.process));
        }
        if all.is_empty() {
            Err("that set has no such thread; `info threads` lists them".into())
        } else {
            Ok(all)
        }
    }

    /// Each gets the frame that was last selected in it, or else the user's.
    fn enter(&mut self, threads: &[(usize, u32)], console: &Console<'_>) {
        let (mut commands, mut fresh) = (Vec::new(), Vec::new());
        let processes: Vec<usize> = threads.iter().map(|it| it.0).collect();
        for position in self.positions(&processes, console) {
            if self
                .selection(position.process, position.thread)
                .is_none_or(|it| it.level != position.level)
            {
                self.remember(&position);
            }
        }
        for &(process, thread) in threads {
            commands.push((process, format!("-thread-select {thread}")));
            match self.selection(process, thread) {
                Some(known) => {
                    commands.push((process, format!("-stack-select-frame {}", known.level)))
                }
                None => fresh.push(process),
            }
        }
        self.jobs.ask_each(&commands, console.interrupted());
        self.select_users_frames(&fresh, console);
    }

    /// For a command that acts on one thread of each rank, which stays selected.
    pub(crate) fn enter_one_thread(
        &mut self,
        command: &str,
        set: &Set,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let processes = self.stopped(set, console)?;
        let positions = self.positions(&processes, console);
        let threads = self.threads_of(set, &positions, console)?;
        let mut threads: Vec<(usize, u32)> =
            threads.iter().flat_map(|(thread, all)| all.iter().map(|it| (*it, *thread))).collect();
        threads.sort_unstable();
        if !threads
            .iter()
            .map(|it| it.0)
            .eq(processes.iter().copied().collect::<std::collections::BTreeSet<_>>())
        {
            return Err(format!(
                "`{command}` needs exactly one thread of each rank, as in $a{{0..3:2}}"
            )
            .into());
        }
        self.enter(&threads, console);
        Ok(())
    }

    /// Runs a command that only looks in each thread of a set. The selected threads stay selected.
    pub(crate) fn in_each_thread(
        &mut self,
        set: &Set,
        console: &mut Console<'_>,
        run: &dyn Fn(&mut Self, &mut Console<'_>) -> Result<()>,
    ) -> Result<()> {
        let visited = self.while_stopped(set, console, |live, console| {
            let processes = live.stopped(set, console)?;
            let before = live.positions(&processes, console);
            let mut outcomes = Vec::new();
            for (thread, processes) in live.threads_of(set, &before, console)? {
                if console.go_on().is_err() {
                    break;
                }
                live.enter(&processes.iter().map(|it| (*it, thread)).collect::<Vec<_>>(), console);
                live.visit = Some(Visit { processes, said: Default::default() });
                let failure = run(live, console).err().map(|why| why.to_string());
                let said =
                    live.visit.take().map(|visit| visit.said.into_inner()).unwrap_or_default();
                outcomes.push((thread as usize, (said, failure)));
            }
            live.enter(
                &before.iter().map(|it| (it.process, it.thread)).collect::<Vec<_>>(),
                console,
            );
            Ok::<_, Error>(outcomes)
        })?;
        let mut failures = Vec::new();
        for (threads, (said, failure)) in classes(visited) {
            let threads = Threads::Numbers(threads.into_iter().map(|it| it as u32).collect());
            for (processes, text) in said {
                self.say_of(&processes, Some(&threads), &text, console)?;
            }
            failures.extend(failure.map(|why| format!("in thread {threads}: {why}")));
        }
        failures.truncate(4);
        if failures.is_empty() { Ok(()) } else { Err(failures.join("  ").into()) }
    }
}

/// gdb would select the innermost frame, in which no Python variable is known.
pub fn thread(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, rest) = live.addressed(arguments)?;
    let (processes, command) =
        (live.stopped(&set, console)?, wavetrap_vendor::mi::console(&format!("thread {rest}")));
    let mut outcomes = live.ask(&processes, &command, console, |answer| answer.console.clone());
    let is_switch = rest.parse::<u32>().is_ok() && outcomes.iter().all(|it| it.1.is_ok());
    let pythons = if is_switch { live.running_python(&processes, console) } else { Vec::new() };
    live.select_users_frames(&pythons, console);
    for (process, frame) in live.move_frames(&pythons, "frame", "", console) {
        outcomes.iter_mut().filter(|it| it.0 == process).for_each(|it| it.1 = frame.clone());
    }
    live.conclude(outcomes, console)
}

/// It is gdb's, unless the ranks run Python.
pub fn apply(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (mut set, rest) = live.addressed(arguments)?;
    let listed = rest.trim_start_matches(|it: char| it.is_ascii_digit() || " -".contains(it));
    let numbers =
        rest[..rest.len() - listed.len()].split_whitespace().collect::<Vec<_>>().join(",");
    let (threads, line) = rest.strip_prefix("all ").map_or((&*numbers, listed), |line| ("*", line));
    let command = crate::commands::looking(line.trim()).filter(|_| !threads.is_empty());
    let Some((run, arguments)) =
        command.filter(|_| !live.running_python(&live.members(&set), console).is_empty())
    else {
        return live.pass_on("thread apply", arguments, console);
    };
    let threads = Threads::parse(threads)?;
    set.0.iter_mut().for_each(|part| part.threads = Some(threads.clone()));
    live.in_each_thread(&set, console, &|live, console| run(live, arguments, console))
}
