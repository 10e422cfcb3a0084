//! The kernel's code in a dump, and the call stacks of its cores.

use std::iter::successors;

use wavetrap_binary::ReadAt;
use wavetrap_debuginfo::{CodeObject, frame_of_symbol};
use wavetrap_model::Frame;
use wavetrap_vendor::Context;

use super::contents::{Contents, RegionKind};
use crate::core_id::CoreType;
use crate::object::{self, KernelObject};

const MOST_CALLS: usize = 64;

pub struct Code {
    /// Where the image starts on the device, and its size.
    image: Option<(u64, u64)>,
    object: Option<KernelObject>,
    kernel: Option<String>,
}

impl Code {
    /// Chooses among the embedded objects and the user's, and adds to the problems.
    pub fn find(contents: &mut Contents, context: &Context) -> Self {
        let region = contents.region(RegionKind::KERNEL_IMAGE).cloned();
        let image = region.as_ref().and_then(|region| region.bytes().ok());
        let kernel = contents.kernel.clone();
        let defines = |object: &KernelObject| {
            let name = kernel.as_deref().unwrap_or_default();
            CoreType::ALL.iter().any(|core| object.entry(name, *core).is_some())
        };
        let embedded = contents.objects.iter().cloned();
        let embedded = embedded.filter_map(|bytes| KernelObject::parse(bytes, EMBEDDED).ok());
        let given: Vec<_> = context.objects.iter().flat_map(object::find).flatten().collect();
        let is_only_one = given.len() == 1;
        let mut usable = Vec::new();
        for object in embedded.chain(given) {
            let is_embedded = object.origin == EMBEDDED;
            match image.map(|image| object.matches(image)) {
                Some(true) => usable.push(object),
                None if is_embedded || defines(&object) => usable.push(object),
                Some(false) if is_embedded || is_only_one || defines(&object) => {
                    contents.problems.push(format!(
                        "{} is not the code that the device ran, so it is not used; give the \
                         object of the build that failed",
                        object.origin
                    ));
                }
                _ => {}
            }
        }
        let object = usable.into_iter().min_by_key(|object| !object.has_lines());
        match (&object, &region) {
            (_, None) if contents.truncated => {}
            (_, None) => contents.problems.push(NO_IMAGE.to_owned()),
            (None, _) => contents.problems.push(NO_OBJECT.to_owned()),
            (Some(object), _) if image.is_none() && object.origin != EMBEDDED => {
                let origin = &object.origin;
                contents.problems.push(format!("{origin} is matched by the kernel's name alone"));
            }
            _ => {}
        }
        Self { image: region.map(|region| (region.address, region.size)), object, kernel }
    }

    pub fn has_object(&self) -> bool {
        self.object.is_some()
    }

    fn offset(&self, pc: u64) -> Option<u64> {
        let (start, size) = self.image?;
        pc.checked_sub(start).filter(|offset| *offset < size)
    }

    /// Where the image is on the device.
    pub fn extent(&self) -> Option<std::ops::Range<u64>> {
        self.image.map(|(start, size)| start..start.saturating_add(size))
    }

    pub fn place(&self, pc: u64) -> Option<(&CodeObject, u64)> {
        Some((&self.object.as_ref()?.code.object, self.offset(pc)?))
    }

    /// Whether a PC is known to lie outside the kernel.
    pub fn excludes(&self, pc: u64) -> bool {
        self.image.is_some() && self.offset(pc).is_none()
    }

    /// The symbol of the function that holds a PC.
    pub fn function(&self, pc: u64) -> Option<&str> {
        Some(self.object.as_ref()?.function_at(self.offset(pc)?)?.name)
    }

    /// The return addresses of a core at `pc`. A function keeps its caller's frame pointer and its
    /// return address at the bottom of its frame. The kernel's entry has no frame.
    pub fn callers(
        &self,
        core: CoreType,
        pc: u64,
        frame_pointer: u64,
        read_stack: impl Fn(u64) -> Option<[u8; 16]>,
    ) -> Vec<u64> {
        let entry = self.entry(core);
        let caller = |&(pc, frame): &(u64, u64)| {
            self.function(pc).filter(|function| entry.is_some_and(|entry| entry != *function))?;
            let saved = read_stack(frame)?;
            let (above, returns_to) = (saved.u64_at(0)?, saved.u64_at(8)?);
            let function = self.function(returns_to)?;
            let makes_progress = above > frame || Some(function) == entry;
            (makes_progress && returns_to % 4 == 0).then_some((returns_to, above))
        };
        let calls = successors(Some((pc, frame_pointer)), caller);
        calls.skip(1).take(MOST_CALLS).map(|(pc, _)| pc).collect()
    }

    fn entry(&self, core: CoreType) -> Option<&str> {
        Some(self.object.as_ref()?.entry(self.kernel.as_deref()?, core)?.name)
    }

    /// `pcs` is a PC and then return addresses.
    pub fn frames(&self, core: CoreType, pcs: &[u64]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for (depth, &pc) in pcs.iter().enumerate() {
            let inferred = depth > 0;
            let chain = self.chain(pc.saturating_sub(inferred.into()));
            frames.extend(chain.into_iter().map(|frame| Frame { pc: Some(pc), inferred, ..frame }));
        }
        let outermost = pcs.last().and_then(|pc| self.function(*pc));
        if let Some(entry) = self.entry(core).filter(|it| outermost.is_some_and(|f| f != *it)) {
            frames.push(Frame { inferred: true, ..frame_of_symbol(entry) });
        }
        frames
    }

    pub fn chain(&self, pc: u64) -> Vec<Frame> {
        let Some(offset) = self.offset(pc) else { return vec![Frame::default()] };
        let chain = self.object.as_ref().map(|object| object.frames(offset)).unwrap_or_default();
        if !chain.is_empty() {
            return chain;
        }
        let named = self.kernel.as_deref().map(frame_of_symbol).unwrap_or_default();
        vec![Frame { offset: Some(offset), ..named }]
    }
}

const EMBEDDED: &str = "the embedded kernel";
const NO_IMAGE: &str = "it does not say where the kernel was loaded, so it gives no source line; \
                        give the job's plog and the kernel's object";
const NO_OBJECT: &str = "it holds no usable object of its kernel; for source lines, give the \
                         kernel's .o or the program beside it, built with -g";
