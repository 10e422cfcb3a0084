//! Takes folders, and the names of users and hosts, out of a report. Every view then leaves them out.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;
use wavetrap_model::{Frame, Report, base_name};

use crate::texts::{self, Text, Visit};
use crate::{Listing, Surroundings};

/// They pick out nobody, and are words of our own sentences.
const COMMON: [&str; 9] =
    ["root", "user", "host", "node", "rank", "localhost", "127.0.0.1", "0.0.0.0", "unknown"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// The folders of an absolute path in a sentence.
static FOLDERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(^|[\s"'`=(\[<,:])(?:~[\w.-]*|\.\.?)?/+(?:[^\s/"'`:,()\[\]]+/+)+"#)
});
static USER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:/(?:home[s\d]?|[Uu]sers?|u)/(?:[a-z]/)?|\\Users\\|\buser(?:name)?[=:] ?)(\w[\w.-]*\w)",
    )
});
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b([a-z][\w.-]*)@([a-z][a-z\d.-]*[a-z\d])\b"));
/// IP addresses; a name with a port, as NCCL or a URL writes it; a name in a domain; and one that
/// is called a host.
static HOST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b((?:\d{1,3}\.){3}\d{1,3})\b|\[([\da-f]*:[\da-f]*:[\da-f:]*[\da-f])\]:\d",
        r"|\b([A-Za-z][\w.-]*)<\d{2,5}>(?:[\s,.]|$)|://([A-Za-z][\w.-]*\w):\d",
        r"|\b([a-z]+[\d-][a-z\d-]*(?:\.[a-z\d-]+)*\.",
        r"(?:com|org|net|edu|gov|local|localdomain|internal|cluster|uk|de|fr|ch|fi|eu|cn|jp))\b",
        r"|\b(?i:host(?:name)?|node|peer|server)[ =:]+([A-Za-z][\w-]*\d[\w-]*(?:\.[\w-]+)*)",
    ))
});
/// A word that ends in a number or a Slurm range, with any domain after it.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"([A-Za-z][A-Za-z\d-]*)(\[\d[\d,-]*\])?((?:\.[A-Za-z][A-Za-z\d-]*){2,})?")
});

/// The names to replace. Those that a report states or spells in a known way are found in it.
#[derive(Default)]
pub struct Names {
    pub users: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
}

/// For a redacted report: it reads no file, and remembers whose the frames were.
pub struct Redacted {
    runtime_frames: HashSet<Frame>,
}

impl Surroundings for Redacted {
    fn source_text(&self, _: &Frame) -> Option<String> {
        None
    }

    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        self.runtime_frames.contains(frame)
    }

    fn is_redacted(&self) -> bool {
        true
    }
}

impl Names {
    pub fn redact(self, report: &mut Report, around: &dyn Surroundings) -> Redacted {
        self.apply(&mut |visit| texts::of_report(report, visit), around)
    }

    pub fn redact_listing(self, listing: &mut Listing, around: &dyn Surroundings) -> Redacted {
        self.apply(&mut |visit| texts::of_listing(listing, visit), around)
    }

