//! Places and directions. x grows to the east, and y to the south.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// A processing element, in the fabric's coordinates. PEs sort row by row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pe {
    pub y: u32,
    pub x: u32,
}

impl Pe {
    pub fn at(x: u32, y: u32) -> Self {
        Self { x, y }
    }
}

impl fmt::Display for Pe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "P{}.{}", self.x, self.y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fabric {
    pub width: u32,
    pub height: u32,
}

impl Fabric {
    /// Twice a wafer. Anything larger is damage, and must not size a table.
    const MOST_PES: u64 = 1 << 21;

    pub fn new(width: u32, height: u32) -> Option<Self> {
        let pes = u64::from(width) * u64::from(height);
        (1..=Self::MOST_PES).contains(&pes).then_some(Self { width, height })
    }

    /// `None` for the ports along the edges, which are numbered after the PEs.
    pub fn pe(self, tile: u64) -> Option<Pe> {
        let tile = u32::try_from(tile).ok().filter(|tile| *tile < self.width * self.height)?;
        Some(Pe::at(tile % self.width, tile / self.width))
    }

    pub fn area(self) -> Rect {
        Rect { corner: Pe::default(), width: self.width, height: self.height }
    }

    /// `None` off the edge, and for the ramp.
    pub fn neighbour(self, pe: Pe, side: Side) -> Option<Pe> {
        let next = match side {
            Side::West => Pe::at(pe.x.checked_sub(1)?, pe.y),
            Side::East => Pe::at(pe.x.checked_add(1)?, pe.y),
            Side::South => Pe::at(pe.x, pe.y.checked_add(1)?),
            Side::North => Pe::at(pe.x, pe.y.checked_sub(1)?),
            Side::Ramp => return None,
        };
        self.area().contains(next).then_some(next)
    }

    /// The PE that sent the wavelet with this identifier.
    pub fn sender(self, ident: u64) -> Option<Pe> {
        self.pe(ident >> 40)
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// Never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Rect {
    /// The north-west one.
    pub corner: Pe,
    pub width: u32,
    pub height: u32,
}

impl Rect {
    pub fn of(pe: Pe) -> Self {
        Self { corner: pe, width: 1, height: 1 }
    }

    /// The smallest that holds them all.
    pub fn around(pes: impl Iterator<Item = Pe>) -> Option<Self> {
        let (low, high) = pes.map(|pe| (pe, pe)).reduce(|(low, high), (pe, _)| {
            (Pe::at(low.x.min(pe.x), low.y.min(pe.y)), Pe::at(high.x.max(pe.x), high.y.max(pe.y)))
        })?;
        Some(Self { corner: low, width: high.x - low.x + 1, height: high.y - low.y + 1 })
    }

    /// The south-east corner.
    pub fn last(self) -> Pe {
        let end = |start: u32, length: u32| start.saturating_add(length - 1);
        Pe::at(end(self.corner.x, self.width), end(self.corner.y, self.height))
    }

    pub fn count(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    pub fn single(self) -> Option<Pe> {
        (self.count() == 1).then_some(self.corner)
    }

    pub fn contains(self, pe: Pe) -> bool {
        pe.x.wrapping_sub(self.corner.x) < self.width
            && pe.y.wrapping_sub(self.corner.y) < self.height
    }

    pub fn pes(self) -> impl Iterator<Item = Pe> {
        let (first, last) = (self.corner, self.last());
        (first.y..=last.y).flat_map(move |y| (first.x..=last.x).map(move |x| Pe::at(x, y)))
    }
}

impl FromStr for Rect {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers: Result<Vec<u32>, _> = text.split(',').map(|it| it.trim().parse()).collect();
        match numbers.as_deref() {
            Ok(&[x, y, width @ 1..=u32::MAX, height @ 1..=u32::MAX]) => {
                Ok(Self { corner: Pe::at(x, y), width, height })
            }
            _ => Err("expected X,Y,WIDTH,HEIGHT of at least one PE, such as 4,1,2,2"),
        }
    }
}

impl fmt::Display for Rect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.single() {
            Some(pe) => write!(f, "{pe}"),
            None => write!(f, "{} to {}", self.corner, self.last()),
        }
    }
}

/// A router's links, in the order of the bits of a route. The ramp leads to the PE's own core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    West,
    East,
    South,
    North,
    Ramp,
}

impl Side {
    pub const ALL: [Self; 5] = [Self::West, Self::East, Self::South, Self::North, Self::Ramp];

    pub fn from_code(code: u64) -> Option<Self> {
        Self::ALL.get(usize::try_from(code).ok()?).copied()
    }

    /// From `west`, `West` or `W`.
    pub fn from_name(name: &str) -> Option<Self> {
        let is_it = |side: &Self| name.eq_ignore_ascii_case(side.name()) || name == side.letter();
        Self::ALL.into_iter().find(is_it)
    }

