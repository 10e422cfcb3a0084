//! Everything that was read of a job, on its way to a verdict or to the prompt.

mod apart;
mod excerpts;
pub mod gather;
pub mod names;
mod one_job;
pub mod sniff;
mod written;

use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use wavetrap_analysis::Dump;
use wavetrap_command::Failure;
use wavetrap_model::{Event, Facts, Input, Note, PassedOver, Report};
use wavetrap_vendor::{Context, Inspect};

use crate::vendors::{AllVendors, VENDORS, pictures};
pub use excerpts::log_excerpt;
pub use sniff::is_named_like_a_dump;

pub const STDIN: &str = "-";
const MOST_ILLUSTRATED: usize = 4;
pub const UNKNOWN: &str = "unknown";
const CODE: &str = "code_object";
const LOOKED_FOR: &str = "a text log, saved stacks, a flight-recorder dump, a 64-bit ELF core or device dump, or a code object, plain or in gzip, xz, zstd, tar or zip";

#[derive(Default)]
pub struct Evidence {
    pub facts: Facts,
    pub dumps: Vec<Dump>,
    /// The same, as the prompt sees them.
    inspected: Vec<Rc<dyn Inspect>>,
    /// What `run` saved: stacks alone, with nothing to look around in.
    crashes: Vec<Dump>,

    pub context: Context,
    pub inputs: Vec<Input>,
    passed_over: PassedOver,
    /// Earlier batch jobs in a folder, which were only counted.
    unread_jobs: u64,
    unread_files: Vec<String>,
    several_jobs: Option<(u64, Note)>,
    exports: excerpts::Exports,
}

impl Evidence {
    /// Fails only if nothing at all could be read.
    pub fn gather(paths: &[PathBuf], search_path: &[PathBuf]) -> Result<Self, Failure> {
        let evidence = one_job::read(paths, search_path, false)?;
        if evidence.has_nothing() { Err(evidence.nothing_read(paths)) } else { Ok(evidence) }
    }

    pub fn has_nothing(&self) -> bool {
        self.inputs.iter().all(|input| [UNKNOWN, CODE].contains(&input.format))
    }

    /// What was seen of a running job.
    pub fn live(facts: Facts, input: Input) -> Self {
        Self { facts, inputs: vec![input], ..Self::default() }
    }

    /// The verdict, and the dumps to look around in.
    pub fn open(self) -> (Report, Vec<wavetrap_debugger::dumps::Dump>) {
        use wavetrap_debugger::dumps::Dump as Opened;
        let owners = |dumps| wavetrap_analysis::owners(self.facts.events(), &self.facts, dumps);
        let mut opened: Vec<Opened> =
            (self.dumps.iter().zip(owners(&self.dumps)).zip(&self.inspected))
                .map(|((dump, owner), target)| {
                    Opened::new(dump.paths.clone(), owner, target.clone())
                })
                .collect();
        for (crash, owner) in self.crashes.iter().zip(owners(&self.crashes)) {
            let is_its_core = |it: &Opened| {
                it.target.vendor() == crash.target.vendor()
                    && it.process.pid == owner.pid
                    && it.process.rank.is_none_or(|rank| Some(rank) == owner.rank)
            };
            if !opened.iter().any(is_its_core) {
                opened.push(Opened::of_stacks(crash.paths.clone(), owner, &*crash.target));
            }
        }
        if self.dumps.is_empty() {
            let mut sampled = Opened::of_samples(wavetrap_analysis::saved_stacks(&self.facts));
            sampled.retain(|it| opened.iter().all(|crash| crash.process.rank != it.process.rank));
            opened.append(&mut sampled);
            for dump in &mut opened {
                let mut states = self.facts.blocking.mpi.iter();
                let own = states
                    .find(|(ranks, _)| dump.process.rank.is_some_and(|it| ranks.contains(it)));
                dump.mpi = own.map(|(_, state)| state.clone());
            }
        }
        (self.explain(), opened)
    }

    pub fn explain(self) -> Report {
        self.explain_with(false)
    }

    /// `maps` are those of devices and fabrics, which only a page shows.
    pub fn explain_with(mut self, maps: bool) -> Report {
        // `run` saved these processes' stacks, so their printed ones need no symbolising.
        let saved: HashSet<u32> =
            self.crashes.iter().filter_map(|it| it.target.process().pid).collect();
        self.dumps.append(&mut self.crashes);
        let mut events = self.facts.take_events();
        for vendor in VENDORS {
            // A sanitizer's report has all that is known of the device, and stacks of the host.
            let is_own = |event: &&mut Event| {
                event.tally.as_ref().map_or(event.vendor, |_| Some(wavetrap_model::HOST))
                    == Some(vendor.name())
                    && (event.signal.is_none()
                        || event.on_device()
                        || event.process.pid.is_none_or(|pid| !saved.contains(&pid)))
            };
            let mut own: Vec<&mut Event> = events.iter_mut().filter(is_own).collect();
            if !own.is_empty() {
                vendor.locate(&mut own, &self.context);
            }
        }
        let mut report = wavetrap_analysis::explain(events, &self.facts, &self.dumps, &AllVendors);

        if maps {
            report.unit_maps =
                wavetrap_analysis::unit_maps(&self.dumps, &report.findings, &AllVendors);
            let events = report.findings.iter().take(MOST_ILLUSTRATED).map(|it| &it.event);
            report.pictures = events.flat_map(pictures).collect();
        }
        // Only now, since a dump is read as the analysis asks for its parts.
        for dump in &self.dumps {
            let input =
                self.inputs.iter_mut().find(|input| dump.paths.first() == Some(&input.path));
            input.into_iter().for_each(|input| input.problems.extend(dump.target.problems()));
        }
        self.exports.renumber(&mut report);
        wavetrap_report::mask_credentials(&mut report);
        let Self { inputs, passed_over, several_jobs, .. } = self;
        Report { inputs, passed_over, several_jobs, ..report }
    }

    fn nothing_read(&self, paths: &[PathBuf]) -> Failure {
        let reasons = self.inputs.iter().flat_map(|input| {
            let code_alone = (input.format == CODE).then_some(
                "this is code, not evidence of a run: give it beside a core, a dump or a log",
            );
            let reasons = input.problems.iter().map(String::as_str).chain(code_alone);
            reasons.map(|reason| format!("{}: {reason}", input.path))
        });
        let mut lines: Vec<String> = reasons.take(20).collect();
        if lines.is_empty() {
            let folders: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            let files = wavetrap_model::counted(self.passed_over.files, "file");
            let reason = match self.context.objects.is_empty() {
                true => format!("looked for {LOOKED_FOR}"),
                false => "there is code, but no core, dump or log of a run".to_owned(),
            };
            lines.push(format!("{}: no evidence among {files}: {reason}", folders.join(", ")));
        }
        Failure(lines.join("\n"))
    }
}