    fn apply(mut self, walk: &mut dyn FnMut(Visit<'_>), around: &dyn Surroundings) -> Redacted {
        walk(&mut |text| texts::flatten(text, &mut |text| self.learn(&text)));
        let hosts = self.hosts.iter().map(|host| short(host)).chain(["node0", "nid0"]);
        let shapes: HashSet<String> = hosts.map(shape).collect();
        walk(&mut |text| {
            if let Text::Words(words) = text {
                self.learn_siblings(words, &shapes);
            }
        });
        let aliases = Aliases::new(self);
        let mut runtime_frames = HashSet::new();
        walk(&mut |text| match text {
            Text::Frame(frame) => {
                let is_runtime = around.is_runtime_frame(frame);
                texts::flatten(Text::Frame(frame), &mut |text| aliases.replace(text));
                runtime_frames.extend(is_runtime.then(|| frame.clone()));
            }
            text => aliases.replace(text),
        });
        Redacted { runtime_frames }
    }

    fn learn(&mut self, text: &Text<'_>) {
        match text {
            Text::Host(host) => self.hosts.extend([host.to_string()]),
            Text::Path(path) => self.learn_users(path),
            Text::Words(words) => {
                self.learn_users(words);
                for found in LOGIN.captures_iter(words).filter(|found| &found[2] != "plt") {
                    self.users.insert(found[1].to_owned());
                    self.hosts.insert(found[2].to_owned());
                }
                let hosts = HOST.captures_iter(words);
                let hosts = hosts.filter_map(|found| found.iter().skip(1).flatten().next());
                self.hosts.extend(hosts.map(|host| host.as_str().to_owned()));
            }
            Text::Frame(_) | Text::Name(_) => {}
        }
    }

    fn learn_users(&mut self, text: &str) {
        self.users.extend(USER.captures_iter(text).map(|found| found[1].to_owned()));
    }

    /// A message may name a node that no process is known on: node13 or node[1-4], beside node12.
    fn learn_siblings(&mut self, words: &str, shapes: &HashSet<String>) {
        for found in NUMBERED.captures_iter(words) {
            let name = found[1].to_owned() + if found.get(2).is_some() { "0" } else { "" };
            if shapes.contains(&shape(&name)) {
                self.hosts.insert(found[0].to_owned());
            }
        }
    }
}

/// `x#c#s#` for `x3005c0s13`.
fn shape(name: &str) -> String {
    static DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d+"));
    DIGITS.replace_all(&name.to_ascii_lowercase(), "#").into_owned()
}

fn short(host: &str) -> &str {
    let is_address = !host.starts_with(|first: char| first.is_ascii_alphabetic());
    if is_address { host } else { host.split('.').next().unwrap_or(host) }
}

struct Aliases {
    finder: AhoCorasick,
    aliases: Vec<String>,
}

impl Aliases {
    fn new(Names { users, hosts }: Names) -> Self {
        let is_telling = |name: &&String| !name.is_empty() && !COMMON.contains(&name.as_str());
        let mut hosts: Vec<&String> = hosts.iter().filter(is_telling).collect();
        hosts.sort_by_key(|host| (short(host).len(), *host));
        let mut numbers = HashMap::new();
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for host in hosts {
            let next = numbers.len() + 1;
            let number = *numbers.entry(short(host).to_ascii_lowercase()).or_insert(next);
            let names = [host, short(host)].into_iter().filter(|name| !COMMON.contains(name));
            pairs.extend(names.map(|name| (name, format!("host-{number}"))));
        }
        pairs.extend(users.iter().filter(is_telling).map(|name| (&**name, "USER".to_owned())));
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
        let finder = builder.build(pairs.iter().map(|it| it.0)).expect("far below its limits");
        Self { finder, aliases: pairs.into_iter().map(|it| it.1).collect() }
    }

    fn replace(&self, text: Text<'_>) {
        match text {
            Text::Path(path) if base_name(path) != path => {
                *path = format!(".../{}", self.names_in(base_name(path.trim_end_matches('/'))));
            }
            Text::Words(words) => *words = self.names_in(&FOLDERS.replace_all(words, "$1.../")),
            Text::Path(name) | Text::Host(name) | Text::Name(name) => *name = self.names_in(name),
            Text::Frame(_) => {}
        }
    }

    /// Only whole words, but `_` parts them, as in `core_node12_4242`.
    fn names_in(&self, text: &str) -> String {
        let mut redacted = String::with_capacity(text.len());
        self.finder.replace_all_with(text, &mut redacted, |found, name, redacted| {
            let sides =
                [text[..found.start()].chars().next_back(), text[found.end()..].chars().next()];
            let is_word = !sides.into_iter().flatten().any(|it| it.is_ascii_alphanumeric());
            *redacted += if is_word { &self.aliases[found.pattern()] } else { name };
            true
        });
        redacted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(sentence: &str) -> String {
        let mut report =
            Report { next_steps: vec![sentence.to_owned().into()], ..Report::default() };
        let names = Names { hosts: ["gpu12".to_owned()].into(), ..Names::default() };
        names.redact(&mut report, &Redacted { runtime_frames: HashSet::new() });
        report.next_steps[0].to_string()
    }

    #[test]
    fn names_go_wherever_a_message_has_them() {
        for (said, left) in [
            ("core_17_GPU12_4242 on gpu120x", "core_17_host-1_4242 on gpu120x"),
            ("gpu12.hpc.example.org lost gpu13", "host-1 lost host-2"),
            ("on gpu[01-04,9]: down", "on host-2: down"),
            ("closed by peer [10.1.2.3]:2950", "closed by peer [host-2]:2950"),
            ("closed by peer [fd00:1::7]:2950", "closed by peer [host-2]:2950"),
            ("closed by remote peer worker-a<4444>", "closed by remote peer host-2<4444>"),
            ("tcp://headnode:2950 refused", "tcp://host-2:2950 refused"),
            ("cannot open '/lustre/p7/ada/x.pt'", "cannot open '.../x.pt'"),
            ("in file:///opt/ada/k.so#offset=8", "in file:.../k.so#offset=8"),
            ("login-a.hpc.example.org lost nid0042", "host-2 lost host-3"),
            ("no layer1.conv.weight", "no layer1.conv.weight"),
            ("/home/ada is full; tell ada", ".../USER is full; tell USER"),
            ("ada@login.example.org: denied", "USER@host-2: denied"),
            (
                "1/2 of I/O at 0000:18:00 in Tile<32>::at",
                "1/2 of I/O at 0000:18:00 in Tile<32>::at",
            ),
        ] {
            assert_eq!(redacted(said), left);
        }
    }
}
