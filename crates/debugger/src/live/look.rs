//! Looking at stopped ranks: stacks, values, and which thread is in focus.

use wavetrap_gdb::frames;
use wavetrap_model::{Frame, RankSet, table};
use wavetrap_vendor::mi::{console as at_prompt, quoted};

use super::news::place;
use super::replies::{Outcome, classes};
use super::{Live, Set};
use crate::{Console, Result, options};

/// The length of the name, with its members and indexes, that `text` starts with.
fn reference_length(text: &str) -> usize {
    let (mut depth, mut last) = (0_u32, ' ');
    let ends = |(at, character): &(usize, char)| {
        let is_arrow = text[*at..].starts_with("->") || (last, *character) == ('-', '>');
        let is_outside = depth == 0;
        depth = match character {
            '[' | '(' => depth + 1,
            ']' | ')' => depth.saturating_sub(1),
            _ => depth,
        };
        last = *character;
        is_outside && !is_arrow && !character.is_alphanumeric() && !"_.:%[(".contains(*character)
    };
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}

impl Live {
    /// The set that an expression is evaluated in, and the expression as its gdbs can take it:
    /// with the value in the place of each `$a{1}::x`, unless that is all of it.
    pub(super) fn expression(
        &mut self,
        text: &str,
        console: &mut Console<'_>,
    ) -> Result<(Set, String)> {
        let (set, mut rest) = self.addressed(text)?;
        let mut plain = String::new();
        while let Some(at) = rest.find('$') {
            plain += &rest[..at];
            let Some((other, name)) = self
                .leading_set(&rest[at..])?
                .and_then(|(set, after)| Some((set, after.strip_prefix("::")?)))
            else {
                (plain, rest) = (plain + "$", &rest[at + 1..]);
                continue;
            };
            let (name, after) = name.split_at(reference_length(name));
            (plain, rest) = (format!("{plain}({})", self.literal(&other, name, console)?), after);
        }
        Ok((set, plain + rest))
    }

    /// The one value that `name` has in a set, as text that means the same in another gdb.
    fn literal(&mut self, set: &Set, name: &str, console: &mut Console<'_>) -> Result<String> {
        // Its ranks are not those whose threads are being visited.
        let visit = self.visit.take();
        let processes = self.stopped(set, console);
        self.visit = visit;
        if set.names_threads() {
            return Err("only the set that an expression starts with can name threads".into());
        }
        let processes = processes?;
        let label = self.label(&processes);
        if !self.in_python(&processes, console).is_empty() {
            return match &classes(self.values(&processes, "", name, console))[..] {
                [(_, value)] => value.clone().map_err(|why| format!("{label}: {why}").into()),
                _ => Err(format!("{name} differs within {label}; name one rank").into()),
            };
        }
        let command = format!("-data-evaluate-expression {}", quoted(name));
        let values = classes(self.ask(&processes, &command, console, |it| {
            it.fields.text("value").unwrap_or_default().to_owned()
        }));
        let [(_, value)] = &values[..] else {
            return Err(format!("{name} differs within {label}; name one rank").into());
        };
        let value = value.clone().map_err(|why| format!("{label}: {why}"))?;
        let value =
            value.strip_prefix('@').and_then(|it| it.split_once(": ")).map_or(&*value, |it| it.1);
        if value.starts_with(['{', '(', '"', '\'', '<'])
            || value.contains(" + ") && value.ends_with('i')
        {
            return Err(
                format!("{label}: {name} is no single number; `compare` takes any value").into()
            );
        }
        // A character or a pointer has more after its number.
        let word = value.split(' ').next().unwrap_or_default();
        // gdb prints a whole real as an integer, and reads a float's digits as another double.
        let kind = self.ask(&processes[..1], &at_prompt(&format!("ptype {name}")), console, |it| {
            it.console.to_lowercase()
        });
        let kind = kind.into_iter().find_map(|(_, kind)| kind.ok()).unwrap_or_default();
        let has =
            |names: [&str; 3]| !kind.contains('{') && names.iter().any(|it| kind.contains(it));
        let real = match has(["float", "real(kind=4)", "real*4"]) {
            true => word.parse::<f32>().ok().map(f64::from),
            false => word.parse().ok().filter(|_| has(["double", "real(", "real*"])),
        };
        Ok(real.map_or(word.to_owned(), |real| format!("{real:e}")))
    }

    /// The stack of each stopped process.
    pub fn stacks(
        &mut self,
        processes: &[usize],
        console: &Console<'_>,
    ) -> Vec<(usize, std::result::Result<Vec<Frame>, String>)> {
        let answers = self.jobs.ask(processes, "-stack-list-frames 0 999", console.interrupted());
        processes
            .iter()
            .copied()
            .zip(answers.into_iter().map(|answer| answer.map(|it| frames(&it.fields))))
            .collect()
    }

