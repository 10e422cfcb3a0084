//! Instructions between their source lines, in the layout of the ROCm debug agent.

use std::ops::Range;

use wavetrap_debuginfo::variables::Scalar;
use wavetrap_vendor::FunctionCode;

use super::{View, memory};
use crate::expression::Format;
use crate::{Console, Debugger, Result, Sources, source};

const BEFORE: usize = 6;
const AFTER: usize = 6;

pub struct Instruction {
    pub address: u64,
    pub bytes: Vec<u8>,
    /// Its words, where it could not be decoded.
    pub text: String,
}

pub struct Listing {
    pub function: FunctionCode,
    pub instructions: Vec<Instruction>,
    /// Why there are only words.
    pub undecoded: Option<String>,
}

/// Instructions of the function at `address`. `choose` is given the addresses of all, and the index
/// of the one that holds `address`.
pub fn listing(
    view: &View<'_>,
    address: u64,
    choose: impl FnOnce(&[u64], usize) -> Range<usize>,
) -> Result<Listing> {
    let (target, thread) = (&view.dump.target, view.thread);
    let function =
        target.function_code(thread, address).filter(|function| !function.bytes.is_empty());
    let function = function.ok_or(format!(
        "the code at {address:#x} is not in the dump, nor in a file that was given with it"
    ))?;
    let (mut addresses, mut words, mut rest) = (Vec::new(), Vec::new(), &function.bytes[..]);
    while !rest.is_empty() {
        addresses.push(function.address.wrapping_add((function.bytes.len() - rest.len()) as u64));
        let (word, after) = rest.split_at(target.instruction_size(thread, rest).min(rest.len()));
        words.push(word);
        rest = after;
    }
    let chosen =
        choose(&addresses, addresses.partition_point(|start| *start <= address).saturating_sub(1));
    let chosen = chosen.start.min(words.len() - 1)
        ..chosen.end.clamp(chosen.start.min(words.len() - 1) + 1, words.len());
    let decoded = target.disassemble(thread, addresses[chosen.start], &words[chosen.clone()]);
    let instruction = |(index, at): (usize, usize)| {
        let text = decoded
            .as_ref()
            .ok()
            .and_then(|texts| texts.get(index))
            .filter(|text| !text.is_empty());
        Instruction {
            address: addresses[at],
            bytes: words[at].to_vec(),
            text: text.cloned().unwrap_or_else(|| raw(words[at])),
        }
    };
    let instructions = chosen.enumerate().map(instruction).collect();
    Ok(Listing { instructions, undecoded: decoded.err(), function })
}

fn raw(bytes: &[u8]) -> String {
    let (directive, size) = if bytes.len().is_multiple_of(4) { (".long", 4) } else { (".byte", 1) };
    let words =
        bytes.chunks(size).map(|word| Format(Some('z')).apply(Scalar::Unsigned(size as u8), word));
    format!("{directive} {}", words.collect::<Vec<_>>().join(", "))
}

pub(crate) fn run(
    debugger: &mut Debugger,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    let view = debugger.dumps()?.view();
    view.dump.need_state()?;
    let (_, arguments) = crate::options::slash(arguments);
    let address =
        |text: &str| memory::address_of(&view.evaluate(text)?).map(|(_, address)| address);
    let listing = match (arguments, arguments.rsplit_once(',')) {
        ("", _) => return around(&view, &*debugger.sources, view.frame().pc, console),
        ("all", _) => listing(&view, instruction_of(&view)?, |all, _| 0..all.len())?,
        (_, Some((start, end))) => {
            let start = address(start)?;
            let end = match end.trim().strip_prefix('+') {
                Some(length) => start.saturating_add(address(length)?),
                None => address(end)?,
            };
            listing(&view, start, |all, at| at..all.partition_point(|address| *address < end))?
        }
        (text, None) => {
            let is_function = matches!(
                *view.evaluate(text)?.kind.kind,
                wavetrap_debuginfo::variables::Kind::Function
            );
            listing(
                &view,
                address(text)?,
                |all, at| if is_function { 0..all.len() } else { near(at) },
            )?
        }
    };
    print(&view, &*debugger.sources, &listing, view.frame().pc, console)
}

/// A return address may be the start of the next function.
fn instruction_of(view: &View<'_>) -> Result<u64> {
    let pc = view.frame().pc.ok_or("this frame has no PC")?;
    Ok(pc.saturating_sub((!view.scope().is_innermost()).into()))
}

fn near(index: usize) -> Range<usize> {
    index.saturating_sub(BEFORE)..index + 1 + AFTER
}

pub(super) fn around(
    view: &View<'_>,
    sources: &dyn Sources,
    pc: Option<u64>,
    console: &mut Console<'_>,
) -> Result<()> {
    print(view, sources, &listing(view, instruction_of(view)?, |_, at| near(at))?, pc, console)
}

fn print(
    view: &View<'_>,
    sources: &dyn Sources,
    listing: &Listing,
    pc: Option<u64>,
    console: &mut Console<'_>,
) -> Result<()> {
    let Listing { function, instructions, undecoded } = listing;
    let locate = |address| view.dump.target.locate(view.thread, address);
    let outermost = locate(instructions[0].address).pop().unwrap_or_default();
    console.line(
        &outermost
            .function
            .map_or("Disassembly:".to_owned(), |name| format!("Disassembly for function {name}:")),
    )?;
    console.lines(outermost.module.map(|module| format!("    code object: {module}")))?;
    console.lines(
        function
            .loaded
            .as_ref()
            .map(|it| format!("    loaded at: [{:#x}-{:#x}]", it.start, it.end)),
    )?;
    console.lines(undecoded.as_ref().map(|why| format!("    raw words: {why}")))?;
    let fault = view.dump.fault_of(view.thread.unit).map(|(fault, _)| &fault.event);
    let mut last = (None, None);
    for Instruction { address, text, .. } in instructions {
        let frame =
            locate(*address).into_iter().find(|frame| frame.line.is_some()).unwrap_or_default();
        if let Some(line) = frame.line.filter(|_| (&frame.file, &frame.line) != (&last.0, &last.1))
        {
            console.line("")?;
            console.lines(
                frame.file.as_ref().filter(|_| frame.file != last.0).map(|file| format!("{file}:")),
            )?;
            console.line(
                source::line_of(sources, &frame)
                    .unwrap_or_else(|| source::numbered(line, "(source not at hand)"))
                    .trim_end(),
            )?;
            last = (frame.file, frame.line);
        }
        let remark = match fault.filter(|event| event.pc == Some(*address) && event.pc != pc) {
            Some(event) if event.inferred.contains(&"pc") => "    <- the fault, inferred",
            Some(_) => "    <- the fault",
            None => "",
        };
        let marker = if Some(*address) == pc { " => " } else { "    " };
        console.line(&format!(
            "{marker}{address:#x} <+{}>:    {text}{remark}",
            address.wrapping_sub(function.address)
        ))?;
    }
    console.lines(["", "End of disassembly."])
}
