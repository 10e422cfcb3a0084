//! Lines that name a failure's message without being one.

use crate::pattern;

/// Whether a line is a compiler's diagnostic, a test's name, a command that the shell traces, or
/// advice on what to do should the message appear.
pub fn is_mention(text: &str, has_trigger: impl Fn(&str) -> bool) -> bool {
    let condition = pattern!(r"(?:[Ii]f|[Ss]hould) you (?:see|get|encounter|hit|run into) ");
    let advice = crate::around!(text, " you ").and_then(|_| condition.find(text));
    is_of_a_tool(text) || advice.is_some_and(|words| !has_trigger(&text[..words.start()]))
}

/// The first two words choose one pattern, or for most lines none.
fn is_of_a_tool(text: &str) -> bool {
    let words = text.trim_ascii_start();
    let Some(space) = words.bytes().position(|byte| byte == b' ') else { return false };
    let form = match (&words.as_bytes()[..space], &words.as_bytes()[space + 1..]) {
        ([b'+', ..], _) => pattern!(r"^\++ [a-z]"),
        (b"[", _) => pattern!(r"^\[ +(?:RUN|OK|SKIPPED) +\] "),
        (_, [b'|', ..]) => pattern!(r"^ *[0-9]+ \| "),
        (b"PASSED" | b"SKIPPED" | b"XFAIL", _) => pattern!(r"^[A-Z]+ [^ ]+::"),
        (_, [b'P' | b'S' | b'X', ..]) => pattern!(r"^[^ ]+::[^ ]+ (?:PASSED|SKIPPED|XFAIL)"),
        ([.., b':'], [b'w' | b'n', ..]) => pattern!(
            r"^[^ ]+\.(?:cu|cuh|hip|[ch](?:c|pp|xx)?)(?::[0-9]+:[0-9]+|\([0-9]+\)): (?:warning|note)[: ]"
        ),
        _ => return false,
    };
    form.is_match(text)
}
