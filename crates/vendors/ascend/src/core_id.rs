//! Which chip, and which of its AI cores.

use std::fmt;

use wavetrap_model::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// The first 910 and the 310s, which only logs tell of.
    BeforeA2,
    /// The 910B and 910C.
    A2,
    /// The 950.
    A5,
}

impl Chip {
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeA2 => "Ascend 910 or 310",
            Self::A2 => "Ascend A2/A3",
            Self::A5 => "Ascend A5",
        }
    }

    /// A dump numbers all cores in one sequence, in which the vector cores start here.
    fn first_vector_index(self) -> u32 {
        if self == Self::A5 { 36 } else { 25 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CoreType {
    Cube,
    Vector,
}

impl CoreType {
    pub const ALL: [Self; 2] = [Self::Cube, Self::Vector];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cube => "AIC",
            Self::Vector => "AIV",
        }
    }

    /// A mixed kernel has an entry for each type of core, named with this.
    pub fn entry_suffix(self) -> &'static str {
        match self {
            Self::Cube => "_mix_aic",
            Self::Vector => "_mix_aiv",
        }
    }
}

/// The name of a mixed kernel without the suffix of one of its entries.
pub fn without_entry_suffix(symbol: &str) -> &str {
    let stripped = CoreType::ALL.iter().find_map(|kind| symbol.strip_suffix(kind.entry_suffix()));
    stripped.unwrap_or(symbol)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CoreId {
    pub kind: CoreType,
    /// Among the cores of its type, as logs and msDebug count.
    pub number: u32,
}

impl CoreId {
    /// From the number that ends the names of a dump's sections.
    pub fn from_index(chip: Chip, index: u32) -> Self {
        match index.checked_sub(chip.first_vector_index()) {
            Some(number) => Self { kind: CoreType::Vector, number },
            None => Self { kind: CoreType::Cube, number: index },
        }
    }

    pub fn index(self, chip: Chip) -> u32 {
        match self.kind {
            CoreType::Cube => self.number,
            CoreType::Vector => self.number + chip.first_vector_index(),
        }
    }

    pub fn fields(self) -> Fields {
        Fields::new().with("core_type", self.kind.name()).with("core", self.number)
    }
}

impl fmt::Display for CoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.number)
    }
}
