//! What to do about a finding: one word for programs, and next steps for people.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use wavetrap_model::{
    Action, Ending, Event, Finding, Kind, Note, Part, Role, Signal, Stop, Witness, note,
};

use crate::Knowledge;

#[derive(Deserialize)]
struct Table {
    words: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    action: String,
    pattern: String,
    #[cfg(test)]
    matches: Vec<String>,
}

fn entries() -> Vec<Entry> {
    toml::from_str::<Table>(include_str!("actions.toml")).expect("a valid table").words
}

fn by_words(words: &str) -> Option<Action> {
    static PATTERNS: LazyLock<Vec<(Regex, Action)>> = LazyLock::new(|| {
        let compile = |entry: Entry| {
            let mut pattern = RegexBuilder::new(&entry.pattern);
            let pattern = pattern.case_insensitive(true).unicode(false).build();
            (pattern.expect("a valid pattern"), Action::named(&entry.action).expect("an action"))
        };
        entries().into_iter().map(compile).collect()
    });
    PATTERNS
        .iter()
        .find(|(pattern, _)| pattern.is_match(words.as_bytes()))
        .map(|(_, action)| *action)
}

/// Gives each finding its action. A consequence needs what its cause needs.
pub fn assign(findings: &mut [Finding]) {
    let of_cause = findings.first().filter(|it| it.role == Role::Cause).map(action);
    for finding in findings {
        let inherited = of_cause.filter(|_| finding.role == Role::Consequence);
        finding.event.action = Some(inherited.unwrap_or_else(|| action(finding)));
    }
}

fn action(finding: &Finding) -> Action {
    use Kind::*;
    let event = &finding.event;
    let said = || {
        let words = event.words.as_deref().or(event.message.as_deref());
        let words = words.map(|words| crate::wording::brief(words, 400));
        let class = event.detail.clone().filter(|_| event.kind == Exception);
        let text = class.into_iter().chain(words).collect::<Vec<_>>().join(": ");
        (!text.is_empty()).then(|| by_words(&text)).flatten()
    };
    let by_kind = || match event.kind {
        _ if event.hardware => Some(Action::ExcludeNode),
        OutOfMemory => Some(Action::MoreMemory),
        TimeLimit => Some(Action::MoreTime),
        _ if event.ending == Some(Ending::Stopped(Stop::Preempted)) => Some(Action::Retry),
        IllegalInstruction if !event.on_device() => None,
        Segfault if event.signal == Some(Signal(7)) => None,
        IllegalAddress | MisalignedAddress | IllegalInstruction | DeviceAssert | Trap
        | Arithmetic | Segfault | FabricCollision | CollectiveMismatch | Deadlock | Sanitizer => {
            Some(Action::FixCode)
        }
        Killed if event.signal == Some(Signal(1)) => Some(Action::Retry),
        Hang | CollectiveTimeout | Notice | GpuHangReset => None,
        Killed if event.words.is_none() => None,
        // An exception through the user's own code is a bug there, unless its words say otherwise.
        Exception if finding.source.is_some() && !event.is_echo => said().or(Some(Action::FixCode)),
        // A program that stops itself with a reason is nearly always refusing its input.
        Error | MpiAbort | ExitStatus if event.inferred.contains(&"message") => {
            said().or(Some(Action::FixSetup))
        }
        _ => said(),
    };
    // An assertion looks like a bug, but its words may be about the input or the launch.
    let asserts = event.words.iter().chain(&event.message).any(|it| it.contains("ssert"));
    let is_guess = asserts && event.inferred.contains(&"message");
    let of_setup = is_guess.then(said).flatten().filter(|action| *action == Action::FixSetup);
    of_setup.or(event.action).or_else(by_kind).unwrap_or_default()
}

pub fn next_steps(
    findings: &[Finding],
    has_all_output: bool,
    vendors: &dyn Knowledge,
) -> Vec<Note> {
    let has_cause = findings.iter().any(|finding| finding.role == Role::Cause);
    let has_failure = findings.iter().any(Finding::is_failure);
    let is_leading = |finding: &&Finding| match finding.role {
        Role::Cause => true,
        Role::Consequence => false,
        Role::Note if has_failure => !has_cause && finding.is_failure(),
        Role::Note => {
            !finding.event.went_on && finding.event.details.get("earlier_attempts").is_none()
        }
    };
    let mut steps = Vec::new();
    for finding in findings.iter().filter(is_leading).take(8) {
        let event = &finding.event;
        // Where the words say what is wrong with the setup, no dump would add to them.
        let is_settled = matches!(event.action, Some(Action::FixSetup | Action::Retry))
            && event.witness != Witness::PeerLost;
        let wants_dump = event.witness != Witness::Remark && event.tally.is_none() && !is_settled;
        let own = event
            .next_steps
            .iter()
            .filter(|it| !(it.is(Event::SEE_CALLER) && finding.source.is_some()));
        let of_vendor = vendors.advice(event).into_iter().filter(|_| wants_dump);
        for step in
            general(finding, has_all_output).into_iter().chain(own.cloned()).chain(of_vendor)
        {
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
    }
    steps
}

/// The next step that holds for any vendor.
fn general(finding: &Finding, has_all_output: bool) -> Option<Note> {
    let event = &finding.event;
    Some(match event.kind {
        Kind::NodeFailure => "leave that node out of the next run, and tell the site's operators".into(),
        _ if event.hardware => {
            let nodes = match &finding.hosts[..] {
                [] => Part::own("NODE"),
                hosts => Part::list(hosts.iter().take(8).map(Part::host), ","),
            };
            note!("exclude-node", "leave that node out of the next run (sbatch --exclude={nodes}), and send its `dmesg -T` to the operators", nodes = part(nodes))
        }
        _ if event.is_echo && event.witness == Witness::Fault => {
            "add the logs of the other processes and each node's `dmesg -T`".into()
        }
        Kind::TimeLimit => "raise the limit if the job was making progress; if its output had stopped, look for a hang".into(),
        Kind::Killed if event.signal == Some(Signal::KILL) => {
            "SIGKILL is usually the kernel's out-of-memory killer: add the node's `dmesg -T` to check".into()
        }
        Kind::ExitStatus if event.witness == Witness::Exit && event.words.is_none() && !has_all_output => {
            "add that process's own stdout and stderr".into()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_earlier_entry_takes_an_entrys_examples() {
        for entry in entries() {
            assert!(!entry.matches.is_empty(), "{}", entry.pattern);
            for words in &entry.matches {
                assert_eq!(by_words(words), Action::named(&entry.action), "{words}");
            }
        }
    }
}
