//! What one compilation put on the fabric: each PE's program and routes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use wavetrap_binary::{Bytes, Elf, ReadAt};
use wavetrap_model::{Frame, counted};

use crate::Problem;
use crate::fabric::{Fabric, Pe, Rect, describe};
use crate::program::{self, Program};
use crate::route::{ROUTABLE_COLORS, Route, Routes};

/// Where WSE-2 keeps its route registers. Generated files have no sections to find them by.
const ROUTE_REGISTERS: u64 = 0xfe40;
/// These hold reset values, which every program overwrites.
const RESET_FILES: [&str; 2] = ["default.elf", "coord.elf"];

pub struct Layout {
    pub fabric: Fabric,
    /// The rectangle of the user's program, without the halos around it.
    pub user_area: Option<Rect>,
    /// Files that were left out or that disagree, each with the reason.
    pub problems: Vec<Problem>,
    /// Two files claim one PE, so it is not known which of them ran.
    pub is_ambiguous: bool,
    programs: Vec<Program>,
    placed: BTreeMap<Pe, usize>,
    /// The PEs whose routes a generated file has set or changed.
    rerouted: BTreeMap<Pe, Routes>,
}

fn folder_name(path: &Path, levels_up: usize) -> Option<&str> {
    path.ancestors().nth(levels_up)?.file_name()?.to_str()
}

impl Layout {
    /// Reads files in the order in which they are loaded. Of files for several fabrics, those for
    /// `preferred` are kept. The error holds what was wrong with each file.
    pub fn read(paths: &[PathBuf], preferred: Option<Fabric>) -> Result<Self, Vec<Problem>> {
        let (mut files, mut problems) = (Vec::new(), Vec::new());
        for path in paths {
            let parsed = Bytes::open(path).map_err(|error| format!("cannot be read: {error}"));
            match parsed.and_then(|bytes| checked(&bytes)) {
                Ok(elf) => files.push((path.clone(), elf)),
                Err(cause) => problems.push(Problem::new(path, cause)),
            }
        }
        let Some(mut layout) = Self::of(files, preferred) else { return Err(problems) };
        layout.problems.append(&mut problems);
        Ok(layout)
    }

    pub fn of(files: Vec<(PathBuf, Elf)>, preferred: Option<Fabric>) -> Option<Self> {
        let mut by_fabric: BTreeMap<Fabric, Vec<(PathBuf, Elf)>> = BTreeMap::new();
        for (path, elf) in files {
            if let Some(fabric) = program::fabric(&elf) {
                by_fabric.entry(fabric).or_default().push((path, elf));
            }
        }
        let newest = |files: &[(PathBuf, Elf)]| {
            files.iter().filter_map(|(path, _)| path.metadata().ok()?.modified().ok()).max()
        };
        let fabrics = by_fabric.iter();
        let (&fabric, _) =
            fabrics.max_by_key(|(it, files)| (Some(**it) == preferred, newest(files)))?;
        let files = by_fabric.remove(&fabric)?;
        let stale = by_fabric.iter().map(|(other, files)| {
            let text = format!(
                "its fabric is {other}, not {fabric}, so it is left from another build ({} \
                 in all); delete the folder and compile again",
                counted(files.len() as u64, "such file")
            );
            Problem::new(&files[0].0, text)
        });
        let mut layout = Self {
            fabric,
            user_area: None,
            problems: stale.collect(),
            is_ambiguous: false,
            programs: Vec::new(),
            placed: BTreeMap::new(),
            rerouted: BTreeMap::new(),
        };
        let (generated, programs): (Vec<_>, Vec<_>) = files.into_iter().partition(|(path, elf)| {
            folder_name(path, 1) == Some("generated") || elf.section_by_name(".text").is_none()
        });
        layout.place(programs);
        for (path, elf) in generated {
            if !folder_name(&path, 0).is_some_and(|name| RESET_FILES.contains(&name)) {
                layout.reroute(&path, &elf);
            }
        }
        Some(layout)
    }

    fn place(&mut self, files: Vec<(PathBuf, Elf)>) {
        let mut shared = Vec::new();
        for (path, elf) in files {
            let is_halo = matches!(folder_name(&path, 2), Some("east" | "west"));
            let program = Program::new(path, elf, is_halo);
            for pe in program.pes(self.fabric) {
                shared.extend(self.placed.insert(pe, self.programs.len()).map(|old| (pe, old)));
            }
            self.programs.push(program);
        }
        if let Some(&(pe, old)) = shared.first() {
            self.is_ambiguous = true;
            let text = format!(
                "{} is also for {pe}, so one of them is left from another build (this holds for \
                 {}); delete the folder and compile again",
                self.programs[old].path.display(),
                describe(shared.iter().map(|(pe, _)| *pe)),
            );
            self.problems.push(Problem::new(&self.programs[self.placed[&pe]].path, text));
        }
        let users = self.placed.iter().filter(|(_, index)| !self.programs[**index].is_halo);
        self.user_area = Rect::around(users.map(|(pe, _)| *pe));
    }

