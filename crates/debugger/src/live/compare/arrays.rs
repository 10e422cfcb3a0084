//! Arrays of numbers, compared from memory. Only the stretches whose hashes differ are fetched.

use rustc_hash::FxHashMap;
use wavetrap_debuginfo::variables::{Float, Scalar};
use wavetrap_model::Difference;

use super::description::{Array, Shape};
use super::{Operand, Tally, pairs};
use crate::live::Live;
use crate::live::decomposition::Decomposition;
use crate::{Console, Result};

const PIECE_BYTES: u64 = 32 << 10;
/// A shorter piece is cheaper to fetch than to ask about.
const SHORTEST_HASHED: u64 = 256;
const PIECES_AT_ONCE: usize = 2048;

/// One array, whole on a rank or spread over several.
struct Side {
    arrays: Vec<Array>,
    /// Slowest dimension first.
    decomposition: Option<Decomposition>,
    shape: Shape,
}

/// Elements that are next to each other on both sides.
struct Piece {
    first: u64,
    count: u64,
    /// Each side's array, and its first element there.
    places: [(usize, u64); 2],
}

impl Side {
    fn whole(array: Array) -> Self {
        Self { shape: array.shape.clone(), arrays: vec![array], decomposition: None }
    }

    fn new(arrays: Vec<Array>, operand: &Operand) -> Result<Self> {
        let Some(mut decomposition) = operand.decomposition.clone() else {
            let [array] = <[Array; 1]>::try_from(arrays).map_err(|_| {
                format!("{} is on several ranks, so it needs a decomposition too", operand.text)
            })?;
            return Ok(Self::whole(array));
        };
        if decomposition.ranks() != arrays.len() as u64 {
            return Err(format!(
                "{} is spread over {} ranks, but its set has {}",
                operand.text,
                decomposition.ranks(),
                arrays.len()
            )
            .into());
        }
        let Shape { scalar, is_fortran, .. } = arrays[0].shape;
        if is_fortran {
            decomposition.0.reverse();
        }
        let extents: Vec<u64> = decomposition.0.iter().map(|dimension| dimension.size).collect();
        let shape =
            Shape { scalar, firsts: vec![is_fortran.into(); extents.len()], extents, is_fortran };
        Ok(Self { arrays, decomposition: Some(decomposition), shape })
    }

    /// Its array and its place there, and how many elements follow it.
    fn locate(&self, flat: u64) -> ((usize, u64), u64) {
        let Some(decomposition) = &self.decomposition else { return ((0, flat), u64::MAX) };
        let (rank, local, run) =
            decomposition.locate(flat, |rank| Some(&self.arrays[rank as usize].shape.extents[..]));
        ((rank as usize, local), run)
    }

    fn range(&self, (array, first): (usize, u64), count: u64) -> (usize, (u64, u64)) {
        let (array, size) = (&self.arrays[array], self.shape.scalar.size() as u64);
        (array.process, (array.address.wrapping_add(first * size), count * size))
    }
}

pub fn compare(
    live: &mut Live,
    arrays: [Vec<Array>; 2],
    operands: &[Operand; 2],
    tally: &mut Tally,
    console: &mut Console<'_>,
) -> Result<()> {
    if arrays.iter().any(|side| side.iter().any(|it| it.shape.scalar != side[0].shape.scalar)) {
        return Err("the array's type differs from rank to rank".into());
    }
    if operands.iter().all(|operand| operand.decomposition.is_none()) {
        return pairs(&arrays)?
            .into_iter()
            .try_for_each(|pair| sides(live, &pair.map(Side::whole), tally, console));
    }
    let [left, right] = arrays;
    sides(live, &[Side::new(left, &operands[0])?, Side::new(right, &operands[1])?], tally, console)
}

fn sides(
    live: &mut Live,
    sides: &[Side; 2],
    tally: &mut Tally,
    console: &mut Console<'_>,
) -> Result<()> {
    let label =
        |side: &Side| live.label(&side.arrays.iter().map(|it| it.process).collect::<Vec<_>>());
    let [total, other] = sides.each_ref().map(|side| side.shape.count().unwrap_or(0));
    if total != other {
        return Err(format!(
            "{} has {total} elements, and {} has {other}",
            label(&sides[0]),
            label(&sides[1])
        )
        .into());
    }
    let [left, right] = sides.each_ref().map(|side| &side.shape.extents);
    if left.len() == right.len() && left != right {
        let [left, right] = sides.each_ref().map(label);
        return Err(format!(
            "the array has another shape in {left} than in {right}; `whatis` shows each"
        )
        .into());
    }
    let longest =
        PIECE_BYTES / sides[0].shape.scalar.size().max(sides[1].shape.scalar.size()) as u64;
    let mut first = 0;
    while first < total {
        console.go_on()?;
        let mut pieces = Vec::new();
        while first < total && pieces.len() < PIECES_AT_ONCE {
            let [(left, left_run), (right, right_run)] =
                sides.each_ref().map(|side| side.locate(first));
            let count = left_run.min(right_run).min(longest).min(total - first);
            for (side, (array, local)) in sides.iter().zip([left, right]) {
                if let Some(size) =
                    side.arrays[array].shape.count().filter(|size| local + count > *size)
                {
                    return Err(format!(
                        "{} has only {size} elements, fewer than the decomposition gives it",
                        live.label(&[side.arrays[array].process])
                    )
                    .into());
                }
            }
            pieces.push(Piece { first, count, places: [left, right] });
            first += count;
        }
        if tally.relation == "==" && sides[0].shape.scalar == sides[1].shape.scalar {
            tally.comparison.compared += drop_equal(live, sides, &mut pieces, console);
        }
        fetch_and_compare(live, sides, &pieces, tally, console)?;
    }
    Ok(())
}

