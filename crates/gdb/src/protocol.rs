//! What the front end, the agents and the stations say to each other, as lines of JSON.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A request for some stations. Every agent hears it.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub to: Vec<u64>,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Request {
    /// A line for gdb, with its token.
    Command(String),
    Pause,
    /// Memory, read without gdb, which would take a hundred times as long.
    Read {
        token: u64,
        address: u64,
        size: u64,
    },
    Hash {
        token: u64,
        ranges: Vec<(u64, u64)>,
    },
    /// For the station's [`crate::Oracle`].
    Inquire {
        token: u64,
        question: String,
    },
    /// By its name.
    Signal(String),
    /// Detach, and leave the process running.
    Release,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// An agent has found all that it will, or has begun to listen.
    Ready {
        node: String,
        problems: Vec<String>,
    },
    Joined {
        rank: Option<u32>,
        pid: Option<u32>,
        host: String,
        is_offload: bool,
    },
    /// A line of gdb's.
    Said(String),
    /// A line of the program's.
    Printed(String),
    /// In base 64. `None` if it could not be read, as with a device's memory.
    Bytes {
        token: u64,
        bytes: Option<String>,
    },
    Hashes {
        token: u64,
        hashes: Option<Vec<u64>>,
    },
    Reply {
        token: u64,
        text: String,
    },
    /// The station has no gdb any more, for this reason.
    Ended(String),
}

#[derive(Serialize, Deserialize)]
pub enum Agent {
    /// The stations will call on this socket.
    Listen(String),
    Attach {
        selection: String,
        gdb: String,
    },
    /// One station for each of so many dumps.
    Open {
        count: u32,
        gdb: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub socket: String,
    pub gdb: String,
    /// Where no launcher gives one.
    pub rank: Option<u32>,
    pub is_offload: bool,
}

pub fn line(message: &impl Serialize) -> String {
    serde_json::to_string(message).unwrap_or_default() + "\n"
}

/// A message as one word that no launcher or shell changes.
pub fn word(message: &impl Serialize) -> String {
    line(message).trim_end().bytes().map(|byte| format!("{byte:02x}")).collect()
}

pub fn from_word<T: DeserializeOwned>(word: &str) -> Result<T, String> {
    let byte = |at| u8::from_str_radix(word.get(at..at + 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = (0..word.len()).step_by(2).map(byte).collect();
    let message = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    message.ok_or_else(|| "not understood: run the same wavetrap on every node".to_owned())
}

pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
