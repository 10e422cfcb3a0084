//! `wavetrap doctor`

mod node;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use wavetrap_ascend::{Ascend, acl_json};
use wavetrap_binary::Bytes;
use wavetrap_binary::elf::{ET_CORE, Header};
use wavetrap_command::files::PAGE;
use wavetrap_command::page::{PageOptions, render};
use wavetrap_command::{Failure, output};
use wavetrap_model::{HOST, counted};
use wavetrap_report::{Block, CheckRow, Listing, Style, printable};
use wavetrap_vendor::check::{Check, Node, Purpose, Status, line_tables};
use wavetrap_vendor::{InputFile, Vendor};

use crate::vendors::{VENDORS, is_runtime_frame};

/// Say what on this node would stop a capture, or what a build lacks, and the fix
#[derive(clap::Args)]
pub struct Arguments {
    /// Check these programs, libraries or code objects, and not the node
    #[arg(value_name = "BINARY")]
    binaries: Vec<PathBuf>,

    /// The build is meant for GPU AddressSanitizer, so what it lacks for that is a problem
    #[arg(long, requires = "binaries")]
    asan: bool,

    /// The folder that evidence would go to
    #[arg(long, value_name = "DIR", default_value = ".", conflicts_with = "binaries")]
    out: PathBuf,

    /// The file that your program gives to aclInit, instead of those that are found
    #[arg(long, value_name = "FILE", conflicts_with = "binaries")]
    acl_json: Vec<PathBuf>,

    /// Edit acl.json, keeping a backup, so that Ascend's exception dumps go to DIR
    #[arg(long, value_name = "DIR", conflicts_with = "binaries")]
    enable_acl_dump: Option<PathBuf>,

    /// Write the checks as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    page: PageOptions,

    /// Exit with status 1 if a problem was found
    #[arg(long)]
    check: bool,
}

/// The checks of the node or of one binary, each with its vendor.
struct Subject {
    binary: Option<PathBuf>,
    checks: Vec<(&'static str, Check)>,
}

impl Subject {
    fn add(&mut self, vendor: &'static str, checks: Vec<Check>) {
        self.checks.extend(checks.into_iter().map(|check| (vendor, check)));
    }

    fn title(&self) -> String {
        let name = self.binary.as_ref().map_or("this node".into(), |path| path.to_string_lossy());
        format!("{name}: {}", verdict(self.problems()))
    }

    fn worst_first(&self) -> Vec<&Check> {
        let mut checks: Vec<&Check> = self.checks.iter().map(|(_, check)| check).collect();
        checks.sort_by_key(|check| std::cmp::Reverse(check.status));
        checks
    }

    fn problems(&self) -> u64 {
        self.checks.iter().filter(|(_, check)| check.status == Status::Problem).count() as u64
    }
}

/// The host first: its checks matter to every reader.
fn vendors() -> impl Iterator<Item = &'static dyn Vendor> {
    let mut vendors = VENDORS.to_vec();
    vendors.sort_by_key(|vendor| vendor.name() != HOST);
    vendors.into_iter()
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let purpose = Purpose { address_sanitizer: arguments.asan };
    let subjects = match &arguments.binaries[..] {
        [] => vec![of_node(arguments)?],
        paths => paths.iter().map(|path| of_binary(path, purpose)).collect::<Result<_, _>>()?,
    };
    if let Some(file) = &arguments.page.html {
        PAGE.save(file, &render(as_listing(&subjects), arguments.page.redact, is_runtime_frame))?;
    }
    let style = Style { colour: output::colour(), ..Style::default() };
    output::print(&if arguments.json {
        format!("{:#}\n", as_json(&subjects))
    } else {
        subjects.iter().map(|subject| as_text(subject, style)).collect::<Vec<_>>().join("\n")
    })?;
    let has_problem = subjects.iter().any(|subject| subject.problems() > 0);
    Ok(ExitCode::from(u8::from(arguments.check && has_problem)))
}

