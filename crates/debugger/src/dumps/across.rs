//! `across`: one expression in every lane, unit or rank.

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
    let rows = fold(&samples, noun);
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
