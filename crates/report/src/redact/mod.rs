//! Makes a report safe to publish, so that every view of it is. Hosts and users that can be told get
//! aliases, which keep them apart. Of the rest, only what is known to be harmless stays.

mod harmless;
mod mask;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;
use wavetrap_model::{Frame, Report, Survey, without_credentials};

use crate::texts::{self, Text, Visit};
use crate::{Listing, Surroundings};
use mask::{Keep, Masker, last_part};

/// Names that get no alias: they identify nobody, and our own sentences use them.
const COMMON: [&str; 9] =
    ["root", "user", "host", "node", "rank", "localhost", "127.0.0.1", "0.0.0.0", "unknown"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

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

/// For every report: the credentials that a job printed stay out of the findings.
pub fn mask_credentials(report: &mut Report) {
    texts::of_messages(report, &mut |text| {
        if let Text::Words(text) | Text::Name(text) | Text::Path(text) | Text::Command(text) = text
            && let Cow::Owned(masked) = without_credentials(text)
        {
            *text = masked;
        }
    });
}

/// The names to replace. Those that a report states or spells in a known way are found in it.
#[derive(Default)]
pub struct Names {
    pub users: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
}

/// The surroundings of a redacted report. They read no file, and remember the runtime's frames.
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

    pub fn redact_survey(self, survey: &mut Survey, around: &dyn Surroundings) {
        self.apply(&mut |visit| texts::of_survey(survey, visit), around);
    }

    pub fn redact_listing(self, listing: &mut Listing, around: &dyn Surroundings) -> Redacted {
        self.apply(&mut |visit| texts::of_listing(listing, visit), around)
    }

    fn apply(mut self, walk: &mut dyn FnMut(Visit<'_>), around: &dyn Surroundings) -> Redacted {
        walk(&mut |text| texts::flatten(text, &mut |text| self.learn(&text)));
        let hosts = self.hosts.iter().map(|host| short(host)).chain(["node0", "nid0", "host-0"]);
        let shapes: HashSet<String> = hosts.map(shape).collect();
        walk(&mut |text| {
            if let Text::Words(words) = text {
                self.learn_siblings(words, &shapes);
            }
        });
        let (aliases, mut masker) = (Aliases::new(self), Masker::default());
        walk(&mut |text| {
            texts::flatten(text, &mut |text| match text {
                Text::Name(name) => masker.allow(&aliases.names_in(name)),
                Text::Code(path) => masker.allow(&aliases.names_in(last_part(path))),
                _ => {}
            });
        });
        let mut replace = |text: Text<'_>| replace(text, &aliases, &mut masker);
        let mut runtime_frames = HashSet::new();
        walk(&mut |text| match text {
            Text::Frame(frame) => {
                let is_runtime = around.is_runtime_frame(frame);
                texts::flatten(Text::Frame(frame), &mut replace);
                runtime_frames.extend(is_runtime.then(|| frame.clone()));
            }
            text => replace(text),
        });
        Redacted { runtime_frames }
    }

    fn learn(&mut self, text: &Text<'_>) {
        match text {
            Text::Host(host) => self.hosts.extend([host.to_string()]),
            Text::Path(path) | Text::Code(path) | Text::Command(path) => self.learn_users(path),
            Text::Words(words) | Text::Name(words) => {
                self.learn_users(words);
                for found in LOGIN.captures_iter(words).filter(|found| &found[2] != "plt") {
                    self.users.insert(found[1].to_owned());
                    self.hosts.insert(found[2].to_owned());
                }
                let hosts = HOST.captures_iter(words);
                let hosts = hosts.filter_map(|found| found.iter().skip(1).flatten().next());
                self.hosts.extend(hosts.map(|host| host.as_str().to_owned()));
            }
            Text::Frame(_) => {}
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

fn replace(text: Text<'_>, aliases: &Aliases, masker: &mut Masker) {
    // First, since an alias inside a credential could hide its shape.
    let aliased = |text: &str| aliases.names_in(&without_credentials(text));
    match text {
        Text::Words(words) => *words = masker.text(&aliased(words), Keep::HarmlessWords),
        Text::Name(name) => *name = masker.text(&aliased(name), Keep::Identifiers),
        Text::Host(host) => *host = masker.text(&aliased(host), Keep::HarmlessWords),
        Text::Path(path) => *path = masker.path(&aliased(path), false),
        Text::Code(path) => *path = masker.path(&aliased(path), true),
        Text::Command(line) => {
            let program = line.split(' ').next().unwrap_or_default();
            *line = masker.text(&aliased(program), Keep::HarmlessWords);
        }
        Text::Frame(_) => {}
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
        let next_steps = vec![wavetrap_model::note!("quote", "{text}", text = quote(sentence))];
        let mut report = Report { next_steps, ..Report::default() };
        let names = Names { hosts: ["gpu12".to_owned()].into(), ..Names::default() };
        names.redact(&mut report, &Redacted { runtime_frames: HashSet::new() });
        report.next_steps[0].to_string()
    }

    #[test]
    fn hosts_and_users_get_aliases() {
        for (said, left) in [
            ("core_17_GPU12_4242.core on gpu120x", "core_17_host-1_4242.core on ***"),
            ("gpu12.hpc.example.org lost gpu13", "host-1 lost host-2"),
            ("on gpu[01-04,9]: down", "on host-2: down"),
            ("closed by peer [10.1.2.3]:2950", "closed by peer [host-2]:2950"),
            ("closed by peer [fd00:1::7]:2950", "closed by peer [host-2]:2950"),
            ("closed by remote peer worker-a<4444>", "closed by remote peer host-2<4444>"),
            ("tcp://headnode:2950 refused", "tcp://host-2:2950 refused"),
            ("login-a.hpc.example.org lost nid0042", "host-2 lost host-3"),
            ("/home/ada is full; tell ada", ".../*** is full; tell USER"),
            ("ada@login.example.org: denied", "USER@host-2: denied"),
        ] {
            assert_eq!(redacted(said), left);
        }
    }

    #[test]
    fn what_is_not_known_to_be_harmless_is_masked() {
        for (said, left) in [
            ("cannot open '/lustre/p7/ada/x.pt'", "cannot open '.../x.pt'"),
            ("cannot open '/data/My Test Data/Ann Lee.csv'", "cannot open '.../file-1.csv'"),
            ("cannot open /data/My Test Data/a.dat: denied", "cannot open .../a.dat: denied"),
            ("in train/data/model.py:12 and ../test/data", "in .../model.py:12 and .../***"),
            (r"in C:\Users\Ann\train\config.yaml", "in .../config.yaml"),
            ("GET https://b.example/train?X-Sig=test failed", "GET https://*** failed"),
            ("from s3://train/data.csv", "from s3://***"),
            (
                "no route to master:29500 or server:80 or login-node",
                "no route to *** or *** or ***",
            ),
            (
                "no route to fe80::1%eth0 or 2001:db8::a or add::bad",
                "no route to *** or *** or ***",
            ),
            ("no route to data.internal or 0a:1b:2c:3d:4e:5f", "no route to *** or ***"),
            ("the password is memory, pin 4821", "the password is ***, pin ***"),
            ("invalid value Tr0ub4dor&3 xKdPqLmZ sunflower", "invalid value ***"),
            ("for Åsa Nyström, 555-867-5309", "for ***, ***"),
            ("card 4111 1111 1111 1111 or 4111111111111111", "card *** or ***"),
            ("vault.acme.co, db.acme.cc:5432, hpc.acme.cl, acme.rs", "***, ***, ***, ***"),
            ("in /proj/apollo.co, /proj/libtide.so.backup-acme", "in .../***, .../***"),
            ("key 9f86d081884c7d659a2feaa0c55ad015", "key ***"),
        ] {
            assert_eq!(redacted(said), left);
        }
    }

    #[test]
    fn common_messages_stay_whole() {
        for said in [
            "CUDA out of memory. Tried to allocate 2.50 GiB. GPU 3 has a total capacity of 79.11 GiB",
            "mat1 and mat2 shapes cannot be multiplied (32x784 and 128x10)",
            "Expected all tensors to be on the same device, but found cuda:0 and cpu!",
            "[Errno 28] No space left on device: '/dev/shm'",
            "cudaErrorIllegalAddress at 0x7ffe40000000; set CUDA_LAUNCH_BLOCKING=1",
            "'NoneType' object has no attribute 'shape'",
            "heap-buffer-overflow of 17179869184 bytes in solver.cpp:41, ranks 0-36,38-63",
            "1/2 of I/O at 0000:18:00 in Tile<32>::at on gfx942 with torch.bfloat16",
        ] {
            assert_eq!(redacted(said), said);
        }
    }
}
