//! `bt`, `frame`, `up`, `down`, `info frame` and `info symbol`.

use wavetrap_model::{Frame, base_name};

use super::{Row, View, memory};
use crate::expression::{Format, Shown, show};
use crate::{Console, Debugger, Result, options, source};

/// Why the thread is where it is, and where its fault was if that is elsewhere.
pub fn stop_reason(view: &View<'_>, console: &mut Console<'_>) -> Result<()> {
    let Some((fault, _)) = view.dump.fault_of(view.thread.unit) else {
        let class = view.dump.census().class_of(view.thread.unit);
        let is_own = |pcs: &[u64]| {
            view.dump.target.has_only_stacks()
                || pcs.first().copied() == view.frames.first().and_then(|frame| frame.pc)
        };
        return console.lines(
            class.filter(|class| is_own(&class.pcs)).and_then(|class| class.state.as_ref()),
        );
    };
    let event = &fault.event;
    let names = [
        event.details.get("stop_reason").map(ToString::to_string),
        event.signal.map(|it| it.to_string()),
        event.detail.clone(),
    ];
    let mut names: Vec<String> = names.into_iter().flatten().collect();
    names.dedup();
    console.line(&format!(
        "stop reason = {}",
        if names.is_empty() { event.kind.name().into() } else { names.join(", ") }
    ))?;
    let is_on_stack = |pc: &u64| view.frames.iter().any(|frame| frame.pc == Some(*pc));
    if let Some((pc, frame)) = event.pc.filter(|pc| !is_on_stack(pc)).zip(event.frames.first()) {
        let verb = if event.inferred.contains(&"pc") { "probably was" } else { "was" };
        console.line(&format!("It ran on after the fault, which {verb} at {pc:#x} in {frame}"))?;
    }
    Ok(())
}

fn frame_line(view: &View<'_>, index: usize, path: fn(&str) -> &str) -> String {
    let frame: &Frame = &view.frames[index];
    let scope = view.scope_of(index);
    let arguments = scope.variables().into_iter().filter(|variable| variable.is_argument);
    let arguments: Vec<String> = arguments
        .map(|it| format!("{}={}", it.name, show(&it.value, Format::default(), Shown::Brief)))
        .collect();
    let mut line = format!("#{index:<2} ");
    // Inlined frames share their caller's address.
    if let Some(pc) = frame.pc.filter(|_| index == 0 || !view.frames[index - 1].inlined) {
        line += &format!("{pc:#x} in ");
    }
    line += frame.function.as_deref().unwrap_or("??");
    if let (None, Some(offset), Some(_)) = (&frame.file, frame.function_offset, &frame.function) {
        line += &format!("+{offset:#x}");
    }
    if !arguments.is_empty() {
        line += &format!(" ({})", arguments.join(", "));
    }
    match (&frame.file, &frame.module) {
        (Some(file), _) => {
            let numbers = frame.line.into_iter().chain(frame.line.and(frame.column));
            line += &format!(
                " at {}{}",
                path(file),
                numbers.map(|number| format!(":{number}")).collect::<String>()
            );
        }
        (None, Some(module)) => line += &format!(" from {}", path(module)),
        (None, None) => {}
    }
    for (_, remark) in
        [(frame.inlined, " [inlined]"), (frame.inferred, " [inferred]")].iter().filter(|it| it.0)
    {
        line += remark;
    }
    line
}

/// The arguments of `bt`: whether it is `full`, and which of `all` frames it shows.
pub(crate) fn shown(arguments: &str, all: usize) -> Result<(bool, std::ops::Range<usize>)> {
    let (full, counts): (Vec<&str>, _) =
        arguments.split_whitespace().partition(|word| word.trim_start_matches('-') == "full");
    let shown = match counts[..] {
        [] => 0..all,
        [count] => match count.strip_prefix('-') {
            Some(outermost) => all.saturating_sub(options::number(outermost)? as usize)..all,
            None => 0..all.min(options::number(count)? as usize),
        },
        _ => return Err("`bt` takes `full` and one number".into()),
    };
    Ok((!full.is_empty(), shown))
}