    /// Where a stack starts to mean something: at the library call that the user's code made.
    pub fn telling_depth(&self, frames: &[Frame]) -> usize {
        self.users_frame(frames).map_or(0, |own| own.saturating_sub(1))
    }

    pub(crate) fn pass_on(
        &mut self,
        command: &str,
        arguments: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let (letters, arguments) = options::slash(arguments);
        let (set, rest) = self.expression(arguments, console)?;
        self.pass(
            &set,
            &format!("{command}{}{letters} {rest}", if letters.is_empty() { "" } else { "/" }),
            console,
        )
    }

    pub(crate) fn listing(
        &mut self,
        what: &str,
        arguments: &str,
        console: &mut Console<'_>,
    ) -> Result<()> {
        let (set, _) = self.addressed(arguments)?;
        let command =
            set.0.iter().find_map(|part| self.jobs.jobs[part.job].gdb.engine?.listing(what));
        self.pass(
            &set,
            command.ok_or("this job's gdb sees no device; start it with --gpu")?,
            console,
        )
    }
}

/// `v[3..10]` is gdb's `v[3]@8`.
pub(super) fn without_slice(text: &str) -> String {
    let slice = || {
        let (array, range) = text.strip_suffix(']')?.rsplit_once('[')?;
        let (first, last) = range.split_once("..")?;
        Some(format!("{array}[{first}]@(({last})-({first})+1)"))
    };
    slice().unwrap_or(text.to_owned())
}

/// gdb4hpc has no `=`, and gdb has.
pub fn assign(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, text) = live.expression(arguments, console)?;
    let is_assignment = ["==", "!=", " <=", " >="]
        .iter()
        .fold(text.clone(), |text, it| text.replace(it, ""))
        .contains('=');
    let spaced = text
        .split_once(' ')
        .filter(|(_, value)| !value.trim_start().starts_with(['=', '!', '<', '>']));
    let text = match spaced {
        _ if is_assignment => text,
        Some((name, value)) => format!("{name} = {value}"),
        None => return Err("give a variable and a value, as in `assign x = 3`".into()),
    };
    live.pass(&set, &format!("output {text}"), console)
}

/// `bt full` and `bt N` are gdb's, unless there are Python frames.
fn partial_backtrace(
    live: &mut Live,
    set: &Set,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let mut processes = live.stopped(set, console)?;
    let (stacks, mut outcomes) = (live.stacks(&processes, console), Vec::new());
    for woven in live.weave(&stacks, arguments.contains("full"), console) {
        let (frames, mut text) = (woven.stack.frames(), String::new());
        for index in crate::dumps::stack::shown(arguments, frames.len())?.1 {
            text += &format!("#{index:<2} {}\n", place(&frames[index]));
            text.extend(
                woven.stack.levels[index].locals.iter().map(|line| format!("        {line}\n")),
            );
        }
        processes.retain(|process| *process != woven.position.process);
        outcomes.push((woven.position.process, Ok(text)));
    }
    outcomes.extend(live.ask(
        &processes,
        &at_prompt(&format!("backtrace {arguments}")),
        console,
        |it| it.console.clone(),
    ));
    live.conclude(outcomes, console)
}

/// Ranks that wait in one call are at many places within it, which is not what tells them apart.
pub fn backtrace(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, rest) = live.addressed(arguments)?;
    if !rest.is_empty() {
        return partial_backtrace(live, &set, rest, console);
    }
    let stacks = live.while_stopped(&set, console, |live, console| {
        let mut stacks = live.stopped(&set, console).map(|it| live.stacks(&it, console))?;
        for woven in live.weave(&stacks, false, console) {
            let own = stacks.iter_mut().filter(|it| it.0 == woven.position.process);
            own.for_each(|it| it.1 = Ok(woven.stack.frames()));
        }
        Ok::<_, crate::Error>(stacks)
    })?;
    let lines = |frames: &[Frame]| frames.iter().map(place).collect::<Vec<_>>();
    let read = || {
        stacks.iter().filter_map(|(process, frames)| Some((*process, &frames.as_ref().ok()?[..])))
    };
    for (processes, outer) in classes(
        read().map(|(process, frames)| (process, lines(&frames[live.telling_depth(frames)..]))),
    ) {
        let whole = classes(
            read()
                .filter(|(it, _)| processes.contains(it))
                .map(|(process, frames)| (process, lines(frames))),
        );
        let numbered = |lines: &[String], first: usize| {
            (first..)
                .zip(lines)
                .map(|(number, line)| format!("#{number:<2} {line}\n"))
                .collect::<String>()
        };
        let depths = classes(whole.iter().map(|(_, lines)| (0, lines.len())));
        let text = match (&whole[..], &depths[..]) {
            ([(_, lines)], _) => numbered(lines, 0),
            (_, [(_, depth)]) => {
                format!("... inner frames that differ\n{}", numbered(&outer, depth - outer.len()))
            }
            _ => format!(
                "... inner frames that differ\n{}",
                outer.iter().map(|line| format!("#?  {line}\n")).collect::<String>()
            ),
        };
        live.say(&processes, text.trim_end(), console)?;
    }
    live.refusals(
        stacks.iter().filter_map(|(process, frames)| Some((*process, frames.clone().err()?))),
    )
}

