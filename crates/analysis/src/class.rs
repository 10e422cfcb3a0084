//! The same failure in many processes is one class.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetrap_model::{
    Event, Finding, Frame, Kind, Note, Occurrence, ProcessId, RankSet, Role, Witness,
};

use crate::incident::{Incident, add_evidence};
use crate::why::Reason;
use crate::{Knowledge, same, signature, wording};

/// Classes are compared pairwise, so only this many, the best witnessed, may absorb others.
const MOST_OWNERS: usize = 64;
const CUT_SHORT: Reason =
    Reason::new("cut-short", "a report that lost its stack has the same signal and address");

#[derive(Debug)]
pub struct Class {
    /// Never empty. The first represents the class.
    pub members: Vec<Incident>,
    /// Processes that other evidence ties to the class, but to no one member.
    named: Vec<ProcessId>,
}

pub fn classify(incidents: Vec<Incident>, vendors: &dyn Knowledge) -> Vec<Class> {
    let mut classes: Vec<Class> = Vec::new();
    let mut by_key = FxHashMap::default();
    for incident in incidents {
        let index = *by_key.entry(key(&incident.event, vendors)).or_insert(classes.len());
        match classes.get_mut(index) {
            Some(class) => class.members.push(incident),
            None => classes.push(Class::of(vec![incident])),
        }
    }
    let mut kept: Vec<Class> = Vec::new();
    for mut class in classes {
        class.members.sort_by_key(|member| (member.directness(), member.position));
        if let Some((owner, reason)) = owner_for(&class, &kept) {
            kept[owner].adopt(&mut class.members, reason);
        }
        if let Some(whole) = cut_short_of(&class, &kept) {
            kept[whole].first_mut().record(CUT_SHORT.citing([class.first()]));
            kept[whole].members.append(&mut class.members);
        }
        if !class.members.is_empty() {
            class.fold_copies();
            class.fold_unnamed();
            kept.push(class);
        }
    }
    kept
}

/// What the members of a class share. It is finer than a signature, and free to change.
fn key(event: &Event, vendors: &dyn Knowledge) -> impl std::hash::Hash + Eq + use<> {
    // One line of a program can fail in one rank, and merely lose that rank in the others.
    let is_echo = event.is_echo && event.witness == Witness::Fault;
    // Exits at one place differ by their status.
    let status =
        event.ending.filter(|_| event.witness == Witness::Exit && !event.frames.is_empty());
    let place = vendors
        .users_line(event)
        .and_then(Frame::short_place)
        .filter(|_| event.kind == Kind::Exception);
    (event.witness, is_echo, status, place, signature::recipe(event, vendors))
}

/// The class in `kept` that is the same failure as `class`. A device's fault must match exactly
/// one; mere context goes to the nearest, and anything else to the likeliest.
fn owner_for(class: &Class, kept: &[Class]) -> Option<(usize, Reason)> {
    let witness = class.first();
    let mut owners = kept.iter().take(MOST_OWNERS).enumerate().filter_map(|(index, owner)| {
        let reason = same::reason(owner.first(), witness, false)?;
        let mut members = class.members.iter().take(MOST_OWNERS);
        members.any(|member| owner.could_hold(&member.event.process)).then_some((index, reason))
    });
    if witness.event.witness == Witness::Context {
        let (file, line) = witness.position;
        let distance =
            |(own_file, own_line): (usize, u64)| (own_file != file, own_line.abs_diff(line));
        return owners.min_by_key(|(index, _)| distance(kept[*index].first().position));
    }
    let first = owners.next()?;
    let is_a_report = witness.event.witness == Witness::Fault && witness.event.on_device();
    (!is_a_report || owners.next().is_none()).then_some(first)
}

/// A launcher ends a job while handlers are still printing. A report that was cut before its stack
/// belongs with the one whole report of the same signal and address.
fn cut_short_of(class: &Class, kept: &[Class]) -> Option<usize> {
    let cut = &class.members.first()?.event;
    cut.address
        .filter(|_| cut.frames.is_empty() && cut.witness == Witness::Fault && !cut.on_device())?;
    let mut wholes = kept.iter().take(MOST_OWNERS).enumerate().filter(|(_, whole)| {
        (whole.event().kind, whole.event().signal, whole.event().address)
            == (cut.kind, cut.signal, cut.address)
    });
    wholes.next().filter(|_| wholes.next().is_none()).map(|(index, _)| index)
}

