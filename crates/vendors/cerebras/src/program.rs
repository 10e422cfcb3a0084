//! One ELF file from `cslc`: the program of one or more PEs.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value as Json;
use wavetrap_binary::elf::{ET_CORE, PT_LOAD, Segment};
use wavetrap_binary::{Bytes, Elf, ReadAt, elf};
use wavetrap_debuginfo::{CodeObject, Symbol};
use wavetrap_model::Frame;

use crate::Problem;
use crate::fabric::{Fabric, Pe, Rect, Side};
use crate::route::{ROUTABLE_COLORS, Route, Routes, Switch};

pub const EM_CEREBRAS: u16 = 248;
/// In `e_flags`. Only this generation's registers and task table are understood.
const WSE2: u32 = 1;
const STT_OBJECT: u8 = 1;
const UNBOUND_TASK: u64 = 0x8068_068f_88f0_068f;

pub fn parse(bytes: &Bytes) -> Option<Elf> {
    let elf = Elf::parse(bytes.clone()).ok();
    elf.filter(|elf| elf.header.machine == EM_CEREBRAS && elf.header.file_type != ET_CORE)
}

/// `wse2`
pub fn generation(elf: &Elf) -> String {
    match elf.header.flags {
        flags @ 0..=2 => format!("wse{}", flags + 1),
        _ => "wse".to_owned(),
    }
}

pub fn is_wse2(elf: &Elf) -> bool {
    elf.header.flags == WSE2
}

/// The fabric that a file was compiled for.
pub fn fabric(elf: &Elf) -> Option<Fabric> {
    let section = elf.section_by_name(".note").map(|section| elf.section_data(&section));
    let mut notes = section.into_iter().flat_map(elf::notes).chain(elf.notes());
    let note = notes.find(|note| note.name == b"Cerebras" && note.kind == 1)?;
    Fabric::new(note.data.u32_at(0)?, note.data.u32_at(4)?)
}

/// The PEs that a segment is loaded into, which its physical address holds.
pub fn placement(segment: &Segment, fabric: Fabric) -> Option<Rect> {
    let packed = segment.physical_address;
    let (width, height) = (packed as u32 & 0xf_ffff, (packed >> 20) as u32 & 0xf_ffff);
    let rect = Rect { corner: fabric.pe(packed >> 40)?, width, height };
    (segment.kind == PT_LOAD && rect.count() > 0 && fabric.area().contains(rect.last()))
        .then_some(rect)
}

/// Whether a source file is one of the SDK's libraries.
pub fn is_sdk_frame(frame: &Frame) -> bool {
    let is_sdk = |file: &str| file.starts_with("/cb/toolchains/") || file.contains("/csl-libs/");
    frame.file.as_deref().is_some_and(is_sdk)
}

/// The innermost frame in the user's files, or failing that the innermost with a line.
pub fn users_frame(frames: &[Frame]) -> Option<&Frame> {
    let mut lines = frames.iter().filter(|frame| frame.line.is_some());
    lines.clone().find(|frame| !is_sdk_frame(frame)).or_else(|| lines.next())
}

/// The JSON in `.pe_debug_info`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Description {
    filename: Option<String>,
    color_info: Vec<ColorInfo>,
}

#[derive(Deserialize)]
struct ColorInfo {
    id: u32,
    #[serde(default)]
    known_names: Vec<String>,
    #[serde(flatten)]
    route: BTreeMap<String, Json>,
}

impl ColorInfo {
    fn route(&self) -> Route {
        fn sides(value: Option<&Json>) -> impl Iterator<Item = Side> {
            let names = value.into_iter().flat_map(|value| {
                value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
            });
            names.filter_map(|name| Side::from_name(name.as_str()?))
        }
        let mut switches = Vec::new();
        for position in 1..=3 {
            let ends = self.route.get(&format!("pos{position}"));
            for (end, receives) in [("rx", true), ("tx", false)] {
                let sides = sides(ends.and_then(|ends| ends.get(end)));
                switches.extend(sides.map(|side| Switch { position, receives, side }));
            }
        }
        let [receive, transmit] = ["rx", "tx"].map(|end| sides(self.route.get(end)).collect());
        Route { receive, transmit, switches, ring: false }
    }
}

pub struct Program {
    pub path: PathBuf,
    /// It moves data to and from the host, beside the user's rectangle.
    pub is_halo: bool,
    object: CodeObject,
    description: OnceCell<Option<Description>>,
    routes: OnceCell<Routes>,
}

impl Program {
    pub fn new(path: PathBuf, elf: Elf, is_halo: bool) -> Self {
        let object = CodeObject::new(elf);
        Self { path, is_halo, object, description: OnceCell::new(), routes: OnceCell::new() }
    }

