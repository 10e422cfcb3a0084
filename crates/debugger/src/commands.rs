//! The table of commands, and finding the one that a line means.

use wavetrap_model::table;

use crate::dumps::{
    self, across, disassembly, info, memory, registers, save, stack, tensor, variables,
};
use crate::{Console, Debugger, Result, source, spelling};

type Run = fn(&mut Debugger, &str, &mut Console<'_>) -> Result<()>;

struct Command {
    /// Its name, then other spellings.
    names: &'static [&'static str],
    arguments: &'static str,
    /// One line, and after it the details.
    help: &'static str,
    run: Run,
}

const fn command(
    names: &'static [&'static str],
    arguments: &'static str,
    run: Run,
    help: &'static str,
) -> Command {
    Command { names, arguments, help, run }
}

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    command(&["explain"], "", explain, "Print the verdict"),
    command(&["focus"], "[AXIS=VALUE... | fault]", dumps::focus, "Show or change which thread is looked at\n\
        The axes are rank, pid, host, vendor, dump, device, kernel, lane, and those of `info units`:\n\
        \x20   focus rank=3 sm=124 lane=5\n\
        \x20   focus block=(2,0,0) thread=69\n\
        Axes that are left out keep their values where they can."),
    command(&["thread"], "N", dumps::thread, "Focus on a thread by its number in `info threads`"),
    command(&["bt", "backtrace", "where", "thread backtrace"], "[full] [N]", stack::backtrace, "Print the call stack, with `full` the locals too"),
    command(&["frame", "f", "frame select"], "[N]", stack::frame, "Show or select a frame"),
    command(&["up"], "[N]", stack::up, "Select the caller"),
    command(&["down"], "[N]", stack::down, "Select the callee"),
    command(&["list", "l"], "[[FILE:]LINE[,LAST] | FUNCTION | -]", source::list, "Print source lines"),
    command(&["print", "p", "expression"], "[/FORMAT] EXPRESSION", variables::print, "Print the value of a C expression\n\
        FORMAT is x, z, d, u, o, t, c or f. Beyond C there are:\n\
        \x20   $R7, $pc     a register            $arg2      a kernel's argument, in any build\n\
        \x20   p[0]@8       eight elements        p[4..7]    a slice\n\
        \x20   shared#0x40  an address in a space (@shared float *)0x40   a pointer into one\n\
        \x20   threadIdx, blockIdx, blockDim, gridDim, $lane and $rank"),
    command(&["whatis", "ptype"], "EXPRESSION", variables::whatis, "Print a type, with its members"),
    command(&["var", "v", "frame variable"], "[NAME]", variables::with_types, "Print the frame's variables with their types"),
    command(&["across"], "[lanes | units | ranks] [/FORMAT] EXPRESSION", across::run, "Print a value in every lane, unit or rank, folded, with outliers marked"),
    command(&["x", "memory read"], "[/COUNT FORMAT SIZE] [OPTIONS] ADDRESS", memory::examine, "Print memory\n\
        After the slash, as in gdb: a count, one of x d u o t c f a s i, and one of b h w g.\n\
        \x20   -m SPACE   a space of `info memory`\n\
        \x20   -f FORMAT  f16 bf16 f32 f64 e4m3 e5m2 e4m3fnuz e5m2fnuz i8..i64 u8..u64, or float16[] and the like\n\
        \x20   -s BYTES   of each line     -c LINES     -E ELEMENTS to skip"),
    command(&["tensor"], "[-f FORMAT] [--shape 8,2048] [-m SPACE] ADDRESS | --region ID", tensor::run, "Summarise a tensor: its range, and the first NaN or infinity\n\
        The format and the shape come from the expression's type, or from `info memory`, where they are known."),
    command(&["disassemble", "di"], "[ADDRESS[,END] | all]", disassembly::run, "Print the instructions around the PC, between their source lines"),
    command(&["info args"], "", variables::arguments, "Print the frame's arguments, or the kernel's"),
    command(&["info locals"], "", variables::locals, "Print the frame's locals"),
    command(&["info registers", "i r"], "[NAME... | CLASS | all]", registers::info, "Print registers"),
    command(&["register read"], "[NAME... | -a]", registers::read, "Print registers, as msDebug does"),
    command(&["info wave"], "", registers::wave, "Print the whole of the focused wave: registers, local memory and code"),
    command(&["info threads"], "[all]", info::threads, "List the threads; those of a device grouped by their stacks"),
    command(&["info units"], "[AXIS=VALUE...] [all]", info::units, "List the waves, warps or cores"),
    command(&["info kernels"], "", info::kernels, "List the kernels that were running"),
    command(&["info devices"], "", info::devices, "List the devices"),
    command(&["info memory"], "[ADDRESS | all]", info::memory, "List the spaces and regions of memory"),
    command(&["info dumps"], "[all]", info::dumps, "List the open dumps and their ranks"),
    command(&["save tensor"], "FILE.npy TENSOR", save::tensor, "Write a tensor for NumPy\n\
        TENSOR is as for `tensor`. NumPy has no bf16 or fp8, so those become f32."),
    command(&["save code"], "FOLDER", save::code, "Write the dump's code objects"),
    command(&["help", "h"], "[COMMAND]", help, "List the commands, or describe one"),
    command(&["quit", "q", "exit"], "", quit, "Leave"),
];

/// One spelling of a command of the table, or of an open dump's vendor.
#[derive(Clone, Copy)]
struct Spelling {
    words: &'static str,
    name: &'static str,
    arguments: &'static str,
    help: &'static str,
    run: Option<Run>,
}

fn spellings(debugger: &Debugger) -> Vec<Spelling> {
    let own = COMMANDS.iter().flat_map(|&Command { names, arguments, help, run }| {
        names.iter().map(move |words| Spelling {
            words,
            name: names[0],
            arguments,
            help,
            run: Some(run),
        })
    });
    let of_vendors = debugger.dumps.iter().flat_map(dumps::Dumps::vendor_commands);
    let of_vendors = of_vendors.map(|it| Spelling {
        words: it.name,
        name: it.name,
        arguments: it.arguments,
        help: it.help,
        run: None,
    });
    own.chain(of_vendors).collect()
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
            let known = members.iter().map(|member| format!("{first} {member}"));
            Err(spelling::unknown(
                "command",
                &typed.join(" "),
                known,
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
    if spelling.arguments.is_empty() && !arguments.is_empty() {
        return Err(format!("`{}` takes no arguments", spelling.name).into());
    }
    match spelling.run {
        Some(run) => run(debugger, arguments, console),
        None => dumps::vendor_command(debugger, spelling.name, arguments, console),
    }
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
        console.lines(table(&[], rows).iter().skip(1))?;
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