    fn reroute(&mut self, path: &Path, elf: &Elf) {
        if !program::is_wse2(elf) {
            let text = "only WSE-2's route registers are understood, so the routes between the \
                host and the halos are not shown";
            return self.problems.push(Problem::new(path, text));
        }
        for segment in elf.segments() {
            let Some(rect) = program::placement(&segment, self.fabric) else { continue };
            let data = elf.segment_data(&segment);
            let size = segment.memory_size.min(data.len() as u64) as usize;
            let words = (0..ROUTABLE_COLORS).filter_map(|color| {
                let register = ROUTE_REGISTERS + 2 * u64::from(color);
                let offset = usize::try_from(register.checked_sub(segment.address)?).ok()?;
                (offset < size).then_some((color, offset))
            });
            for (color, offset) in words {
                // A segment that is larger in the file than in memory has a slice for each PE.
                let stride = if data.len() > size { size } else { 0 };
                for (index, pe) in rect.pes().enumerate() {
                    let Some(word) = data.u16_at(index * stride + offset) else { break };
                    let own = self.placed.get(&pe).map(|index| self.programs[*index].routes());
                    let routes = self.rerouted.entry(pe);
                    let routes = routes.or_insert_with(|| own.cloned().unwrap_or_default());
                    routes.entry(color).or_default().set_word(word);
                    routes.retain(|_, route| !route.is_unused());
                }
            }
        }
    }

    pub fn programs(&self) -> &[Program] {
        &self.programs
    }

    /// Equal for PEs that share a file.
    pub fn program_index(&self, pe: Pe) -> Option<usize> {
        self.placed.get(&pe).copied()
    }

    pub fn program(&self, pe: Pe) -> Option<&Program> {
        Some(&self.programs[self.program_index(pe)?])
    }

    pub fn frames(&self, pe: Pe, pc: u32) -> Vec<Frame> {
        self.program(pe).map(|program| program.frames(pc)).unwrap_or_default()
    }

    pub fn routes(&self, pe: Pe) -> impl Iterator<Item = (u8, &Route)> {
        self.routes_of(pe).into_iter().flatten().map(|(color, route)| (*color, route))
    }

    pub fn route(&self, pe: Pe, color: u8) -> Option<&Route> {
        self.routes_of(pe)?.get(&color)
    }

    fn routes_of(&self, pe: Pe) -> Option<&Routes> {
        self.rerouted.get(&pe).or_else(|| Some(self.program(pe)?.routes()))
    }

    /// Those that have a program or a route.
    pub fn pes(&self, area: Rect) -> BTreeSet<Pe> {
        let routed = self.rerouted.iter().filter(|(_, routes)| !routes.is_empty());
        let pes = self.placed.keys().chain(routed.map(|(pe, _)| pe));
        pes.copied().filter(|pe| area.contains(*pe)).collect()
    }

    /// The colors that are routed somewhere in `area`.
    pub fn colors(&self, area: Rect) -> BTreeSet<u8> {
        self.pes(area).into_iter().flat_map(|pe| self.routes(pe).map(|(color, _)| color)).collect()
    }

    /// Where a PE is in the coordinates that the user's layout file has.
    pub fn in_program(&self, pe: Pe) -> Option<Pe> {
        let corner = self.user_area.filter(|area| area.contains(pe))?.corner;
        Some(Pe::at(pe.x - corner.x, pe.y - corner.y))
    }

    /// How the program's coordinates differ from the fabric's, if they do.
    pub fn offset_note(&self, pe: Option<Pe>) -> Option<String> {
        let area = self.user_area.filter(|area| area.corner != Pe::default())?;
        let pe = pe.filter(|pe| area.contains(*pe)).unwrap_or(area.corner);
        let own = self.in_program(pe)?;
        Some(format!(
            "coordinates are the fabric's: the program is on {area}, and {pe} is its PE ({},{})",
            own.x, own.y
        ))
    }
}

/// The user's line at each address, looked up once for each program.
pub struct Places<'a> {
    layout: Option<&'a Layout>,
    known: FxHashMap<(usize, u32), Option<Frame>>,
}

impl<'a> Places<'a> {
    pub fn new(layout: Option<&'a Layout>) -> Self {
        Self { layout, known: FxHashMap::default() }
    }

    /// Only the function, in code that has no lines.
    pub fn at(&mut self, pe: Pe, pc: u32) -> Option<&Frame> {
        let layout = self.layout?;
        let look_up = || {
            let frames = layout.frames(pe, pc);
            program::users_frame(&frames).or(frames.last()).cloned()
        };
        self.known.entry((layout.program_index(pe)?, pc)).or_insert_with(look_up).as_ref()
    }
}

fn checked(bytes: &Bytes) -> Result<Elf, String> {
    let elf = program::parse(bytes).ok_or("not an ELF file from cslc; move it away")?;
    if elf.tables_cut() {
        return Err("truncated, so its PEs are left out; copy it or compile it again".into());
    }
    program::fabric(&elf).ok_or("it does not name its fabric; copy it or compile it again")?;
    Ok(elf)
}
