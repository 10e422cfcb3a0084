//! Markup that text can enter only by being escaped.

use std::fmt;

use crate::printable;

#[derive(Clone, Debug, Default)]
pub struct Markup(String);

/// As `format!`, but every argument that is not itself [`Markup`] is escaped. Attributes must be
/// in double quotes.
macro_rules! markup {
    ($template:literal $(, $part:expr)* $(,)?) => {
        // Through `concat!`, a template cannot capture a variable, which would go in unescaped.
        $crate::html::markup::Markup::trusted(format!(
            concat!($template)
            $(, $crate::html::markup::Part::markup(&$part))*
        ))
    };
}
pub(crate) use markup;

impl Markup {
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, more: Self) {
        self.0 += &more.0;
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl fmt::Display for Markup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromIterator<Markup> for Markup {
    fn from_iter<I: IntoIterator<Item = Markup>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

pub trait Part {
    fn markup(&self) -> Markup;
}

impl Part for Markup {
    fn markup(&self) -> Markup {
        self.clone()
    }
}

impl Part for str {
    fn markup(&self) -> Markup {
        let mut escaped = String::with_capacity(self.len());
        for character in printable(self).chars() {
            match character {
                '&' => escaped += "&amp;",
                '<' => escaped += "&lt;",
                '>' => escaped += "&gt;",
                '"' => escaped += "&#34;",
                _ => escaped.push(character),
            }
        }
        Markup(escaped)
    }
}

impl Part for String {
    fn markup(&self) -> Markup {
        self.as_str().markup()
    }
}

impl Part for wavetrap_model::Note {
    fn markup(&self) -> Markup {
        self.to_string().markup()
    }
}

impl Part for usize {
    fn markup(&self) -> Markup {
        Markup(self.to_string())
    }
}

impl<T: Part + ?Sized> Part for &T {
    fn markup(&self) -> Markup {
        (**self).markup()
    }
}

impl<T: Part> Part for Option<T> {
    fn markup(&self) -> Markup {
        self.as_ref().map(Part::markup).unwrap_or_default()
    }
}

/// A sentence, in which `backticks` mark code.
pub fn sentence(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return text.markup();
    }
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.markup(),
        _ => markup!("<code>{}</code>", part),
    };
    text.split('`').enumerate().map(part).collect()
}
