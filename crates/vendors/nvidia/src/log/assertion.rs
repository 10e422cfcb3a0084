//! Device asserts.

use wavetrap_logs::{Grammar, Line, gdb, number, pattern, triple};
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
    let (place, rest) = line.text.split_once(": block: [")?;
    let thread = pattern!(
        r"^([0-9]+),([0-9]+),([0-9]+)\], thread: \[([0-9]+),([0-9]+),([0-9]+)\] Assertion `"
    )
    .captures(rest)?;
    let condition = &rest[thread.get(0)?.end()..];
    let condition = condition.split_once("` failed").map_or(condition, |(condition, _)| condition);
    let place = pattern!(r"([^\s:\]]+):([0-9]+): ").captures(place).zip(Some(place));
    let mut event = line.event(Kind::DeviceAssert, Witness::Fault, Some(VENDOR));
    if let Some((found, whole)) = place {
        let signature = &whole[found.get(0)?.end()..];
        let function = gdb::function_name(signature);
        // Triton prints `unknown`, and a lambda or a device function is not the kernel.
        let is_named = function != "unknown" && !function.is_empty();
        if is_named && !function.contains("operator") && !function.contains("lambda") {
            event.kernel = Some(Kernel { symbol: function.clone(), name: function.clone() });
            event.infer("kernel");
        }
        event.frames =
            [Frame::at(Some(&*function).filter(|_| is_named), &found[1], number(&found, 2)?)]
                .into();
    }
    event.message = Some(format!("Assertion `{condition}` failed."));
    event.details.set("assertion", condition);
    event.add_unit(
        Fields::new().with("block", triple(&thread, 1)?).with("thread", triple(&thread, 4)?),
    );
    Some(event)
}
