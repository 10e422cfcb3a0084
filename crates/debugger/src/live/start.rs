//! `launch`, `attach`, `release` and `kill`.

use wavetrap_collect::{Job, Options};
use wavetrap_gdb::{Gdb, Jobs, Launch, Launcher};

use super::control::Until;
use super::{Live, Part, Set, sets};
use crate::{Console, Result, options, spelling};

/// How long ranks are watched after a signal, which may well leave them running.
const HANDLING: std::time::Duration = std::time::Duration::from_secs(2);
/// Those with a `=` take a value.
const COMMON: [&str; 5] = ["--gdb=", "--gpu", "--system-symbols", "--via=", "--collector="];
const OF_LAUNCH: [&str; 7] = [
    "--args=",
    "--launcher-args=",
    "--launcher=",
    "--non-mpi",
    "--env=",
    "--offload=",
    "--offload-gdb=",
];
const OF_ATTACH: [&str; 3] = ["--pid", "--core", "--program="];

/// A command's words, split as a shell would.
struct Words {
    options: Vec<(&'static str, String)>,
    rest: Vec<String>,
}

impl Words {
    fn parse(text: &str, own: &[&'static str]) -> Result<Self> {
        let mut words = shlex::split(text).ok_or("a quote is not closed")?.into_iter();
        let (known, mut parsed) =
            ([&COMMON, own].concat(), Self { options: Vec::new(), rest: Vec::new() });
        while let Some(word) = words.next() {
            let (name, attached) = word
                .split_once('=')
                .map_or((&*word, None), |(name, value)| (name, Some(value.to_owned())));
            match known.iter().find(|it| it.trim_end_matches('=') == name) {
                Some(option) if option.ends_with('=') => {
                    let value =
                        attached.or_else(|| words.next()).ok_or(format!("{name} needs a value"))?;
                    parsed.options.push((option.trim_end_matches('='), value));
                }
                Some(option) => parsed.options.push((option, String::new())),
                None if word == "--" => parsed.rest.extend(words.by_ref()),
                None if word.starts_with('-') => {
                    let names = known.iter().map(|it| it.trim_end_matches('='));
                    return Err(spelling::unknown(
                        "option",
                        name,
                        names,
                        "the program's own go in --args=\"...\"",
                    ));
                }
                None => parsed.rest.push(word),
            }
        }
        Ok(parsed)
    }

    fn all(&self, name: &str) -> Vec<String> {
        self.options
            .iter()
            .filter(|(known, _)| *known == name)
            .map(|(_, value)| value.clone())
            .collect()
    }

    fn last(&self, name: &str) -> Option<String> {
        self.all(name).pop()
    }

    fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }
}

impl Live {
    fn gdb(
        &self,
        words: &Words,
        named: Option<String>,
        for_device: bool,
        offloads: bool,
    ) -> Result<Gdb> {
        let engines = self.vendors.iter().filter_map(|vendor| vendor.engine());
        let engines: Vec<_> = engines.filter(|engine| !offloads || engine.offloads()).collect();
        let mut gdb = Gdb::choose(named.as_deref(), for_device, &engines)?;
        gdb.engine = gdb.engine.or(engines.first().copied().filter(|_| offloads));
        gdb.reads_system_symbols = words.has("--system-symbols");
        gdb.collector = words.last("--collector").unwrap_or(gdb.collector);
        Ok(gdb)
    }

    /// Sets `$rank` in each gdb, for expressions and conditions.
    fn tell_ranks(&mut self, name: &str, console: &Console<'_>) {
        let members = self.job_named(name).map(|job| self.jobs.of_job(job)).unwrap_or_default();
        let command = |process: usize| {
            let own = &self.jobs.processes[process];
            own.is_stopped()
                .then(|| (process, format!("-data-evaluate-expression $rank={}", own.rank)))
        };
        let commands: Vec<_> = members.into_iter().filter_map(command).collect();
        self.jobs.ask_each(&commands, console.interrupted());
    }

