//! `wavetrap stacks`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use wavetrap_collect::{Job, Options, Purpose, Selection};
use wavetrap_command::Failure;
use wavetrap_gdb::Gdb;
use wavetrap_model::Kind;

use crate::evidence::Evidence;
use crate::reporting::ReportOptions;
use crate::vendors::VENDORS;

/// Merge the stacks of a running job, or saved ones, and name the odd rank
#[derive(clap::Args)]
pub struct Arguments {
    /// Pids of ranks or of their launcher; or cores, dumps, saved stacks and folders of them
    #[arg(value_name = "PID|PATH")]
    targets: Vec<PathBuf>,

    /// A running Slurm job (JOB or JOB.STEP) or Flux job, on all its nodes
    #[arg(long, value_name = "ID", conflicts_with = "targets")]
    job: Option<String>,

    /// Reach nodes with this command prefix, such as 'pdsh -w n[1-4]'; may be repeated
    #[arg(long, value_name = "COMMAND")]
    via: Vec<String>,

    /// Where wavetrap is on the job's nodes [default: where it is here]
    #[arg(long, value_name = "PATH")]
    collector: Option<String>,

    /// Look at a running job this many times, to tell stuck from slow
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    samples: u32,

    /// The time from one sample to the next
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,

    /// How long to wait for a node, beyond the time between samples
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = timeout)]
    timeout: Duration,

    /// Add the stacks on the devices, through the vendor's gdb. This stops each rank for seconds
    #[arg(long)]
    gpu: bool,

    /// The gdb for --gpu [default: the vendor's that is installed]
    #[arg(long, value_name = "PROGRAM", requires = "gpu")]
    gdb: Option<String>,

    /// Be the collector of one node
    #[arg(long, hide = true)]
    collect: Option<Selection>,

    /// As a collector, also tell how far each process is with its files and loops
    #[arg(long, hide = true, requires = "collect")]
    work: bool,

    /// As a collector, read no more than it takes to tell progress
    #[arg(long, hide = true, requires = "work")]
    watch: bool,

    #[command(flatten)]
    report: ReportOptions,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration.ok_or_else(|| "give a number of seconds, such as 0.5".to_owned())
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|it| !it.is_zero()).ok_or_else(|| "give more than 0".to_owned())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let Arguments { targets, samples, interval, timeout, report, .. } = arguments;
    let search_path = report.search_path.clone();
    let options = Options {
        samples: *samples,
        interval: *interval,
        timeout: *timeout,
        search_path,
        work: arguments.work.then_some(if arguments.watch {
            Purpose::Watch
        } else {
            Purpose::Snapshot
        }),
        is_in_haste: arguments.watch,
        node: None,
    };
    if let Some(selection) = &arguments.collect {
        wavetrap_collect::collect(selection, &options, std::io::stdout().lock())
            .map_err(|error| Failure(format!("cannot write the reply: {error}")))?;
        return Ok(ExitCode::SUCCESS);
    }
    let pids: Vec<u32> = targets.iter().filter_map(|target| pid(target)).collect();
    if pids.len() < targets.len() {
        if !pids.is_empty() || !arguments.via.is_empty() || *samples > 1 {
            return Err(Failure(
                "files cannot be combined with pids, --via or --samples; write a file that is \
                 named by a number as ./NUMBER"
                    .into(),
            ));
        }
        let evidence = Evidence::gather(targets, &report.search_path)?;
        return report.write(&evidence.explain_with(report.html.is_some()), targets);
    }
    let job = arguments.job(&pids, &options).map_err(Failure)?;
    let collector = || collector(arguments.collector.as_deref(), &job, &options);
    let gdb = arguments.gpu.then(|| arguments.device_gdb()).transpose().map_err(Failure)?;
    let mut snapshot = wavetrap_collect::snapshot(&job, &options, collector).map_err(Failure)?;
    if let Some((gdb, vendor)) = gdb {
        let (samples, problems) = wavetrap_gdb::device_stacks(&job, gdb, vendor, options.timeout);
        snapshot.facts.samples.extend(samples);
        snapshot.input.problems.extend(problems);
    }
    let mut verdict = Evidence::live(snapshot.facts, snapshot.input).explain();
    let is_proven = verdict.findings.iter().any(|it| it.event.kind == Kind::Deadlock);
    if *samples == 1 && !is_proven {
        verdict.next_steps.push("to tell stuck from slow, add --samples 5".into());
    }
    report.write(&verdict, &[])
}

/// A number is a pid, unless only a file has it.
fn pid(target: &Path) -> Option<u32> {
    let is_file = target.exists() && !Path::new("/proc").join(target).exists();
    target.to_str()?.parse().ok().filter(|_| !is_file)
}

impl Arguments {
    /// With its vendor's name.
    fn device_gdb(&self) -> Result<(Gdb, &'static str), String> {
        let engines: Vec<_> = VENDORS.iter().filter_map(|vendor| vendor.engine()).collect();
        let gdb = Gdb::choose(self.gdb.as_deref(), true, &engines)?;
        let programs = gdb.engine.map(|engine| engine.programs());
        let vendor = VENDORS
            .iter()
            .find(|it| programs.is_some() && it.engine().map(|own| own.programs()) == programs);
        let vendor =
            vendor.ok_or(format!("{} is no vendor's gdb, going by its name", gdb.program))?;
        Ok((
            Gdb { collector: self.collector.clone().unwrap_or(gdb.collector), ..gdb },
            vendor.name(),
        ))
    }

    fn job(&self, pids: &[u32], options: &Options) -> Result<Job, String> {
        match (&self.job, &self.via[..]) {
            (Some(id), []) => Job::of_id(id, options),
            (Some(id), via) => Ok(Job::of_bare_id(id)?.via(via)),
            (None, []) if pids.is_empty() => Err("name the job: wavetrap stacks PID..., wavetrap \
                stacks --job ID, or for saved stacks, wavetrap stacks PATH..."
                .into()),
            (None, []) => Job::of_pids(pids, options),
            (None, via) => Ok(Job::local(pids).via(via)),
        }
    }
}

/// This command, as each node runs it. `program` is where wavetrap is there, if not as here.
pub fn collector(program: Option<&str>, job: &Job, options: &Options) -> Vec<String> {
    let own = || Some(std::env::current_exe().ok()?.to_str()?.to_owned());
    let program = program.map(str::to_owned).or_else(own).unwrap_or_else(|| "wavetrap".into());
    let mut words = vec![
        program,
        "stacks".to_owned(),
        format!("--collect={}", job.selection),
        format!("--samples={}", options.samples),
        format!("--interval={}", options.interval.as_secs_f64()),
        // Less than ours, so that a node has time to say what it could not read.
        format!("--timeout={}", options.timeout.as_secs_f64() * 0.75),
    ];
    words.extend(options.work.map(|_| "--work".to_owned()));
    words.extend((options.work == Some(Purpose::Watch)).then(|| "--watch".to_owned()));
    let folders = options.search_path.iter().filter_map(|it| std::path::absolute(it).ok());
    words.extend(folders.map(|folder| format!("--search-path={}", folder.display())));
    words
}
