//! Asking a set of ranks, and printing each distinct answer once.

use rustc_hash::FxHashMap;
use wavetrap_gdb::{Answer, State};

use super::threads::Threads;
use super::{Live, Set};
use crate::{Console, Result};

pub type Outcome = std::result::Result<String, String>;

/// The members of each class of equal keys, in the order of their first.
pub fn classes<K: Eq + std::hash::Hash + Clone>(
    keyed: impl IntoIterator<Item = (usize, K)>,
) -> Vec<(Vec<usize>, K)> {
    let (mut classes, mut known) = (Vec::<(Vec<usize>, K)>::new(), FxHashMap::default());
    for (process, key) in keyed {
        let class = *known.entry(key.clone()).or_insert_with(|| {
            classes.push((Vec::new(), key));
            classes.len() - 1
        });
        classes[class].0.push(process);
    }
    classes
}

impl Live {
    pub(super) fn say(
        &self,
        processes: &[usize],
        text: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        match &self.visit {
            Some(visit) => visit.said.borrow_mut().push((processes.to_vec(), text.to_owned())),
            None => self.say_of(processes, None, text, console)?,
        }
        Ok(())
    }

    pub(super) fn say_of(
        &self,
        processes: &[usize],
        threads: Option<&Threads>,
        text: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let label = self.label_with(processes, threads);
        for (job, ranks) in self.by_job(processes) {
            let mut reply =
                serde_json::json!({"job": job, "ranks": ranks.to_string(), "text": text});
            if let Some(Threads::Numbers(numbers)) = threads {
                reply["threads"] = numbers.to_string().into();
            }
            console.replies.push(reply);
        }
        console.lines(text.lines().map(|line| format!("{label}: {}", line.replace('\t', "    "))))
    }

    /// Answers with the same names on the same lines, such as lists of locals, merge line by line.
    pub(super) fn say_merged(
        &self,
        texts: Vec<(usize, String)>,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let names = |text: &str| {
            text.lines()
                .map(|line| line.split([' ', '\t']).next().unwrap_or_default().to_owned())
                .collect::<Vec<_>>()
        };
        let by_process: FxHashMap<usize, Vec<&str>> =
            texts.iter().map(|(process, text)| (*process, text.lines().collect())).collect();
        for (processes, names) in
            classes(texts.iter().map(|(process, text)| (*process, names(text))))
        {
            let line_classes =
                |line: usize| classes(processes.iter().map(|it| (*it, by_process[it][line])));
            for (processes, line) in (0..names.len()).flat_map(line_classes) {
                self.say(&processes, line, console)?;
            }
        }
        Ok(())
    }

    /// Prints the answers, and fails with the refusals.
    pub(super) fn conclude(
        &self,
        outcomes: Vec<(usize, Outcome)>,
        console: &mut Console<'_>,
    ) -> Result<()> {
        self.say_merged(
            outcomes
                .iter()
                .filter_map(|(process, it)| Some((*process, it.clone().ok()?)))
                .collect(),
            console,
        )?;
        self.refusals(outcomes.into_iter().filter_map(|(process, it)| Some((process, it.err()?))))
    }

    pub(super) fn refusals(&self, refusals: impl Iterator<Item = (usize, String)>) -> Result<()> {
        let refusals: Vec<String> = classes(refusals)
            .iter()
            .take(4)
            .map(|(processes, why)| format!("{}: {why}", self.label(processes)))
            .collect();
        if refusals.is_empty() { Ok(()) } else { Err(refusals.join("  ").into()) }
    }

    /// Those that are stopped. Fails if there is none, and says which are running.
    pub(crate) fn stopped(&self, set: &Set, console: &mut Console<'_>) -> Result<Vec<usize>> {
        if let Some(visit) = &self.visit {
            return Ok(visit.processes.clone());
        }
        let (stopped, others): (Vec<usize>, Vec<usize>) =
            self.members(set).into_iter().partition(|it| self.jobs.processes[*it].is_stopped());
        let why = |process: usize| match &self.jobs.processes[process].state {
            State::Gone(why) => (process, why.clone()),
            _ => (process, "running; `halt` stops it".to_owned()),
        };
        if stopped.is_empty() {
            self.refusals(others.into_iter().map(why))?;
            return Err("that set has no process yet".into());
        }
        let running: Vec<usize> =
            others.into_iter().filter(|it| self.jobs.processes[*it].is_running()).collect();
        if !running.is_empty() {
            self.say(&running, "running", console)?;
        }
        Ok(stopped)
    }

    pub(super) fn ask(
        &mut self,
        processes: &[usize],
        command: &str,
        console: &Console<'_>,
        text: impl Fn(&Answer) -> String,
    ) -> Vec<(usize, Outcome)> {
        let answers = self.jobs.ask(processes, command, console.interrupted());
        processes
            .iter()
            .copied()
            .zip(answers.into_iter().map(|answer| answer.map(|it| text(&it))))
            .collect()
    }

    /// Runs a line at the prompt of each stopped gdb.
    pub(super) fn pass(&mut self, set: &Set, line: &str, console: &mut Console<'_>) -> Result<()> {
        let processes = self.stopped(set, console)?;
        let outcomes =
            self.ask(&processes, &wavetrap_vendor::mi::console(line), console, |answer| {
                answer.console.clone()
            });
        self.conclude(outcomes, console)
    }
}
