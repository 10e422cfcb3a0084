//! Frames as gdb and the debuggers built on it print them.

use wavetrap_model::Frame;

use crate::{hex, number, pattern};

/// Reads `#1  0x401136 in f (x=1) at a.c:3`, or `... from lib.so`. The number is optional, as in
/// the line that says where a program stopped.
pub fn frame(text: &str) -> Option<Frame> {
    let head = pattern!(r"^\s*(#[0-9]+\s+)?(?:(0x[0-9a-f]+) in )?(\S.*)$").captures(text)?;
    let mut frame = Frame { pc: head.get(2).and_then(|pc| hex(pc.as_str())), ..Frame::default() };
    let mut call = head.get(3)?.as_str();
    if let Some(place) = pattern!(r"\)\s+at (\S+):([0-9]+)(?: .*)?$").captures(call) {
        frame.file = Some(place[1].to_owned());
        frame.line = number(&place, 2).filter(|line| *line != 0);
        call = &call[..=place.get(0)?.start()];
    } else if let Some(library) = pattern!(r"\)\s+from (\S+)$").captures(call) {
        frame.module = Some(library[1].to_owned());
        call = &call[..=library.get(0)?.start()];
    } else if head.get(1).or(head.get(2)).is_none() {
        return None;
    }
    frame.function = Some(function_name(call)).filter(|name| name != "??");
    Some(frame)
}

/// The qualified name in a declaration or a call: no return type, arguments or launch shape.
pub fn function_name(call: &str) -> String {
    const ANONYMOUS: &str = "(anonymous namespace)";
    let call = call.trim();
    if call.starts_with('<') {
        return call.to_owned();
    }
    let (mut start, mut depth, mut at) = (0, 0_u32, 0);
    while let Some(&byte) = call.as_bytes().get(at) {
        let rest = &call.as_bytes()[at..];
        if rest.starts_with(ANONYMOUS.as_bytes()) {
            at += ANONYMOUS.len();
            continue;
        }
        if rest.starts_with(b"operator") && depth == 0 {
            let name = rest.iter().skip("operator(".len()).take_while(|byte| **byte != b'(');
            at = (at + "operator(".len() + name.count()).min(call.len());
            break;
        }
        match byte {
            b'<' if depth == 0 && rest.starts_with(b"<<<") => break,
            b'(' if depth == 0 => break,
            b' ' if depth == 0
                && rest.starts_with(b" (")
                && !rest[1..].starts_with(ANONYMOUS.as_bytes()) =>
            {
                break;
            }
            b' ' if depth == 0 => start = at + 1,
            b'<' | b'{' | b'[' => depth += 1,
            b'>' | b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    call.get(start..at).unwrap_or(call).trim().trim_start_matches(['*', '&']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_name_and_place() {
        for (text, shown) in [
            (
                "#1  0x0000555 in ns::f<int, 2> (s=0x1 \"a) at b:1\") at src/a.cc:3",
                "ns::f<int, 2> a.cc:3",
            ),
            ("#3  0x00007f in wait4 () from /lib64/libc.so.6", "wait4 (libc.so.6)"),
            ("#0  void k<4>(int*)<<<(1,1,1),(128,1,1)>>> () at k.cu:9", "k<4> k.cu:9"),
            ("0x00007f in saxpy() at saxpy.hip:67", "saxpy saxpy.hip:67"),
            (
                "#2  (anonymous namespace)::F::operator() (this=0x0) at a.cc:1",
                "(anonymous namespace)::F::operator() a.cc:1",
            ),
        ] {
            assert_eq!(frame(text).unwrap().to_string(), shown);
        }
        assert_eq!(frame("67        y[i] += f(x);"), None);
    }
}
