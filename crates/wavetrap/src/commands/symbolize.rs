//! `wavetrap symbolize`

mod lookup;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use wavetrap_command::Failure;
use wavetrap_command::files::PAGE;
use wavetrap_command::output::{self, is_heard, print};
use wavetrap_command::page::{PageOptions, render};
use wavetrap_model::{Frame, base_name};
use wavetrap_report::{Block, Listing, frame_json, printable};
use wavetrap_vendor::Function;

use lookup::{Answer, Objects};

/// Give the function, source line and inline chain of addresses in any vendor's code
#[derive(clap::Args)]
pub struct Arguments {
    /// A code object, a container of several, or a host program or library
    #[arg(value_name = "OBJECT")]
    object: PathBuf,

    /// 0xADDR or SYMBOL+0xOFFSET; if there are none, they are read from standard input
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,

    /// Which of the file's code objects to use: a name such as sm_90, gfx942 or host, or a number
    /// from --list
    #[arg(long, value_name = "NAME|NUMBER")]
    target: Option<String>,

    /// List the file's code objects and their functions
    #[arg(long, conflicts_with = "addresses")]
    list: bool,

    /// Write the answers as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    page: PageOptions,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let path = arguments.object.display();
    let objects = Objects::open(&arguments.object, arguments.target.as_deref())
        .map_err(|cause| Failure(format!("{path}: {cause}")))?;
    let mut said = BTreeSet::new();
    let mut warn = |problem: String| {
        if said.insert(problem.clone()) {
            output::warn(&format!("{path}: {problem}"));
        }
    };
    let mut all_understood = true;
    let mut blocks = Vec::new();
    let mut left_out = 0;
    if arguments.list {
        print(&listing(&objects, arguments.json))?;
        blocks = listing_blocks(&objects, &mut left_out);
    } else {
        let mut answers = Vec::new();
        for query in queries(&arguments.addresses)? {
            let query = query?;
            let answer = objects.answer(&query);
            all_understood &= answer.is_ok();
            match arguments.page.html.is_some() && blocks.len() < Listing::MOST_ROWS {
                true => blocks.extend(answer_blocks(&query, &answer)),
                false => left_out += 1,
            }
            if arguments.json {
                answers.push(answer_json(&query, &answer));
            } else if !is_heard(&answer_text(&query, &answer))? && arguments.page.html.is_none() {
                break;
            }
            answer.map_or_else(Some, |answer| answer.remark).into_iter().for_each(&mut warn);
        }
        if arguments.json {
            print(&format!("{:#}\n", json!(answers)))?;
        }
    }
    objects.problems().for_each(warn);
    if let Some(file) = &arguments.page.html {
        let what = if arguments.list { "Functions" } else { "Addresses" };
        let mut page = Listing {
            title: format!("{what} in {}", base_name(&path.to_string())),
            subject: path.to_string(),
            problems: said.into_iter().collect(),
            blocks,
            ..Listing::default()
        };
        page.cut(left_out);
        PAGE.save(file, &render(page, arguments.page.redact, crate::vendors::is_runtime_frame))?;
    }
    Ok(ExitCode::from(if all_understood { 0 } else { 2 }))
}

type Queries<'a> = Box<dyn Iterator<Item = Result<String, Failure>> + 'a>;

/// Standard input is answered line by line, so that a program can keep one process open.
fn queries(given: &[String]) -> Result<Queries<'_>, Failure> {
    if !given.is_empty() {
        return Ok(Box::new(given.iter().cloned().map(Ok)));
    }
    if io::stdin().is_terminal() {
        let usage = "give addresses, as 0xADDR or SYMBOL+0xOFFSET; --list shows the symbols";
        return Err(Failure(usage.into()));
    }
    let of_line = |line: Result<String, Failure>| match line {
        // A C++ name may hold spaces, so a line is split only into words that are all addresses.
        Ok(line) if line.split_whitespace().all(|word| word.contains("0x")) => {
            line.split_whitespace().map(|word| Ok(word.to_owned())).collect()
        }
        Ok(line) => vec![Ok(line.trim().to_owned())],
        Err(error) => vec![Err(error)],
    };
    Ok(Box::new(crate::input::stdin_lines().flat_map(of_line)))
}

