//! What a subcommand prints, kept for `--html` up to a size that a browser opens at once.

use std::path::PathBuf;

use wavetrap_command::Failure;
use wavetrap_command::files::PAGE;
use wavetrap_command::page::{PageOptions, render};
use wavetrap_report::{Block, Listing};

use wavetrap_cerebras::program::is_sdk_frame;
use wavetrap_cerebras::{Problem, Simulation};

pub struct WebPage {
    file: PathBuf,
    redact: bool,
    listing: Listing,
    /// In the last block.
    rows: usize,
    left_out: u64,
}

impl WebPage {
    pub fn new(options: &PageOptions, title: &str, simulation: &Simulation) -> Option<Self> {
        let file = options.html.clone()?;
        let folder = std::path::absolute(&simulation.folder);
        let subject = folder.as_ref().unwrap_or(&simulation.folder).display().to_string();
        Some(Self {
            file,
            redact: options.redact,
            listing: Listing { title: title.to_owned(), subject, ..Listing::default() },
            rows: 0,
            left_out: 0,
        })
    }

    pub fn block(&mut self, block: Block) {
        self.listing.blocks.push(block);
        self.rows = 0;
    }

    pub fn line(&mut self, text: &str) {
        if !matches!(self.listing.blocks.last(), Some(Block::Lines(_))) {
            self.block(Block::Lines(Vec::new()));
        }
        if let (true, Some(Block::Lines(lines))) = (self.has_room(), self.listing.blocks.last_mut())
        {
            lines.push(text.to_owned());
        }
    }

    /// Adds to the table that is the last block.
    pub fn row(&mut self, cells: &[String]) {
        if let (true, Some(Block::Table { rows, .. })) =
            (self.has_room(), self.listing.blocks.last_mut())
        {
            rows.push(cells.to_vec());
        }
    }

    fn has_room(&mut self) -> bool {
        self.rows += 1;
        self.left_out += u64::from(self.rows > Listing::MOST_ROWS);
        self.rows <= Listing::MOST_ROWS
    }

    pub fn write(mut self, notes: &[String], problems: &[Problem]) -> Result<(), Failure> {
        self.listing.notes = notes.to_vec();
        self.listing.problems = problems.iter().map(Problem::to_string).collect();
        self.listing.cut(self.left_out);
        PAGE.save(&self.file, &render(self.listing, self.redact, is_sdk_frame))
    }
}
