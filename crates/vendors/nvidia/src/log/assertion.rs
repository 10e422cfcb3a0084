//! Device asserts.

use wavetrap_logs::{Grammar, Line, around, gdb, leading, pattern};
use wavetrap_model::{Event, Facts, Fields, Frame, Kernel, Kind, Witness};

use crate::VENDOR;

pub struct Assertions;

impl Grammar for Assertions {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["], thread: ["]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        assertion(line).into_iter().for_each(|event| facts.add(event));
    }
}

/// One line for each failing thread. The function may be a whole template signature.
fn assertion(line: &Line<'_>) -> Option<Event> {
    let (place, rest) = around!(line.text, ": block: [")?;
    let (block, rest) = triple(rest)?;
    let (thread, rest) = triple(rest.strip_prefix("], thread: [")?)?;
    let condition = rest.strip_prefix("] Assertion `")?;
    let condition = around!(condition, "` failed").map_or(condition, |(condition, _)| condition);
    let mut event = line.event(Kind::DeviceAssert, Witness::Fault, Some(VENDOR));
    if let Some(found) = pattern!(r"[^\s:\]]+:[0-9]+: ").find(place) {
        let (file, number) = found.as_str().split_once(':')?;
        let signature = &place[found.end()..];
        let function = gdb::function_name(signature);
        // Triton prints `unknown`, and a lambda or a device function is not the kernel.
        let is_named = function != "unknown" && !function.is_empty();
        if is_named && !function.contains("operator") && !function.contains("lambda") {
            event.kernel = Some(Kernel { symbol: function.clone(), name: function.clone() });
            event.infer("kernel");
        }
        event.frames =
            [Frame::at(Some(&*function).filter(|_| is_named), file, leading(number)?.0)].into();
    }
    event.message = Some(format!("Assertion `{condition}` failed."));
    event.details.set("assertion", condition);
    event.add_unit(Fields::new().with("block", block).with("thread", thread));
    Some(event)
}

fn triple(text: &str) -> Option<([u32; 3], &str)> {
    let (x, rest) = leading(text)?;
    let (y, rest) = leading(rest.strip_prefix(',')?)?;
    let (z, rest) = leading(rest.strip_prefix(',')?)?;
    Some(([x, y, z], rest))
}