impl Class {
    pub fn of(members: Vec<Incident>) -> Self {
        Self { members, named: Vec::new() }
    }

    pub fn first(&self) -> &Incident {
        &self.members[0]
    }

    pub fn first_mut(&mut self) -> &mut Incident {
        &mut self.members[0]
    }

    pub fn event(&self) -> &Event {
        &self.first().event
    }

    pub fn processes(&self) -> impl Iterator<Item = &ProcessId> {
        self.members.iter().map(|member| &member.event.process).chain(&self.named)
    }

    pub fn ranks(&self) -> RankSet {
        self.processes().filter_map(|process| process.rank).collect()
    }

    pub fn is_echo(&self) -> bool {
        self.members.iter().all(|member| member.event.is_echo)
    }

    fn could_hold(&self, process: &ProcessId) -> bool {
        let known = self.members.iter().take(MOST_OWNERS).map(|member| &member.event.process);
        known.into_iter().any(|known| !known.contradicts(process))
    }

    /// Of many that a launcher saw end, keeps those that printed `reason`, if it names any.
    pub fn narrow_to(&mut self, reason: &Self) {
        let has_printed = |member: &Incident| reason.could_hold(&member.event.process);
        if self.members.iter().any(has_printed) {
            self.members.retain(has_printed);
        }
        if let ([only], true) = (&mut self.members[..], reason.members.len() == 1) {
            only.event.process.complete(&reason.event().process);
        } else {
            self.named.extend(reason.processes().filter(|it| it.is_known()).cloned());
        }
    }

    /// How many processes failed. A text may be printed twice, as by a handler and again at the top.
    fn count(&self) -> u64 {
        let mut named = FxHashSet::default();
        let (mut nameless, mut has_caught) = (0, false);
        for member in &self.members {
            let event = &member.event;
            match crate::roster::keys(&event.process).next() {
                Some(key) => drop(named.insert((
                    key,
                    event.process.short_host(),
                    event.on_device().then_some(&event.device),
                ))),
                None if event.on_device() => nameless += 1,
                None if member.was_caught() => has_caught = true,
                None if event.kind == Kind::Error => nameless += 1,
                // A handler runs once in each process, and only one exception reaches its top.
                None => nameless += event.repeats,
            }
        }
        (named.len() as u64 + nameless).max(u64::from(has_caught))
    }

    /// Takes from `witnesses` those that can be of this class's processes.
    fn adopt(&mut self, witnesses: &mut Vec<Incident>, reason: Reason) {
        let mut taken: Vec<Incident> =
            witnesses.extract_if(.., |witness| self.could_hold(&witness.event.process)).collect();
        if taken.first().is_some_and(|first| first.event.witness == Witness::Exit) {
            witnesses.extend(self.surplus_exits(&mut taken));
        }
        if let Some(first) = taken.first() {
            self.first_mut().record(reason.citing([first]));
        }
        let is_named = |incident: &Incident| incident.event.process.is_known();
        let is_pair = self.members.len() == 1
            && self.named.is_empty()
            && taken.iter().filter(|witness| is_named(witness)).count() <= 1;
        let lacked_rank = self.event().process.rank.is_none();
        for witness in taken {
            let process = witness.event.process.clone();
            if is_pair {
                self.first_mut().absorb(&witness);
            } else if is_named(&witness) {
                self.first_mut().cite(&witness);
                self.named.push(process.clone());
            } else {
                self.first_mut().absorb(&Incident {
                    event: Event { process: ProcessId::default(), ..witness.event },
                    ..witness
                });
            }
            if lacked_rank && process.rank.is_some() {
                self.first_mut().event.infer("ranks");
            }
        }
    }

    /// Removes and returns the exits that outnumber this class's reports. Each report accounts for
    /// one exit, earliest first; exits from one line stay together.
    fn surplus_exits(&self, exits: &mut Vec<Incident>) -> Vec<Incident> {
        let reports: u64 = self.members.iter().map(|member| member.event.repeats).sum();
        exits.sort_by_key(|exit| (exit.event.process.rank.is_none(), exit.position));
        let Some(next) = exits.get(reports as usize).map(|exit| exit.position) else {
            return Vec::new();
        };
        let keep = exits.iter().position(|exit| exit.position == next).unwrap_or(0);
        exits.split_off(keep)
    }

