//! The usual shape of a report: an opening line, then more lines from the same writer.

use wavetrap_model::Facts;

use crate::{Grammar, Line, Records, Speaker};

/// What a line was to an open block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Taken,
    /// Taken, and nothing follows it.
    Last,
    /// Somebody else's output, or the start of the next block.
    Foreign,
}

pub trait Block: Sized + 'static {
    /// As in [`Grammar::triggers`].
    const TRIGGERS: &'static [&'static str];
    /// As in [`Records::new`].
    const PATIENCE: u64;

    fn open(line: &Line<'_>) -> Option<Self>;

    fn extend(&mut self, line: &Line<'_>) -> Step;

    fn report(self, facts: &mut Facts);

    /// Who writes its later lines, where those lack a prefix that the first one has.
    fn writer(&self, opener: &Speaker) -> Speaker {
        opener.clone()
    }

    /// A grammar that reads such blocks.
    fn grammar() -> Box<dyn Grammar> {
        Box::new(Blocks::<Self>(Records::new(Self::PATIENCE)))
    }
}

struct Blocks<B>(Records<B>);

impl<B: Block> Grammar for Blocks<B> {
    fn triggers(&self) -> Vec<&'static str> {
        B::TRIGGERS.to_vec()
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.0.expire(line).into_iter().for_each(|block| block.report(facts));
        let ended = match self.0.get(line.speaker).map(|block| block.extend(line)) {
            Some(Step::Taken) => self.0.extend(line.speaker, line).and(None),
            Some(Step::Last) => self.0.end(line.speaker),
            _ if !B::TRIGGERS.iter().any(|trigger| line.text.contains(trigger)) => None,
            _ => B::open(line)
                .and_then(|block| self.0.start(&block.writer(line.speaker), line, block)),
        };
        ended.into_iter().for_each(|block| block.report(facts));
    }

    fn is_reading(&self) -> bool {
        !self.0.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        self.0.drain().into_iter().for_each(|block| block.report(facts));
    }
}
