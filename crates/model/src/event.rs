//! One thing that the evidence says happened. Whether it is a cause is for the analysis to say.

use std::fmt;
use std::sync::Arc;

use crate::{
    Action, Argument, Ending, Fields, Frames, HOST, Kind, Note, ProcessId, RankSet, Stamp, Tally,
};

/// How directly an event's source saw the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Witness {
    /// It saw the failure itself: a dump, a driver, a signal handler, a traceback.
    Fault,
    /// A runtime call returned the error of an earlier device failure. The frames are the call's.
    Noticed,
    /// It waited for other ranks, and gave up.
    Waited,
    /// Its connection to another rank broke.
    PeerLost,
    /// A launcher saw a process end, and knows no more than the status.
    Exit,
    /// A launcher or a person ended it.
    Killed,
    /// It reads like a reason, and explains a failure that something else shows. Alone it is nothing.
    Said,
    /// It tells more of a failure that is reported elsewhere: an earlier error, a dump's path.
    Context,
    /// No failure: a dump with no fault in it, a warning.
    Remark,
}

impl Witness {
    pub fn is_failure(self) -> bool {
        self <= Self::Killed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
    Atomic,
    Execute,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic",
            Self::Execute => "execute",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kernel {
    /// As the evidence spells it.
    pub symbol: String,
    /// Demangled, without a parameter list.
    pub name: String,
}

/// Where in the input something was read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Evidence {
    pub path: Arc<str>,
    /// Counted from 1. `None` for a binary file.
    pub line: Option<u64>,
}

impl Evidence {
    pub fn file(path: &str) -> Self {
        Self { path: path.into(), line: None }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A second stack that belongs to a failure, such as where memory was freed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RelatedStack {
    /// A JSON name such as `noticed_at` or `allocated_at`. The text view prints it with spaces.
    pub label: &'static str,
    pub frames: Frames,
}

/// What a register pair of a stopped unit held, where a log printed it and there is no dump to ask.
///
/// The page that faulted comes later in the log, or in another file, so the analysis matches these
/// against it as it does those of `Target::pointers`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HeldPointer {
    /// An index into [`Event::units`].
    pub unit: usize,
    /// `v10:v11`.
    pub register: String,
    /// Each active lane with its value. A scalar pair has one entry, without a lane; it is often
    /// the start of the buffer that the lanes went past.
    pub values: Vec<(Option<u32>, u64)>,
}

/// What one rank knew of the collective that it waited in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Collective {
    /// The name that all members give the group.
    pub group: Option<String>,
    /// The group is the whole job, so its ranks are the global ones.
    pub whole_job: bool,
    /// This process's number in that group.
    pub group_rank: Option<u32>,
    pub operation: Option<String>,
    /// Counts collectives within the group.
    pub sequence: Option<u64>,
    pub last_enqueued: Option<u64>,
    pub last_completed: Option<u64>,
    /// Input and output element counts.
    pub sizes: Option<(u64, u64)>,
    pub waited_ms: Option<u64>,
    /// Ranks of the group that the library itself says did not arrive.
    pub absent: RankSet,
}

/// A Linux signal, numbered as on x86-64 and aarch64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Signal(pub u32);

/// Number, name, and the wording of `strsignal`.
const SIGNALS: [(u32, &str, &str); 19] = [
    (1, "SIGHUP", "Hangup"),
    (2, "SIGINT", "Interrupt"),
    (3, "SIGQUIT", "Quit"),
    (4, "SIGILL", "Illegal instruction"),
    (5, "SIGTRAP", "Trace/breakpoint trap"),
    (6, "SIGABRT", "Aborted"),
    (7, "SIGBUS", "Bus error"),
    (8, "SIGFPE", "Floating point exception"),
    (9, "SIGKILL", "Killed"),
    (10, "SIGUSR1", "User defined signal 1"),
    (11, "SIGSEGV", "Segmentation fault"),
    (12, "SIGUSR2", "User defined signal 2"),
    (13, "SIGPIPE", "Broken pipe"),
    (14, "SIGALRM", "Alarm clock"),
    (15, "SIGTERM", "Terminated"),
    (19, "SIGSTOP", "Stopped (signal)"),
    (24, "SIGXCPU", "CPU time limit exceeded"),
    (25, "SIGXFSZ", "File size limit exceeded"),
    (31, "SIGSYS", "Bad system call"),
];

impl Signal {
    pub const ABORT: Self = Self(6);
    pub const KILL: Self = Self(9);
    pub const TERMINATE: Self = Self(15);

    /// From text that starts with `SIGSEGV` or `Segmentation fault`.
    pub fn from_text(text: &str) -> Option<Self> {
        let text = text.replace("Floating-point", "Floating point");
        let found = SIGNALS.iter().find(|row| text.starts_with(row.1) || text.starts_with(row.2));
        found.map(|row| Self(row.0))
    }