    /// Output is often saved twice, as by `tee`. The files of different processes differ only in
    /// their numbers, so an equal nameless report in a file of quite another name is a copy.
    fn fold_copies(&mut self) {
        let family = |member: &Incident| {
            let is_nameless =
                member.event.process == ProcessId::default() && member.dumped.is_none();
            let path = &member.event.evidence.first().filter(|_| is_nameless)?.path;
            Some(path.replace(|it: char| it.is_ascii_digit(), ""))
        };
        let told = |member: &Incident| (member.event.device.clone(), member.event.address);
        let mut first_told = FxHashMap::default();
        let is_copy = |member: &mut Incident| {
            family(member)
                .is_some_and(|own| *first_told.entry(told(member)).or_insert(own.clone()) != own)
        };
        let copies: Vec<_> = self.members.extract_if(.., is_copy).collect();
        copies.iter().for_each(|copy| self.first_mut().cite(copy));
    }

    /// A report that names neither process nor device is a copy of one that does.
    fn fold_unnamed(&mut self) {
        let is_placed = |member: &Incident| {
            member.event.process.is_known()
                || !member.event.device.is_empty()
                || member.dumped.is_some()
        };
        // The exit of the whole job, from `run` or a launcher, only repeats that of a process.
        let is_fault = self.event().witness <= Witness::Noticed;
        let is_end_of_job = |event: &Event| {
            let is_launchers =
                event.entry.is_some() && event.process.host.is_none() && event.repeats == 1;
            event.witness == Witness::Exit
                && (is_launchers || event.evidence.iter().all(|it| it.line.is_none()))
        };
        if self.members.iter().any(is_placed) {
            let adds_nothing =
                |it: &mut Incident| !is_placed(it) && (is_fault || is_end_of_job(&it.event));
            let unnamed: Vec<_> = self.members.extract_if(.., adds_nothing).collect();
            for report in &unnamed {
                self.first_mut().cite(report);
                // A failed assertion's line names no process, and only it has the condition.
                let first = &mut self.first_mut().event;
                if first.message.is_none() && report.event.details.get("assertion").is_some() {
                    first.message.clone_from(&report.event.message);
                    first.details.complete(&report.event.details);
                }
            }
        } else if self.event().witness == Witness::Noticed {
            // Every later call of one process returns its device's error again.
            let file = self.first().position.0;
            let again: Vec<_> = self.members.extract_if(1.., |it| it.position.0 == file).collect();
            again.iter().for_each(|report| self.first_mut().cite(report));
        }
    }

    pub fn into_finding(self, role: Role, vendors: &dyn Knowledge) -> Finding {
        let mut event = self.event().clone();
        let others = self.members[1..].iter().map(|member| &member.event);
        add_evidence(&mut event, others.filter_map(|other| other.evidence.first()).take(4));
        event.hardware |= self.members.iter().any(|member| member.event.hardware);

        let occurrence = |member: &Incident| Occurrence {
            process: member.event.process.clone(),
            device: member.event.device.clone(),
            address: member.event.address,
        };
        let mut pids: Vec<u32> = self.processes().filter_map(|process| process.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        let hosts = self.processes().filter_map(|process| process.short_host());
        let mut hosts: Vec<String> = hosts.map(str::to_owned).collect();
        hosts.sort();
        hosts.dedup();
        let ranks = self.ranks();
        let mut finding = Finding {
            role,
            summary: Note::default(),
            source: vendors.users_line(&event).cloned(),
            why: self.first().why.clone(),
            signature: signature::of(&event, vendors),
            occurrence_count: self.count().max(ranks.len()),
            occurrences: self
                .members
                .iter()
                .take(Finding::MOST_OCCURRENCES)
                .map(occurrence)
                .collect(),
            waiting_ranks: RankSet::new(),
            ranks,
            pids,
            hosts,
            event,
        };
        // Some members have no rank, so the ranks that are known may not be all that failed.
        if (1..finding.occurrence_count).contains(&finding.ranks.len())
            && finding.event.witness == Witness::Fault
            && finding.pids.len() != 1
        {
            finding.event.infer("ranks");
        }
        if finding.event.inferred.contains(&"frames") && finding.source.is_some() {
            finding.event.infer("source");
        }
        wording::describe(&mut finding, vendors);
        finding
    }
}
