//! A sentence of ours about the evidence. Code goes by its id, and redaction by its arguments' types.

use std::borrow::Cow;
use std::fmt::{self, Display};

/// Makes a [`Note`]. Each argument is wrapped in the constructor of [`Part`] that says what it is.
///
/// ```
/// let note = wavetrap_model::note!(
///     "link.lost", "Rank {rank} lost {peer}: {why}",
///     rank = own(3), peer = host("node7"), why = quote("Connection reset"),
/// );
/// assert_eq!(note.to_string(), "Rank 3 lost node7: Connection reset");
/// ```
#[macro_export]
macro_rules! note {
    ($id:expr, $template:expr $(, $name:ident = $part:ident($($value:expr),*))* $(,)?) => {
        $crate::Note::new($id, $template)$(.with(stringify!($name), $crate::Part::$part($($value),*)))*
    };
}

/// Where a piece of text comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Origin {
    /// A template, a number, or a term of a fixed vocabulary such as `SIGSEGV`.
    Own,
    /// Whatever the job printed.
    Quote,
    Host,
    Path,
    /// Of a function, kernel, variable, exception class or process.
    Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Part {
    Text(Origin, String),
    Note(Note),
    /// With what stands between them.
    List(Vec<Part>, &'static str),
}

impl Part {
    pub fn own(text: impl Display) -> Self {
        Self::Text(Origin::Own, text.to_string())
    }

    pub fn hex(number: u64) -> Self {
        Self::own(format_args!("{number:#x}"))
    }

    pub fn quote(text: impl Display) -> Self {
        Self::Text(Origin::Quote, text.to_string())
    }

    pub fn host(text: impl Display) -> Self {
        Self::Text(Origin::Host, text.to_string())
    }

    pub fn path(text: impl Display) -> Self {
        Self::Text(Origin::Path, text.to_string())
    }

    pub fn name(text: impl Display) -> Self {
        Self::Text(Origin::Name, text.to_string())
    }

    /// A clause, or nothing.
    pub fn note(note: impl Into<Option<Note>>) -> Self {
        note.into().map_or(Self::own(""), Self::Note)
    }

    pub fn list(parts: impl IntoIterator<Item = impl Into<Self>>, between: &'static str) -> Self {
        Self::List(parts.into_iter().map(Into::into).collect(), between)
    }

    /// For `note!`, a part that is made already.
    #[expect(clippy::self_named_constructors, reason = "`note!` wraps every argument")]
    pub fn part(part: Self) -> Self {
        part
    }

    fn visit(&mut self, visit: &mut dyn FnMut(Origin, &mut String)) {
        match self {
            Self::Text(origin, text) => visit(*origin, text),
            Self::Note(note) => note.visit(visit),
            Self::List(parts, _) => parts.iter_mut().for_each(|part| part.visit(visit)),
        }
    }
}

impl From<Note> for Part {
    fn from(note: Note) -> Self {
        Self::Note(note)
    }
}

impl Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_, text) => f.write_str(text),
            Self::Note(note) => note.fmt(f),
            Self::List(parts, between) => parts.iter().enumerate().try_for_each(|(index, part)| {
                write!(f, "{}{part}", if index == 0 { "" } else { between })
            }),
        }
    }
}

type Text = Cow<'static, str>;

/// In its template, `{name}` stands for an argument. Any other brace is itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Note {
    id: Text,
    template: Text,
    arguments: Vec<(Text, Part)>,
}

impl Note {
    pub fn new(id: impl Into<Text>, template: impl Into<Text>) -> Self {
        Self { id: id.into(), template: template.into(), arguments: Vec::new() }
    }

    #[must_use]
    pub fn with(mut self, name: impl Into<Text>, part: Part) -> Self {
        let name = name.into();
        self.arguments.retain(|(known, _)| *known != name);
        self.arguments.push((name, part));
        self
    }

    /// The same arguments in another template.
    #[must_use]
    pub fn reworded(self, template: impl Into<Text>) -> Self {
        Self { template: template.into(), ..self }
    }

    #[must_use]
    pub fn followed_by(self, more: &str) -> Self {
        Self { template: format!("{}{more}", self.template).into(), ..self }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is(&self, id: &str) -> bool {
        self.id == id
    }

    pub fn argument(&self, name: &str) -> Option<&Part> {
        self.arguments.iter().find(|(known, _)| known == name).map(|(_, part)| part)
    }

    /// Whether its template has a place for this argument.
    pub fn takes(&self, name: &str) -> bool {
        self.template.split('{').skip(1).any(|it| it.split_once('}').is_some_and(|it| it.0 == name))
    }

    /// Visits the text of every argument, at any depth. The rest of the sentence is our own.
    pub fn visit(&mut self, visit: &mut dyn FnMut(Origin, &mut String)) {
        self.arguments.iter_mut().for_each(|(_, part)| part.visit(visit));
    }
}

/// A fixed sentence that no code asks for needs no other id than itself.
impl From<&'static str> for Note {
    fn from(sentence: &'static str) -> Self {
        Self::new(sentence, sentence)
    }
}

impl Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pieces = self.template.split('{');
        f.write_str(pieces.next().unwrap_or_default())?;
        pieces.try_for_each(|piece| {
            match piece.split_once('}').and_then(|(name, rest)| Some((self.argument(name)?, rest)))
            {
                Some((part, rest)) => write!(f, "{part}{rest}"),
                None => write!(f, "{{{piece}"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_never_read_as_a_template() {
        let note =
            note!("a", "{words} in ${HOME} on {node}", words = quote("{node}"), node = host("n1"));
        assert_eq!(note.to_string(), "{node} in ${HOME} on n1");
    }

    #[test]
    fn nested_arguments_keep_their_origin() {
        let hosts = ["n1", "n2"].map(Part::host);
        let inner = note!("b", "on {hosts}", hosts = list(hosts, ", "));
        let mut outer = note!("a", "{count} died {place}", count = own(2), place = note(inner));
        outer.visit(&mut |origin, text| {
            if origin == Origin::Host {
                *text = "HOST".to_owned();
            }
        });
        assert_eq!(outer.to_string(), "2 died on HOST, HOST");
    }
}
