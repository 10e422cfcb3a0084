//! Names and lines for the frames that a log gives as a module and an offset.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use wavetrap_binary::elf::{ET_DYN, ET_EXEC, PT_LOAD};
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::binaries::{Binaries, Search};
use wavetrap_debuginfo::unwind::Architecture;
use wavetrap_debuginfo::{CodeObject, build_id};
use wavetrap_model::{Event, Frame, Frames, Note, base_name, note};
use wavetrap_vendor::Context;

use crate::runtime::is_runtime_frame;

/// The file, or the sentence that says why the one at hand was not used.
type Found = Result<Rc<CodeObject>, Option<Note>>;

struct Locator<'a> {
    context: &'a Context,
    binaries: Binaries,
    given: Vec<(PathBuf, Elf)>,
    found: HashMap<(String, Option<Arc<str>>), Found>,
    stacks: HashMap<(Frames, bool), Frames>,
}

pub fn locate(events: &mut [&mut Event], context: &Context) {
    let parsed = context.objects.iter().map(|file| (&file.path, Elf::parse(file.bytes.clone())));
    let given: Vec<_> = parsed.filter_map(|(path, elf)| Some((path.clone(), elf.ok()?))).collect();
    let binaries = Binaries::new(Search::new(given.clone(), context.search_path.clone(), None));
    let mut locator =
        Locator { context, binaries, given, found: HashMap::new(), stacks: HashMap::new() };
    events.iter_mut().for_each(|event| locator.locate(event));
}

fn lacks_place(frame: &Frame) -> bool {
    let has_address = frame.offset.or(frame.pc).is_some();
    frame.file.is_none() && frame.module.is_some() && has_address && !is_runtime_frame(frame)
}

impl Locator<'_> {
    fn locate(&mut self, event: &mut Event) {
        // LLVM's sanitizers print the address of a call. All others print where it returns to.
        let is_exact = event.tally.as_ref().is_some_and(|tally| tally.tool.ends_with("Sanitizer"));
        let log = event.evidence.first().map(|evidence| PathBuf::from(&*evidence.path));
        let mut notes = Vec::new();
        let related = event.related.iter_mut().map(|related| &mut related.frames);
        for stack in related.chain([&mut event.frames]).filter(|it| it.iter().any(lacks_place)) {
            let key = (stack.clone(), is_exact);
            if !self.stacks.contains_key(&key) {
                let chains =
                    stack.iter().map(|it| self.chain(it, is_exact, log.as_deref(), &mut notes));
                let frames = chains.flatten().collect();
                self.stacks.insert(key.clone(), frames);
            }
            *stack = self.stacks[&key].clone();
        }
        notes.into_iter().for_each(|note| event.note(note));
    }

    fn chain(
        &mut self,
        frame: &Frame,
        is_exact: bool,
        log: Option<&Path>,
        notes: &mut Vec<Note>,
    ) -> Vec<Frame> {
        let Some(module) = frame.module.as_ref().filter(|_| lacks_place(frame)) else {
            return vec![frame.clone()];
        };
        let key = (module.clone(), frame.build_id.clone());
        if !self.found.contains_key(&key) {
            self.found.insert(key.clone(), self.find(module, frame.build_id.as_deref(), log));
        }
        let object = match &self.found[&key] {
            Ok(object) => object,
            Err(why) => {
                notes.extend(why.clone());
                return vec![frame.clone()];
            }
        };
        let mut chain = address(frame, object, is_exact).map_or(Vec::new(), |at| object.frames(at));
        let is_better = |new: &Frame| {
            new.line.is_some() || (new.function.is_some() && frame.function.is_none())
        };
        if !chain.iter().any(is_better) {
            return vec![frame.clone()];
        }
        for new in &mut chain {
            (new.module, new.pc, new.offset) = (frame.module.clone(), frame.pc, frame.offset);
            (new.build_id, new.inferred) = (frame.build_id.clone(), frame.build_id.is_none());
        }
        if frame.build_id.is_none() {
            let name = base_name(module);
            notes.push(note!("host.no-build-id", "The log has no build id, so these lines hold only if `{file}` has not been rebuilt.", file = path(name)));
        }
        chain
    }

    fn find(&self, module: &str, id: Option<&str>, log: Option<&Path>) -> Found {
        let (recorded, name) = (Path::new(module), base_name(module));
        let open = |path: PathBuf| {
            let elf = path.is_file().then(|| Elf::parse(Bytes::map(&path).ok()?).ok())??;
            Some((path, elf))
        };
        let written = |path: &Path| path.metadata().ok()?.modified().ok();
        // Nothing else can tell that a file that the user did not point at is the one that ran.
        let is_rebuilt =
            id.is_none() && log.and_then(written).is_none_or(|log| written(recorded) > Some(log));
        let inside = recorded.strip_prefix("/").unwrap_or(recorded);
        let moved = self.context.search_path.iter().flat_map(|it| [it.join(inside), it.join(name)]);
        let paths = moved.chain((!is_rebuilt).then(|| recorded.to_owned()));
        let has_id = |elf: &Elf| {
            let digits = build_id(elf).into_iter().flatten().map(|byte| format!("{byte:02x}"));
            id == Some(&digits.collect::<String>())
        };
        let given = self.given.iter().filter(|(path, elf)| path.ends_with(name) || has_id(elf));
        let mut files = given
            .cloned()
            .chain(paths.filter_map(open))
            .filter(|(_, elf)| {
                let is_linked = matches!(elf.header.file_type, ET_EXEC | ET_DYN);
                is_linked && Architecture::of_machine(elf.header.machine).is_some()
            })
            .peekable();
        let first = files.peek().map(|(path, _)| path.clone());
        match files.find(|(_, elf)| id.is_none() || has_id(elf)) {
            Some((path, elf)) => Ok(Rc::new(self.binaries.with_debug_file(&path, elf))),
            None => Err(first.map(|path| {
                note!(
                    "host.other-build",
                    "{file} was not used for names and lines: its build id is not the log's.",
                    file = path(path.display())
                )
            })),
        }
    }
}

