//! Source text: `list`, and the lines beside frames and instructions.

use std::rc::Rc;

use wavetrap_debuginfo::variables::{Kind, Place};
use wavetrap_model::{Frame, base_name};

use crate::dumps::View;
use crate::{Console, Debugger, Result, options};

const LINES: u32 = 10;

pub trait Sources {
    /// A file's lines as they are, if it may be read.
    fn lines(&self, file: &str) -> Option<Rc<[String]>>;

    /// Where [`Self::lines`] finds it.
    fn path(&self, file: &str) -> Option<std::path::PathBuf>;

    /// How to get at a file that [`Self::lines`] does not give.
    fn remedy(&self, file: &str) -> String;
}

#[derive(Clone)]
pub struct Listing {
    file: String,
    next: u32,
}

/// `12      return p[i];`
pub fn numbered(number: u32, text: &str) -> String {
    format!("{number:<8}{}", text.replace('\t', "    "))
}

/// A frame's own line.
pub fn line_of(sources: &dyn Sources, frame: &Frame) -> Option<String> {
    let (lines, number) = (sources.lines(frame.file.as_deref()?)?, frame.line?);
    Some(numbered(number, lines.get(number as usize - 1)?))
}

pub fn list(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let mut listing = debugger.listing.clone();
    let function = |name: &str| start_of_function(&view, name);
    let lines = listed(
        &*debugger.sources,
        &view.frames,
        &view.frame(),
        &mut listing,
        arguments,
        &function,
    )?;
    drop(view);
    debugger.listing = listing;
    console.lines(lines)
}

/// `function` finds one that is not on the stack.
pub fn listed(
    sources: &dyn Sources,
    frames: &[Frame],
    selected: &Frame,
    listing: &mut Option<Listing>,
    arguments: &str,
    function: &dyn Fn(&str) -> Option<(String, u32)>,
) -> Result<Vec<String>> {
    let (file, first, last) = match (&*listing, arguments) {
        (Some(Listing { file, next }), "") => (file.clone(), *next, None),
        (Some(Listing { file, next }), "-") => (file.clone(), next.saturating_sub(2 * LINES), None),
        _ => {
            let (start, end) = arguments
                .split_once(',')
                .map_or((arguments, None), |(start, end)| (start, Some(end)));
            let (file, line) = place(start.trim(), frames, selected)
                .or_else(|why| function(start.trim()).ok_or(why))?;
            let last = end.map(|end| options::number(end.trim())).transpose()?;
            (file, if last.is_some() { line } else { line.saturating_sub(LINES / 2) }, last)
        }
    };
    let lines = sources.lines(&file).ok_or_else(|| sources.remedy(&file))?;
    let first = first.max(1);
    if first as usize > lines.len() {
        return Err(format!("{file} has only {} lines", lines.len()).into());
    }
    let last = last.unwrap_or((first + LINES - 1).into()).min(lines.len() as u64) as u32;
    let line = |number: u32| {
        let is_here = selected.file.as_ref() == Some(&file) && selected.line == Some(number);
        format!(
            "{} {}",
            if is_here { "=>" } else { "  " },
            numbered(number, &lines[number as usize - 1])
        )
    };
    let lines = (first..=last).map(line).collect();
    *listing = Some(Listing { file, next: last + 1 });
    Ok(lines)
}

fn start_of_function(view: &View<'_>, name: &str) -> Option<(String, u32)> {
    let function = view.evaluate(name).ok().filter(|it| matches!(*it.kind.kind, Kind::Function))?;
    let Place::Memory { address, .. } = function.place else { return None };
    let frame = view.dump.target.locate(view.thread, address).pop()?;
    frame.file.zip(frame.line)
}

/// `LINE`, `FILE:LINE` or a function on the stack.
fn place(text: &str, frames: &[Frame], selected: &Frame) -> Result<(String, u32)> {
    let of_frame = |frame: &Frame| {
        let function = frame.function.as_deref().unwrap_or("this frame");
        let refusal = format!(
            "{function} has no source line; `up` may reach one, and `disassemble` shows its code"
        );
        frame.file.clone().map(|file| (file, frame.line.unwrap_or(1))).ok_or(refusal.into())
    };
    if ["", "-", "."].contains(&text) {
        return of_frame(selected);
    }
    if let Ok(line) = text.parse() {
        return of_frame(selected).map(|(file, _)| (file, line));
    }
    if let Some((file, line)) =
        text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)))
    {
        let mut known = frames.iter().filter_map(|frame| frame.file.as_deref());
        return Ok((known.find(|it| base_name(it) == file).unwrap_or(file).to_owned(), line));
    }
    let names = frames.iter().filter_map(|frame| frame.function.as_deref());
    let named = frames.iter().find(|frame| frame.function.as_deref() == Some(text));
    of_frame(
        named.ok_or_else(|| crate::spelling::unknown("function", text, names, "give FILE:LINE"))?,
    )
}
