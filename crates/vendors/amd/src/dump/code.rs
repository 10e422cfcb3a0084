//! The code objects that the runtime had loaded. Each is opened when a PC first falls in it.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use wavetrap_binary::elf::{PT_NOTE, Segment};
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_model::Frame;
use wavetrap_vendor::{Context, PlainCode};

use super::halves::Core;
use super::image::{Function, Image, is_code};
use super::memory::Memory;
use super::own_notes;
use crate::object::{self, Finder, Uri};

const MOST_OBJECTS: usize = 1 << 18;

struct Entry {
    bias: u64,
    uri_at: u64,
    opened: OnceCell<Loaded>,
}

pub struct Loaded {
    pub bias: u64,
    module: Option<String>,
    pub file: Option<Rc<PlainCode>>,
    image: Image,
    segments: Vec<Segment>,
}

pub struct CodeMap {
    entries: Vec<Entry>,
    finder: Finder,
    /// The files that a snapshot holds, by load bias.
    carried: Vec<(u64, Bytes)>,
    core: PathBuf,
    problems: RefCell<Vec<String>>,
}

impl CodeMap {
    /// Walks the link map, which has glibc's layout.
    pub fn new(memory: &Memory, debug_info: u64, (path, core): &Core, context: &Context) -> Self {
        let mut entries = Vec::new();
        let mut seen = rustc_hash::FxHashSet::default();
        let mut next = memory.u64(debug_info.wrapping_add(8));
        while let Some(at) = next.filter(|at| seen.insert(*at) && seen.len() < MOST_OBJECTS) {
            let field = |offset| memory.u64(at.wrapping_add(offset));
            if let (Some(bias), Some(uri_at)) = (field(0), field(8)) {
                entries.push(Entry { bias, uri_at, opened: OnceCell::new() });
            }
            next = field(24);
        }
        entries.sort_by_key(|entry| entry.bias);
        let (finder, carried) = (Finder::new(context), own_notes::code_objects(core));
        Self { entries, finder, carried, core: path.clone(), problems: RefCell::default() }
    }

    /// The process that an object was loaded from the memory of.
    pub fn pid(&self, memory: &Memory) -> Option<u32> {
        self.entries.iter().take(64).find_map(|entry| {
            match Uri::parse(&memory.text(entry.uri_at)?)? {
                Uri::Memory { pid, .. } => pid,
                Uri::File { .. } => None,
            }
        })
    }

    /// The nearest object below an address, unless that is known to end before it.
    pub fn object_at(&self, memory: &Memory, address: u64) -> Option<&Loaded> {
        let below = self.entries.partition_point(|entry| entry.bias <= address);
        let entry = &self.entries[below.checked_sub(1)?];
        let loaded = entry.opened.get_or_init(|| self.open(memory, entry));
        let offset = address - loaded.bias;
        let holds =
            |it: &Segment| offset.checked_sub(it.address).is_some_and(|at| at < it.memory_size);
        let segments = &loaded.segments;
        (segments.is_empty() || segments.iter().any(holds)).then_some(loaded)
    }

    /// Those whose files are in the dump's memory or were found, named as the debug agent names them.
    pub fn files(&self, memory: &Memory) -> Vec<(String, Bytes)> {
        let file = |entry: &Entry| {
            let file = entry.opened.get_or_init(|| self.open(memory, entry)).file.as_ref()?;
            let name = memory.text(entry.uri_at)?.replace([':', '/', '#', '?', '&', '='], "_");
            Some((name, file.object.elf().bytes().clone()))
        };
        self.entries.iter().filter_map(file).collect()
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().clone()
    }

