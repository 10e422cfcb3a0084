//! Sets of ranks, in gdb4hpc's notation: `$a`, `$a{0..3,7}`, `$a{0},$b`, `$a{*:2}`.

use wavetrap_gdb::Process;
use wavetrap_model::RankSet;

use super::Live;
use super::threads::Threads;
use crate::{Console, Result, spelling};

#[derive(Clone, Debug, Default)]
pub struct Set(pub Vec<Part>);

#[derive(Clone, Debug)]
pub struct Part {
    pub job: usize,
    /// `None` is all, those that start later too.
    pub ranks: Option<RankSet>,
    /// `None` is the selected one.
    pub threads: Option<Threads>,
}

impl Part {
    pub fn whole(job: usize) -> Self {
        Self { job, ranks: None, threads: None }
    }

    pub(super) fn contains(&self, process: &Process) -> bool {
        process.job == self.job
            && self.ranks.as_ref().is_none_or(|ranks| ranks.contains(process.rank))
    }
}

/// `$name` at the start of `text`, and the rest.
pub fn name(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    let end = text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len());
    (end > 0).then(|| text.split_at(end))
}

/// `{...}` at the start of `text`, and the rest.
pub fn braced(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('{')?.split_once('}')
}

impl Live {
    pub fn all(&self) -> Set {
        Set(self
            .jobs
            .jobs
            .iter()
            .enumerate()
            .filter(|(_, job)| !job.name.is_empty())
            .map(|(job, _)| Part::whole(job))
            .collect())
    }

    pub(super) fn focused(&self) -> Set {
        self.focus.as_ref().map_or_else(|| self.all(), |(_, set)| set.clone())
    }

    pub(super) fn job_named(&self, name: &str) -> Option<usize> {
        self.jobs.jobs.iter().position(|job| job.name == name)
    }

    /// In order of job and rank, whatever their state.
    pub fn members(&self, set: &Set) -> Vec<usize> {
        let is_member = |it: &usize| {
            let process = &self.jobs.processes[*it];
            !self.jobs.jobs[process.job].name.is_empty()
                && set.0.iter().any(|part| part.contains(process))
        };
        let mut members: Vec<usize> = (0..self.jobs.processes.len()).filter(is_member).collect();
        members.sort_by_key(|it| (self.jobs.processes[*it].job, self.jobs.processes[*it].rank));
        members
    }

    fn set_named(&self, name: &str) -> Option<Set> {
        let job = || self.job_named(name).map(|job| Set(vec![Part::whole(job)]));
        (name == "all").then(|| self.all()).or_else(job).or_else(|| self.sets.get(name).cloned())
    }

    pub(crate) fn set_names(&self) -> Vec<String> {
        let jobs = self.jobs.jobs.iter().map(|job| &job.name).filter(|name| !name.is_empty());
        jobs.chain(self.sets.keys())
            .map(|name| format!("${name}"))
            .chain(["$all".to_owned()])
            .collect()
    }

