//! `across`: one expression in every lane, unit or rank.

use wavetrap_debuginfo::variables::Number;
use wavetrap_model::{Thread, counted, table};

use super::fold::{Sample, fold};
use super::view::BUILT_IN;
use super::{Dumps, Focus, View};
use crate::expression::{Format, Shown, show};
use crate::{Console, Debugger, Result, options};

const MOST_ROWS: usize = 64;

/// Each with its number: a unit's is that of `info units`.
fn places(dumps: &Dumps, noun: &str) -> Result<Vec<(u32, Focus)>> {
    let (now, dump) = (dumps.focus, dumps.current());
    let own = dump.target.unit(now.thread.unit);
    Ok(match noun {
        "lane" => {
            let lanes =
                own.lanes.ok_or("this unit has no lanes; `across units` compares the units")?;
            let lanes = (0..64).filter(|lane| lanes >> lane & 1 == 1);
            lanes
                .map(|lane| {
                    (lane, Focus { thread: Thread { lane: Some(lane), ..now.thread }, ..now })
                })
                .collect()
        }
        "unit" => {
            let place = |unit: usize| {
                let about = dump.target.unit(unit);
                let has_lane = about
                    .lanes
                    .zip(now.thread.lane)
                    .is_some_and(|(lanes, lane)| lanes >> lane & 1 == 1);
                let thread =
                    if has_lane { Thread { unit, ..now.thread } } else { dump.thread_of(unit) };
                (about.kernel == own.kernel).then_some((unit as u32 + 1, Focus { thread, ..now }))
            };
            (0..dump.target.unit_count()).filter_map(place).collect()
        }
        _ => {
            let alike = dumps
                .all
                .iter()
                .enumerate()
                .filter(|(_, other)| other.target.vendor() == dump.target.vendor());
            let place = |(index, other): (usize, &super::Dump)| {
                Some((
                    other.process.rank?,
                    if index == now.dump {
                        now
                    } else {
                        Focus { dump: index, thread: other.start(), frame: 0 }
                    },
                ))
            };
            let mut places: Vec<_> = alike.filter_map(place).collect();
            places.dedup_by_key(|place| place.0);
            (!places.is_empty())
                .then_some(places)
                .ok_or("the ranks of these dumps are not known; give the job's logs beside them")?
        }
    })
}

pub fn run(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let here = dumps.view();
    let (noun, arguments) = match arguments.split_once(' ') {
        Some((plural @ ("lanes" | "units" | "ranks"), rest)) => (&plural[..4], rest.trim_start()),
        _ if here.dump.target.unit(here.thread.unit).lanes.is_some() => ("lane", arguments),
        _ if dumps.all.len() > 1 => ("rank", arguments),
        _ => ("unit", arguments),
    };
    let (letters, text) = options::slash(arguments);
    let format = Format::parse(letters)?;
    if here.python().is_some() && !text.starts_with('$') {
        let mut found = Vec::new();
        for (index, focus) in places(dumps, noun)? {
            console.go_on()?;
            let own = dumps.all[focus.dump].target.users_frame(focus.thread);
            let frame = if (focus.dump, focus.thread) == (dumps.focus.dump, here.thread) {
                here.index
            } else {
                own
            };
            found.push((index, outwards(dumps.view_of(Focus { frame, ..focus }), text, format)));
        }
        if let (false, Some((_, Err(why)))) = (found.iter().any(|it| it.1.is_ok()), found.first()) {
            return Err(why.clone());
        }
        return print(&samples_of(found), noun, console);
    }
    let doubt = here.evaluate(text)?.doubt;
    let function = here.frame().function;
    let words = || text.split(|it: char| !it.is_alphanumeric() && !"_$".contains(it));
    let needs_frame = here.scope().variables().iter().any(|it| words().any(|word| word == it.name));
    let is_plain =
        |word: &str| word != "$pc" && !word.starts_with(|it: char| it.is_alphabetic() || it == '_');
    let is_coordinate = |word: &str| {
        let axis = |name: &&str| text.trim() == format!("{name}.{word}");
        BUILT_IN.contains(&word) || BUILT_IN.iter().any(axis)
    };
    let needs_stack = here.index > 0 || !words().all(|word| is_plain(word) || is_coordinate(word));
    let mut samples = Vec::new();
    for (index, focus) in places(dumps, noun)? {
        console.go_on()?;
        let mut view = match needs_stack {
            true => dumps.view_of(focus),
            false => View::without_frames(&dumps.all[focus.dump], focus.thread),
        };
        let is_same =
            |at: &usize| view.frames.get(*at).is_some_and(|frame| frame.function == function);
        let frame = std::iter::once(here.index).chain(0..view.frames.len()).find(is_same);
        view.index = frame.unwrap_or(0);
        samples.push(match view.evaluate(text) {
            Ok(value) if frame.is_some() || !needs_frame => {
                let value = wavetrap_debuginfo::variables::Value { doubt: None, ..value };
                Sample {
                    index,
                    text: show(&value, format, Shown::Whole),
                    number: value.number().ok().filter(|_| format.0 != Some('f')),
                }
            }
            _ => Sample { index, text: "<not in scope there>".to_owned(), number: None },
        });
    }
    here.dump.caution(console)?;
    console.lines(doubt.map(|doubt| format!("doubtful: {doubt}")))?;
    print(&samples, noun, console)
}

