//! One message: how to know it, and what it means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use wavetrap_model::{Access, Action, Kind, Signal, Stop, Witness};

use crate::pattern::{Found, Pattern};

/// What a line is to the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Fault,
    Noticed,
    Waited,
    PeerLost,
    Exit,
    Killed,
    /// How processes usually answer another's end.
    Echo,
    Context,
    /// It may be why a program gave up, if it stands near the ending.
    Reason,
    /// It says what a reason means, and makes one likelier.
    Hint,
    /// It tells the job's size, or the vendor of its libraries.
    Roster,
    /// A launcher's banner, which begins another attempt if the last has ended.
    Start,
    /// It says that the job is being started again.
    Restart,
    Progress,
    Finished,
    /// It shows that the program has got past the error just before it.
    Recovery,
    /// It is never a reason, and never the job's last words.
    Noise,
}

impl Role {
    /// `None` for a role that makes no event.
    pub fn witness(self) -> Option<Witness> {
        Some(match self {
            Self::Fault | Self::Echo => Witness::Fault,
            Self::Noticed => Witness::Noticed,
            Self::Waited => Witness::Waited,
            Self::PeerLost => Witness::PeerLost,
            Self::Exit => Witness::Exit,
            Self::Killed => Witness::Killed,
            Self::Context => Witness::Context,
            _ => return None,
        })
    }
}

