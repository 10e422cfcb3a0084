//! Sets of processes. One without a rank is numbered above all ranks, so a `RankSet` can hold it.

use rustc_hash::FxHashMap;
use wavetrap_model::{
    Event, Evidence, Finding, Note, Part, ProcessId, RankSet, Role, Sample, note, thousands,
};

use crate::Knowledge;
use crate::class::Class;
use crate::incident::Incident;
use crate::roster::Roster;
use crate::why::Reason;

pub const IS: [&str; 2] = ["is", "are"];
pub const WAS: [&str; 2] = ["was", "were"];
pub const WAITS: [&str; 2] = ["waits", "wait"];
const FIRST_UNRANKED: u32 = RankSet::MAX_RANK + 1;

pub struct Members<'a> {
    roster: &'a Roster,
    pub vendors: &'a dyn Knowledge,
    unranked: Vec<ProcessId>,
    numbers: FxHashMap<(ProcessId, Option<Evidence>), u32>,
}

impl<'a> Members<'a> {
    pub fn new(roster: &'a Roster, vendors: &'a dyn Knowledge) -> Self {
        Self { roster, vendors, unranked: Vec::new(), numbers: FxHashMap::default() }
    }

    pub fn of(&mut self, sample: &Sample) -> RankSet {
        if !sample.ranks.is_empty() {
            return sample.ranks.clone();
        }
        // In containers every process may have the same pid, and only its file tells it apart.
        let origin = sample.evidence.clone().map(|evidence| Evidence {
            line: evidence.line.filter(|_| !sample.process.is_known()),
            ..evidence
        });
        let next = FIRST_UNRANKED + self.unranked.len() as u32;
        let number = *self.numbers.entry((sample.process.clone(), origin)).or_insert(next);
        if number == next {
            self.unranked.push(sample.process.clone());
        }
        RankSet::from(number..=number)
    }

    pub fn ranks(set: &RankSet) -> RankSet {
        set & &RankSet::from(0..=RankSet::MAX_RANK)
    }

    pub fn process(&self, number: u32) -> ProcessId {
        match number.checked_sub(FIRST_UNRANKED) {
            Some(index) => self.unranked[index as usize].clone(),
            None => {
                let mut process = ProcessId::of_rank(number);
                self.roster.resolve(&mut process, None);
                process
            }
        }
    }

    /// `ranks 0-3`, `process 4242`, `7 processes`.
    pub fn who(&self, set: &RankSet) -> String {
        match set.last() {
            Some(..FIRST_UNRANKED) => set.describe("rank"),
            Some(only) if set.len() == 1 => match self.process(only).pid {
                Some(pid) => format!("process {pid}"),
                None => "a process".to_owned(),
            },
            _ => format!("{} processes", thousands(set.len())),
        }
    }

    /// Fills in `summary`: `{who}` names `set`, and `{verb}` is `one` or `several` to match.
    pub fn say(&self, set: &RankSet, [one, several]: [&str; 2], summary: Note) -> Note {
        let verb = if set.len() == 1 { one } else { several };
        summary.with("who", Part::own(self.who(set))).with("verb", Part::own(verb))
    }

    /// The subject with its verb: `rank 1 waits`, `ranks 0-3 wait`.
    pub fn does(&self, set: &RankSet, verb: [&str; 2]) -> Note {
        self.say(set, verb, note!("does", "{who} {verb}"))
    }

    /// A finding that points at `set`.
    pub fn finding(&self, role: Role, set: &RankSet, event: Event, summary: Note) -> Finding {
        let incident = |process| Incident::new(Event { process, ..event.clone() }, (0, 0));
        let listed = set.iter().take(Finding::MOST_OCCURRENCES).map(|number| self.process(number));
        let mut listed: Vec<Incident> = listed.map(incident).collect();
        if listed.is_empty() {
            listed.push(incident(ProcessId::default()));
        }
        let mut finding = Class::of(listed).into_finding(role, self.vendors);
        finding.why = vec![
            Reason::new(
                "standstill",
                "stacks or records of collectives show who waits, and who does not",
            )
            .citing([]),
        ];
        finding.event.notes = event.notes;
        finding.event.waits = event.waits;
        finding.event.inferred = event.inferred;
        if set.len() > Finding::MOST_OCCURRENCES as u64 {
            // Only the first few are known, and would be mistaken for the whole list.
            (finding.pids, finding.hosts) = (Vec::new(), Vec::new());
        }
        Finding { summary, ranks: Self::ranks(set), occurrence_count: set.len(), ..finding }
    }

    /// A finding about ranks that only wait.
    pub fn waiting(&self, role: Role, set: &RankSet, event: Event, summary: Note) -> Finding {
        let mut finding = self.finding(role, set, event, summary);
        finding.waiting_ranks = std::mem::take(&mut finding.ranks);
        finding
    }
}