    pub fn kind(self) -> Kind {
        match self.0 {
            4 => Kind::IllegalInstruction,
            5 => Kind::Trap,
            6 | 31 => Kind::Abort,
            7 | 11 => Kind::Segfault,
            8 => Kind::Arithmetic,
            24 => Kind::TimeLimit,
            _ => Kind::Killed,
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIGNALS.iter().find(|row| row.0 == self.0) {
            Some(row) => f.write_str(row.1),
            None => write!(f, "signal {}", self.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: Kind,
    pub witness: Witness,
    pub vendor: Option<&'static str>,
    pub process: ProcessId,
    /// `ordinal`, `pci`, `kfd_node`, `chip`, `die`, and the product's `name`.
    pub device: Fields,
    /// The first few, in the vendor's axes.
    pub units: Vec<Fields>,
    /// The number of all its units, listed or not. 0 if unknown.
    pub unit_count: u64,
    pub kernel: Option<Kernel>,
    pub arguments: Vec<Argument>,
    /// Of the first few units.
    pub pointers: Vec<HeldPointer>,
    /// Corrected, where the hardware reports a late one.
    pub pc: Option<u64>,
    /// The data address, never a PC.
    pub address: Option<u64>,
    /// `address` is only the start of the page that faulted.
    pub address_is_page: bool,
    pub access: Option<Access>,
    pub signal: Option<Signal>,
    /// The vendor's or tool's own name for the failure.
    pub detail: Option<String>,
    /// The failure's own words: an assertion, an exception's text.
    pub message: Option<String>,
    /// The failure's words, where `message` lacks them or has only their first line. They are never
    /// part of a signature.
    pub words: Option<String>,
    /// What happened, where the kind's usual wording would mislead. `{who}` stands for the processes.
    pub headline: Option<Note>,
    pub ending: Option<Ending>,
    /// Where the reader knows it. The analysis decides the rest.
    pub action: Option<Action>,
    pub frames: Frames,
    pub related: Vec<RelatedStack>,
    pub collective: Option<Box<Collective>>,
    /// The edges behind a hang.
    pub waits: Vec<crate::WaitEdge>,
    /// Marks a sanitizer's report. Equal ones are summed in it, whichever process they are from.
    pub tally: Option<Box<Tally>>,
    /// The evidence points at the hardware, not at the program.
    pub hardware: bool,
    /// The process seems to have carried on afterwards, as after an exception that it caught.
    pub went_on: bool,
    /// It is how processes usually answer another's end, as a broken pipe is. It is a cause only
    /// where nothing else failed.
    pub is_echo: bool,
    /// JSON names of the fields that were reasoned to, not read.
    pub inferred: Vec<&'static str>,
    /// Further facts for programs, under `details` in JSON.
    pub details: Fields,
    /// Further facts for people: whole sentences.
    pub notes: Vec<Note>,
    /// What would make this particular failure clearer.
    pub next_steps: Vec<Note>,
    pub time: Option<Stamp>,
    /// The id of the catalogue's entry that read it.
    pub entry: Option<&'static str>,
    /// Of two inferred reasons, the heavier is the likelier.
    pub weight: u8,
    /// Which of its log's attempts it is in, counted from 0.
    pub attempt: u32,
    /// The last line of its last telling. 0 where it is not from a log.
    pub last_line: u64,
    /// How often it was printed.
    pub repeats: u64,
    pub evidence: Vec<Evidence>,
}

impl Event {
    /// How many units an event lists.
    pub const MOST_UNITS: usize = 16;
    /// The id of a reader's note on which pointer was bad. The page that faulted overrules it.
    pub const GUESSED_POINTER: &str = "guessed-pointer";
    /// The id of remarks on a symptom, which go once it has joined the failure that explains it.
    pub const UNTIL_EXPLAINED: &str = "until-explained";
    /// The id of advice on how to get a stack, which goes once there is one.
    pub const SEE_CALLER: &str = "see-caller";
    /// The name in `details` of how far an exception got: `top`, the end of a `thread`, or a `handler`.
    pub const UNWOUND_TO: &str = "unwound_to";
    /// The name in `details` of how many times the job printed after a crash, where `run` saw that.
    pub const PRINTED_AFTER: &str = "printed_after";

    pub fn new(kind: Kind, witness: Witness) -> Self {
        Self {
            kind,
            witness,
            vendor: None,
            process: ProcessId::default(),
            device: Fields::new(),
            units: Vec::new(),
            unit_count: 0,
            kernel: None,
            arguments: Vec::new(),
            pointers: Vec::new(),
            pc: None,
            address: None,
            address_is_page: false,
            access: None,
            signal: None,
            detail: None,
            message: None,
            words: None,
            headline: None,
            ending: None,
            action: None,
            frames: Frames::default(),
            related: Vec::new(),
            collective: None,
            waits: Vec::new(),
            tally: None,
            hardware: false,
            went_on: false,
            is_echo: false,
            inferred: Vec::new(),
            details: Fields::new(),
            notes: Vec::new(),
            next_steps: Vec::new(),
            time: None,
            entry: None,
            weight: 0,
            attempt: 0,
            last_line: 0,
            repeats: 1,
            evidence: Vec::new(),
        }
    }

    /// Counts a unit, and lists it if it is among the first. A listed unit is not counted twice.
    pub fn add_unit(&mut self, unit: Fields) {
        if self.count_unit(|known| *known == unit) {
            self.units.push(unit);
        }
    }

    /// As [`Self::add_unit`], where to build each would cost too much. Returns whether to list it.
    pub fn count_unit(&mut self, is_it: impl Fn(&Fields) -> bool) -> bool {
        let is_new = !self.units.iter().any(is_it);
        self.unit_count += u64::from(is_new);
        is_new && self.units.len() < Self::MOST_UNITS
    }

    pub fn infer(&mut self, field: &'static str) {
        if !self.inferred.contains(&field) {
            self.inferred.push(field);
        }
    }

    pub fn note(&mut self, sentence: impl Into<Note>) {
        let sentence = sentence.into();
        if !self.notes.contains(&sentence) {
            self.notes.push(sentence);
        }
    }

    /// Whether this is a failure of an accelerator, as opposed to one of the host.
    pub fn on_device(&self) -> bool {
        matches!(self.witness, Witness::Fault | Witness::Noticed)
            && self.vendor.is_some_and(|vendor| vendor != HOST)
    }
}
