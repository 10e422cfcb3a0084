//! One line of a sanitizer's stack.

use wavetrap_model::Frame;

use crate::gdb::function_name;
use crate::{around, hex, leading};

pub struct Numbered {
    pub number: u32,
    /// Kept apart from the frame, which is then the same in every process.
    pub pc: Option<u64>,
    pub frame: Frame,
}

impl Numbered {
    /// Its module, and where that is loaded, which differs from process to process.
    pub fn placed_module(&self) -> Option<(&str, u64)> {
        // A frame may give the address of a call with the offset of the next instruction.
        let base = self.pc?.checked_sub(self.frame.offset?)?.checked_add(0x800)? & !0xfff;
        Some((self.frame.module.as_deref()?, base))
    }
}

/// Reads `#1 0x5f in f(int) a.c:3:9`, `#1 0x5f (lib.so+0x2f) (BuildId: 4f)`, ROCm's
/// `#0 0x5f in f() at a.c:3:9`, and ThreadSanitizer's `#1 f a.c:3 (app+0x2f)`.
pub fn numbered(text: &str) -> Option<Numbered> {
    let (number, rest) = leading(text.strip_prefix('#')?)?;
    let rest = rest.strip_prefix(' ')?;
    let (pc, rest) = match rest.starts_with("0x") {
        true => {
            let (pc, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            (Some(hex(pc)?), rest.strip_prefix("in ").unwrap_or(rest))
        }
        // Debuggers pad the number with a second space.
        false if rest.ends_with(')') && !rest.starts_with(' ') => (None, rest),
        false => return None,
    };
    Some(Numbered { number, pc, frame: described(rest) })
}

/// Reads what follows the number and the address.
pub fn described(text: &str) -> Frame {
    let mut frame = Frame::default();
    let mut rest = text.trim();
    if let Some((before, id)) = around!(rest, " (BuildId: ") {
        frame.build_id = Some(id.split_once(')').map_or(id, |(id, _)| id).into());
        rest = before;
    }
    if let Some(before) = rest.strip_suffix("(<unknown module>)") {
        rest = before.trim_end();
    } else if let Some((before, module, offset)) = module(rest) {
        (frame.module, frame.offset) = (Some(module.to_owned()), Some(offset));
        rest = before.trim_end();
    }
    rest = rest.trim_end_matches("<null>").trim_end();
    if let Some((before, place)) = split_place(rest) {
        set_place(&mut frame, place);
        rest = before.strip_suffix(" at").unwrap_or(before);
    }
    let is_named = !["", "??", "<unavailable>", "<null>"].contains(&rest);
    frame.function = is_named.then(|| function_name(rest));
    frame
}

fn module(text: &str) -> Option<(&str, &str, u64)> {
    let (rest, offset) = text.strip_suffix(')')?.rsplit_once("+0x")?;
    let open = rest.rfind(" (").map(|at| at + 1).or(rest.starts_with('(').then_some(0))?;
    Some((&rest[..open], &rest[open + 1..], hex(offset)?))
}

/// Names and paths may both hold spaces, but no name holds ` /`.
fn split_place(text: &str) -> Option<(&str, &str)> {
    let at = around!(text, " /").map(|(name, _)| name.len()).or_else(|| text.rfind(' '))?;
    let place = &text[at + 1..];
    let is_place = place.contains('/')
        || (!place.ends_with([')', '>', ']']) && (place.contains('.') || place.starts_with("??:")));
    is_place.then(|| (&text[..at], place))
}

/// From `file`, `file:line` or `file:line:column`.
pub fn set_place(frame: &mut Frame, place: &str) {
    fn last_number(text: &str) -> Option<(&str, u32)> {
        let before = text.trim_end_matches(|it: char| it.is_ascii_digit());
        Some((before.strip_suffix(':')?, text[before.len()..].parse().ok()?))
    }
    let (file, line, column) = match last_number(place) {
        None => (place, 0, 0),
        Some((before, last)) => match last_number(before) {
            Some((file, line)) => (file, line, last),
            None => (before, last, 0),
        },
    };
    frame.file = Some(file.trim_end().to_owned()).filter(|file| !["??", ""].contains(&&**file));
    frame.line = Some(line).filter(|line| *line != 0);
    frame.column = Some(column).filter(|column| *column != 0 && line != 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_frame_is_read() {
        for (text, shown) in [
            ("#0 0x5a in fill /src/my code/a.c:8:73", "fill a.c:8"),
            ("#1 0x5a in ns::f<int, 2>(int, char const*) const a.cc:3", "ns::f<int, 2> a.cc:3"),
            (
                "#2 0x5a in operator new[](unsigned long) (/bin/app+0xcb) (BuildId: 67)",
                "operator new[] (app)",
            ),
            ("#3 0x5a  (/lib/libc.so.6+0x27249)", "?? (libc.so.6)"),
            ("#4 0x5a  (<unknown module>)", "??"),
            ("#0 0x5a in set(int*) at /src/k.hip:0:10", "set k.hip"),
            ("#0 0xfffffffffffffffc in ?? at ??:0:0", "??"),
            ("#0 bump /src/a.c:27 (app+0x1635)", "bump a.c:27"),
            ("#1 <null> <null> (libgomp.so.1+0x1a)", "?? (libgomp.so.1)"),
            ("#1 memcpy <null> (app+0x1a) (BuildId: 67)", "memcpy (app)"),
            ("#1 0x5a in main._omp_fn.0 (/bin/app+0x12)", "main._omp_fn.0 (app)"),
        ] {
            assert_eq!(numbered(text).unwrap().frame.to_string(), shown, "{text}");
        }
        assert!(numbered("#0  0x5a in f () at a.c:3").is_none() && numbered("#1 ...").is_none());
    }
}
