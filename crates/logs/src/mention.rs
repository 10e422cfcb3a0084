//! Lines that name a failure's message without being one.

use crate::pattern;

/// Whether a line is a compiler's diagnostic, a test's name, a command that the shell traces, or
/// advice on what to do should the message appear.
pub fn is_mention(text: &str, has_trigger: impl Fn(&str) -> bool) -> bool {
    let whole_line = pattern!(
        r"^(?:\++ [a-z]|\[ +(?:RUN|OK|SKIPPED) +\] | *[0-9]+ \| |(?:PASSED|SKIPPED|XFAIL) [^ ]+::|[^ ]+::[^ ]+ (?:PASSED|SKIPPED|XFAIL)|[^ ]+\.(?:cu|cuh|hip|[ch](?:c|pp|xx)?)(?::[0-9]+:[0-9]+|\([0-9]+\)): (?:warning|note)[: ])"
    );
    let condition = pattern!(r"(?:[Ii]f|[Ss]hould) you (?:see|get|encounter|hit|run into) ");
    let advice = crate::around!(text, " you ").and_then(|_| condition.find(text));
    whole_line.is_match(text) || advice.is_some_and(|words| !has_trigger(&text[..words.start()]))
}