impl Live {
    /// gdb's own answer has each rank's addresses in it, and so would never merge.
    pub(super) fn move_frames(
        &mut self,
        processes: &[usize],
        command: &str,
        count: &str,
        console: &Console<'_>,
    ) -> Vec<(usize, Outcome)> {
        let stacks = self.stacks(processes, console);
        let (woven, mut native) = (self.weave(&stacks, false, console), processes.to_vec());
        let (mut choices, mut outcomes) = (Vec::new(), Vec::new());
        for one in &woven {
            native.retain(|process| *process != one.position.process);
            match one.moved(command, count) {
                Ok(index) => choices.push((one, index)),
                Err(why) => outcomes.push((one.position.process, Err(why.to_string()))),
            }
        }
        outcomes.extend(self.select_woven(&choices, console));
        let moved = self
            .ask(&native, &at_prompt(&format!("{command} {count}")), console, |_| String::new());
        let sources = self.sources.clone();
        let shown = self.ask(&native, "-stack-info-frame", console, |answer| {
            let frame = frames(&answer.fields).pop().unwrap_or_default();
            let line = crate::source::line_of(&*sources, &frame).unwrap_or_default();
            let level = answer.fields.get("frame").and_then(|it| it.text("level"));
            format!("#{:<2} {}\n{line}", level.unwrap_or("?"), place(&frame))
        });
        outcomes.extend(
            moved
                .into_iter()
                .zip(shown)
                .map(|((process, moved), (_, shown))| (process, moved.and(shown))),
        );
        outcomes
    }
}

pub fn select_frame(
    live: &mut Live,
    command: &str,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let (set, rest) = live.addressed(arguments)?;
    let processes = live.stopped(&set, console)?;
    let outcomes = live.move_frames(&processes, command, rest, console);
    live.conclude(outcomes, console)
}

pub fn focus(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (mut set, rest) = live.addressed(arguments)?;
    let mut name = arguments[..arguments.len() - rest.len()].trim().to_owned();
    if rest.starts_with('$') {
        live.whole_set(rest)?;
    }
    let axis = |word| {
        str::split_once(word, '=').ok_or(format!("`{word}` is neither a set nor AXIS=VALUE"))
    };
    let (ranks, axes): (Vec<_>, Vec<_>) = rest
        .split_whitespace()
        .map(axis)
        .collect::<std::result::Result<Vec<_>, _>>()?
        .into_iter()
        .partition(|it| it.0 == "rank");
    if let Some((_, text)) = ranks.last() {
        let ranks = RankSet::parse(&text.replace("..", "-"))
            .ok_or(format!("`{text}` is not a list of ranks"))?;
        set.0.iter_mut().for_each(|part| part.ranks = Some(ranks.clone()));
        name = Some(live.label(&live.members(&set)))
            .filter(|it| !it.is_empty())
            .ok_or(format!("no job in focus has rank {text}"))?;
    }
    if !name.is_empty() {
        live.focus =
            (name != "$all").then(|| (name.trim_start_matches('$').to_owned(), set.clone()));
    }
    if axes.is_empty() {
        return console.line(&format!("[Focus on {}]", live.label_of(&set)));
    }
    let mut refusals = Vec::new();
    for process in live.stopped(&set, console)? {
        let engine = live.jobs.jobs[live.jobs.processes[process].job]
            .gdb
            .engine
            .ok_or("this job's gdb sees no device; start it with --gpu")?;
        let mut ask =
            |command: &str| live.jobs.ask(&[process], command, console.interrupted()).remove(0);
        let threads =
            ask(engine.threads_command()).map(|answer| engine.device_threads(&answer.fields));
        let selected = threads
            .and_then(|threads| engine.focus(&axes, &threads))
            .and_then(|all| all.iter().try_for_each(|it| ask(it).map(drop)));
        refusals.extend(selected.err().map(|why| (process, why)));
    }
    live.refusals(refusals.into_iter())?;
    select_frame(live, "frame", "0", console)
}

pub fn ranks(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let row = |index: usize| {
        let process = &live.jobs.processes[index];
        let state = match &process.state {
            wavetrap_gdb::State::Gone(why) => why,
            _ if process.is_stopped() => "stopped",
            _ => "running",
        };
        vec![
            live.label(&[index]),
            process.host.clone(),
            process.pid.map(|pid| pid.to_string()).unwrap_or_default(),
            state.to_owned(),
        ]
    };
    console.lines(table(
        &["Rank", "Host", "Pid", "State"],
        live.members(&live.addressed(arguments)?.0).into_iter().map(row),
    ))
}
