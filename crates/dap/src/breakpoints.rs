//! The editor's breakpoints, which are the prompt's own and have its numbers.

use std::path::Path;

use emmy_dap_types::events::{BreakpointEventBody, Event};
use emmy_dap_types::types::{Breakpoint, BreakpointEventReason};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wavetrap_debugger::live::Live;
use wavetrap_debugger::{Console, Result};

use crate::session::{Session, aloud};
use crate::wire::{Editor, Extended, Request, body};

/// A `SourceBreakpoint` or a `FunctionBreakpoint`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wish {
    line: Option<u32>,
    name: Option<String>,
    condition: Option<String>,
    hit_condition: Option<String>,
}

#[derive(Clone)]
struct Placed {
    number: u32,
    line: Option<u32>,
    is_pending: bool,
    /// Why some ranks lack it.
    remark: Option<String>,
}

/// By source file. Those on functions have none.
#[derive(Default)]
pub struct Breakpoints(FxHashMap<Option<String>, Vec<(Wish, Placed)>>);

#[derive(Serialize)]
struct Answer {
    breakpoints: Vec<Extended<Breakpoint>>,
}

impl Placed {
    fn described(&self, editor: &Editor) -> Extended<Breakpoint> {
        let waiting = self.is_pending.then_some("no code of this place has been loaded yet");
        let known = Breakpoint {
            id: Some(self.number.into()),
            verified: !self.is_pending,
            line: self.line.map(|line| editor.line(line).into()),
            message: self.remark.as_deref().or(waiting).map(str::to_owned),
            ..Default::default()
        };
        Extended { known, reason: self.is_pending.then_some("pending"), presentation_hint: None }
    }
}

impl Breakpoints {
    /// One that has been hit is no longer pending.
    pub fn confirm(&mut self, hits: &[u32], editor: &mut Editor) {
        for (_, placed) in self.0.values_mut().flatten() {
            if placed.is_pending && hits.contains(&placed.number) {
                placed.is_pending = false;
                let (reason, breakpoint) =
                    (BreakpointEventReason::Changed, placed.described(editor).known);
                editor.event(Event::Breakpoint(BreakpointEventBody { reason, breakpoint }));
            }
        }
    }
}

fn place(live: &mut Live, place: &str, wish: &Wish, console: &mut Console<'_>) -> Result<Placed> {
    if !live.has_job() {
        return Err("a dump cannot run".into());
    }
    let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
    let passes = given(&wish.hit_condition).map(|text| {
        let count = text.trim().parse::<u32>().ok().and_then(|count| count.checked_sub(1));
        count.ok_or("a hit count is a number above 0")
    });
    let passes = passes.transpose()?;
    let condition = given(&wish.condition).map(|condition| format!(" if {condition}"));
    let text = format!("--pending {place}{}", condition.unwrap_or_default());
    let (number, outcomes) = live.break_at(&live.all(), &text, false, console);
    let places: Vec<&String> = outcomes.iter().filter_map(|it| it.1.as_ref().ok()).collect();
    let refused: Vec<usize> = outcomes.iter().filter(|it| it.1.is_err()).map(|it| it.0).collect();
    let why = outcomes.iter().find_map(|(_, outcome)| outcome.as_ref().err());
    let remark = why.map(|why| format!("{}: {why}", live.label(&refused)));
    if let (Some(remark), []) = (&remark, &places[..]) {
        return Err(remark.clone().into());
    }
    if let Some(passes) = passes {
        live.change_breakpoint(number, "-break-after", &passes.to_string(), console)?;
    }
    let line = |place: &&String| place.rsplit_once(", line ")?.1.trim_end_matches('.').parse().ok();
    Ok(Placed {
        number,
        line: places.iter().find_map(line).filter(|_| wish.line.is_some()),
        is_pending: places.iter().all(|place| place.starts_with("pending")),
        remark,
    })
}

impl Session {
    pub fn set_line_breakpoints(
        &mut self,
        request: &Request,
        editor: &mut Editor,
    ) -> Result<Value> {
        let path = request.arguments["source"]["path"].as_str().ok_or("that source has no path")?;
        let mapped = self.configuration.recorded(Path::new(path));
        let file = (self.recorded_names.get(Path::new(path)).cloned())
            .or(mapped.map(|path| path.to_string_lossy().into_owned()))
            .unwrap_or(path.to_owned());
        let (quote, shift) = (if file.contains('"') { '\'' } else { '"' }, 1 - editor.first_line);
        self.replace_breakpoints(Some(path.to_owned()), request, editor, |wish| {
            Some(format!("{quote}{file}{quote}:{}", wish.line?.saturating_add(shift)))
        })
    }

    pub fn set_function_breakpoints(
        &mut self,
        request: &Request,
        editor: &mut Editor,
    ) -> Result<Value> {
        self.replace_breakpoints(None, request, editor, |wish| {
            wish.name.clone().filter(|name| !name.trim().is_empty())
        })
    }

    /// Each request lists all of a file's. Those that stay keep their numbers and their counts.
    fn replace_breakpoints(
        &mut self,
        file: Option<String>,
        request: &Request,
        editor: &mut Editor,
        place_of: impl Fn(&Wish) -> Option<String>,
    ) -> Result<Value> {
        let wishes: Vec<Wish> = request.get_or("breakpoints", Vec::new())?;
        let mut old = self.breakpoints.0.remove(&file).unwrap_or_default();
        let live = &mut self.debugger.live;
        // The console's `delete` may have taken some.
        old.retain(|(_, placed)| live.has_breakpoint(placed.number));
        let outcomes: Vec<Result<Placed>> = aloud(editor, |console| {
            let outcomes =
                wishes.iter().map(|wish| match old.iter().position(|it| it.0 == *wish) {
                    Some(index) => Ok(old.remove(index).1),
                    None => place(live, &place_of(wish).ok_or("it names no place")?, wish, console),
                });
            let outcomes = outcomes.collect();
            for (_, placed) in old {
                if let Err(why) =
                    live.change_breakpoint(placed.number, "-break-delete", "", console)
                {
                    console.warn(&format!("breakpoint {} remains in {why}", placed.number)).ok();
                }
            }
            outcomes
        });
        let rows = outcomes.iter().map(|outcome| match outcome {
            Ok(placed) => placed.described(editor),
            Err(why) => Extended {
                known: Breakpoint { message: Some(why.to_string()), ..Default::default() },
                reason: Some("failed"),
                presentation_hint: None,
            },
        });
        let answer = body(Answer { breakpoints: rows.collect() });
        let kept = wishes.into_iter().zip(outcomes).filter_map(|(wish, it)| Some((wish, it.ok()?)));
        self.breakpoints.0.insert(file, kept.collect());
        Ok(answer)
    }
}
