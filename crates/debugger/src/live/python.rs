//! The Python frames of live ranks, of which gdb knows nothing.

use wavetrap_model::Frame;

use super::inquiry::Position;
use super::news::place;
use super::replies::Outcome;
use super::station::{Landmark, Reply, Stack, Topic};
use super::{Live, Set};
use crate::{Console, Result, options, source};

/// A thread with Python frames.
pub(super) struct Woven {
    pub position: Position,
    pub stack: Stack,
    /// As gdb has them.
    native: Vec<Frame>,
}

impl Woven {
    /// Of a frame that is not shown, such as the interpreter's own: the innermost.
    pub fn selected(&self) -> usize {
        self.stack.selected.unwrap_or(0)
    }

    /// Where `frame`, `up` or `down` leads.
    pub fn moved(&self, command: &str, count: &str) -> Result<usize> {
        let count = (!count.is_empty()).then(|| options::number(count)).transpose()?;
        let (now, last, count) =
            (self.selected(), self.stack.levels.len() - 1, count.map(|it| it as usize));
        match (command, count) {
            ("up", _) if now == last => Err("this is the outermost frame".into()),
            ("down", _) if now == 0 => Err("this is the innermost frame".into()),
            ("up", _) => Ok(now.saturating_add(count.unwrap_or(1)).min(last)),
            ("down", _) => Ok(now.saturating_sub(count.unwrap_or(1))),
            (_, Some(index)) if index > last => {
                Err(format!("no frame {index}; the outermost is {last}").into())
            }
            _ => Ok(count.unwrap_or(now)),
        }
    }
}

fn runs_python(native: &[Frame]) -> bool {
    let names = native.iter().filter_map(|frame| frame.function.as_deref());
    names
        .into_iter()
        .any(|name| ["_PyEval_", "PyEval_", "Py_RunMain"].iter().any(|it| name.starts_with(it)))
}

impl Live {
    /// Those that are stopped, and whose selected threads run Python.
    pub(super) fn running_python(
        &mut self,
        processes: &[usize],
        console: &Console<'_>,
    ) -> Vec<usize> {
        let mut stopped = processes.to_vec();
        stopped.retain(|process| self.jobs.processes[*process].is_stopped());
        let stacks = self.stacks(&stopped, console).into_iter();
        stacks
            .filter(|(_, frames)| frames.as_deref().is_ok_and(runs_python))
            .map(|it| it.0)
            .collect()
    }

    /// Of those whose stacks, as gdb gave them, turn out to have Python frames.
    pub(super) fn weave(
        &mut self,
        stacks: &[(usize, std::result::Result<Vec<Frame>, String>)],
        with_locals: bool,
        console: &Console<'_>,
    ) -> Vec<Woven> {
        let likely =
            stacks.iter().filter_map(|(process, frames)| Some((*process, frames.as_ref().ok()?)));
        let likely: rustc_hash::FxHashMap<usize, _> =
            likely.filter(|it| runs_python(it.1)).collect();
        let processes: Vec<usize> =
            stacks.iter().map(|it| it.0).filter(|it| likely.contains_key(it)).collect();
        let positions = self.positions(&processes, console);
        let replies = self.inquire(&positions, &Topic::Stack { with_locals }, console);
        let woven = |(position, reply): (Position, _)| match reply {
            Ok(Reply::Stack(stack)) if stack.levels.iter().any(|level| level.is_python) => {
                Some(Woven { native: likely[&position.process].clone(), position, stack })
            }
            _ => None,
        };
        positions.into_iter().zip(replies).filter_map(woven).collect()
    }

    /// Selects a frame of each. For a Python frame, gdb gets the nearest native one within it.
    pub(super) fn select_woven(
        &mut self,
        choices: &[(&Woven, usize)],
        console: &Console<'_>,
    ) -> Vec<(usize, Outcome)> {
        let (mut commands, mut outcomes) = (Vec::new(), Vec::new());
        for &(Woven { position, stack, native }, index) in choices {
            let frames = stack.frames();
            let level_of = |index| Landmark::of(&frames, index)?.find(native);
            let python = stack.levels[index].is_python.then_some(index);
            let level = match python {
                Some(_) => (0..index).rev().find_map(level_of).or(Some(0)),
                None => level_of(index),
            };
            let line = source::line_of(&*self.sources, &frames[index]).unwrap_or_default();
            let text = level.map(|_| format!("#{index:<2} {}\n{line}", place(&frames[index])));
            outcomes.push((
                position.process,
                text.ok_or(format!("gdb does not see frame {index}; name another")),
            ));
            if let Some(level) = level {
                self.remember(&Position { level, python, ..position.clone() });
                commands.push((position.process, format!("-stack-select-frame {level}")));
            }
        }
        self.jobs.ask_each(&commands, console.interrupted());
        outcomes
    }

    /// gdb would take a name for one of the interpreter's or the C library's.
    pub(crate) fn refuse_in_python(
        &mut self,
        command: &str,
        set: &Set,
        console: &Console<'_>,
    ) -> Result<()> {
        let mut stopped = self.members(set);
        stopped.retain(|process| self.jobs.processes[*process].is_stopped());
        let why = format!(
            "`{command}` does not work in a Python frame; `across` compares its values, and `frame 0` selects a native one"
        );
        let positions = self.in_python(&stopped, console);
        self.refusals(positions.into_iter().map(|position| (position.process, why.clone())))
    }
}

pub fn list(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, rest) = live.addressed(arguments)?;
    let mut processes = live.stopped(&set, console)?;
    let (positions, mut outcomes) = (live.in_python(&processes, console), Vec::new());
    let replies = live.inquire(&positions, &Topic::Stack { with_locals: false }, console);
    for (Position { process, thread, python, .. }, reply) in positions.into_iter().zip(replies) {
        processes.retain(|other| *other != process);
        let frames = if let Ok(Reply::Stack(stack)) = reply { stack.frames() } else { Vec::new() };
        let selected = python.and_then(|index| frames.get(index)).cloned().unwrap_or_default();
        let Some(selection) = live.selections.get_mut(&(process, thread)) else { continue };
        let lines = source::listed(
            &*live.sources,
            &frames,
            &selected,
            &mut selection.listing,
            rest,
            &|_| None,
        );
        outcomes
            .push((process, lines.map(|lines| lines.join("\n")).map_err(|why| why.to_string())));
    }
    let command = wavetrap_vendor::mi::console(&format!("list {rest}"));
    outcomes.extend(live.ask(&processes, &command, console, |answer| answer.console.clone()));
    live.conclude(outcomes, console)
}
