//! What a node tells of its ranks: a series of records, each one line of JSON.

use serde::{Deserialize, Serialize};
use wavetrap_model::Frame;

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The first. Each row is a main process: its rank, local rank and pid.
    Node {
        name: String,
        job_size: Option<u32>,
        ranks: Vec<(u32, Option<u32>, u32)>,
    },
    /// A node's stacks are numbered from 0, as they come.
    Stack {
        state: Option<String>,
        frames: Vec<SentFrame>,
    },
    /// Threads with one stack. `pid` and `thread` are the first's.
    Threads {
        stack: usize,
        round: u32,
        main: bool,
        ranks: String,
        count: u64,
        pid: u32,
        thread: u32,
    },
    /// Of these ranks, or else of this process.
    Problem {
        ranks: String,
        pid: Option<u32>,
        text: String,
    },
    /// What the ranks of the next record have asked of MPI.
    Mpi(wavetrap_model::MpiState),
    InState {
        ranks: String,
    },
    /// The stacks are the waiter's, and the holder's unless it has exited.
    Lock {
        rank: Option<u32>,
        pid: u32,
        contention: crate::process::Contention,
        stacks: (usize, Option<usize>),
    },
    /// These ranks got on between the first sample and the last.
    Advanced {
        ranks: String,
    },
    /// By pid.
    #[serde(alias = "files")]
    Work {
        node: String,
        work: Vec<(u32, crate::Work)>,
    },
    End,
}

impl Record {
    /// How the text of a [`Self::Stack`] starts. Equal texts need to be parsed only once.
    pub const STACK: &str = r#"{"stack":"#;
    pub const MPI: &str = r#"{"mpi":"#;

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct SentFrame(#[serde(with = "FrameFields")] pub Frame);

#[derive(Deserialize, Serialize)]
#[serde(remote = "Frame")]
struct FrameFields {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    column: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    module: Option<String>,
    #[serde(skip)]
    build_id: Option<std::sync::Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    function_offset: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pc: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    inferred: bool,
}