    pub fn pes(&self, fabric: Fabric) -> BTreeSet<Pe> {
        let segments = self.object.elf().segments();
        let rects: BTreeSet<Rect> = segments.filter_map(|it| placement(&it, fabric)).collect();
        rects.into_iter().flat_map(Rect::pes).collect()
    }

    fn section(&self, name: &str) -> Option<&[u8]> {
        let elf = self.object.elf();
        Some(elf.section_data(&elf.section_by_name(name)?))
    }

    fn description(&self) -> Option<&Description> {
        let read = || {
            let text = self.section(".pe_debug_info")?.split(|byte| *byte == 0).next()?;
            serde_json::from_slice(text).ok()
        };
        self.description.get_or_init(read).as_ref()
    }

    /// What cannot be told from this file, and why.
    pub fn problem(&self) -> Option<Problem> {
        let text = ".pe_debug_info is missing or damaged, so its source file and the names of its \
            colors are unknown; compile again, without --g0";
        self.description().is_none().then(|| Problem::new(&self.path, text))
    }

    /// The main source file, as it was given to the compiler.
    pub fn source(&self) -> Option<&str> {
        self.description()?.filename.as_deref()
    }

    /// Each name in the source, with its color or task id.
    pub fn colors(&self) -> impl Iterator<Item = (&str, u32)> {
        let colors = self.description().into_iter().flat_map(|it| &it.color_info);
        colors.flat_map(|color| color.known_names.iter().map(|name| (name.as_str(), color.id)))
    }

    pub fn routes(&self) -> &Routes {
        self.routes.get_or_init(|| {
            let mut routes = self.routes_in_registers().unwrap_or_else(|| {
                let colors = self.description().into_iter().flat_map(|it| &it.color_info);
                colors.filter_map(|it| Some((u8::try_from(it.id).ok()?, it.route()))).collect()
            });
            routes.retain(|color, route| *color < ROUTABLE_COLORS && !route.is_unused());
            routes
        })
    }

    fn routes_in_registers(&self) -> Option<Routes> {
        let words = self.section(".fabric_routes").filter(|_| is_wse2(self.object.elf()))?;
        let switches = self.section(".fabric_switches").unwrap_or_default();
        let route = |color: u8| {
            let (mut route, offset) = (Route::default(), 2 * usize::from(color));
            route.set_word(words.u16_at(offset)?);
            route.set_switch_word(switches.u16_at(offset).unwrap_or(0));
            Some((color, route))
        };
        (0..ROUTABLE_COLORS).map(route).collect()
    }

    /// The function of each bound task id. Empty except on WSE-2.
    pub fn tasks(&self) -> BTreeMap<u32, &str> {
        let table = self.section(".task_table").filter(|_| is_wse2(self.object.elf()));
        let task = |(id, entry): (u32, &[u8])| {
            let jump = entry.u64_at(0).filter(|entry| *entry != UNBOUND_TASK)? >> 32;
            let address = 2 * (jump >> 6 & 0x3fff);
            // The bit that reaches the upper memory is unknown, so only an exact start counts.
            let function = self.object.function_at(address).filter(|it| it.address == address)?;
            Some((id, function.name))
        };
        (0..64).zip(table.unwrap_or_default().chunks_exact(8)).filter_map(task).collect()
    }

    /// The ids that start out blocked, and those that start out active.
    pub fn initial_tasks(&self) -> Option<[Vec<u32>; 2]> {
        let masks = match self.section(".task_ival") {
            Some(both) => [both.u32_at(0)?, both.u32_at(4)?],
            None => [
                self.section(".blocked_ival")?.u32_at(0)?,
                self.section(".active_ival")?.u32_at(0)?,
            ],
        };
        Some(masks.map(|mask| (0..32).filter(|id| mask >> id & 1 == 1).collect()))
    }

    /// Functions and variables. `all` adds those that the compiler made for itself.
    pub fn symbols(&self, all: bool) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self.object.symbols().filter(|it| it.is_function() || it.kind == STT_OBJECT);
        symbols.filter(move |symbol| all || !is_compilers(symbol.name))
    }

    /// The inline chain at a program counter, which counts 16-bit words. Empty outside the code.
    pub fn frames(&self, pc: u32) -> Vec<Frame> {
        let mut frames = self.object.frames(2 * u64::from(pc));
        frames.retain(|frame| frame.function.is_some() || frame.line.is_some());
        frames
    }

    /// The function at a program counter, unless that is the compiler's padding.
    pub fn function(&self, pc: u32) -> Option<&str> {
        let function = self.object.function_at(2 * u64::from(pc))?;
        (!is_compilers(function.name)).then_some(function.name)
    }
}

fn is_compilers(name: &str) -> bool {
    ["CSR_", "SPILL_", "CP16_", "__dsr_lowmeminit_"].iter().any(|start| name.starts_with(start))
        || name.contains("task_table.nops")
}