    fn report(&self, problem: String) {
        let mut problems = self.problems.borrow_mut();
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    fn open(&self, memory: &Memory, entry: &Entry) -> Loaded {
        let uri = memory.text(entry.uri_at).and_then(|text| Uri::parse(&text));
        let file = uri.as_ref().and_then(|uri| self.find_file(memory, entry.bias, uri));
        let image = Image::read(memory, entry.bias).unwrap_or_default();
        let of_file = file.as_ref().map(|file| file.object.elf().segments().collect());
        let segments = of_file.unwrap_or_else(|| image.segments.clone());
        let module = uri.map(|uri| uri.module().to_owned());
        Loaded { bias: entry.bias, module, file, image, segments }
    }

    fn find_file(&self, memory: &Memory, bias: u64, uri: &Uri) -> Option<Rc<PlainCode>> {
        let in_memory = match *uri {
            Uri::Memory { address, size, .. } => memory.bytes(address, size).ok(),
            Uri::File { .. } => None,
        };
        let carried = self.carried.iter().find(|it| it.0 == bias).map(|it| it.1.clone());
        let in_memory = carried.or(in_memory).and_then(object::parse);
        let in_memory =
            in_memory.filter(|it| is_loaded(it.object.elf(), memory, bias) != Some(false));
        if in_memory.as_ref().is_some_and(|code| code.object.has_lines()) {
            return in_memory;
        }
        let search = self.finder.find(uri, &self.core, |code| {
            let elf = code.object.elf();
            let has_size = || !memory.holds(bias) && uri.size() == Some(elf.bytes().len() as u64);
            code.linked && is_loaded(elf, memory, bias).unwrap_or_else(has_size)
        });
        for path in &search.mismatched {
            self.report(format!(
                "{} is not the code that the GPU ran, so it is not used; give the file of the \
                 build that failed",
                path.display()
            ));
        }
        match &search.found {
            Some(found) if is_loaded(found.code.object.elf(), memory, bias).is_none() => {
                let path = found.path.display();
                self.report(format!(
                    "it lacks the loaded code, so {path} is matched by size alone"
                ));
            }
            None if in_memory.is_none() && search.mismatched.is_empty() => self.report(format!(
                "it refers to {}, which was not found; for source lines, give that file too, built with -g",
                uri.module()
            )),
            _ => {}
        }
        search.found.map(|found| found.code).or(in_memory)
    }
}

/// Whether a file's instructions are those in memory. `None` if the dump lacks that memory.
fn is_loaded(elf: &Elf, memory: &Memory, bias: u64) -> Option<bool> {
    let mut any = false;
    for segment in elf.segments().filter(is_code) {
        let loaded = memory.bytes(bias.wrapping_add(segment.address), segment.file_size).ok()?;
        if *loaded != *elf.segment_data(&segment) {
            return Some(false);
        }
        any = true;
    }
    Some(any)
}

impl Loaded {
    pub fn missing_file(&self) -> Option<&str> {
        self.module.as_deref().filter(|_| self.file.is_none())
    }

    /// With its address in the process.
    pub fn function_at(&self, pc: u64) -> Option<Function> {
        let offset = pc.checked_sub(self.bias)?;
        let holds = |it: &&Function| offset.checked_sub(it.address).is_some_and(|at| at < it.size);
        let function = match &self.file {
            Some(file) => file.object.function_at(offset).map(|symbol| Function {
                symbol: symbol.name.to_owned(),
                address: symbol.address,
                size: symbol.size,
            }),
            None => self.image.symbols.iter().find(holds).cloned(),
        }?;
        Some(Function { address: self.bias.wrapping_add(function.address), ..function })
    }

    /// Only a kernel has a descriptor.
    pub fn is_kernel(&self, function: &Function) -> bool {
        let descriptor = format!("{}.kd", function.symbol);
        match &self.file {
            Some(file) => file.object.symbol(&descriptor).is_some(),
            None => self.image.symbols.iter().any(|known| known.symbol == descriptor),
        }
    }

    /// Up to `size` bytes of code, from the file where the dump lacks them.
    pub fn code(&self, memory: &Memory, address: u64, size: u64) -> Option<Bytes> {
        memory.bytes(address, size).ok().or_else(|| {
            let code = self.file.as_ref()?.object.code(address.checked_sub(self.bias)?)?;
            Some(code[..code.len().min(size as usize)].to_vec().into())
        })
    }

    /// The code segment that holds a PC, as its start and size in the process.
    pub fn code_segment(&self, pc: u64) -> Option<(u64, u64)> {
        let segments = self.segments.iter().filter(|segment| is_code(segment));
        let mut ranges = segments.map(|it| (self.bias.wrapping_add(it.address), it.file_size));
        ranges.find(|(start, size)| pc.checked_sub(*start).is_some_and(|into| into < *size))
    }

    pub fn extent(&self) -> Option<std::ops::Range<u64>> {
        let ends = self.segments.iter().map(|it| it.address.saturating_add(it.memory_size));
        Some(self.bias..self.bias.saturating_add(ends.max()?))
    }

    pub fn notes(&self) -> &[u8] {
        let of_file = self.file.as_ref().and_then(|file| {
            let elf = file.object.elf();
            elf.segments().find(|it| it.kind == PT_NOTE).map(|it| elf.segment_data(&it))
        });
        of_file.unwrap_or(&self.image.notes)
    }

    pub fn frames(&self, pc: u64) -> Vec<Frame> {
        let offset = pc.wrapping_sub(self.bias);
        let frames = match (&self.file, self.function_at(pc)) {
            (Some(file), _) => file.object.frames(offset),
            (None, Some(function)) => {
                let function_offset = Some(pc.wrapping_sub(function.address));
                vec![Frame { function_offset, ..frame_of_symbol(&function.symbol) }]
            }
            (None, None) => vec![Frame::default()],
        };
        let placed = |frame| Frame { module: self.module.clone(), offset: Some(offset), ..frame };
        frames.into_iter().map(placed).collect()
    }
}
