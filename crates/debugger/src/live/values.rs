//! Values in live ranks. They are gdb's, except where a station's own reading shows more.

use rustc_hash::FxHashMap;
use wavetrap_debuginfo::variables::Number;
use wavetrap_vendor::mi::console as at_prompt;

use super::Live;
use super::inquiry::Said;
use super::look::without_slice;
use super::replies::Outcome;
use super::station::{Reply, Topic};
use crate::dumps::{Row, across};
use crate::expression::NO_KEY;
use crate::{Console, Result, options};

/// In gdb's answer: a container for which it loaded no printer, a Fortran string's address, and
/// its own failures.
const SHORTCOMINGS: [&str; 6] =
    ["_M_", "std::__1::", "PTR TO", "<incomplete type>", "<error", "Python Exception"];

fn falls_short(text: &str) -> bool {
    SHORTCOMINGS.iter().any(|sign| text.contains(sign))
}

/// gdb's list of variables, with ours in the place of those that it shows badly.
fn amended(listing: &str, mut rows: Vec<Row>) -> String {
    let line = |line: &str| {
        let name = line.split_once(" = ").map(|(name, _)| name);
        let row = rows.iter().position(|row| Some(&*row.name) == name).map(|at| rows.remove(at));
        row.filter(|row| row.is_beyond_gdb || falls_short(line))
            .map_or(line.to_owned(), |row| row.line())
    };
    listing.lines().map(line).collect::<Vec<_>>().join("\n")
}

impl Live {
    /// For each rank outside plain C: what its station says, and whether its frame is Python's.
    fn own_readings(
        &mut self,
        processes: &[usize],
        topic: &Topic,
        console: &Console<'_>,
    ) -> FxHashMap<usize, (Said, bool)> {
        let mut positions = self.positions(processes, console);
        positions.retain(|it| {
            it.python.is_some() || it.frame.file.as_ref().is_some_and(|file| !file.ends_with(".c"))
        });
        let replies = self.inquire(&positions, topic, console);
        positions
            .iter()
            .zip(replies)
            .map(|(it, reply)| (it.process, (reply, it.python.is_some())))
            .collect()
    }

    /// `command` is gdb's. It is not run where the station's answer stands: for `map[key]` gdb
    /// would call a function that adds the key.
    fn answers(
        &mut self,
        processes: &[usize],
        topic: &Topic,
        command: &str,
        console: &Console<'_>,
    ) -> Vec<(usize, Outcome)> {
        let mut own = self.own_readings(processes, topic, console);
        let stands = |(reply, is_python): &(Said, bool)| match reply {
            _ if *is_python => true,
            Ok(Reply::Value { is_beyond_gdb, .. }) => *is_beyond_gdb,
            Ok(_) => false,
            Err(why) => why.starts_with(NO_KEY),
        };
        let rest: Vec<usize> =
            processes.iter().copied().filter(|it| !own.get(it).is_some_and(stands)).collect();
        let mut gdbs: FxHashMap<_, _> = self
            .ask(&rest, &at_prompt(command), console, |it| it.console.clone())
            .into_iter()
            .collect();
        let outcome = |process: &usize| {
            let outcome = match (gdbs.remove(process), own.remove(process).map(|it| it.0)) {
                (Some(Ok(listing)), Some(Ok(Reply::Rows(rows)))) => Ok(amended(&listing, rows)),
                (Some(Ok(text)), _) if !falls_short(&text) || matches!(topic, Topic::Type(_)) => {
                    Ok(text)
                }
                (_, Some(Ok(Reply::Value { text, .. }))) => Ok(text),
                (_, Some(Ok(Reply::Rows(rows)))) if rows.is_empty() => Ok("None.".to_owned()),
                (_, Some(Ok(Reply::Rows(rows)))) => {
                    Ok(rows.iter().map(Row::line).collect::<Vec<_>>().join("\n"))
                }
                (Some(outcome), _) => outcome,
                (None, reply) => Err(reply.and_then(|it| it.err()).unwrap_or_default()),
            };
            (*process, outcome)
        };
        processes.iter().map(outcome).collect()
    }