    /// A job that has ended gives up its name.
    fn make_room(&mut self, name: &str) {
        self.sets.remove(name);
        if let Some(old) = self.job_named(name) {
            self.jobs.jobs[old].name.clear();
        }
        self.focus = None;
    }
}

pub fn launch(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    const MOST_RANKS: u64 = 1 << 20;
    let (name, rest) = live.new_name(arguments, "launch $a{4} ./app")?;
    let (count, rest) = sets::braced(rest).unwrap_or(("1", rest));
    let count = Some(options::number(count)?)
        .filter(|count| (1..=MOST_RANKS).contains(count))
        .ok_or("that is no number of ranks")?;
    let words = Words::parse(rest, &OF_LAUNCH)?;
    let (program, own) =
        words.rest.split_first().ok_or("name the program, as in `launch $a{4} ./app`")?;
    let named = words.last("--launcher").or(words.has("--non-mpi").then(|| "none".to_owned()));
    let offload = words.last("--offload").map(|name| {
        let (name, _) = live.new_name(&name, "--offload=$v")?;
        Ok::<_, crate::Error>((
            name.to_owned(),
            live.gdb(&words, words.last("--offload-gdb"), true, true)?,
        ))
    });
    let launch = Launch {
        count: count as u32,
        program: program.clone(),
        arguments: words
            .all("--args")
            .into_iter()
            .chain(own.iter().map(|it| wavetrap_model::shell_word(it)))
            .collect::<Vec<_>>()
            .join(" "),
        launcher: named.map_or(Ok(Launcher::detect()), |name| Launcher::named(&name))?,
        launcher_arguments: words.all("--launcher-args").join(" "),
        variables: words.all("--env"),
        via: words.all("--via"),
        offload: offload.transpose()?,
    };
    let gdb = live.gdb(&words, words.last("--gdb"), words.has("--gpu"), false)?;
    launch
        .offload
        .iter()
        .map(|(name, _)| name.as_str())
        .chain([name])
        .for_each(|name| live.make_room(name));
    let job = live.jobs.launch(name, gdb, &launch, console.interrupted())?;
    live.settle(&Set(vec![Part::whole(job)]), Until::All, console)?;
    live.tell_ranks(name, console);
    Ok(())
}

pub fn attach(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (name, rest) = live.new_name(arguments, "attach $a JOB")?;
    let words = Words::parse(rest, &OF_ATTACH)?;
    if words.rest.is_empty() {
        return Err("name a job's id, or the pid of its launcher or of each rank".into());
    }
    let gdb = live.gdb(&words, words.last("--gdb"), words.has("--gpu"), false)?;
    live.make_room(name);
    if words.has("--core") {
        live.jobs.open(
            name,
            gdb,
            words.last("--program").as_deref(),
            &words.rest,
            console.interrupted(),
        )?;
    } else {
        let target =
            target(&words, &Options { timeout: live.jobs.patience, ..Options::default() })?;
        let (_, problems) = live.jobs.attach(name, gdb, &target, console.interrupted())?;
        problems.iter().try_for_each(|problem| console.warn(problem))?;
    }
    live.tell_ranks(name, console);
    live.hear(console)?;
    live.report(console)
}

/// One number is a job's id if the scheduler has such a job, and otherwise a pid.
fn target(words: &Words, options: &Options) -> Result<Job> {
    let via = words.all("--via");
    let pids: Option<Vec<u32>> = words.rest.iter().map(|word| word.parse().ok()).collect();
    let is_here = |pids: &[u32]| {
        pids.iter().all(|pid| std::path::Path::new(&format!("/proc/{pid}")).exists())
    };
    let is_pids = words.has("--pid") || words.rest.len() > 1;
    Ok(match (pids, &words.rest[..]) {
        (Some(pids), _) if is_pids && via.is_empty() => Job::of_pids(&pids, options)?,
        (Some(pids), _) if is_pids => Job::local(&pids).via(&via),
        (_, [id]) if !via.is_empty() => Job::of_bare_id(id)?.via(&via),
        (Some(pids), [id]) if is_here(&pids) => {
            Job::of_id(id, options).or_else(|_| Job::of_pids(&pids, options))?
        }
        (pids, [id]) => Job::of_id(id, options).map_err(|why| {
            if pids.is_some() { format!("no process has pid {id}, and {why}") } else { why }
        })?,
        _ => return Err("name one job, or several pids".into()),
    })
}

fn end(live: &mut Live, arguments: &str, kills: bool, console: &mut Console<'_>) -> Result<()> {
    let set = if arguments.is_empty() { live.focused() } else { live.whole_set(arguments)? };
    if set.0.iter().any(|Part { job, ranks, .. }| {
        ranks.as_ref().is_some_and(|ranks| ranks.len() < live.jobs.of_job(*job).len() as u64)
    }) {
        return Err("a job is ended or released as a whole; name it without ranks".into());
    }
    let label = live.label(&live.members(&set));
    for Part { job, .. } in &set.0 {
        live.jobs.end(*job, kills);
    }
    live.hear(console)?;
    for job in set
        .0
        .iter()
        .flat_map(|Part { job, .. }| [Some(*job), live.jobs.jobs[*job].offload])
        .flatten()
        .collect::<Vec<_>>()
    {
        live.jobs.jobs[job].name.clear();
    }
    live.focus = None;
    console.line(&format!("{label}: {}", if kills { "killed" } else { "released" }))
}

pub fn release(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    end(live, arguments, false, console)
}

pub fn kill(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (set, word) = live.addressed(arguments)?;
    if word.is_empty() || word.starts_with('$') {
        return end(live, arguments, true, console);
    }
    let name = Jobs::signal_named(word.trim_start_matches('-'));
    let name =
        name.ok_or(format!("`{word}` is not a signal; give one such as SIGTERM, USR1 or 6"))?;
    if name == "SIGSTOP" {
        return Err("ranks are stopped with `halt`".into());
    }
    let mut alive = live.members(&set);
    alive.retain(|process| !live.jobs.processes[*process].is_gone());
    if alive.is_empty() {
        return live.stopped(&set, console).map(drop);
    }
    live.jobs.signal(&alive, name);
    live.say(&alive, &format!("sent {name}"), console)?;
    alive.retain(|process| live.jobs.processes[*process].is_stopped());
    live.jobs.resume(&alive, "-exec-continue", console.interrupted());
    live.wait_for(&set, Until::All, HANDLING, console)
}
