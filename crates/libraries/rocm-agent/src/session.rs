//! What the agent's thread does about each event.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::code::{Copies, Loaded};
use crate::dbgapi::{Api, Event, Process};
use crate::options::{Level, Options};
use crate::output::{log, say};
use crate::snapshot::{self, Note};
use crate::waves::{self, Reasons};
use crate::{process, reporter};

const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// What an event calls for, in rising order of urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// A wave stopped at a debug trap, which is no failure.
    Resume,
    /// Somebody asked where the waves are.
    Look,
    Fault,
}

pub struct Session {
    pub process: Process,
    options: Options,
    /// The address of the runtime's `r_debug`. 0 until known.
    debug_info: u64,
    copies: Copies,
    /// Set under `wavetrap run`, which gives the verdict itself, once for the job.
    evidence: Option<PathBuf>,
    /// Further waves of a kernel fail while the runtime is ending the process.
    has_faulted: bool,
}

impl Session {
    pub fn start(api: Api, options: Options, debug_info: u64) -> Result<Self, String> {
        let process = Process::attach(api, options.level)?;
        if let Some(Event::Runtime { is_restricted: true }) = process.next_event()? {
            return Err("the driver will not debug this process's GPUs; use GPU cores".into());
        }
        let precisions = [
            ("--precise-memory", options.precise_memory.then(|| process.set_precise_memory())),
            (
                "--precise-alu-exceptions",
                options.precise_arithmetic.then(|| process.set_precise_arithmetic()),
            ),
        ];
        for (option, outcome) in precisions {
            if let Some(Err(error)) = outcome {
                log(Level::Warning, &format!("{option} has no effect here: {error}"));
            }
        }
        log(Level::Info, &format!("watching {}", process::described()));
        let evidence = std::env::var_os("WAVETRAP_AGENT_EVIDENCE").map(PathBuf::from);
        let copies = Copies::default();
        Ok(Self { process, options, debug_info, copies, evidence, has_faulted: false })
    }

    pub fn code_objects_changed(&mut self) {
        if let Err(error) = self.process.code_objects_changed() {
            log(Level::Warning, &error);
        }
        self.copies.update(&self.process.memory, self.debug_info, &self.options);
    }

    fn take_events(&self) -> Result<Need, String> {
        let mut need = Need::Nothing;
        while let Some(event) = self.process.next_event()? {
            need = need.max(match event {
                Event::WaveStopped(wave) => match Reasons::of(&self.process, wave) {
                    Some(reasons) if reasons.is_fault() => Need::Fault,
                    _ => Need::Resume,
                },
                Event::QueueError => Need::Fault,
                Event::Runtime { .. } | Event::Other => Need::Nothing,
            });
        }
        Ok(need)
    }

    /// After an error the session must end, which lets go of whatever it held.
    pub fn attend(&mut self, asked: Need) -> Result<(), String> {
        let need = asked.max(self.take_events()?);
        if need == Need::Nothing {
            return Ok(());
        }
        self.process.hold(true)?;
        let need = need.max(self.survey()?);
        self.report_once(need)?;
        // A wave that faulted during a mere look must not reach the runtime unreported.
        if self.survey()? == Need::Fault {
            self.report_once(Need::Fault)?;
        }
        for (wave, reasons) in self.stopped()? {
            // One that has ended meanwhile is no matter. Any other must not stay stopped.
            if let Err(error) = self.process.resume(wave, reasons.exceptions())
                && Reasons::of(&self.process, wave).is_some()
            {
                return Err(error);
            }
        }
        self.process.hold(false)
    }

    /// Listing the waves pauses them, and brings out the events of those that had stopped.
    fn survey(&self) -> Result<Need, String> {
        self.process.waves()?;
        self.take_events()
    }

    fn stopped(&self) -> Result<Vec<(u64, Reasons)>, String> {
        let waves = self.process.waves()?.into_iter();
        Ok(waves.filter_map(|wave| Some((wave, Reasons::of(&self.process, wave)?))).collect())
    }