/// A value, and the function in which it was found.
pub(crate) type Found = (String, Option<Number>, String);

/// In the first Python frame that has it, from the selected one outwards: ranks that are at
/// different steps are mostly in different functions too. A caller's local comes before a global.
pub(crate) fn outwards(mut view: View<'_>, text: &str, format: Format) -> Result<Found> {
    let mut refusal = None;
    let names = text.split(|it: char| !it.is_alphanumeric() && !"_.".contains(it));
    let names: Vec<&str> = names.filter_map(|it| it.split('.').next()).collect();
    let (owners, others): (Vec<usize>, Vec<usize>) =
        (view.index..view.frames.len()).partition(|at| {
            view.python_of(*at).is_some_and(|it| names.iter().any(|name| it.declares(name)))
        });
    for index in owners.into_iter().chain(others) {
        view.index = index;
        match view.python().map(|_| view.print(text, format)) {
            Some(Ok(it)) => {
                return Ok((it.text, it.number, view.frame().function.unwrap_or_default()));
            }
            Some(Err(why)) => refusal = refusal.or(Some(why)),
            None => {}
        }
    }
    Err(refusal.unwrap_or("no Python frame is on its stack".into()))
}

/// A value from another function than most have it from may be another variable's, and says so.
pub(crate) fn samples_of(found: Vec<(u32, Result<Found>)>) -> Vec<Sample> {
    let functions = found.iter().filter_map(|(_, it)| Some((0, it.as_ref().ok()?.2.clone())));
    let usual = crate::live::classes(functions)
        .into_iter()
        .rev()
        .max_by_key(|it| it.0.len())
        .map(|it| it.1);
    let sample = |(index, found): (u32, Result<Found>)| match found {
        Ok((text, number, function)) if Some(&function) == usual.as_ref() => {
            Sample { index, text, number }
        }
        Ok((text, _, function)) => {
            Sample { index, text: format!("{text} (in {function})"), number: None }
        }
        Err(why) => Sample { index, text: format!("<{why}>"), number: None },
    };
    found.into_iter().map(sample).collect()
}

pub(crate) fn print(samples: &[Sample], noun: &str, console: &mut Console<'_>) -> Result<()> {
    let rows = fold(samples, noun);
    let (outliers, usual): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.is_outlier);
    let mut shown: Vec<_> = outliers.into_iter().chain(usual).take(MOST_ROWS).collect();
    shown.sort_by_key(|row| row.indexes.first());
    console.lines(table(&[], shown.iter().map(|row| row.cells(noun))).split_off(1))?;
    console.lines(
        (rows.len() > shown.len()).then(|| {
            format!("... and {}", counted((rows.len() - shown.len()) as u64, "more value"))
        }),
    )
}
