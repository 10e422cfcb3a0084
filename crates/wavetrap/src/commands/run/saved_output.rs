//! What of a job's output goes into its evidence.

use std::collections::HashSet;

use wavetrap_collect::supervise::Log;
use wavetrap_vendor::Capture;

use super::watch::Watch;
use crate::run_folder::{OUTPUT, SANITIZER_SPOKE, listed, read_text};

/// A process has a sanitizer that gives us no copy of its reports.
const SANITIZED: &str = "sanitized";
/// A launcher's label for a line is no longer than this.
const LONGEST_LABEL: usize = 48;

impl Watch<'_> {
    pub(super) fn save_logs(&mut self) {
        let copies = self.sanitizers_copies();
        let copied: HashSet<&[u8]> =
            copies.iter().flat_map(|it| it.lines()).map(str::as_bytes).collect();
        let save = |Log { stream, shared, bytes }: Log| {
            let (name, bytes) = match shared {
                // Every task has the same to save, and no line of it is known to be any rank's.
                Some(file) => (format!("file{file}"), without_verdicts(&bytes)),
                None => (self.presence.name.clone(), bytes),
            };
            let path = self.folder.path(OUTPUT).join(format!("{name}.{stream}.log"));
            self.folder.write(&path, &without_lines(bytes, &copied))
        };
        let logs = self.job.output.logs().filter(|log| !log.bytes.is_empty());
        let mut outcomes: Vec<_> = logs.map(save).collect();
        outcomes
            .push(self.folder.save_kernel_log(&self.place.host, self.presence.manifest.started));
        outcomes.into_iter().for_each(|outcome| self.check(outcome));
    }

    /// The reports of this `run`'s processes, as the preloaded library has copied them.
    fn sanitizers_copies(&self) -> Vec<String> {
        let start =
            self.place.task.map_or("sanitizer.".into(), |task| format!("sanitizer.rank{task}."));
        let mut files = listed(&self.folder.path(Capture::SANITIZERS));
        files.retain(|path| {
            path.file_name().unwrap_or_default().to_string_lossy().starts_with(&start)
        });
        files.iter().filter_map(|path| read_text(path).ok()).collect()
    }

    /// A sanitizer's report is shown even if the job succeeds.
    pub(super) fn notice_sanitizers(&mut self) {
        let has_report = |log: Log| {
            let says = |words| memchr::memmem::find(&log.bytes, words).is_some();
            says(b"Sanitizer: ".as_slice()) || says(b": runtime error: ".as_slice())
        };
        if self.folder.scratch(SANITIZED).exists() && self.job.output.logs().any(has_report) {
            self.folder.claim(SANITIZER_SPOKE);
            self.save_logs();
        }
    }
}

/// A report that is read from its process's own copy must not be counted again.
fn without_lines(log: Vec<u8>, copied: &HashSet<&[u8]>) -> Vec<u8> {
    if copied.is_empty() {
        return log;
    }
    let is_copied = |line: &[u8]| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let label = line.iter().take(LONGEST_LABEL).enumerate();
        let starts = label.filter(|(_, byte)| b": ".contains(byte)).map(|(at, _)| at + 1);
        let mut texts = std::iter::once(0).chain(starts).map(|start| &line[start..]);
        texts.any(|text| !text.trim_ascii().is_empty() && copied.contains(text))
    };
    let lines = log.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| !is_copied(line)).collect::<Vec<_>>().concat()
}

/// In a file that all tasks write to, their verdicts stand among the job's lines.
fn without_verdicts(log: &[u8]) -> Vec<u8> {
    let (start, end) = (super::SAID.as_bytes(), [super::SAID, super::AGAIN].concat());
    let (mut kept, mut heading) = (Vec::new(), None);
    for line in log.split_inclusive(|byte| *byte == b'\n') {
        if line.starts_with(end.as_bytes()) {
            kept.truncate(heading.take().unwrap_or(kept.len()));
        } else if line.starts_with(start) {
            heading = Some(kept.len());
        } else {
            kept.extend_from_slice(line);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_own_lines_are_kept_once() {
        let copied = HashSet::from([b"a.c:3: runtime error: shift".as_slice(), b""]);
        let log = b"step 1\n[1,0]<stderr>:a.c:3: runtime error: shift\n\nstep 2".to_vec();
        assert_eq!(without_lines(log, &copied), b"step 1\n\nstep 2");
        let log = "a\nwavetrap: a warning\nb\nwavetrap: the job failed\nrank 1 ended\n\
                   wavetrap: to see this again: wavetrap explain out\nc\n";
        assert_eq!(without_verdicts(log.as_bytes()), b"a\nb\nc\n");
    }
}