    /// The set that `text` starts with, and the rest. `None` for `$pc` and gdb's other names.
    pub(super) fn leading_set<'a>(&self, text: &'a str) -> Result<Option<(Set, &'a str)>> {
        let Some((name, mut rest)) = name(text) else { return Ok(None) };
        let Some(mut set) = self.set_named(name) else {
            return if rest.starts_with('{') || rest.starts_with("::") {
                Err(self.unknown_set(name))
            } else {
                Ok(None)
            };
        };
        let (inside, after) = braced(rest).unwrap_or(("*", rest));
        let (ranks, threads) =
            inside.split_once(':').map_or((inside, None), |(ranks, it)| (ranks, Some(it)));
        if let Some(threads) = threads.map(Threads::parse).transpose()? {
            set.0.iter_mut().for_each(|part| part.threads = Some(threads.clone()));
        }
        rest = after;
        if ranks != "*" {
            let wanted = RankSet::parse(&ranks.replace("..", "-"))
                .ok_or(format!("`{{{ranks}}}` is not a list of ranks, such as {{0..3,7}}"))?;
            let known: RankSet =
                self.members(&set).iter().map(|it| self.jobs.processes[*it].rank).collect();
            if let Some(absent) = (&wanted - &known).first().filter(|_| !known.is_empty()) {
                return Err(format!(
                    "${name} has no rank {absent}; it has {}",
                    known.to_string().replace('-', "..")
                )
                .into());
            }
            set.0.iter_mut().for_each(|Part { ranks, .. }| {
                *ranks = Some(ranks.as_ref().map_or(wanted.clone(), |own| own & &wanted))
            });
        }
        if let Some((more, after)) = rest
            .strip_prefix(',')
            .map(|more| self.leading_set(more.trim_start()))
            .transpose()?
            .flatten()
        {
            set.0.extend(more.0);
            rest = after;
        }
        Ok(Some((set, rest)))
    }

    fn unknown_set(&self, name: &str) -> crate::Error {
        spelling::unknown("set", &format!("${name}"), self.set_names(), "`viewset` lists them")
    }

    /// A text that is nothing but a set.
    pub(super) fn whole_set(&self, text: &str) -> Result<Set> {
        match self.leading_set(text)? {
            Some((set, "")) => Ok(set),
            Some((_, rest)) => Err(format!("`{}` is not expected after a set", rest.trim()).into()),
            None => Err(self.unknown_set(text.trim_start_matches('$'))),
        }
    }

    /// The set that a command's arguments start with, or else the focus, and the rest of them.
    pub(crate) fn addressed<'a>(&self, arguments: &'a str) -> Result<(Set, &'a str)> {
        let leading = self.leading_set(arguments)?;
        Ok(leading.map_or_else(
            || (self.focused(), arguments),
            |(set, rest)| (set, rest.trim_start_matches("::").trim_start()),
        ))
    }

    /// Each job's name with its ranks among `processes`.
    pub(super) fn by_job(&self, processes: &[usize]) -> Vec<(&str, RankSet)> {
        let ranks = |job| {
            processes
                .iter()
                .map(|it| &self.jobs.processes[*it])
                .filter(|it| it.job == job)
                .map(|it| it.rank)
                .collect()
        };
        let jobs =
            self.jobs.jobs.iter().enumerate().map(|(index, job)| (job.name.as_str(), ranks(index)));
        jobs.filter(|(_, ranks): &(_, RankSet)| !ranks.is_empty()).collect()
    }

    /// `a{0..3,7}`
    pub fn label(&self, processes: &[usize]) -> String {
        self.label_with(processes, None)
    }

    /// With its threads.
    pub(super) fn label_of(&self, set: &Set) -> String {
        let part = |part: &Part| {
            self.label_with(&self.members(&Set(vec![part.clone()])), part.threads.as_ref())
        };
        match set.names_threads() {
            true => set.0.iter().map(part).collect::<Vec<_>>().join(","),
            false => self.label(&self.members(set)),
        }
    }

    pub(super) fn label_with(&self, processes: &[usize], threads: Option<&Threads>) -> String {
        let threads = threads.map(|threads| format!(":{threads}")).unwrap_or_default();
        let parts = self.by_job(processes).into_iter().map(|(name, ranks)| {
            format!("{name}{{{}{threads}}}", ranks.to_string().replace('-', ".."))
        });
        parts.collect::<Vec<_>>().join(",")
    }

    /// For a new job, set, decomposition or script: the name, and the rest of the arguments.
    pub(super) fn new_name<'a>(
        &self,
        arguments: &'a str,
        example: &str,
    ) -> Result<(&'a str, &'a str)> {
        let (name, rest) =
            name(arguments).ok_or(format!("a name with a $ comes first, as in `{example}`"))?;
        let is_alive =
            |job| self.jobs.of_job(job).iter().any(|it| !self.jobs.processes[*it].is_gone());
        if name == "all" || self.job_named(name).is_some_and(is_alive) {
            return Err(format!(
                "${name} is in use; choose another name, or `kill` or `release` it"
            )
            .into());
        }
        Ok((name, rest))
    }
}

pub fn define(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (name, rest) = live.new_name(arguments, "defset $edge $a{0,15}")?;
    let set = live.whole_set(rest.trim())?;
    console.line(&format!("${name}: {}", live.label_of(&set)))?;
    live.sets.insert(name.to_owned(), set);
    Ok(())
}

pub fn view(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let names = if arguments.is_empty() { live.set_names() } else { vec![arguments.to_owned()] };
    names.iter().try_for_each(|name| {
        console.line(&format!("{name}: {}", live.label_of(&live.whole_set(name)?)))
    })
}
