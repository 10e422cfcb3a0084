//! What the job is started with: all that the vendors ask for, under the user's own settings.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::process::Command;

use wavetrap_vendor::{Arming, Merge, Setting};

pub struct Variable {
    pub name: &'static str,
    pub value: OsString,
    reasons: Vec<&'static str>,
}

pub struct Plan {
    pub variables: Vec<Variable>,
    pub command: Vec<OsString>,
    /// The variables that the job does not get, each with the reason.
    removed: Vec<(&'static str, &'static str)>,
    /// The user's variables that a setting of ours gave way to.
    kept: Vec<&'static str>,
}

impl Plan {
    pub fn new(arming: &Arming, command: &[OsString]) -> Self {
        let command = [&arming.prefix, command].concat();
        let (variables, removed, kept) = Default::default();
        let mut plan = Self { variables, command, removed, kept };
        arming.settings.iter().for_each(|setting| plan.add(setting));
        let names: Vec<&str> = plan.variables.iter().map(|variable| variable.name).collect();
        super::open_mpi::forward(&names, &mut plan.command);
        plan
    }

    fn add(&mut self, Setting { name, value, reason, merge, synonyms }: &Setting) {
        if *merge == Merge::Remove {
            return self.removed.push((name, reason));
        }
        let users = synonyms.iter().chain([name]).find(|it| std::env::var_os(it).is_some());
        if let (Merge::Yield, Some(users)) = (merge, users) {
            return self.kept.push(users);
        }
        let known = self.variables.iter().position(|variable| variable.name == *name);
        let variable = match known {
            Some(index) => &mut self.variables[index],
            None => {
                let value = std::env::var_os(name).unwrap_or_default();
                self.variables.push_mut(Variable { name, value, reasons: Vec::new() })
            }
        };
        let joined = |first: &OsStr, separator: &char, second: &OsStr| {
            [first, second].join(OsStr::new(&separator.to_string()))
        };
        variable.value = match merge {
            _ if variable.value.is_empty() => value.clone(),
            Merge::Yield | Merge::Remove => return,
            Merge::Replace => value.clone(),
            Merge::Before(separator) => joined(value, separator, &variable.value),
            Merge::After(separator) => joined(&variable.value, separator, value),
        };
        variable.reasons.push(reason);
    }

    pub fn set_environment(&self, command: &mut Command) {
        command.envs(self.variables.iter().map(|it| (it.name, &it.value)));
        for (name, _) in &self.removed {
            command.env_remove(name);
        }
    }

    /// As a shell script.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        for Variable { name, value, reasons } in &self.variables {
            writeln!(text, "# {}\nexport {name}={}", reasons.join("; "), quoted(value)).ok();
        }
        for (name, reason) in &self.removed {
            writeln!(text, "# {reason}\nunset {name}").ok();
        }
        if !self.kept.is_empty() {
            writeln!(text, "# left as you set them: {}", self.kept.join(", ")).ok();
        }
        let words: Vec<String> = self.command.iter().map(|word| quoted(word)).collect();
        text + &words.join(" ") + "\n"
    }
}

pub fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let word = wavetrap_report::printable(&word);
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "%+,-./:=@_".contains(it);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_string(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
