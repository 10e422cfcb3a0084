//! How one global array is spread over a job's ranks.

use super::{Block, Live};
use crate::{Console, Result, options};

const EXAMPLE: &str = "decomposition $d 100/4, 12";

/// Blocks of `block` indexes go to each of `ranks` in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub size: u64,
    ranks: u64,
    block: u64,
    /// How far apart in rank two neighbours along it are.
    rank_stride: u64,
}

/// In the order in which the program declares them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decomposition(pub Vec<Dimension>);

impl Dimension {
    /// `size`, `size/ranks` for blocks, `size%ranks` for cyclic, `size/ranks%block` for both.
    fn parse(text: &str) -> Result<Self> {
        let numbers = text
            .split(['/', '%'])
            .map(|it| options::number(it.trim()))
            .collect::<Result<Vec<_>>>()?;
        let (size, ranks, block) = match (&numbers[..], text.contains('/')) {
            _ if numbers.iter().any(|number| !(1..1 << 40).contains(number)) => {
                return Err(format!("`{text}` has a size out of range").into());
            }
            (&[size], _) => (size, 1, size),
            (&[size, ranks], true) => (size, ranks, size.div_ceil(ranks)),
            (&[size, ranks], false) => (size, ranks, 1),
            (&[size, ranks, block], _) => (size, ranks, block),
            _ => return Err(format!("`{text}` is no dimension; write as in `{EXAMPLE}`").into()),
        };
        Ok(Self { size, ranks, block, rank_stride: 1 })
    }

    /// How many indexes the rank at `position` has.
    fn share(self, position: u64) -> u64 {
        let round = self.block.saturating_mul(self.ranks);
        self.size / round * self.block
            + (self.size % round).saturating_sub(position * self.block).min(self.block)
    }
}

impl Decomposition {
    /// `order` has the dimensions, from 1, the one along which ranks count slowest first.
    fn new(mut dimensions: Vec<Dimension>, order: &[u64]) -> Result<Self> {
        let count = dimensions.len() as u64;
        let order: Vec<u64> = if order.is_empty() { (1..=count).collect() } else { order.to_vec() };
        if order.len() as u64 != count || !(1..=count).all(|number| order.contains(&number)) {
            return Err(
                format!("`dim_order` must have each of the numbers 1 to {count} once").into()
            );
        }
        let product = |part: fn(&Dimension) -> u64| {
            dimensions.iter().try_fold(1_u64, |all, it| all.checked_mul(part(it)))
        };
        product(|it| it.size)
            .zip(product(|it| it.ranks))
            .filter(|(size, _)| count > 0 && *size < 1 << 48)
            .ok_or("that array is empty, or too large")?;
        order.iter().rev().fold(1, |stride, number| {
            let dimension = &mut dimensions[*number as usize - 1];
            dimension.rank_stride = stride;
            stride * dimension.ranks
        });
        Ok(Self(dimensions))
    }

    pub fn ranks(&self) -> u64 {
        self.0.iter().map(|dimension| dimension.ranks).product()
    }

    /// With the dimensions in memory's order, slowest first: the rank that has an element, its place
    /// in that rank's array, and how many follow it there. `extents` gives a rank's array's sizes, if
    /// it has as many dimensions. Otherwise it is taken to be just large enough.
    pub fn locate<'a>(
        &self,
        mut flat: u64,
        extents: impl Fn(u64) -> Option<&'a [u64]>,
    ) -> (u64, u64, u64) {
        let mut indexes = [0; 16];
        for (index, dimension) in indexes.iter_mut().zip(self.0.iter().rev()) {
            (*index, flat) = (flat % dimension.size, flat / dimension.size);
        }
        let axes = || indexes.iter().zip(self.0.iter().rev());
        let rank = axes().map(|(index, it)| index / it.block % it.ranks * it.rank_stride).sum();
        let extents = extents(rank).filter(|extents| extents.len() == self.0.len());
        let (mut local, mut stride) = (0, 1);
        for (number, (index, it)) in axes().enumerate() {
            local += (index / it.block / it.ranks * it.block + index % it.block) * stride;
            stride *= extents.map_or(it.share(index / it.block % it.ranks), |extents| {
                extents[extents.len() - 1 - number]
            });
        }
        let run = axes()
            .next()
            .map_or(1, |(index, it)| (it.block - index % it.block).min(it.size - index));
        (rank, local, run)
    }
}

