//! Reads whatever the user has: files, folders and streams, each recognised by its content.

pub mod archive;
mod batch;
pub mod folder;
pub mod of_run;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use wavetrap_analysis::Dump;
use wavetrap_binary::{Bytes, Elf, is_past_limit, spool};
use wavetrap_logs::LogReader;
use wavetrap_logs::export::Export;
use wavetrap_model::{Facts, Input, PassedOver, Witness};
use wavetrap_vendor::{Context, InputFile, Inspect};

use super::sniff::{Content, Stream, is_missed};
use super::{CODE, Evidence, LOOKED_FOR, STDIN, UNKNOWN, written};
use crate::files;
use crate::vendors::{VENDORS, log_reader};

const DEEPEST_FOLDER: usize = 64;

/// What is not to be read of the paths.
#[derive(Clone, Default)]
pub struct Scope {
    /// The files and runs of other jobs, as they are shown.
    pub left_aside: HashSet<String>,
    /// Of a folder's batch jobs, also those before the last that seems to have failed.
    pub has_earlier_jobs: bool,
    /// The paths were found in a folder, so a file that is no evidence is no problem.
    pub is_of_a_folder: bool,
}

pub fn read(paths: &[PathBuf], search_path: &[PathBuf], scope: Scope) -> Evidence {
    let context = Context { search_path: search_path.to_vec(), ..Context::default() };
    let mut gathering = Gathering {
        evidence: Evidence { context, ..Evidence::default() },
        logs: log_reader(),
        cores: Vec::new(),
        seen: HashSet::new(),
        scope,
        depth: 0,
        budget: archive::Budget::default(),
    };
    // A run's folder is passed over beside a later job's log, so it is read last.
    let (runs, others): (Vec<_>, Vec<_>) = paths.iter().partition(|it| of_run::named(it).is_some());
    others.into_iter().chain(runs).for_each(|path| gathering.named(path));
    gathering.open_dumps();
    gathering.evidence
}

/// A file that the user named must be accounted for; one found in a folder may be passed over.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    Named,
    InFolder,
}

struct Gathering {
    evidence: Evidence,
    logs: &'static LogReader,
    cores: Vec<(PathBuf, Elf)>,
    seen: HashSet<PathBuf>,
    scope: Scope,
    /// How many folders are being read, one inside the other.
    depth: usize,
    budget: archive::Budget,
}

impl Gathering {
    fn named(&mut self, path: &Path) {
        if let Some(outer) =
            path.ancestors().skip(1).find(|it| it.is_file() && !files::exists(path))
        {
            let open = |file| archive::open(outer, Stream::new(&file)?, Some(&file));
            // If it is no archive, the path is reported as missing.
            File::open(outer).and_then(open).ok();
        }
        if path == Path::new(STDIN) {
            let outcome = Stream::new(io::stdin().lock())
                .and_then(|stream| self.stream(path, stream, None, Found::Named));
            self.report_failure(path, outcome);
        } else if path.is_dir() || files::is_folder(path) {
            self.folder(path);
        } else if let Some(run) = of_run::named(path) {
            self.run(&run);
        } else if self.scope.is_of_a_folder {
            self.file(path, Found::InFolder);
        } else {
            self.file(path, Found::Named);
        }
    }

    fn folder(&mut self, path: &Path) {
        if self.depth == DEEPEST_FOLDER {
            let problem = format!(
                "not read, since it is {DEEPEST_FOLDER} folders down; name it to have it read"
            );
            return self.add(path, UNKNOWN, Some(problem));
        }
        if self.is_new(path) {
            self.depth += 1;
            self.folder_contents(path);
            self.depth -= 1;
        }
    }

    fn folder_contents(&mut self, path: &Path) {
        let entries = match folder::entries(path) {
            Ok(entries) => entries,
            Err(error) => return self.report_failure(path, Err(error)),
        };
        let runs = self.runs(path, &entries);
        if runs.iter().any(|run| run == path) {
            return;
        }
        self.artifacts(path);
        self.seen.extend(runs.iter().map(|run| files::identity(run)));
        self.batch_output(&entries);
        for entry in entries {
            match entry {
                folder::Entry::Folder(path) => self.folder(&path),
                folder::Entry::File(path) => self.file(&path, Found::InFolder),
                folder::Entry::Dangling(path) if is_evidence_by_name(&path) => {
                    let problem = "it is a link to a file that is not there; copy that file too";
                    self.add(&path, UNKNOWN, Some(problem.to_owned()));
                }
                folder::Entry::Dangling(path) => self.pass_over(&path),
                folder::Entry::PassedOver(files) => self.evidence.passed_over += files,
            }
        }
    }

