//! From a PC to source lines, through the cubins in the dump.
//!
//! A process loads hundreds of cubins and its threads are in a few, so each is read on demand.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use wavetrap_binary::elf::Section;
use wavetrap_binary::{Bytes, Elf};
use wavetrap_debuginfo::demangle;
use wavetrap_model::Frame;
use wavetrap_vendor::{DeviceCode, InputFile};

use crate::cubin::{Cubin, LINE_OPTION, text_sections};
use crate::objects;

/// A cubin with load addresses.
pub struct Image {
    /// `None` if it is not known.
    device: Option<usize>,
    bytes: Bytes,
    /// The functions that were loaded, by address.
    loaded: OnceCell<Vec<Section>>,
    cubin: OnceCell<Result<Cubin, String>>,
}

impl Image {
    pub fn new(device: Option<usize>, bytes: Bytes) -> Self {
        Self { device, bytes, loaded: OnceCell::new(), cubin: OnceCell::new() }
    }

    /// The functions at `pc`: several, if they start at the same address.
    pub fn sections_at(&self, pc: u64) -> Vec<Section> {
        let loaded = self.loaded.get_or_init(|| {
            let Ok(elf) = Elf::parse(self.bytes.clone()) else { return Vec::new() };
            let mut loaded: Vec<_> = text_sections(&elf).filter(|it| it.address != 0).collect();
            loaded.sort_by_key(|section| section.address);
            loaded
        });
        let before = &loaded[..loaded.partition_point(|section| section.address <= pc)];
        let start = before.last().map_or(0, |section| section.address);
        let alike = &before[before.partition_point(|section| section.address < start)..];
        alike.iter().filter(|section| pc - start < section.size).copied().collect()
    }
}

/// Where a PC was seen. Two devices, or two modules, may use one address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    pub device: usize,
    /// The image of the running kernel.
    pub image: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub cubin: &'a Cubin,
    /// In the terms of `cubin`.
    pub address: u64,
    /// Other functions claim the same address.
    pub ambiguous: bool,
    image: usize,
    section: Section,
}

impl Place<'_> {
    pub fn is_in_function_of(&self, other: &Self) -> bool {
        let start = |place: &Self| Some(place.cubin.object().function_at(place.address)?.address);
        self.image == other.image && start(self) == start(other)
    }

    fn section_name(&self) -> &str {
        self.cubin.object().elf().section_name(&self.section)
    }

    fn function_name(&self) -> String {
        demangle(self.section_name().trim_start_matches(".text."))
    }
}

/// A cubin with lines, and where it has the function that the dump's copy has none for.
type Rebuilt = Rc<(Cubin, u64)>;

pub struct Code {
    images: Vec<Image>,
    /// The files given beside the dump.
    objects: Vec<InputFile>,
    /// By image and section.
    rebuilt: RefCell<FxHashMap<(usize, usize), Option<Rebuilt>>>,
    pub problems: RefCell<BTreeSet<String>>,
}

impl Code {
    pub fn new(images: Vec<Image>, objects: Vec<InputFile>) -> Self {
        Self { images, objects, rebuilt: RefCell::default(), problems: RefCell::default() }
    }

    /// Each as it was loaded.
    pub fn images(&self) -> impl Iterator<Item = &Bytes> {
        self.images.iter().map(|image| &image.bytes)
    }

    pub fn image_of(&self, place: &Place<'_>) -> &Bytes {
        &self.images[place.image].bytes
    }

    pub fn report(&self, problem: String) {
        self.problems.borrow_mut().insert(problem);
    }

    pub fn place(&self, scope: Scope, pc: u64) -> Option<Place<'_>> {
        let on_device =
            |index: &usize| self.images[*index].device.is_none_or(|it| it == scope.device);
        let mut order = scope.image.into_iter().chain((0..self.images.len()).filter(on_device));
        let (image, sections) = order.find_map(|index| {
            Some((index, self.images[index].sections_at(pc))).filter(|found| !found.1.is_empty())
        })?;
        let Image { cubin, bytes, .. } = &self.images[image];
        let cubin = cubin.get_or_init(|| Cubin::parse(bytes.clone())).as_ref();
        let cubin =
            cubin.map_err(|cause| self.report(format!("its code cannot be read: {cause}"))).ok()?;
        let section = sections[0];
        let address = cubin.object().section_address(&section).checked_add(pc - section.address)?;
        let place = Place { cubin, address, ambiguous: sections.len() > 1, image, section };
        if place.ambiguous {
            self.report(format!(
                "{} functions claim address {:#x}, so `{}` is a guess; \
                 the log of the job may name the kernel",
                sections.len(),
                section.address,
                place.function_name(),
            ));
        }
        Some(place)
    }

    /// The inline chain, if `pc` is in code that the dump holds.
    pub fn frames(&self, scope: Scope, pc: u64) -> Option<Vec<Frame>> {
        let place = self.place(scope, pc)?;
        let mut frames = match self.rebuilt(&place).as_deref() {
            Some((cubin, start)) => cubin.frames(start.wrapping_add(pc - place.section.address)),
            None => place.cubin.frames(place.address),
        };
        frames.iter_mut().for_each(|frame| frame.inferred = place.ambiguous);
        (!frames.is_empty()).then_some(frames)
    }

    fn rebuilt(&self, place: &Place<'_>) -> Option<Rebuilt> {
        if place.cubin.object().has_lines() {
            return None;
        }
        let mut known = self.rebuilt.borrow_mut();
        known
            .entry((place.image, place.section.index))
            .or_insert_with(|| self.search(place))
            .clone()
    }

    /// Adding line tables leaves the code as it is, so a later build can supply them.
    fn search(&self, place: &Place<'_>) -> Option<Rebuilt> {
        let name = place.function_name();
        let mut different = BTreeSet::new();
        for file in &self.objects {
            for cubin in objects::cubins(&file.bytes, place.cubin.sm()) {
                let object = cubin.object();
                let section = object.elf().section_by_name(place.section_name());
                let Some(section) = section.filter(|_| object.has_lines()) else { continue };
                if place.cubin.has_same_code(&place.section, &cubin, &section) {
                    let start = object.section_address(&section);
                    return Some(Rc::new((cubin, start)));
                }
                different.insert(&file.path);
            }
        }
        for path in different {
            let path = path.display();
            self.report(format!("{path} was not used: its `{name}` is not the code that ran"));
        }
        self.report(format!(
            "`{name}` has no source lines; rebuild it with {LINE_OPTION}, which leaves the code \
             as it is, and give the new program or cubin beside the dump"
        ));
        None
    }
}
