//! One level of a call stack.

use std::fmt;
use std::sync::Arc;

/// A call stack, innermost first. Shared, because thousands of ranks have the same one.
pub type Frames = Arc<[Frame]>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    /// For people: demangled, qualified, without a parameter list.
    pub function: Option<String>,
    /// As the linker or the log spells it, where that differs from `function`.
    pub symbol: Option<String>,
    pub file: Option<String>,
    /// Never 0: a line table's 0 means unknown.
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// This function was inlined into the next frame's.
    pub inlined: bool,
    /// The library or code object.
    pub module: Option<String>,
    /// In hex, where a log gives that of `module`.
    pub build_id: Option<Arc<str>>,
    /// The address within `module` as it was linked: the same on every run.
    pub offset: Option<u64>,
    /// The distance from the start of the function's symbol.
    pub function_offset: Option<u64>,
    /// The address in the running process.
    pub pc: Option<u64>,
    /// Guessed, not given by unwind tables or by the evidence.
    pub inferred: bool,
}

/// How finely two frames are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    Function,
    Line,
    Instruction,
}

/// A frame without what differs between processes, or between the tools that print it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FrameKey<'a> {
    function: Option<&'a str>,
    /// Or failing that the module, without the folder.
    file: Option<&'a str>,
    line: Option<u32>,
    offsets: [Option<u64>; 2],
}

impl Frame {
    pub fn key(&self, granularity: Granularity) -> FrameKey<'_> {
        let is_named = self.function.is_some();
        let offsets = match granularity {
            Granularity::Function => [None; 2],
            Granularity::Line => [self.offset.filter(|_| !is_named), None],
            // Each process loads code somewhere else, so the PC counts only where nothing else does.
            Granularity::Instruction => {
                let is_placed = is_named || self.function_offset.is_some();
                [self.offset.or(self.pc.filter(|_| !is_placed)), self.function_offset]
            }
        };
        FrameKey {
            function: self.function.as_deref(),
            file: self.file.as_deref().or(self.module.as_deref()).map(base_name),
            line: self.line.filter(|_| granularity != Granularity::Function),
            offsets,
        }
    }

    pub fn at(function: Option<&str>, file: &str, line: u32) -> Self {
        Self {
            function: function.map(str::to_owned),
            file: Some(file.to_owned()),
            line: (line != 0).then_some(line),
            ..Self::default()
        }
    }

    pub fn named(function: &str) -> Self {
        Self { function: Some(function.to_owned()), ..Self::default() }
    }

    /// Whether anything but an address is known of it.
    pub fn is_known(&self) -> bool {
        self.function.is_some() || self.file.is_some() || self.module.is_some()
    }

    /// `file.cu:10`, without the folder.
    pub fn short_place(&self) -> Option<String> {
        let file = base_name(self.file.as_deref()?);
        Some(self.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
    }
}

/// `function file:line`, or as much of that as is known.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.as_deref().unwrap_or("??"))?;
        match (self.short_place(), &self.module) {
            (Some(place), _) => write!(f, " {place}"),
            (None, Some(module)) => write!(f, " ({})", base_name(module)),
            (None, None) => Ok(()),
        }
    }
}

/// The last part of a path, which may come from another system.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
