//! Assertion scripts: two jobs run from place to place, and stop where they first differ.

use wavetrap_gdb::State;
use wavetrap_model::table;

use super::compare::{self, Question};
use super::control::Until;
use super::{Block, Live, Set, sets};
use crate::{Console, Result, spelling};

const EXAMPLE: &str = "assert $a::x@\"f.c\":92 == $b::x@\"f.c\":92";

#[derive(Clone, Default)]
pub struct Script {
    /// Each as it was typed, with how often it held, warned and failed.
    assertions: Vec<(String, [u64; 3])>,
    /// Past a failure.
    goes_on: bool,
}

/// An assertion while its script runs.
struct Armed {
    question: Question,
    /// Each side's breakpoint. Assertions at one place share it.
    breakpoints: [u32; 2],
}

/// `x@"f.c":92` as `x` and `f.c:92`. In `$d{$a::x@"f.c":92}` the brace stays with the value.
fn split_place(text: &str) -> (String, Option<String>) {
    let split = || {
        let (value, place) = text.rsplit_once('@')?;
        let brace = if place.ends_with('}') { "}" } else { "" };
        let place = place.trim_end_matches('}').replace('"', "");
        place
            .rsplit_once(':')?
            .1
            .parse::<u32>()
            .ok()
            .map(|_| (format!("{value}{brace}"), Some(place)))
    };
    split().unwrap_or((text.to_owned(), None))
}

impl Script {
    pub fn add(&mut self, line: &str) -> Result<()> {
        match (line.strip_prefix("assert "), line) {
            (Some(text), _) => {
                let (left, _, right) = compare::split_at_relation(text)?;
                let has_place =
                    |side: &str| side.split(" --").any(|part| split_place(part.trim()).1.is_some());
                if !has_place(left) && !has_place(right) {
                    return Err(format!("an assertion needs its places, as in `{EXAMPLE}`").into());
                }
                self.assertions.push((text.to_owned(), [0; 3]));
            }
            (_, "set stop" | "set halt" | "set stop on") => self.goes_on = false,
            (_, "set stop off") => self.goes_on = true,
            _ => {
                return Err(
                    "a script has `assert`, `set stop` and `set stop off`, and ends with `end`"
                        .into(),
                );
            }
        }
        Ok(())
    }
}