fn of_node(arguments: &Arguments) -> Result<Subject, Failure> {
    let machine = Node::this();
    let mut subject = Subject { binary: None, checks: Vec::new() };
    if let Some(folder) = &arguments.enable_acl_dump {
        subject.add(
            Ascend.name(),
            acl_json::enable_on_node(&machine, &arguments.acl_json, folder).map_err(Failure)?,
        );
        return Ok(subject);
    }
    let out: PathBuf = machine.folder.join(&arguments.out).components().collect();
    subject.add(HOST, node::checks(&machine, &out));
    vendors().for_each(|vendor| subject.add(vendor.name(), vendor.check_node(&machine)));
    subject.add(Ascend.name(), acl_json::check_node(&machine, &arguments.acl_json));
    Ok(subject)
}

fn of_binary(path: &Path, purpose: Purpose) -> Result<Subject, Failure> {
    let failure = |cause: &str| Failure(format!("{}: {cause}", path.display()));
    let on_path = || Node::this().program(path.to_str().filter(|name| !name.contains('/'))?);
    let found = if path.exists() { path.to_owned() } else { on_path().unwrap_or(path.to_owned()) };
    if found.exists() && !found.is_file() {
        return Err(failure("this is not a file; name a program, a library or a code object"));
    }
    let bytes = Bytes::open(&found)
        .map_err(|error| failure(&format!("cannot be read: {error}; check the path")))?;
    if Header::parse(&bytes).is_some_and(|header| header.file_type == ET_CORE) {
        return Err(failure("this is a core or a dump; give it to `wavetrap explain`"));
    }
    let file = InputFile { path: found.clone(), bytes };
    let mut subject = Subject { binary: Some(found), checks: Vec::new() };
    for vendor in vendors() {
        subject.add(vendor.name(), line_tables(vendor.code_objects(&file)));
        subject.add(vendor.name(), vendor.check_build(&file, purpose));
    }
    if subject.checks.is_empty() {
        return Err(failure(match file.bytes.starts_with(b"#!") {
            true => "this is a script; name the program or library that it runs",
            false => "no code was found in it; name a 64-bit program, library or code object",
        }));
    }
    if purpose.address_sanitizer && !subject.checks.iter().any(|it| it.1.name.starts_with("asan")) {
        let summary = "it holds no kernels that ASan could check";
        let fix = "name the program or library with the HIP kernels";
        subject.add(HOST, vec![Check::problem("asan_instrumented", summary, fix)]);
    }
    Ok(subject)
}

fn verdict(problems: u64) -> String {
    if problems == 0 { "no problem found".to_owned() } else { counted(problems, "problem") }
}

fn as_listing(subjects: &[Subject]) -> Listing {
    let blocks = subjects.iter().flat_map(|subject| {
        let rows = subject.worst_first().into_iter().map(|check| CheckRow {
            status: check.status.name(),
            summary: check.summary.clone(),
            fix: check.fix.clone(),
        });
        let heading = (subjects.len() > 1).then(|| Block::Heading(subject.title()));
        heading.into_iter().chain([Block::Checks(rows.collect())])
    });
    let title = match subjects {
        [only] => only.title(),
        _ => verdict(subjects.iter().map(Subject::problems).sum()),
    };
    Listing { title, blocks: blocks.collect(), ..Listing::default() }
}

fn as_text(subject: &Subject, style: Style) -> String {
    let mut text = format!("{}\n\n", style.bold(&printable(&subject.title())));
    for check in subject.worst_first() {
        let status = format!("{:<7}", check.status.name());
        let status = if check.status == Status::Problem { style.alarm(&status) } else { status };
        writeln!(text, "  {status}  {}", printable(&check.summary)).ok();
        if let Some(fix) = &check.fix {
            writeln!(text, "             {}", style.dim(&format!("-> {}", printable(fix)))).ok();
        }
    }
    text
}

fn as_json(subjects: &[Subject]) -> serde_json::Value {
    let rows = subjects.iter().flat_map(|subject| {
        subject.checks.iter().map(|(vendor, check)| {
            let path = check.path.as_ref().or(subject.binary.as_ref());
            json!({
                "name": check.name,
                "vendor": vendor,
                "status": check.status.name(),
                "summary": check.summary,
                "fix": check.fix,
                "flags": check.flags,
                "path": path.map(|path| path.to_string_lossy()),
            })
        })
    });
    json!({"schema": 1, "checks": rows.collect::<Vec<_>>()})
}