fn answer_json(query: &str, answer: &Result<Answer, String>) -> serde_json::Value {
    match answer {
        Ok(Answer { frames, targets, .. }) => {
            let frames: Vec<_> = frames.iter().map(frame_json).collect();
            json!({"address": query, "frames": frames, "targets": targets})
        }
        Err(error) => json!({"address": query, "frames": [], "error": error}),
    }
}

fn answer_text(query: &str, answer: &Result<Answer, String>) -> String {
    const WIDEST_NAME: usize = 48;
    let Some(answer) = answer.as_ref().ok().filter(|answer| !answer.frames.is_empty()) else {
        return format!("{}\n  ??\n\n", printable(query));
    };
    let names: Vec<String> = answer.frames.iter().map(name).collect();
    let width = names.iter().map(String::len).filter(|it| *it <= WIDEST_NAME).max().unwrap_or(0);
    let mut text = format!("{}  ({})\n", printable(query), answer.targets.join(", "));
    for (frame, name) in answer.frames.iter().zip(names) {
        let inlined = if frame.inlined { "  inlined" } else { "" };
        let row = format!("  {name:width$}  {}{inlined}", place(frame));
        writeln!(text, "{}", printable(row.trim_end())).ok();
    }
    text + "\n"
}

fn answer_blocks(query: &str, answer: &Result<Answer, String>) -> [Block; 2] {
    match answer.as_ref().ok().filter(|answer| answer.frames.iter().any(Frame::is_known)) {
        Some(Answer { frames, targets, .. }) => [
            Block::Heading(format!("{query} ({})", targets.join(", "))),
            Block::Frames(frames.clone()),
        ],
        None => [Block::Heading(query.to_owned()), Block::Sentence("Not found.".to_owned())],
    }
}

fn listing_blocks(objects: &Objects, left_out: &mut u64) -> Vec<Block> {
    let columns = [("bytes", true), ("function", false), ("symbol", false)];
    let columns = columns.map(|(name, is_number)| (name.to_owned(), is_number));
    let mut room = Listing::MOST_ROWS;
    let blocks = objects.iter().flat_map(|object| {
        let functions = object.listed_functions();
        let row = |it: &&Function| vec![it.size.to_string(), it.name.clone(), it.symbol.clone()];
        let rows: Vec<_> = functions.iter().take(room).map(row).collect();
        room -= rows.len();
        *left_out += (functions.len() - rows.len()) as u64;
        let heading = Block::Heading(format!("{}: {}", object.number, object.label));
        [heading, Block::Table { columns: columns.to_vec(), rows }]
    });
    blocks.collect()
}

/// With the offset, where there is no line to show.
fn name(frame: &Frame) -> String {
    let function = frame.function.as_deref().unwrap_or("??");
    let offset = frame.function_offset.filter(|_| frame.line.is_none());
    offset.map_or_else(|| function.to_owned(), |offset| format!("{function}+{offset:#x}"))
}

fn place(frame: &Frame) -> String {
    let numbers = frame.line.into_iter().chain(frame.column).map(|number| number.to_string());
    frame.file.iter().cloned().chain(numbers).collect::<Vec<_>>().join(":")
}

fn listing(objects: &Objects, as_json: bool) -> String {
    if as_json {
        let objects = objects.iter().map(|object| {
            let functions = object.listed_functions().into_iter().map(|function| {
                json!({"name": function.name, "symbol": function.symbol, "size": function.size})
            });
            let functions: Vec<_> = functions.collect();
            json!({"number": object.number, "target": object.label, "functions": functions})
        });
        return format!("{:#}\n", json!(objects.collect::<Vec<_>>()));
    }
    let mut text = String::new();
    for object in objects.iter() {
        writeln!(text, "{}  {}", object.number, printable(&object.label)).ok();
        for function in object.listed_functions() {
            let symbol = if function.symbol == function.name { "" } else { &function.symbol };
            let row = format!("  {:>#8x} bytes  {}  {symbol}", function.size, function.name);
            writeln!(text, "{}", printable(row.trim_end())).ok();
        }
    }
    text
}
