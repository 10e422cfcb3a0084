//! Finding the command that a line means, completing one, and `help`.

mod table;

use crate::live::Live;
use crate::{Console, Debugger, Result, dumps, spelling};
use table::{
    ACTING, COMMANDS, Command, IN_EACH_THREAD, IN_ONE_THREAD, NATIVE_ONLY, OnJob, REPEATED,
    WITHOUT_JOB,
};

/// One spelling of a command of the table, or of an open dump's vendor.
#[derive(Clone, Copy)]
struct Spelling {
    words: &'static str,
    name: &'static str,
    arguments: &'static str,
    help: &'static str,
    /// `None` for a vendor's.
    command: Option<&'static Command>,
}

fn own_spellings() -> impl Iterator<Item = Spelling> {
    COMMANDS.iter().flat_map(|command @ &Command { names, arguments, help, .. }| {
        names.iter().map(move |words| Spelling {
            words,
            name: names[0],
            arguments,
            help,
            command: Some(command),
        })
    })
}

fn spellings(debugger: &Debugger) -> Vec<Spelling> {
    let of_vendors = debugger.dumps.iter().flat_map(dumps::Dumps::vendor_commands);
    let of_vendors = of_vendors.map(|it| Spelling {
        words: it.name,
        name: it.name,
        arguments: it.arguments,
        help: it.help,
        command: None,
    });
    own_spellings().chain(of_vendors).collect()
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) =
        text.split_at(text.find(|it: char| !it.is_ascii_alphabetic()).unwrap_or(text.len()));
    (word, rest.trim_start())
}

impl Spelling {
    /// How well the line starts with these words or their beginnings, and the rest of it.
    fn meet<'a>(&self, mut line: &'a str) -> Option<((usize, usize), &'a str)> {
        let (mut count, mut whole) = (0, 0);
        for word in self.words.split(' ') {
            let typed;
            (typed, line) = first_word(line);
            (!typed.is_empty() && word.starts_with(typed)).then_some(())?;
            (count, whole) = (count + 1, whole + usize::from(typed == word));
        }
        Some(((count, whole), line))
    }
}

fn resolve<'a>(all: &[Spelling], line: &'a str) -> Result<(Spelling, &'a str)> {
    let met: Vec<_> = all.iter().filter_map(|it| Some((it.meet(line)?, *it))).collect();
    let best = met.iter().map(|((rating, _), _)| *rating).max();
    let mut best: Vec<_> =
        met.into_iter().filter(|((rating, _), _)| Some(*rating) == best).collect();
    best.dedup_by_key(|(_, spelling)| spelling.name);
    let (first, _) = first_word(line);
    let group = |it: &Spelling| it.words.strip_prefix(first)?.strip_prefix(' ');
    match best[..] {
        [((_, rest), spelling)] => Ok((spelling, rest)),
        [] if all.iter().any(|it| group(it).is_some()) => {
            let members: Vec<&str> = all.iter().filter_map(group).collect();
            let typed: Vec<&str> =
                line.split_whitespace().take(1 + members[0].split(' ').count()).collect();
            // The words that are right must not count as likeness.
            let tail = |text: &str| text.rsplit(' ').next().unwrap_or_default().to_owned();
            let typed = typed.join(" ");
            let near = members.iter().filter(|it| spelling::is_near(&tail(&typed), &tail(it)));
            Err(spelling::unknown(
                "command",
                &typed,
                near.map(|member| format!("{first} {member}")),
                &format!("after `{first}` comes {}", members.join(", ")),
            ))
        }
        [] => {
            let known =
                all.iter().filter_map(|it| it.words.split(' ').next()).filter(|it| it.len() > 1);
            let typed = line.split([' ', '/']).next().unwrap_or(line);
            Err(spelling::unknown("command", typed, known, "`help` lists them"))
        }
        _ => {
            let names: Vec<&str> = best.iter().map(|(_, spelling)| spelling.words).collect();
            Err(format!("`{line}` could be {}", names.join(" or ")).into())
        }
    }
}

pub fn execute(debugger: &mut Debugger, line: &str, console: &mut Console<'_>) -> Result<()> {
    let (spelling, arguments) = resolve(&spellings(debugger), line)?;
    let has_job = debugger.live.has_job();
    if spelling.arguments.is_empty() && !arguments.is_empty() && !has_job {
        return Err(format!("`{}` takes no arguments", spelling.name).into());
    }
    let Some(command) = spelling.command else {
        return dumps::vendor_command(debugger, spelling.name, arguments, console);
    };
    if debugger.is_read_only && (command.on_dump.is_none() || ACTING.contains(&spelling.name)) {
        return Err(
            format!("`{}` is refused, since this session is read-only", spelling.name).into()
        );
    }
    match (
        command.on_job.filter(|_| has_job || WITHOUT_JOB.contains(&spelling.name)),
        command.on_dump,
    ) {
        (Some(run), _) => on_job(&mut debugger.live, spelling.name, run, arguments, console),
        (None, Some(_))
            if has_job
                && debugger.dumps.is_none()
                && !["help", "quit", "source", "shell"].contains(&spelling.name) =>
        {
            Err(format!(
                "`{}` is for dumps; `gdbmode` runs any of gdb's commands in a job",
                spelling.name
            )
            .into())
        }
        (None, Some(run)) => run(debugger, arguments, console),
        (None, None) => {
            Err(format!("`{}` needs a live job; `launch` or `attach` one", spelling.name).into())
        }
    }
}

