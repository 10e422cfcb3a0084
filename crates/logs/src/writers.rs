//! Turns a line of the file into what its writers wrote.

use std::sync::Arc;

use memchr::memchr2;
use rustc_hash::FxHashSet;
use wavetrap_model::Facts;

use crate::layout::{NO_LINE, SAME_NUMBER};
use crate::margin::Margin;
use crate::{Line, Speaker, prefix};

/// CTest's first line for each test.
pub const TEST_COMMAND: &str = "Test command: ";
/// Ray drops similar lines of other ranks, and says only how many.
pub const FOLDED: &str = " across cluster]";

pub struct Writers {
    pub path: Arc<str>,
    pub of_file: Speaker,
    pub margin: Margin,
    pub has_folded_lines: bool,
    /// Some line so far has had a tab, or [`SAME_NUMBER`].
    has_separators: bool,
    /// The numbers with which CTest labels its tests' lines, as srun does those of ranks.
    tests: FxHashSet<u32>,
}

impl Writers {
    pub fn new(path: &str, of_file: Speaker) -> Self {
        let (margin, tests) = (Margin::None, FxHashSet::default());
        Self {
            path: path.into(),
            of_file,
            margin,
            has_folded_lines: false,
            has_separators: false,
            tests,
        }
    }

    /// It must see each block before its lines. To search each line for rare bytes would cost more.
    pub fn look_at(&mut self, block: &str) {
        self.has_separators =
            self.has_separators || memchr2(SAME_NUMBER as u8, b'\t', block.as_bytes()).is_some();
    }

    pub fn split(&mut self, whole: &str, number: u64, visit: &mut impl FnMut(&Line<'_>)) {
        if !self.has_separators {
            return self.line(whole, number, visit);
        }
        whole.split(SAME_NUMBER).for_each(|line| self.line(line, number, visit));
    }

    fn line(&mut self, line: &str, number: u64, visit: &mut impl FnMut(&Line<'_>)) {
        if line == NO_LINE {
            return;
        }
        let (host, line) = self.margin.strip(line.trim_end_matches('\r'));
        let line = if self.has_separators { prefix::without_step(line) } else { line };
        let on_host = host.map(|host| Speaker { host: Some(host.into()), ..self.of_file.clone() });
        let kept = line.strip_suffix(FOLDED).and_then(|it| it.rsplit_once(" [repeated "));
        self.has_folded_lines |= kept.is_some();
        let Self { path, of_file, tests, .. } = self;
        let line = kept.map_or(line, |(kept, _)| kept);
        prefix::split(line, on_host.as_ref().unwrap_or(of_file), &mut |text, origin| {
            let mut speaker = &origin.speaker;
            if text.starts_with(TEST_COMMAND) && tests.len() < Facts::MOST_EVENTS {
                tests.extend(speaker.task);
            }
            let unlabelled;
            if speaker.task.is_some_and(|task| tests.contains(&task)) {
                unlabelled = Speaker { task: None, ..speaker.clone() };
                speaker = &unlabelled;
            }
            let prefix::Origin { time, level, logger, .. } = *origin;
            visit(&Line { text: text.trim_end(), speaker, time, level, logger, path, number });
        });
    }
}
