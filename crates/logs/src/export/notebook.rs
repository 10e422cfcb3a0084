//! What the cells of a Jupyter notebook printed.

use std::io;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::record::Record;
use super::{Located, each_value, string};

#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: Vec<Cell<'a>>,
}

#[derive(Deserialize)]
struct Cell<'a> {
    execution_count: Option<u64>,
    #[serde(borrow, default)]
    outputs: Vec<Output<'a>>,
}

#[derive(Deserialize)]
struct Output<'a> {
    /// A string, or a list of them.
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(default)]
    traceback: Vec<&'a RawValue>,
}

pub fn outputs<'a>(text: &'a str, records: &mut Vec<Located<'a>>) -> io::Result<()> {
    each_value(text, |Notebook { mut cells }| {
        // In the order in which they were run. Colab leaves the counts out.
        if cells.iter().all(|cell| cell.execution_count.is_some() || cell.outputs.is_empty()) {
            cells.sort_by_key(|cell| cell.execution_count);
        }
        for Output { text, traceback } in cells.into_iter().flat_map(|cell| cell.outputs) {
            let pieces =
                |text: &'a RawValue| serde_json::from_str(text.get()).unwrap_or(vec![text]);
            for piece in text.into_iter().flat_map(pieces).chain(traceback) {
                records.push((piece.get(), Record { text: string(piece), ..Record::default() }));
            }
        }
        Ok(())
    })
}
