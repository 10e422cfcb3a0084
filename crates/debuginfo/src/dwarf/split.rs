//! What lies outside a unit: the rest of it in a `.dwo` or `.dwp` file, and types in units of their own.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::{DebugTypeSignature, Dwarf, DwarfPackage, SectionId, UnitOffset, UnitType};
use wavetrap_binary::{Bytes, Elf};

use super::{DebugInfo, Reader, Unit, UnitView, reader, text};
use crate::sections::Sections;

/// Where the files of a `-gsplit-dwarf` build may be.
#[derive(Clone, Default)]
pub(crate) struct SplitFiles {
    pub packages: Vec<PathBuf>,
    /// Besides the folder that each unit was compiled in.
    pub folders: Vec<PathBuf>,
}

pub(super) struct Package {
    sections: DwarfPackage<Reader>,
    /// By row of its index, from 1.
    types: Vec<OnceLock<Option<Box<DebugInfo>>>>,
}

fn open(path: &Path) -> Option<Sections> {
    path.is_file().then_some(())?;
    Some(Sections::new(Elf::parse(Bytes::map(path).ok()?).ok()?, None))
}

fn section(file: &Sections, id: SectionId) -> gimli::Result<Reader> {
    Ok(reader(id.dwo_name().map(|name| file.load_joined(name)).unwrap_or_default()))
}

impl Package {
    fn open(path: &Path) -> Option<Self> {
        let file = open(path)?;
        let sections =
            DwarfPackage::load(|id| section(&file, id), reader(Bytes::default())).ok()?;
        let types = (0..sections.tu_index.unit_count()).map(|_| OnceLock::new()).collect();
        Some(Self { sections, types })
    }
}

impl DebugInfo {
    fn packages(&self) -> &[Package] {
        let paths = self.split_files.packages.iter();
        self.packages.get_or_init(|| paths.filter_map(|path| Package::open(path)).collect())
    }

    fn part(&self, mut dwarf: Dwarf<Reader>) -> Box<Self> {
        // The line table stays with the skeleton, and may keep its names there.
        dwarf.debug_line_str = self.dwarf.debug_line_str.clone();
        Box::new(Self::of(dwarf, self.lowest_code, self.is_x86))
    }

    /// A file of another build has another id, and is passed over.
    fn read_split(&self, skeleton: UnitView<'_>) -> Option<(Box<Self>, usize)> {
        let (outer, id) = (&skeleton.unit.raw, skeleton.unit.raw.dwo_id?);
        let name = PathBuf::from(skeleton.split_name()?);
        let built_in = outer.comp_dir.as_ref().map(|folder| Path::new(&text(folder)).join(&name));
        let moved = self.split_files.folders.iter().flat_map(|folder| {
            [folder.join(&name), folder.join(name.file_name().unwrap_or_default())]
        });
        let alone = built_in.into_iter().chain(moved).filter_map(|path| {
            let file = open(&path)?;
            let mut dwarf = Dwarf::load(|id| section(&file, id)).ok()?;
            dwarf.make_dwo(&self.dwarf);
            Some(dwarf)
        });
        let packed = self.packages().iter();
        let packed = packed.filter_map(|it| it.sections.find_cu(id, &self.dwarf).ok()?);
        packed.chain(alone).find_map(|dwarf| {
            let part = self.part(dwarf);
            let index = part.units.iter().position(|(header, _)| signature(header).is_none())?;
            let mut raw = part.dwarf.unit(part.units[index].0.clone()).ok()?;
            (raw.dwo_id == Some(id)).then_some(())?;
            raw.copy_relocated_attributes(outer);
            (raw.line_program, raw.comp_dir) = (outer.line_program.clone(), outer.comp_dir.clone());
            part.units[index].1.get_or_init(|| Some(Unit::new(raw)));
            Some((part, index))
        })
    }

    fn packed_type<'a>(&'a self, package: &'a Package, row: u32) -> Option<&'a Self> {
        let read = || Some(self.part(package.sections.tu_sections(row, &self.dwarf).ok()?));
        package.types.get(row.checked_sub(1)? as usize)?.get_or_init(read).as_deref()
    }

    /// All that it has in other files.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Self> {
        let is_split = *self.is_split.get_or_init(|| {
            let is_skeleton = |(header, _): &super::LazyUnit| match header.type_() {
                UnitType::Skeleton(_) => true,
                // Before DWARF 5 only an attribute tells, and only split units have this section.
                _ => {
                    header.version() < 5
                        && !gimli::Section::reader(&self.dwarf.debug_addr).bytes().is_empty()
                }
            };
            self.units.iter().any(is_skeleton)
        });
        let count = if is_split { self.units.len() } else { 0 };
        let split = (0..count).filter_map(|index| Some(self.own_unit(self, index)?.split()?.info));
        let packages = if is_split { self.packages() } else { &[] };
        split.chain(packages.iter().flat_map(move |package| {
            (1..=package.types.len() as u32).filter_map(move |row| self.packed_type(package, row))
        }))
    }

    fn type_unit(&self, wanted: DebugTypeSignature) -> Option<(usize, UnitOffset)> {
        let signatures = self.signatures.get_or_init(|| {
            let units = self.units.iter().enumerate();
            let rows = units.filter_map(|(index, (header, _))| Some((index, signature(header)?)));
            rows.map(|(index, (signature, offset))| (signature, (index, offset))).collect()
        });
        signatures.get(&wanted).copied()
    }
}

/// Of a type unit, with the entry of its type.
pub(super) fn signature(
    header: &gimli::UnitHeader<Reader>,
) -> Option<(DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset }
        | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature, type_offset))
        }
        _ => None,
    }
}

impl UnitView<'_> {
    /// Of a skeleton, the name of the file that has the rest.
    pub(super) fn split_name(self) -> Option<String> {
        std::ptr::eq(self.info, self.root).then_some(())?;
        Some(text(&self.raw().attr_string(self.unit.raw.dwo_name().ok()??).ok()?))
    }

    pub(super) fn split(self) -> Option<Self> {
        let (part, index) = self.unit.split.get_or_init(|| self.info.read_split(self)).as_ref()?;
        part.own_unit(self.root, *index)
    }

    pub(super) fn type_signed(self, wanted: DebugTypeSignature) -> Option<(Self, UnitOffset)> {
        let root = self.root;
        let packed = std::iter::once_with(|| root.packages()).flatten().filter_map(|package| {
            root.packed_type(package, package.sections.tu_index.find(wanted.0)?)
        });
        [self.info, root].into_iter().chain(packed).find_map(|info| {
            let (index, offset) = info.type_unit(wanted)?;
            Some((info.own_unit(root, index)?, offset))
        })
    }
}