/// Declares the keys of an entry. Those under `inherited` are taken from the entry that it is `like`.
macro_rules! entry {
    (own { $($(#[$a:meta])* $own:ident: $A:ty,)* } inherited { $($(#[$b:meta])* $key:ident: $B:ty,)* }) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Entry {
            $($(#[$a])* pub $own: $A,)*
            $($(#[$b])* pub(crate) $key: Option<$B>,)*
        }

        impl Entry {
            pub(crate) fn inherit(&mut self, other: &Self) {
                $(if self.$key.is_none() {
                    self.$key.clone_from(&other.$key);
                })*
            }
        }
    };
}

entry! {
    own {
        id: Name,
        like: Option<String>,
        /// Must match too. It tells apart the entries that share a pattern.
        when: Option<Pattern>,
        matches: Vec<String>,
        rejects: Vec<String>,
    }
    inherited {
        trigger: Several<Name>,
        pattern: Pattern,
        unless: Pattern,
        also: Several<Pattern>,
        then: Several<Pattern>,
        given: BTreeMap<String, String>,
        role: Role,
        weight: i16,
        kind: Known<Kind>,
        vendor: Name,
        vendor_if: BTreeMap<Name, Pattern>,
        action: Known<Action>,
        signal: Known<Signal>,
        stop: Known<Stop>,
        access: Known<Access>,
        hardware: bool,
        about_others: bool,
        handled: Pattern,
        fatal: Pattern,
        tool: Name,
        inferred: Several<Name>,
        detail: Several<String>,
        message: Several<String>,
        words: Several<String>,
        details: BTreeMap<Name, String>,
        headline: String,
        signed_as: String,
        note: Several<String>,
        advice: Several<String>,
    }
}

impl Entry {
    pub fn role(&self) -> Role {
        self.role.unwrap_or_default()
    }

    /// Without any, it is tried only near an ending and near the end of a log.
    pub fn triggers(&self) -> impl Iterator<Item = &'static str> {
        all(&self.trigger).map(|name| name.0)
    }

    /// Makes a site's entry quote its whole line, if it gives no wording of its own.
    #[must_use]
    pub fn quoting_its_line(mut self) -> Self {
        let has_words = self.patterns().flat_map(Pattern::groups).any(|it| it == "words");
        let is_worded = self.headline.is_some() || self.message.is_some() || self.words.is_some();
        if self.role().witness().is_some() && !has_words && !is_worded {
            let line = Pattern::from("(?<whole_line>.+)".to_owned());
            self.also = Some(Several::Many(all(&self.also).cloned().chain([line]).collect()));
            self.message = Some(Several::One("{whole_line}".to_owned()));
        }
        self
    }

    pub fn weight(&self) -> i16 {
        self.weight.unwrap_or(0)
    }

    pub fn action(&self) -> Option<Action> {
        self.action.map(|it| it.0)
    }

    pub fn is_of_hardware(&self) -> bool {
        self.hardware == Some(true)
    }

    /// Whether it reads on in the lines that follow.
    pub fn has_more_lines(&self) -> bool {
        all(&self.then).next().is_some()
    }

    /// Whether a line that matches its `pattern` meets its other conditions.
    pub fn allows(&self, text: &str) -> bool {
        self.when.as_ref().is_none_or(|pattern| pattern.is_match(text))
            && !self.unless.as_ref().is_some_and(|pattern| pattern.is_match(text))
    }

    /// Whether programs also log it when they get past it.
    pub fn can_be_handled(&self) -> bool {
        self.fatal.is_some()
    }

    pub fn read(&self, text: &str) -> Option<Found> {
        let mut found = Found::default();
        let mut needed = self.when.iter().chain(&self.pattern);
        let is_it = needed.all(|pattern| pattern.capture(text, &mut found))
            && !self.unless.as_ref().is_some_and(|pattern| pattern.is_match(text));
        is_it.then_some(())?;
        self.given.iter().flatten().for_each(|(name, text)| found.add(name, text));
        all(&self.also).for_each(|pattern| _ = pattern.capture(text, &mut found));
        Some(found)
    }

    /// Whether a later line is part of the message.
    pub fn goes_on_in(&self, text: &str) -> bool {
        all(&self.then).any(|pattern| pattern.is_match(text))
    }

    pub fn read_on(&self, text: &str, found: &mut Found) {
        all(&self.then).any(|pattern| pattern.capture(text, found));
    }

    pub fn vendor_of(&self, text: &str) -> Option<&'static str> {
        let twin = self.vendor_if.iter().flatten().find(|(_, pattern)| pattern.is_match(text));
        twin.map(|(vendor, _)| vendor).or(self.vendor.as_ref()).map(|name| name.0)
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let single = [&self.when, &self.pattern, &self.unless, &self.handled, &self.fatal];
        let twins = self.vendor_if.iter().flat_map(BTreeMap::values);
        single.into_iter().flatten().chain(all(&self.also)).chain(all(&self.then)).chain(twins)
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &String> {
        let lists = [&self.detail, &self.message, &self.words, &self.note, &self.advice];
        let details = self.details.iter().flat_map(BTreeMap::values);
        lists.into_iter().flat_map(all).chain(&self.headline).chain(details)
    }
}

pub fn all<T>(several: &Option<Several<T>>) -> impl Iterator<Item = &T> {
    several.iter().flat_map(|several| match several {
        Several::One(one) => std::slice::from_ref(one),
        Several::Many(many) => many,
    })
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
pub enum Several<T> {
    One(T),
    Many(Vec<T>),
}

/// Text that is kept for as long as the program runs, once however often it is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub &'static str);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let text = String::deserialize(from)?;
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names.get(text.as_str()).copied().unwrap_or_else(|| text.leak());
        names.insert(name);
        Ok(Self(name))
    }
}

/// A value of the model, written by its name.
#[derive(Clone, Copy, Debug)]
pub struct Known<T>(pub T);

pub trait Named: Copy {
    fn choices() -> Vec<(String, Self)>;
}

impl<'de, T: Named> Deserialize<'de> for Known<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (text, choices) = (String::deserialize(from)?, T::choices());
        let known = choices.iter().find(|(name, _)| *name == text).map(|(_, value)| Self(*value));
        known.ok_or_else(|| {
            let names: Vec<_> = choices.into_iter().map(|(name, _)| name).collect();
            D::Error::custom(format!("`{text}` is none of {}", names.join(", ")))
        })
    }
}

impl Named for Kind {
    fn choices() -> Vec<(String, Self)> {
        Self::ALL.iter().map(|it| (it.name().to_owned(), *it)).collect()
    }
}

impl Named for Action {
    fn choices() -> Vec<(String, Self)> {
        Self::ALL.map(|it| (it.name().to_owned(), it)).into()
    }
}

impl Named for Access {
    fn choices() -> Vec<(String, Self)> {
        let all = [Self::Read, Self::Write, Self::Atomic, Self::Execute];
        all.map(|it| (it.name().to_owned(), it)).into()
    }
}

impl Named for Signal {
    fn choices() -> Vec<(String, Self)> {
        let all = (1..32).map(Self).map(|it| (it.to_string(), it));
        all.filter(|(name, _)| name.starts_with("SIG")).collect()
    }
}

impl Named for Stop {
    fn choices() -> Vec<(String, Self)> {
        let all = [
            ("time_limit", Self::TimeLimit),
            ("memory_limit", Self::MemoryLimit),
            ("node_failure", Self::NodeFailure),
            ("preempted", Self::Preempted),
            ("cancelled", Self::Cancelled),
            ("torn_down", Self::TornDown),
        ];
        all.map(|(name, stop)| (name.to_owned(), stop)).into()
    }
}