/// The long form, line by line.
#[derive(Default)]
pub struct Draft {
    sizes: Vec<String>,
    distributions: Vec<String>,
    grid: Vec<String>,
    order: Vec<u64>,
}

impl Draft {
    pub fn add(&mut self, line: &str) -> Result<()> {
        let (word, list) = line.split_once(' ').unwrap_or((line, ""));
        let list: Vec<String> = list.split(',').map(|it| it.trim().to_owned()).collect();
        match word {
            "dimension" => self.sizes = list,
            "distribute" => self.distributions = list,
            "proc_grid" => self.grid = list,
            "dim_order" => self.order = list.iter().map(|it| options::number(it)).collect::<Result<_>>()?,
            _ => return Err(format!("no `{word}` in a decomposition; there are dimension, distribute, proc_grid, dim_order and end").into()),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Decomposition> {
        let dimension = |(index, size): (usize, &String)| {
            let (how, ranks) = (
                self.distributions.get(index).map_or("*", String::as_str),
                self.grid.get(index).map_or("*", String::as_str),
            );
            Dimension::parse(&match (how, ranks) {
                ("*", _) => size.clone(),
                (_, "*") => {
                    return Err(format!(
                        "`proc_grid` gives no number of ranks for dimension {}",
                        index + 1
                    )
                    .into());
                }
                ("block", _) => format!("{size}/{ranks}"),
                ("cyclic", _) => format!("{size}%{ranks}"),
                _ => format!(
                    "{size}/{ranks}%{}",
                    how.trim_start_matches("cyclic").trim_matches(['(', ')'])
                ),
            })
        };
        Decomposition::new(
            self.sizes.iter().take(16).enumerate().map(dimension).collect::<Result<_>>()?,
            &self.order,
        )
    }
}

pub fn define(live: &mut Live, arguments: &str, _: &mut Console<'_>) -> Result<()> {
    let (name, rest) = live.new_name(arguments, EXAMPLE)?;
    match rest.trim() {
        "" => live.block = Some(Block::Decomposition(name.to_owned(), Draft::default())),
        list => {
            let dimensions =
                list.split(',').take(16).map(Dimension::parse).collect::<Result<_>>()?;
            live.decompositions.insert(name.to_owned(), Decomposition::new(dimensions, &[])?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `rank:place` of every element.
    fn spread(list: &str, order: &[u64]) -> String {
        let whole = Decomposition::new(
            list.split(',').map(|it| Dimension::parse(it).unwrap()).collect(),
            order,
        )
        .unwrap();
        let places = (0..whole.0.iter().map(|it| it.size).product())
            .map(|flat| whole.locate(flat, |_| None));
        places.map(|(rank, local, _)| format!("{rank}:{local}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn blocks_cycles_and_grids_place_every_element() {
        assert_eq!(spread("5/2", &[]), "0:0 0:1 0:2 1:0 1:1");
        assert_eq!(spread("5%2", &[]), "0:0 1:0 0:1 1:1 0:2");
        assert_eq!(spread("7/2%2", &[]), "0:0 0:1 1:0 1:1 0:2 0:3 1:2");
        assert_eq!(spread("2, 3/2", &[]), "0:0 0:1 1:0 0:2 0:3 1:1");
        assert_eq!(spread("2/2, 2/2", &[]), "0:0 1:0 2:0 3:0");
        assert_eq!(spread("2/2, 2/2", &[2, 1]), "0:0 2:0 1:0 3:0");
    }
}