fn on_job(
    live: &mut Live,
    name: &str,
    run: OnJob,
    arguments: &str,
    console: &mut Console<'_>,
) -> Result<()> {
    // What is wrong with a set is for the command to say.
    let Ok((set, _)) = live.addressed(crate::options::slash(arguments).1) else {
        return run(live, arguments, console);
    };
    let checked = |live: &mut Live, console: &mut Console<'_>| {
        if NATIVE_ONLY.contains(&name) {
            live.refuse_in_python(name, &set, console)?;
        }
        run(live, arguments, console)
    };
    if set.names_threads() && IN_EACH_THREAD.contains(&name) {
        return live.in_each_thread(&set, console, &checked);
    } else if set.names_threads() && IN_ONE_THREAD.contains(&name) {
        live.enter_one_thread(name, &set, console)?;
    }
    checked(live, console)
}

/// The command that a line means, with its arguments, if it only looks at a thread.
pub(crate) fn looking(line: &str) -> Option<(OnJob, &str)> {
    let (spelling, arguments) = resolve(&own_spellings().collect::<Vec<_>>(), line).ok()?;
    let only_looks =
        IN_EACH_THREAD.contains(&spelling.name) && !NATIVE_ONLY.contains(&spelling.name);
    Some((spelling.command?.on_job.filter(|_| only_looks)?, arguments))
}

pub fn repetition(debugger: &Debugger, line: &str) -> Option<String> {
    let (spelling, arguments) = resolve(&spellings(debugger), line.trim()).ok()?;
    let (name, keeps_all) = REPEATED.into_iter().find(|(name, _)| *name == spelling.name)?;
    // Without its set it would go to other ranks.
    let is_addressed = arguments.contains('$') && debugger.live.has_job();
    if keeps_all { Some(line.to_owned()) } else { (!is_addressed).then(|| name.to_owned()) }
}

pub fn complete(debugger: &Debugger, line: &str) -> (usize, Vec<String>) {
    let start = line.trim_end_matches(|it: char| it.is_alphanumeric() || "_$".contains(it)).len();
    let (before, partial) = line.split_at(start);
    let all = spellings(debugger);
    let typed: Vec<&str> = before.split_whitespace().skip_while(|word| *word == "help").collect();
    let next_word = |spelling: &Spelling| {
        let mut words = spelling.words.split(' ');
        let follows =
            typed.iter().all(|typed| words.next().is_some_and(|word| word.starts_with(typed)));
        words
            .next()
            .filter(|word| follows && (word.len() > 2 || spelling.words == spelling.name))
            .map(str::to_owned)
    };
    let mut words: Vec<String> = all.iter().filter_map(next_word).collect();
    if let (Ok((spelling, rest)), Some(dumps)) =
        (resolve(&all, before.trim_start()), &debugger.dumps)
    {
        words.extend(dumps.completions(spelling.arguments, rest));
    }
    words.extend(
        debugger
            .live
            .set_names()
            .into_iter()
            .filter(|_| debugger.live.has_job() && !typed.is_empty()),
    );
    words.retain(|word| word.starts_with(partial));
    words.sort();
    words.dedup();
    (start, words)
}

fn help(debugger: &mut Debugger, topic: &str, console: &mut Console<'_>) -> Result<()> {
    let all = spellings(debugger);
    let is_listed = |it: &&Spelling| {
        it.words == it.name && (topic.is_empty() || it.name.starts_with(&format!("{topic} ")))
    };
    let rows: Vec<Vec<String>> = (all.iter().filter(is_listed))
        .map(|it| vec![it.name.to_owned(), it.help.lines().next().unwrap_or_default().to_owned()])
        .collect();
    if !rows.is_empty() {
        console.lines(wavetrap_model::table(&[], rows).iter().skip(1))?;
        return console.line("`help COMMAND` gives the arguments. Any beginning that is unique will do for a command.");
    }
    let (command, _) = resolve(&all, topic)?;
    console.line(format!("{} {}", command.name, command.arguments).trim_end())?;
    console.lines(command.help.lines().map(|line| format!("  {line}")))?;
    let others: Vec<&str> = all
        .iter()
        .filter(|it| it.name == command.name && it.words != it.name)
        .map(|it| it.words)
        .collect();
    console.lines((!others.is_empty()).then(|| format!("  Also spelt: {}", others.join(", "))))
}

fn explain(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    console.lines(debugger.verdict.lines())
}

fn quit(debugger: &mut Debugger, _: &str, _: &mut Console<'_>) -> Result<()> {
    debugger.is_done = true;
    Ok(())
}
