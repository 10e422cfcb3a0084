//! The JSON document's shape. docs/report.schema.json is generated from it, comments included.

use serde::Serialize;
use serde_json::{Map, Value};

/// Declares the document's parts. Only tests derive the schema, so users do not build its crate.
macro_rules! parts {
    ($($part:item)*) => {$(
        #[derive(Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        $part
    )*};
}

/// Values under the names that a vendor or a kind of failure gives them.
pub type Named = Map<String, Value>;

parts! {
    /// What `wavetrap explain`, `stacks` and `run` write. Fields may be added; these keep their
    /// names and meanings. What is unknown is null or absent.
    #[cfg_attr(test, schemars(title = "wavetrap report"))]
    pub struct Document<'a> {
        #[cfg_attr(test, schemars(extend("const" = super::SCHEMA)))]
        pub schema: u32,
        /// Something failed, whether or not its cause is known.
        pub failed: bool,
        /// Only where the evidence is of several jobs: how many. The report is of one of them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub job_count: Option<u64>,
        /// Causes, the likeliest first; then consequences; then notes.
        pub findings: Vec<Finding<'a>>,
        pub groups: Vec<Group<'a>>,
        /// The same stacks as a prefix tree.
        pub tree: Vec<Node<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub comparisons: Vec<Comparison<'a>>,
        pub inputs: Vec<Input<'a>>,
        pub passed_over: PassedOver,
        /// Sentences for people.
        pub next_steps: Vec<String>,
    }

    pub struct Finding<'a> {
        /// A cause is one independent failure. A note is no failure, or has no known cause.
        #[cfg_attr(test, schemars(extend("enum" = ["cause", "consequence", "note"])))]
        pub role: &'a str,
        /// Values may be added.
        #[cfg_attr(test, schemars(extend("examples" = super::tests::kinds())))]
        pub kind: &'a str,
        /// A sentence for people. Its wording may change.
        pub summary: String,
        /// What to do about it.
        #[cfg_attr(test, schemars(extend("enum" = wavetrap_model::Action::ALL.map(|it| it.name()))))]
        pub action: &'a str,
        /// True of a note too, where it is a failure of no known cause.
        pub failure: bool,
        /// How the process or the job ended: `exit`, `signal`, `mpi_abort`, or from outside by
        /// `time_limit`, `memory_limit`, `node_failure`, `preempted`, `cancelled` or `torn_down`.
        pub ending: Option<&'a str>,
        /// The vendor's or tool's own name for the failure.
        pub detail: Option<&'a str>,
        /// The failure's own words.
        pub message: Option<&'a str>,
        /// The names of this finding's fields that were reasoned to, not read.
        pub inferred: &'a [&'a str],
        pub vendor: Option<&'a str>,
        /// The evidence points at the hardware.
        pub hardware: bool,
        /// Those that it points at.
        pub ranks: Option<Set>,
        /// Those that only wait.
        pub waiting_ranks: Option<Set>,
        pub pids: &'a [u32],
        pub hosts: &'a [String],
        /// Processes or devices with this failure.
        pub occurrence_count: u64,
        /// The first 256. The finding's own `device`, `pc` and `address` are the first one's.
        pub occurrences: Vec<Occurrence<'a>>,
        /// Each number under its own name, such as `ordinal` and `pci`; and `name`.
        pub device: Option<Named>,
        /// Waves, warps, cores, PEs or threads.
        pub unit_count: Option<u64>,
        /// The first 16, in the vendor's axes.
        pub units: Vec<Named>,
        pub kernel: Option<Kernel<'a>>,
        pub arguments: Vec<Argument<'a>>,
        /// Corrected, where the hardware reports a late one.
        pub pc: Option<Hex>,
        /// The data address, never a PC.
        pub address: Option<Hex>,
        /// Only the page of `address` is known.
        pub address_is_page: Option<bool>,
        /// `read`, `write`, `atomic` or `execute`.
        pub access: Option<&'a str>,
        /// Such as `SIGSEGV`.
        pub signal: Option<String>,
        pub collective: Option<Collective<'a>>,
        /// The edges behind a hang.
        pub waits: Vec<Wait<'a>>,
        pub source: Option<Source<'a>>,
        /// Innermost first.
        pub frames: Vec<Frame<'a>>,
        /// Other stacks by name, such as `noticed_at`.
        #[cfg_attr(test, schemars(with = "std::collections::BTreeMap<String, Vec<Frame<'a>>>"))]
        pub related_stacks: Named,
        /// Further facts of one vendor or kind.
        pub details: Named,
        /// Sentences for people. Their wording may change.
        pub notes: Vec<String>,
        /// Equal for the same bug on another run, rank or node. It starts with its recipe's version.
        pub signature: &'a str,
        pub evidence: Vec<Evidence<'a>>,
        /// The rules behind its role. Their names and wording may change.
        pub why: Vec<Why<'a>>,
    }

    pub struct Why<'a> {
        pub rule: &'a str,
        pub reason: String,
    }

    /// A class of equal stacks.
    pub struct Group<'a> {
        pub ranks: Option<Set>,
        /// Threads or lanes, in the sample that has the most.
        pub count: u64,
        pub vendor: Option<&'a str>,
        pub kernel: Option<Kernel<'a>>,
        pub state: Option<&'a str>,
        /// They are the main threads of their ranks.
        pub main: bool,
        /// They are a library's own threads, with no code of the user's.
        pub idle: bool,
        pub waits_in: Option<&'a str>,
        /// Those that it was seen in, counted from 0.
        pub samples: Option<Set>,
        /// The first of them.
        pub unit: Option<Named>,
        pub source: Option<Source<'a>>,
        /// Innermost first.
        pub frames: Vec<Frame<'a>>,
    }

    pub struct Node<'a> {
        /// An earlier index. Absent at an outermost frame.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parent: Option<usize>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub function: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub file: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub line: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub module: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub offset: Option<Hex>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ranks: Option<Set>,
        pub count: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub samples: Option<Set>,
    }

    pub struct Frame<'a> {
        pub function: Option<&'a str>,
        pub file: Option<&'a str>,
        pub line: Option<u32>,
        pub column: Option<u32>,
        /// Into the next frame's function.
        pub inlined: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub symbol: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub module: Option<&'a str>,
        /// Within `module`, as it was linked.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub offset: Option<Hex>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub function_offset: Option<Hex>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub pc: Option<Hex>,
        /// It was guessed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub inferred: Option<bool>,
        /// Of its line, if the file could be read.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub text: Option<String>,
    }

    /// The user's line.
    pub struct Source<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub file: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub line: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub text: Option<String>,
    }

    pub struct Occurrence<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub rank: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub local_rank: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub pid: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub host: Option<&'a str>,
        /// What its framework calls the process.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub name: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub device: Option<Named>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub address: Option<Hex>,
    }

    pub struct Kernel<'a> {
        pub symbol: &'a str,
        /// Demangled, without a parameter list.
        pub name: &'a str,
    }

    pub struct Argument<'a> {
        /// Counted from 1.
        pub position: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub name: Option<&'a str>,
        #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
        pub type_name: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<&'a str>,
        /// Why there is no value.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub missing: Option<String>,
        /// In bytes.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub buffer_size: Option<u64>,
    }

    pub struct Wait<'a> {
        /// Those that wait. Within a process, it is a thread that does.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ranks: Option<Set>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub thread: Option<&'a str>,
        pub call: &'a str,
        /// A set of ranks, or a thread.
        pub r#for: String,
        /// Any one of those ranks would do.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub any: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tag: Option<i32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub communicator: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub lock: Option<&'a str>,
    }

    pub struct Collective<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub operation: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sequence: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub group: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub waited_ms: Option<u64>,
    }

    pub struct Evidence<'a> {
        pub path: &'a str,
        /// Counted from 1. Null in a binary file.
        pub line: Option<u64>,
    }

    /// The values of two runs, element by element.
    pub struct Comparison<'a> {
        pub left: &'a str,
        pub right: &'a str,
        pub compared: u64,
        pub different: u64,
        /// Unequal, but too little to count as different.
        pub within_tolerance: u64,
        /// The first few that differ.
        pub rows: Vec<Difference<'a>>,
    }

    pub struct Difference<'a> {
        /// Who holds the element, on the left and on the right.
        pub ranks: [Option<u32>; 2],
        /// Its place in the value. Empty for a scalar.
        pub index: &'a str,
        pub left: &'a str,
        pub right: &'a str,
    }

    /// A file that was read or refused.
    pub struct Input<'a> {
        pub path: &'a str,
        pub format: &'a str,
        pub problems: &'a [String],
    }

    /// The files in folders that were no evidence.
    pub struct PassedOver {
        pub files: u64,
        pub bytes: u64,
    }

    /// A string, because JavaScript rounds large integers.
    pub struct Hex(#[cfg_attr(test, schemars(pattern("^0x(0|[1-9a-f][0-9a-f]*)$")))] pub String);

    /// Numbers as ranges, such as `0,3-63`. Ranks are always global ones.
    pub struct Set(
        #[cfg_attr(test, schemars(pattern("^[0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*$")))] pub String,
    );
}