/// Returns how many elements were in the pieces that it took out.
fn drop_equal(
    live: &mut Live,
    sides: &[Side; 2],
    pieces: &mut Vec<Piece>,
    console: &Console<'_>,
) -> u64 {
    let ranges =
        |piece: &Piece| [0, 1].map(|side| sides[side].range(piece.places[side], piece.count));
    let mut wanted: FxHashMap<usize, Vec<(u64, u64)>> = FxHashMap::default();
    for (process, range) in
        pieces.iter().flat_map(ranges).filter(|(_, (_, size))| *size >= SHORTEST_HASHED)
    {
        wanted.entry(process).or_default().push(range);
    }
    let wanted: Vec<_> = wanted.into_iter().collect();
    let answers = live
        .jobs
        .hash_memory(&wanted, console.interrupted())
        .into_iter()
        .map(Option::unwrap_or_default);
    let keyed = wanted.iter().zip(answers).flat_map(|((process, ranges), hashes)| {
        ranges.iter().map(|range| (*process, *range)).zip(hashes)
    });
    let hashes: FxHashMap<_, u64> = keyed.collect();
    let is_equal = |piece: &mut Piece| matches!(ranges(piece).map(|range| hashes.get(&range)), [Some(left), Some(right)] if left == right);
    pieces.extract_if(.., is_equal).map(|piece| piece.count).sum()
}

fn fetch_and_compare(
    live: &mut Live,
    sides: &[Side; 2],
    pieces: &[Piece],
    tally: &mut Tally,
    console: &Console<'_>,
) -> Result<()> {
    const LARGEST_READ: u64 = 1 << 20;
    // Under a cyclic decomposition each piece is one element, but a rank's are still in a row.
    let (mut reads, mut open) =
        (Vec::<(usize, (u64, u64))>::new(), FxHashMap::<_, usize>::default());
    let mut place = |side: usize, piece: &Piece| {
        let (process, (address, size)) = sides[side].range(piece.places[side], piece.count);
        let goes_on = |at: &usize| {
            reads[*at].1.0.wrapping_add(reads[*at].1.1) == address && reads[*at].1.1 < LARGEST_READ
        };
        let at = open.get(&(side, process)).copied().filter(goes_on).unwrap_or_else(|| {
            reads.push((process, (address, 0)));
            open.insert((side, process), reads.len() - 1);
            reads.len() - 1
        });
        reads[at].1.1 += size;
        (at, (reads[at].1.1 - size) as usize..reads[at].1.1 as usize)
    };
    let places: Vec<_> = pieces.iter().map(|piece| [place(0, piece), place(1, piece)]).collect();
    let read = live.jobs.read_memory(&reads, console.interrupted());
    live.refusals(
        reads
            .iter()
            .zip(&read)
            .filter_map(|((process, _), bytes)| Some((*process, bytes.as_ref().err()?.clone()))),
    )?;
    let read: Vec<Vec<u8>> = read.into_iter().flatten().collect();
    let scalars = sides.each_ref().map(|side| side.shape.scalar);
    // A float and a double that differ may have the same shortest digits.
    let shown = match scalars {
        [Scalar::Float(a), Scalar::Float(b)] if a != b => [Scalar::Float(Float::Double); 2],
        _ => scalars,
    };
    // Indexes are those of the program that has the whole array, where one has.
    let shape = &sides.iter().find(|side| side.decomposition.is_none()).unwrap_or(&sides[0]).shape;
    for (piece, [left, right]) in pieces.iter().zip(places) {
        let ranks = [0, 1].map(|side| {
            Some(live.jobs.processes[sides[side].arrays[piece.places[side].0].process].rank)
        });
        let elements = read[left.0][left.1]
            .chunks(scalars[0].size())
            .zip(read[right.0][right.1].chunks(scalars[1].size()));
        for ((left, right), flat) in elements.zip(piece.first..) {
            let (left, right) = (scalars[0].decode(left), scalars[1].decode(right));
            tally.numbers(left, right, || Difference {
                ranks,
                index: shape.index(flat),
                left: shown[0].show(left),
                right: shown[1].show(right),
            });
        }
    }
    Ok(())
}