impl Live {
    fn script<'a>(&self, text: &'a str) -> Result<(&'a str, Script)> {
        let name = sets::name(text).map_or(text, |(name, _)| name);
        let unknown = || {
            spelling::unknown(
                "script",
                &format!("${name}"),
                self.scripts.keys().map(|it| format!("${it}")),
                "`build $s` makes one",
            )
        };
        Ok((name, self.scripts.get(name).cloned().ok_or_else(unknown)?))
    }

    /// `placed` has the breakpoints made so far, by their ranks and place.
    fn arm(
        &mut self,
        text: &str,
        placed: &mut Vec<((Vec<usize>, String), u32)>,
        console: &mut Console<'_>,
    ) -> Result<Armed> {
        let mut places = Vec::new();
        let question = self.question(text, |side| {
            let (value, place) = split_place(side);
            places.push(place);
            value
        })?;
        let mut breakpoints = [0; 2];
        for (side, operand) in question.operands.iter().enumerate() {
            let key = (
                self.members(&operand.set),
                places[side].clone().or(places[1 - side].clone()).unwrap_or_default(),
            );
            if placed.iter().all(|(known, _)| *known != key) {
                let (number, outcomes) = self.break_at(&operand.set, &key.1, false, console);
                placed
                    .extend(outcomes.iter().any(|it| it.1.is_ok()).then(|| (key.clone(), number)));
                self.refusals(
                    outcomes
                        .into_iter()
                        .filter_map(|(process, outcome)| Some((process, outcome.err()?))),
                )?;
            }
            breakpoints[side] =
                placed.iter().find(|(known, _)| *known == key).map_or(0, |(_, number)| *number);
        }
        Ok(Armed { question, breakpoints })
    }

    /// The breakpoint that a process stands at.
    fn standing_at(&self, process: usize) -> Option<u32> {
        let State::Stopped(stop) = &self.jobs.processes[process].state else { return None };
        self.breakpoint_number(process, stop.record.text("bkptno")?)
    }

    /// Returns why it ended.
    fn follow(
        &mut self,
        script: &mut Script,
        armed: &[Armed],
        console: &mut Console<'_>,
    ) -> Result<String> {
        let watched = Set(armed
            .iter()
            .flat_map(|it| &it.question.operands)
            .flat_map(|it| it.set.0.clone())
            .collect());
        // The ranks that no assertion names must run too, or the others would wait for them.
        let mut moving =
            self.members(&Set(watched.0.iter().map(|part| super::Part::whole(part.job)).collect()));
        for round in 1_u64.. {
            moving.retain(|it| self.jobs.processes[*it].is_stopped());
            self.jobs.resume(&moving, "-exec-continue", console.interrupted());
            self.wait(&watched, Until::All, console)?;
            let is_there = |live: &Self, it: &Armed| {
                (0..2).all(|side| {
                    live.members(&it.question.operands[side].set)
                        .iter()
                        .all(|rank| live.standing_at(*rank) == Some(it.breakpoints[side]))
                })
            };
            let due: Vec<usize> =
                (0..armed.len()).filter(|index| is_there(self, &armed[*index])).collect();
            if due.is_empty() {
                let have_ended =
                    self.members(&watched).iter().all(|it| self.jobs.processes[*it].is_gone());
                if !have_ended {
                    let (left, right) =
                        armed[0].question.operands.each_ref().map(|it| it.text.clone()).into();
                    let rows = vec![wavetrap_model::Difference {
                        ranks: [None; 2],
                        index: format!("stop {round}"),
                        left: "at one place".into(),
                        right: "at another".into(),
                    }];
                    self.comparisons.push(wavetrap_model::Comparison {
                        left,
                        right,
                        compared: 1,
                        different: 1,
                        within_tolerance: 0,
                        rows,
                    });
                }
                return Ok(if have_ended {
                    "The jobs have ended.".into()
                } else {
                    format!(
                        "The jobs part ways: at stop {round}, not all ranks reach the places of one assertion."
                    )
                });
            }
            moving = due
                .iter()
                .flat_map(|index| &armed[*index].question.operands)
                .flat_map(|it| self.members(&it.set))
                .collect();
            moving.sort_unstable();
            moving.dedup();
            for index in due {
                let (tally, (text, counts)) =
                    (self.answer(&armed[index].question, console)?, &mut script.assertions[index]);
                let has_failed = tally.comparison.different > 0;
                counts[if has_failed { 2 } else { usize::from(tally.warnings > 0) }] += 1;
                if has_failed && counts[2] == 1 {
                    console.line(&format!(
                        "Assertion {} fails on pass {}: {text}",
                        index + 1,
                        counts.iter().sum::<u64>()
                    ))?;
                    compare::show(&tally, console)?;
                    self.comparisons.push(tally.comparison);
                }
                if has_failed && !script.goes_on {
                    return Ok("The jobs stand at their first difference.".to_owned());
                }
            }
            self.changed.retain(|it| !moving.contains(it));
        }
        Ok(String::new())
    }
}

pub fn build(live: &mut Live, arguments: &str, _: &mut Console<'_>) -> Result<()> {
    let (name, _) = live.new_name(arguments, "build $s")?;
    live.block = Some(Block::Script(name.to_owned(), Script::default()));
    Ok(())
}

pub fn start(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (name, mut script) = live.script(arguments)?;
    if script.assertions.is_empty() {
        return Err(format!("${name} has no assertion, such as `{EXAMPLE}`").into());
    }
    let mut placed = Vec::new();
    let armed: Result<Vec<Armed>> =
        script.assertions.iter().map(|(text, _)| live.arm(text, &mut placed, console)).collect();
    let ending = armed.and_then(|armed| live.follow(&mut script, &armed, console));
    live.scripts.insert(name.to_owned(), script);
    let reported = live.report(console);
    for (_, number) in placed {
        live.change_breakpoint(number, "-break-delete", "", console).ok();
    }
    reported?;
    let running = live.running(&live.all());
    if !running.is_empty() {
        live.say(&running, "still running", console)?;
    }
    console.line(&ending?)?;
    results(live, arguments, console)
}

pub fn results(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (_, script) = live.script(arguments)?;
    let row = |((text, counts), number): (&(String, [u64; 3]), u64)| {
        [number].iter().chain(counts).map(u64::to_string).chain([text.clone()]).collect()
    };
    console.lines(table(
        &["Number", "Passed", "Warned", "Failed", "Assertion"],
        script.assertions.iter().zip(1..).map(row),
    ))
}
