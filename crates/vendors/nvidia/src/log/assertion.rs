//! Device asserts.

use wavetrap_logs::{Grammar, Line, around, gdb, leading, pattern};
use wavetrap_model::{Event, Facts, Fields, Frame, Kernel, Kind, Source, Value, Witness};

use crate::VENDOR;

pub struct Assertions;

impl Grammar for Assertions {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["], thread: ["]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        add_thread(line, facts);
    }
}

/// One line for each failing thread.
fn add_thread(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let (place, rest) = around!(line.text, ": block: [")?;
    let (block, rest) = triple(rest)?;
    let (thread, rest) = triple(rest.strip_prefix("], thread: [")?)?;
    let words = rest.strip_prefix("] Assertion `")?;
    let source = Source::of((VENDOR, line.speaker, place, words));
    let event = facts.add_from(source, line.number, |_| assertion(line, place, words))?;
    let is_it = |unit: &Fields| {
        let mut axes = unit.iter().map(|(_, value)| value);
        [block, thread].iter().all(|own| axes.next().is_some_and(|it| is_triple(it, own)))
    };
    if event.count_unit(is_it) {
        event.units.push(Fields::new().with("block", block).with("thread", thread));
    }
    Some(())
}

/// The function in `place` may be a whole template signature.
fn assertion(line: &Line<'_>, place: &str, words: &str) -> Option<Event> {
    let condition = around!(words, "` failed").map_or(words, |(condition, _)| condition);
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
    Some(event)
}

fn is_triple(value: &Value, numbers: &[u32; 3]) -> bool {
    let is_same = |(item, number): (&Value, &u32)| item.number() == Some(u64::from(*number));
    matches!(value, Value::List(items) if items.iter().zip(numbers).all(is_same))
}

fn triple(text: &str) -> Option<([u32; 3], &str)> {
    let (x, rest) = leading(text)?;
    let (y, rest) = leading(rest.strip_prefix(',')?)?;
    let (z, rest) = leading(rest.strip_prefix(',')?)?;
    Some(([x, y, z], rest))
}
