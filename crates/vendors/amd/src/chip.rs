//! GPUs by name, and the families that share a wave layout and an instruction encoding.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Gfx900,
    Gfx908,
    Gfx90a,
    Gfx942,
    Gfx950,
    Gfx101,
    Gfx103,
    Gfx11,
    Gfx12,
}

/// The low byte of a code object's `e_flags`.
const TARGETS: [(u32, &str); 31] = [
    (0x2c, "gfx900"),
    (0x2f, "gfx906"),
    (0x30, "gfx908"),
    (0x3f, "gfx90a"),
    (0x40, "gfx940"),
    (0x4b, "gfx941"),
    (0x4c, "gfx942"),
    (0x4f, "gfx950"),
    (0x33, "gfx1010"),
    (0x34, "gfx1011"),
    (0x35, "gfx1012"),
    (0x36, "gfx1030"),
    (0x37, "gfx1031"),
    (0x38, "gfx1032"),
    (0x39, "gfx1033"),
    (0x41, "gfx1100"),
    (0x46, "gfx1101"),
    (0x47, "gfx1102"),
    (0x44, "gfx1103"),
    (0x43, "gfx1150"),
    (0x4a, "gfx1151"),
    (0x48, "gfx1200"),
    (0x4e, "gfx1201"),
    (0x49, "gfx1250"),
    (0x51, "gfx9-generic"),
    (0x5f, "gfx9-4-generic"),
    (0x52, "gfx10-1-generic"),
    (0x53, "gfx10-3-generic"),
    (0x54, "gfx11-generic"),
    (0x59, "gfx12-generic"),
    (0x00, "amdgcn"),
];

pub fn name_from_flags(flags: u32) -> String {
    let known = TARGETS.iter().find(|(machine, _)| *machine == flags & 0xff);
    known.map_or_else(|| format!("amdgcn-{:#x}", flags & 0xff), |(_, name)| (*name).to_owned())
}

/// From the driver's `gfx_target_version`, whose last two parts print in hex.
pub fn name_from_version(version: u32) -> String {
    format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
}

impl Family {
    /// `None` for a GPU whose layout is not known, however close its number.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("gfx")? {
            "900" | "906" | "9-generic" => Self::Gfx900,
            "908" => Self::Gfx908,
            "90a" => Self::Gfx90a,
            "940" | "941" | "942" | "9-4-generic" => Self::Gfx942,
            "950" => Self::Gfx950,
            "1010" | "1011" | "1012" | "10-1-generic" => Self::Gfx101,
            "1030" | "1031" | "1032" | "1033" | "10-3-generic" => Self::Gfx103,
            "1100" | "1101" | "1102" | "1103" | "1150" | "1151" | "11-generic" => Self::Gfx11,
            "1200" | "1201" | "12-generic" => Self::Gfx12,
            _ => return None,
        })
    }

    /// 9 to 12.
    pub fn generation(self) -> u32 {
        match self {
            Self::Gfx101 | Self::Gfx103 => 10,
            Self::Gfx11 => 11,
            Self::Gfx12 => 12,
            _ => 9,
        }
    }

    pub fn is_gfx942_or_950(self) -> bool {
        matches!(self, Self::Gfx942 | Self::Gfx950)
    }
}

/// Bits `high` down to `low` of a word.
pub fn bits(word: u32, high: u32, low: u32) -> u32 {
    word >> low & u32::MAX >> (31 - (high - low))
}

pub fn bit(word: u32, position: u32) -> bool {
    word >> position & 1 == 1
}

pub fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