pub fn backtrace(
    debugger: &mut Debugger,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let view = debugger.dumps()?.view();
    let (is_full, shown) = shown(arguments, view.frames.len())?;
    view.dump.caution(console)?;
    stop_reason(&view, console)?;
    console.lines(view.frames.is_empty().then_some("This thread's PC is not in the dump."))?;
    for index in shown {
        console.line(&frame_line(&view, index, base_name))?;
        if is_full {
            let lines = view.rows(index, false).map(|rows| rows.iter().map(Row::line).collect());
            let lines: Vec<String> = lines.unwrap_or_else(|why| vec![why.to_string()]);
            console.lines(lines.iter().map(|line| format!("        {line}")))?;
        }
    }
    Ok(())
}

pub fn show_selected(debugger: &mut Debugger, console: &mut Console<'_>) -> Result<()> {
    debugger.listing = None;
    let view = debugger.dumps()?.view();
    console.lines((!view.frames.is_empty()).then(|| frame_line(&view, view.index, |path| path)))?;
    console.lines(source::line_of(&*debugger.sources, &view.frame()))
}

fn select(debugger: &mut Debugger, index: usize, console: &mut Console<'_>) -> Result<()> {
    debugger.dumps_mut()?.focus.frame = index;
    show_selected(debugger, console)
}

/// The selected frame, the outermost, and the number that was typed.
fn position(debugger: &Debugger, number: &str) -> Result<(usize, usize, Option<usize>)> {
    let dumps = debugger.dumps()?;
    let last = dumps.current().target.frames(dumps.focus.thread).len().saturating_sub(1);
    let number = (!number.is_empty()).then(|| options::number(number)).transpose()?;
    Ok((dumps.focus.frame, last, number.map(|number| number as usize)))
}

pub fn frame(debugger: &mut Debugger, number: &str, console: &mut Console<'_>) -> Result<()> {
    match position(debugger, number)? {
        (_, last, Some(index)) if index > last => {
            Err(format!("no frame {index}; the outermost is {last}").into())
        }
        (now, _, index) => select(debugger, index.unwrap_or(now), console),
    }
}

pub fn up(debugger: &mut Debugger, count: &str, console: &mut Console<'_>) -> Result<()> {
    match position(debugger, count)? {
        (now, last, _) if now == last => Err("this is the outermost frame".into()),
        (now, last, count) => {
            select(debugger, now.saturating_add(count.unwrap_or(1)).min(last), console)
        }
    }
}

pub fn down(debugger: &mut Debugger, count: &str, console: &mut Console<'_>) -> Result<()> {
    match position(debugger, count)? {
        (0, ..) => Err("this is the innermost frame".into()),
        (now, _, count) => select(debugger, now.saturating_sub(count.unwrap_or(1)), console),
    }
}

pub fn info_frame(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let frame = view.frames.get(view.index).ok_or("this thread's PC is not in the dump")?;
    let (scope, outer) = (view.scope(), view.index + 1);
    let own = Some(scope.activation()).filter(|it| Some(it.pc) == frame.pc);
    let caller = view.frames.get(outer).map(|caller| match (frame.inlined, caller.pc) {
        (true, _) => format!("inlined into frame {outer}, {caller}"),
        (false, Some(pc)) => {
            format!("called by frame {outer}, {caller}, where it returns to {pc:#x}")
        }
        (false, None) => format!("called by frame {outer}, {caller}"),
    });
    let facts = [
        frame.pc.map(|pc| format!("pc = {pc:#x}")),
        frame
            .module
            .as_ref()
            .zip(frame.offset)
            .map(|(module, at)| format!("at {at:#x} in {module}")),
        own.and_then(|it| it.machine.cfa().ok()).map(|address| format!("frame at {address:#x}")),
        caller,
    ];
    console.line(&frame_line(&view, view.index, |path| path))?;
    console.lines(facts.into_iter().flatten().map(|fact| format!("    {fact}")))
}

pub fn info_symbol(debugger: &mut Debugger, text: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    view.dump.need_state()?;
    let (_, address) = memory::address_of(&view.evaluate(text)?)?;
    let mut chain = view.dump.target.locate(view.thread, address);
    chain.retain(|frame| frame.function.is_some());
    if chain.is_empty() {
        return Err(format!(
            "no function is at {address:#x}; `info memory {address:#x}` says what is"
        )
        .into());
    }
    console.lines(chain.iter().map(|frame| {
        let offset = frame.function_offset.map(|it| format!(" (+{it:#x})")).unwrap_or_default();
        format!("{frame}{}", if frame.inlined { " [inlined]" } else { &offset })
    }))
}
