//! `ROCM_DEBUG_AGENT_OPTIONS`, read as `getopt_long` reads it.

use std::path::PathBuf;

use crate::process::expand;

pub const USAGE: &str = "\
wavetrap's ROCm agent takes these in ROCM_DEBUG_AGENT_OPTIONS:
  -a, --all                      report every wave, not only those that faulted
  -s, --save-code-objects[=DIR]  at a report, save the loaded code objects in DIR [default: .]
  -c, --load-all-code-objects    read each code object when it is loaded, and with -s save it then
  -z, --lazy                     read no code object before a report
  -p, --precise-memory           stop a wave right after the access that faulted
  -e, --precise-alu-exceptions   stop a wave right after the arithmetic that faulted
  -o, --output=FILE              write to FILE, not to stderr
  -d, --disable-linux-signals    leave SIGQUIT alone
  -l, --log-level=LEVEL          none, error, warning, info or verbose [default: warning]
      --full-text                print each wave's registers, local memory and code, as AMD's does
      --snapshots=DIR            where snapshots go [default: .]
  -h, --help                     print this, and abort
In FILE and DIR: %p pid, %h host, %t time, %e program, %u user id, %g group id, %% a percent sign.
";

/// Short and long names. A capital letter stands in for an option that has no short name.
const OPTIONS: [(char, &str); 12] = [
    ('a', "all"),
    ('s', "save-code-objects"),
    ('c', "load-all-code-objects"),
    ('z', "lazy"),
    ('p', "precise-memory"),
    ('e', "precise-alu-exceptions"),
    ('o', "output"),
    ('d', "disable-linux-signals"),
    ('l', "log-level"),
    ('h', "help"),
    ('F', "full-text"),
    ('S', "snapshots"),
];
const WITH_VALUE: [char; 4] = ['s', 'o', 'l', 'S'];

/// Numbered as in amd-dbgapi.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    None = 0,
    Error = 1,
    #[default]
    Warning = 2,
    Info = 3,
    Verbose = 5,
}

#[derive(Debug, Default, PartialEq)]
pub struct Options {
    pub all: bool,
    pub code_objects: Option<PathBuf>,
    pub load_all: bool,
    pub lazy: bool,
    pub precise_memory: bool,
    pub precise_arithmetic: bool,
    pub output: Option<PathBuf>,
    pub no_signals: bool,
    pub level: Level,
    pub help: bool,
    pub full_text: bool,
    pub snapshots: Option<PathBuf>,
}

impl Options {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut options = Self::default();
        let mut words = text.split_whitespace().peekable();
        while let Some(word) = words.next() {
            for (letter, value) in split(word)? {
                let takes_next = |next: &&str| {
                    WITH_VALUE.contains(&letter) && (letter != 's' || !next.starts_with('-'))
                };
                options.set(letter, value.or_else(|| words.next_if(takes_next)))?;
            }
        }
        if options.load_all && options.lazy {
            return Err("--load-all-code-objects and --lazy exclude each other".into());
        }
        Ok(options)
    }

    fn set(&mut self, letter: char, value: Option<&str>) -> Result<(), String> {
        let name = OPTIONS.iter().find(|option| option.0 == letter).map_or("", |option| option.1);
        let given = value.filter(|value| !value.is_empty());
        let needed = || given.ok_or(format!("--{name} needs a value"));
        let folder = |pattern| match PathBuf::from(expand(pattern)) {
            folder if folder.is_dir() => Ok(Some(folder)),
            folder => Err(format!("--{name}: {} is not a folder", folder.display())),
        };
        match letter {
            's' => self.code_objects = folder(given.unwrap_or("."))?,
            'S' => self.snapshots = folder(needed()?)?,
            'o' => self.output = Some(expand(needed()?).into()),
            'l' => {
                self.level = match needed()? {
                    "none" => Level::None,
                    "error" => Level::Error,
                    "warning" => Level::Warning,
                    "info" => Level::Info,
                    "verbose" => Level::Verbose,
                    other => return Err(format!("there is no log level `{other}`")),
                }
            }
            _ if value.is_some() => return Err(format!("--{name} takes no value")),
            'a' => self.all = true,
            'c' => self.load_all = true,
            'z' => self.lazy = true,
            'p' => self.precise_memory = true,
            'e' => self.precise_arithmetic = true,
            'd' => self.no_signals = true,
            'F' => self.full_text = true,
            _ => self.help = true,
        }
        Ok(())
    }
}

/// The options in one word, each with the value that is attached to it.
fn split(word: &str) -> Result<Vec<(char, Option<&str>)>, String> {
    let unknown = || format!("there is no option `{word}`");
    if let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) {
        let (start, value) = long.split_once('=').map_or((long, None), |it| (it.0, Some(it.1)));
        let fitting: Vec<_> = OPTIONS.iter().filter(|it| it.1.starts_with(start)).collect();
        // An abbreviation that AMD's agent takes must not become ambiguous through ours.
        return match fitting[..] {
            [(letter, _)] | [(letter, _), ('F' | 'S', _)] => Ok(vec![(*letter, value)]),
            _ => Err(unknown()),
        };
    }
    let mut options = Vec::new();
    let letters = word.strip_prefix('-').filter(|it| *it != "-").unwrap_or_default();
    for (at, letter) in letters.char_indices() {
        if !letter.is_ascii_lowercase() || OPTIONS.iter().all(|option| option.0 != letter) {
            return Err(unknown());
        }
        let value =
            Some(&letters[at + 1..]).filter(|it| WITH_VALUE.contains(&letter) && !it.is_empty());
        options.push((letter, value));
        if value.is_some() {
            break;
        }
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_getopt_is_read() {
        let expected = Options {
            all: true,
            precise_memory: true,
            code_objects: Some("/".into()),
            output: Some(format!("{}%.%x", std::process::id()).into()),
            level: Level::Info,
            ..Options::default()
        };
        for text in [
            "--all --precise-memory --save-code-objects=/ --output=%p%%.%x --log-level=info",
            " -a\t-p -s / -o %p%%.%x -l info ",
            "-aps/ -o%p%%.%x -linfo",
            "--al --precise-m --s / --out %p%%.%x --log info",
        ] {
            assert_eq!(Options::parse(text).as_ref(), Ok(&expected), "{text}");
        }
        let bare = Options::parse("-s -dez --full-text").unwrap();
        assert_eq!(bare.code_objects, Some(".".into()));
        assert!(bare.no_signals && bare.precise_arithmetic && bare.lazy && bare.full_text);
        for wrong in
            ["-x", "-é", "-F", "--precise", "-o", "-l loud", "-cz", "--all=1", "-s /no/such"]
        {
            assert!(Options::parse(wrong).is_err(), "{wrong}");
        }
    }
}
