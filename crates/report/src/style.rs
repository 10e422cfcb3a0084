//! Colour and length on a terminal.

use std::borrow::Cow;

use crate::MergeBy;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub colour: bool,
    /// Print everything, not only what fits a screen.
    pub full: bool,
    pub by: MergeBy,
}

impl Style {
    pub fn bold(self, text: &str) -> String {
        self.paint("1", text)
    }

    pub fn dim(self, text: &str) -> String {
        self.paint("2", text)
    }

    pub fn alarm(self, text: &str) -> String {
        self.paint("1;31", text)
    }

    /// How many of something to print.
    pub fn most(self, on_a_screen: usize) -> usize {
        if self.full { usize::MAX } else { on_a_screen }
    }

    /// Makes text from the evidence printable, and cuts it to `width` characters.
    pub fn fit(self, text: &str, width: usize) -> String {
        let text = printable(text);
        match text.char_indices().nth(self.most(width)) {
            Some(_) => text.chars().take(width - 3).chain("...".chars()).collect(),
            None => text,
        }
    }

    fn paint(self, code: &str, text: &str) -> String {
        if self.colour && !text.is_empty() {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }
}

/// Text from logs, symbols and paths must not drive the terminal.
pub fn printable(text: &str) -> String {
    let safe = |character: char| match character {
        '\t' | '\n' | '\r' => ' ',
        _ if steers(character) => '\u{fffd}',
        _ => character,
    };
    text.chars().map(safe).collect()
}

/// JSON escapes only the first 32 control characters, and a terminal acts on others too.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let needs_escape = |character: char| character >= '\x7f' && steers(character);
    if !json.contains(needs_escape) {
        return json.into();
    }
    let escaped = |character: char| match needs_escape(character) {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.to_string(),
    };
    json.chars().map(escaped).collect()
}

/// Control characters, and those that reorder the text after them or break its line.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