    pub(super) fn values(
        &mut self,
        processes: &[usize],
        letters: &str,
        text: &str,
        console: &Console<'_>,
    ) -> Vec<(usize, Outcome)> {
        let command = format!(
            "output{}{letters} {}",
            if letters.is_empty() { "" } else { "/" },
            without_slice(text)
        );
        let topic = Topic::Print { letters: letters.to_owned(), text: text.to_owned() };
        let mut outcomes = self.answers(processes, &topic, &command, console);
        // What gdb does not know, or knows only as a function, may be in one of Python's frames.
        let is_doubtful = |outcome: &Outcome| match outcome {
            Ok(text) => text.starts_with("{<text variable"),
            Err(why) => why.starts_with("No symbol"),
        };
        let doubtful: Vec<usize> =
            outcomes.iter().filter(|it| is_doubtful(&it.1)).map(|it| it.0).collect();
        let doubtful = self.running_python(&doubtful, console);
        let positions = self.positions(&doubtful, console);
        let name = Topic::Whose(
            text.split(|it: char| !it.is_alphanumeric() && it != '_')
                .next()
                .unwrap_or_default()
                .to_owned(),
        );
        for (position, reply) in positions.iter().zip(self.inquire(&positions, &name, console)) {
            if let Ok(Reply::Value { text, .. }) = reply {
                let own = outcomes.iter_mut().filter(|it| it.0 == position.process);
                own.for_each(|it| it.1 = Err(text.clone()));
            }
        }
        outcomes
    }
}

pub fn print(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (letters, arguments) = options::slash(arguments);
    if arguments.is_empty() {
        return Err("`print` needs an expression".into());
    }
    let (set, text) = live.expression(arguments, console)?;
    let processes = live.stopped(&set, console)?;
    let outcomes = live.values(&processes, letters, &text, console);
    live.conclude(outcomes, console)
}

pub fn whatis(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    if arguments.starts_with('/') {
        return live.pass_on("ptype", arguments, console);
    }
    let (set, text) = live.expression(arguments, console)?;
    let processes = live.stopped(&set, console)?;
    let outcomes =
        live.answers(&processes, &Topic::Type(text.clone()), &format!("ptype {text}"), console);
    live.conclude(outcomes, console)
}

/// `command` is `info args` or `info locals`.
pub fn variables(
    live: &mut Live,
    command: &str,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let (set, rest) = live.addressed(arguments)?;
    let (processes, topic) =
        (live.stopped(&set, console)?, Topic::Variables { of_arguments: command == "info args" });
    let outcomes = live.answers(&processes, &topic, &format!("{command} {rest}"), console);
    live.conclude(outcomes, console)
}

pub fn across(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, text) =
        live.expression(arguments.strip_prefix("ranks ").unwrap_or(arguments), console)?;
    let processes = live.stopped(&set, console)?;
    if live.by_job(&processes).len() > 1 {
        return Err("name one job, as in `across $a::x`".into());
    }
    let number =
        |text: &str| text.parse().map(Number::Integer).ok().or(text.parse().map(Number::Real).ok());
    let found: Vec<(usize, Result<across::Found>)> =
        if live.in_python(&processes, console).is_empty() {
            let value = |text: String| (text.trim().to_owned(), number(text.trim()), String::new());
            let values = live.values(&processes, "", &text, console).into_iter();
            values.map(|(process, it)| (process, it.map(value).map_err(Into::into))).collect()
        } else {
            let positions = live.positions(&processes, console);
            let value = |reply: Said| match reply? {
                Reply::Found { text, digits, function } => Ok((text, number(&digits), function)),
                _ => Err("its station was not understood".into()),
            };
            let replies = live.inquire(&positions, &Topic::Across(text), console);
            positions.iter().map(|it| it.process).zip(replies.into_iter().map(value)).collect()
        };
    if found.iter().all(|(_, outcome)| outcome.is_err()) {
        return live.refusals(
            found.into_iter().filter_map(|(process, it)| Some((process, it.err()?.to_string()))),
        );
    }
    let found = found.into_iter().map(|(process, it)| (live.jobs.processes[process].rank, it));
    across::print(&across::samples_of(found.collect()), "rank", console)
}