/// An address inside the frame's instruction, as the file was linked.
fn address(frame: &Frame, object: &CodeObject, is_exact: bool) -> Option<u64> {
    let elf = object.elf();
    let is_fixed = elf.header.file_type == ET_EXEC;
    let start = elf.segments().find(|segment| segment.kind == PT_LOAD)?.address;
    let symbol = frame.symbol.as_deref().or(frame.function.as_deref());
    let in_symbol = || object.symbol(symbol?)?.address.checked_add(frame.function_offset?);
    let address = match frame.offset {
        // Some tools count from where the program was loaded.
        Some(offset) if offset < start => offset.checked_add(start)?,
        Some(offset) => offset,
        None => frame.pc.filter(|_| is_fixed).or_else(in_symbol)?,
    };
    // A signal's handler lists the faulting instruction among the return addresses.
    let before =
        address.checked_sub(8).and_then(|start| object.code(start)?.first_chunk().copied());
    let architecture = Architecture::of_machine(elf.header.machine)?;
    let is_return = !is_exact && before.is_some_and(|code| architecture.ends_in_call(code));
    Some(address - u64::from(is_return))
}

/// Clang links its sanitizers' versions of these into the program, with no debug information.
pub fn is_interceptor(frame: &Frame) -> bool {
    const NAMES: [&str; 34] = [
        "aligned_alloc",
        "bcmp",
        "fgets",
        "fprintf",
        "fputs",
        "fread",
        "fwrite",
        "memalign",
        "memchr",
        "memcmp",
        "MemcmpInterceptorCommon",
        "posix_memalign",
        "printf",
        "printf_common",
        "puts",
        "read",
        "reallocarray",
        "snprintf",
        "sprintf",
        "strcat",
        "strchr",
        "strcmp",
        "strcpy",
        "strdup",
        "strncat",
        "strncmp",
        "strncpy",
        "strndup",
        "strnlen",
        "vfprintf",
        "vprintf",
        "vsnprintf",
        "vsprintf",
        "write",
    ];
    frame.file.is_none() && frame.function.as_deref().is_some_and(|name| NAMES.contains(&name))
}
