//! With its code object at hand, a fault in the agent's log gets what a core would give it: the
//! inline chain, and a search for the access that is not limited to the printed listing.

use std::path::Path;

use wavetrap_model::{Event, Frame, Kind, Value, note};
use wavetrap_vendor::{Context, PlainCode};

use crate::chip::{self, Family};
use crate::object::{Finder, Uri};
use crate::{isa, stop};

pub fn locate(events: &mut [&mut Event], context: &Context) {
    let finder = Finder::new(context);
    for event in events {
        locate_one(event, &finder);
    }
}

fn locate_one(event: &mut Event, finder: &Finder) -> Option<()> {
    let uri = Uri::parse(event.details.get("code_object")?.text()?)?;
    let printed = event.frames.first()?.clone();
    let (offset, pc) = (printed.offset?, printed.pc?);
    let bias = pc.wrapping_sub(offset);
    // A log has none of the code's bytes. Its size and the function's place must do.
    let fits = |code: &PlainCode| {
        let function = code.object.function_at(offset);
        let into = function.map(|function| offset - function.address);
        into.is_some()
            && (into == printed.function_offset
                || (printed.function.is_none() && uri.size().is_some()))
            && uri.size().is_none_or(|size| size == code.object.elf().bytes().len() as u64)
    };
    let search = finder.find(&uri, Path::new(&*event.evidence.first()?.path), fits);
    for path in search.mismatched {
        event.note(note!(
            "amd.other-code",
            "{file} is not the code that the GPU ran, so it is not used.",
            file = path(path.display())
        ));
    }
    let code = search.found?.code;
    let frames = |pc: u64| code.object.frames(pc.wrapping_sub(bias));
    if event.kind == Kind::IllegalAddress {
        let stop_pc = event.details.get("reported_pc").and_then(Value::number)?;
        let family = Family::of(&chip::name_from_flags(code.object.elf().header.flags))?;
        let function = code.object.function_at(offset)?;
        let bytes = code.object.code(function.address)?;
        let bytes =
            bytes.get(..function.size as usize).filter(|it| !it.is_empty()).unwrap_or(bytes);
        let start = bias.wrapping_add(function.address);
        let instructions: Vec<_> = isa::decode_all(family, bytes, start).collect();
        let candidates = isa::accesses_in_flight(&instructions, stop_pc);
        let candidates = super::report::possible(candidates, &event.pointers, event.address);
        stop::describe_search(stop_pc, &candidates, |pc| stop::place(&frames(pc), pc), event);
    }
    let pc = event.pc?;
    if code.object.has_lines() || pc != printed.pc? {
        let placed = |frame| Frame { module: printed.module.clone(), pc: Some(pc), ..frame };
        let own: Vec<Frame> = frames(pc).into_iter().map(placed).collect();
        let outermost = own.last().and_then(|frame| frame.function.clone());
        let callers = event.frames[1..].iter().filter(|it| it.function != outermost).cloned();
        event.frames = own.into_iter().chain(callers).collect();
    }
    Some(())
}