    pub fn name(self) -> &'static str {
        ["west", "east", "south", "north", "ramp"][self as usize]
    }

    pub fn letter(self) -> &'static str {
        ["W", "E", "S", "N", "R"][self as usize]
    }

    pub fn opposite(self) -> Self {
        [Self::East, Self::West, Self::North, Self::South, Self::Ramp][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sides(pub u8);

impl Sides {
    pub fn has(self, side: Side) -> bool {
        self.0 >> side as u8 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = Side> {
        Side::ALL.into_iter().filter(move |side| self.has(*side))
    }
}

impl FromIterator<Side> for Sides {
    fn from_iter<I: IntoIterator<Item = Side>>(sides: I) -> Self {
        Self(sides.into_iter().fold(0, |mask, side| mask | 1 << side as u8))
    }
}

/// `W...R`
impl fmt::Display for Sides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |side| if self.has(side) { Side::letter(side) } else { "." };
        f.write_str(&Side::ALL.map(letter).concat())
    }
}

/// Evenly spaced numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stride {
    first: u32,
    last: u32,
    step: u32,
}

fn strides(mut sorted: &[u32]) -> Vec<Stride> {
    let mut found = Vec::new();
    while let Some(&first) = sorted.first() {
        let step = sorted.get(1).map_or(1, |second| second - first);
        let length = 1 + sorted.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let length = if length < 3 || (step > 1 && length < 4) { 1 } else { length };
        let step = if length == 1 { 1 } else { step };
        found.push(Stride { first, last: sorted[length - 1], step });
        sorted = &sorted[length..];
    }
    found
}

/// For a sentence: `P0.1 and P2.1`, `P4.1 to P6.3`, `P2.0 to P240.0 (x in steps of 2)`.
pub fn describe(pes: impl IntoIterator<Item = Pe>) -> String {
    const MOST_PARTS: usize = 4;
    let mut pes: Vec<Pe> = pes.into_iter().collect();
    pes.sort_unstable();
    pes.dedup();
    let mut rows: BTreeMap<Stride, Vec<u32>> = BTreeMap::new();
    for row in pes.chunk_by(|one, other| one.y == other.y) {
        for stride in strides(&row.iter().map(|pe| pe.x).collect::<Vec<_>>()) {
            rows.entry(stride).or_default().push(row[0].y);
        }
    }
    let mut blocks: Vec<(Stride, Stride)> = rows
        .into_iter()
        .flat_map(|(x, ys)| strides(&ys).into_iter().map(move |y| (x, y)))
        .collect();
    blocks.sort_by_key(|(x, y)| (y.first, x.first));
    let shown = &blocks[..blocks.len().min(MOST_PARTS)];
    let mut parts: Vec<String> = shown.iter().map(|(x, y)| block(*x, *y)).collect();
    let count = |it: &Stride| u64::from((it.last - it.first) / it.step) + 1;
    let rest: u64 = blocks[shown.len()..].iter().map(|(x, y)| count(x) * count(y)).sum();
    parts.extend((rest > 0).then(|| format!("{} more", wavetrap_model::thousands(rest))));
    listed(&parts)
}

fn block(x: Stride, y: Stride) -> String {
    let (first, last) = (Pe::at(x.first, y.first), Pe::at(x.last, y.last));
    let steps = [("x", x.step), ("y", y.step)].into_iter().filter(|(_, step)| *step > 1);
    let steps: Vec<_> = steps.map(|(axis, step)| format!("{axis} in steps of {step}")).collect();
    match steps.is_empty() {
        _ if first == last => first.to_string(),
        true => format!("{first} to {last}"),
        false => format!("{first} to {last} ({})", steps.join(", ")),
    }
}

/// `a, b and c`
pub fn listed(parts: &[String]) -> String {
    match parts {
        [] => String::new(),
        [only] => only.clone(),
        [most @ .., last] => format!("{} and {last}", most.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_pes_are_said_briefly() {
        let row = |xs: &[u32]| describe(xs.iter().map(|x| Pe::at(*x, 1)));
        assert_eq!(row(&[2, 0]), "P0.1 and P2.1");
        assert_eq!(row(&[2, 4, 6, 8]), "P2.1 to P8.1 (x in steps of 2)");
        assert_eq!(row(&[0, 5, 6, 7]), "P0.1 and P5.1 to P7.1");
        assert_eq!(row(&[1, 2, 4, 8, 16, 32]), "P1.1, P2.1, P4.1, P8.1 and 2 more");
        assert_eq!(describe("4,1,3,3".parse::<Rect>().unwrap().pes()), "P4.1 to P6.3");
    }
}