    /// Lets a vendor read a file or folder whole. Returns whether one took `path` itself.
    fn artifacts(&mut self, path: &Path) -> bool {
        let facts = &mut self.evidence.facts;
        let inputs: Vec<Input> =
            VENDORS.iter().flat_map(|vendor| vendor.read_artifacts(path, facts)).collect();
        let is_taken = !inputs.is_empty();
        self.seen
            .extend(inputs.iter().filter_map(|input| Path::new(&input.path).canonicalize().ok()));
        self.evidence.inputs.extend(inputs);
        is_taken
    }

    /// Links and overlapping arguments must not count one failure twice.
    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(files::identity(path))
    }

    fn file(&mut self, path: &Path, found: Found) {
        if !self.is_new(path) {
            return;
        }
        if self.scope.left_aside.contains(&shown(path)) {
            return self.pass_over(path);
        }
        if path.is_file() && self.artifacts(path) {
            return;
        }
        let outcome = match files::is_member(path) {
            true => {
                files::open(path).and_then(|it| self.stream(path, Stream::new(it)?, None, found))
            }
            false => File::open(path).and_then(|file| {
                let regular = file.metadata()?.is_file().then_some(&file);
                self.stream(path, Stream::new(written::reader(&file)?)?, regular, found)
            }),
        };
        self.report_failure(path, outcome);
    }

    fn stream(
        &mut self,
        path: &Path,
        stream: Stream<'_>,
        file: Option<&File>,
        found: Found,
    ) -> io::Result<()> {
        let stream =
            if found == Found::Named { stream.after_hole() } else { past_hole(path, stream) }?;
        let content = stream.content();
        let is_wanted = match content {
            _ if found == Found::Named => true,
            Content::Text => !folder::is_other_text(path, stream.head()),
            Content::Core | Content::Document => true,
            // Unpacking a folder's every archive of code would cost more than it could give.
            Content::Code => !stream.is_compressed,
            Content::Archive => archive::is_named_like_one(path) && self.budget.affords(path),
            Content::Empty | Content::Unknown => is_missed(path, content),
        };
        match content {
            Content::Archive
                if !is_wanted
                    && archive::is_named_like_one(path)
                    && folder::is_named_like_a_log(path) =>
            {
                self.add(path, UNKNOWN, Some(archive::TOO_LARGE.to_owned()));
            }
            _ if !is_wanted => self.pass_over(path),
            Content::Archive => self.archive(path, stream, file),
            Content::Empty => self.add(
                path,
                UNKNOWN,
                Some(
                    "the file is empty: check that the job wrote it, and that it was copied whole"
                        .into(),
                ),
            ),
            Content::Unknown => self.add(
                path,
                UNKNOWN,
                Some(format!(
                    "not recognised: looked for {LOOKED_FOR}; unpack anything else first"
                )),
            ),
            Content::Text => self.log(path, stream, found),
            Content::Core | Content::Code | Content::Document => {
                let (bytes, damage) = match file.filter(|_| !stream.is_compressed) {
                    Some(file) => (Bytes::map_file(file)?, None),
                    None => spool(stream.reader())?,
                };
                if let Some(error) = damage {
                    self.add(path, UNKNOWN, Some(cut_short(&error)));
                }
                self.binary(path, bytes, content, found);
            }
        }
        Ok(())
    }

    fn archive(&mut self, path: &Path, stream: Stream<'_>, file: Option<&File>) {
        let root = PathBuf::from(shown(path));
        let outcome = archive::open(&root, stream, file);
        if files::list(&root).is_err() {
            return self.report_failure(path, outcome);
        }
        self.folder_contents(&root);
        if let Err(error) = outcome {
            self.add(path, UNKNOWN, Some(cut_short(&error)));
        }
    }

    fn log(&mut self, path: &Path, stream: Stream<'_>, found: Found) {
        let (name, facts) = (shown(path), &mut self.evidence.facts);
        let (first, before) = (facts.events().len(), (facts.samples.len(), facts.reports));
        let outcome = match Export::reader(stream.head()) {
            Some(read) => {
                let (export, outcome) = read.export(stream.reader());
                let scanned = self.logs.read(&name, export.text().as_bytes(), facts);
                self.evidence.exports.add(&name, export);
                outcome.and(scanned)
            }
            None => self.logs.read(&name, stream.reader().by_ref(), facts),
        };
        // Any text has lines that read like a reason.
        let has_told = |facts: &Facts| {
            facts.events().iter().skip(first).any(|event| event.witness != Witness::Said)
                || (facts.samples.len(), facts.reports) != before
        };
        let is_damaged = outcome.as_ref().is_err_and(|error| !is_past_limit(error));
        if found == Found::Named
            || has_told(facts)
            || is_damaged
            || folder::is_named_like_a_log(path)
        {
            self.add(path, "log", outcome.err().map(|error| cut_short(&error)));
        } else {
            facts.take_events_from(first);
            self.pass_over(path);
        }
    }

    fn binary(&mut self, path: &Path, bytes: Bytes, content: Content, found: Found) {
        if let (Content::Core, Ok(elf)) = (content, Elf::parse(bytes.clone())) {
            return self.cores.push((path.to_owned(), elf));
        }
        if content == Content::Document {
            let (name, facts) = (shown(path), &mut self.evidence.facts);
            let input =
                VENDORS.iter().find_map(|vendor| vendor.read_document(&name, &bytes, facts));
            return self.evidence.inputs.extend(input);
        }
        self.evidence.context.objects.push(InputFile { path: path.to_owned(), bytes });
        match found {
            Found::Named => self.add(path, CODE, None),
            Found::InFolder => self.pass_over(path),
        }
    }

    fn open_dumps(&mut self) {
        let cores = std::mem::take(&mut self.cores);
        let mut claimed = HashSet::new();
        for vendor in VENDORS {
            for opened in vendor.open_dumps(&cores, &self.evidence.context) {
                // A host core may be no more than the memory of a device's dump.
                if opened.target.is_err() && opened.paths.iter().all(|it| claimed.contains(it)) {
                    continue;
                }
                claimed.extend(opened.paths.iter().cloned());
                let (format, problem) = match &opened.target {
                    Ok(_) => (opened.format, None),
                    Err(problem) => (UNKNOWN, Some(problem.clone())),
                };
                opened.paths.iter().for_each(|path| self.add(path, format, problem.clone()));
                let paths = opened.paths.iter().map(|path| shown(path)).collect();
                if let Ok(target) = opened.target.map(Rc::<dyn Inspect>::from) {
                    self.evidence.inspected.push(target.clone());
                    // A dump's memory is released between passes only if there are several dumps.
                    let is_its = |path| cores.len() > 1 && opened.paths.contains(path);
                    let own = cores.iter().filter(|(path, _)| is_its(path));
                    let files: Vec<Bytes> = own.map(|(_, elf)| elf.bytes().clone()).collect();
                    let set_aside = Box::new(move || files.iter().for_each(Bytes::release));
                    self.evidence.dumps.push(Dump { paths, target, set_aside });
                }
            }
        }
        for (path, elf) in cores.iter().filter(|(path, _)| !claimed.contains(path)) {
            let machine = elf.header.machine;
            self.add(path, UNKNOWN, Some(format!("a core file of ELF machine {machine}, which is not supported: open it with that machine's gdb")));
        }
    }

    /// Lists an input once, however many readers have something to say of it.
    fn add(&mut self, path: &Path, format: &'static str, problem: Option<String>) {
        let (path, inputs) = (shown(path), &mut self.evidence.inputs);
        let is_listed = format != "log" && inputs.iter().any(|input| input.path == path);
        if !is_listed {
            inputs.push(Input { path: path.clone(), format, problems: Vec::new() });
        }
        if let Some(input) = inputs.iter_mut().rfind(|input| input.path == path) {
            input.format = if input.format == UNKNOWN { format } else { input.format };
            input.problems.extend(problem);
        }
    }

    fn pass_over(&mut self, path: &Path) {
        self.evidence.passed_over += PassedOver { files: 1, bytes: files::size(path) };
    }

    fn report_failure(&mut self, path: &Path, outcome: io::Result<()>) {
        let Err(error) = outcome else { return };
        if is_past_limit(&error) {
            return self.add(path, UNKNOWN, Some(format!("not read: {error}")));
        }
        let remedy = match error.kind() {
            io::ErrorKind::NotFound => "check the path",
            io::ErrorKind::PermissionDenied => "ask its owner for read permission",
            io::ErrorKind::Unsupported => "unpack it yourself",
            _ => "check that it was copied whole",
        };
        self.add(path, UNKNOWN, Some(format!("cannot be read: {error}; {remedy}")));
    }
}

fn is_evidence_by_name(path: &Path) -> bool {
    is_missed(path, Content::Unknown)
        || folder::is_named_like_a_log(path) && path.extension().is_some()
}

/// Data may start with gigabytes of zeros too, so only a log's are looked past.
fn past_hole<'a>(path: &Path, stream: Stream<'a>) -> io::Result<Stream<'a>> {
    if folder::is_named_like_a_log(path) { stream.after_hole() } else { Ok(stream) }
}

pub fn shown(path: &Path) -> String {
    match path.to_string_lossy() {
        name if name == STDIN => "<stdin>".to_owned(),
        name => name.into_owned(),
    }
}

fn cut_short(error: &io::Error) -> String {
    if is_past_limit(error) {
        return format!("only its start was read: {error}");
    }
    format!(
        "truncated or damaged ({error}): what came before that was read; copy the file again for the rest"
    )
}