    fn report_once(&mut self, need: Need) -> Result<(), String> {
        match need {
            // Under `run` it would replace the fault's snapshot.
            Need::Look if !(self.has_faulted && self.evidence.is_some()) => self.report(false),
            Need::Fault if !std::mem::replace(&mut self.has_faulted, true) => self.report(true),
            _ => Ok(()),
        }
    }

    fn report(&mut self, is_fault: bool) -> Result<(), String> {
        let stopped = self.stopped()?;
        let fault = stopped.iter().find(|wave| wave.1.is_fault()).map(|wave| wave.1.names());
        let what = match fault {
            Some(names) => format!("a wave stopped with {names}"),
            None if is_fault => "a queue reported an error".to_owned(),
            None => "the waves were looked at, and go on".to_owned(),
        };
        let saved = self.save_snapshot(&stopped);
        let place = saved.as_ref().map(|path| format!("; snapshot in {}", path.display()));
        // Any output would tell `run` that a hung job had moved.
        let level = if is_fault || self.evidence.is_none() { Level::None } else { Level::Info };
        log(level, &format!("{}: {what}{}", process::described(), place.unwrap_or_default()));

        let (memory, options) = (&self.process.memory, &self.options);
        let objects = Loaded::all(memory, self.debug_info);
        if let Some(folder) = &options.code_objects {
            objects.iter().for_each(|object| self.copies.save(object, memory, folder));
        }
        let all = options.all || !is_fault;
        let is_left_to_run = self.evidence.is_some()
            && !(options.all || options.full_text || options.output.is_some());
        let print = |path: PathBuf| match is_left_to_run {
            true => Ok(()),
            false => reporter::print(&path, all, options),
        };
        let Err(why) = saved.and_then(print) else { return Ok(()) };
        say(&why);
        if all {
            self.stop_all()?;
        }
        let mut stopped = self.stopped()?;
        stopped.retain(|wave| all || wave.1.is_fault());
        waves::list(&self.process, &stopped, &objects).iter().for_each(|line| say(line));
        Ok(())
    }

    /// No wave is asked to stop for it, since that would change the registers that it records.
    fn save_snapshot(&mut self, stopped: &[(u64, Reasons)]) -> Result<PathBuf, String> {
        let folder = self.options.snapshots.as_ref().or(self.evidence.as_ref());
        // In the evidence, a second snapshot of a process would pass for further waves.
        let path = name_in(folder.map_or(Path::new("."), |it| it), self.evidence.is_some());
        let draft =
            path.with_file_name(format!(".{}", path.file_name().unwrap_or_default().display()));
        let failure = |error| format!("no snapshot was saved: {error}");
        let unwritable =
            |error| format!("{}: {error}; choose a folder with --snapshots", path.display());
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let mut file = file.map_err(unwritable).map_err(failure)?;
        let pcs = stopped.iter().filter_map(|wave| waves::pc(&self.process, wave.0)).collect();
        let written = self.process.frozen(|note| {
            let note = Note::new(note);
            self.debug_info = note.debug_info;
            snapshot::write(&mut file, &note, &self.process.memory, &self.copies, pcs)
                .and_then(|()| std::fs::rename(&draft, &path))
                .map_err(unwritable)
        });
        std::fs::remove_file(&draft).ok();
        written.flatten().map_err(failure).map(|()| path)
    }

    /// Only a stopped wave tells the library its PC.
    fn stop_all(&mut self) -> Result<(), String> {
        let start = Instant::now();
        loop {
            let mut running = self.process.waves()?;
            running.retain(|wave| waves::is_running(&self.process, *wave));
            if running.is_empty() || start.elapsed() > STOP_PATIENCE {
                return Ok(());
            }
            // It fails for a wave that has ended, or that has been asked already.
            running.iter().for_each(|wave| drop(self.process.stop(*wave)));
            if self.take_events()? == Need::Nothing {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// `gpusnap.HOST.PID`, with a number after it from the second on.
fn name_in(folder: &Path, replaces: bool) -> PathBuf {
    let name = format!("gpusnap.{}.{}", process::host(), std::process::id());
    let names = std::iter::once(name.clone()).chain((2..).map(|count| format!("{name}.{count}")));
    let mut paths = names.map(|name| folder.join(name));
    paths.find(|path| replaces || path.symlink_metadata().is_err()).unwrap_or_default()
}
