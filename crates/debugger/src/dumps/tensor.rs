//! A stretch of memory as a tensor: its shape, its range, and the first value that is not finite.

use wavetrap_debuginfo::variables::{Kind, Number, Scalar};
use wavetrap_model::{Address, counted, table, thousands};

use super::View;
use super::memory::{address_of, elements_of, scalar_named, unreadable};
use crate::options::{self, Options};
use crate::{Console, Debugger, Result, expression};

const OPTIONS: &[&[&str]] = &[&["-m", "--space"], &["-f", "--format"], &["--shape"], &["--region"]];
const CHUNK: u64 = 1 << 20;
/// Rows and columns shown at each end.
const EDGE: u64 = 3;

pub struct Tensor {
    space: &'static str,
    address: u64,
    pub scalar: Scalar,
    pub shape: Vec<u64>,
    count: u64,
    /// Its indexes are Fortran's: the first varies fastest.
    pub is_fortran: bool,
    /// The first index of each dimension, where the array declares it.
    lowest: Vec<i64>,
}

impl Tensor {
    pub fn parse(view: &View<'_>, arguments: &str) -> Result<Self> {
        let options = Options::parse(arguments, OPTIONS)?;
        let regions = view.dump.target.regions(view.thread);
        let (mut scalar, mut shape, mut is_fortran) = (None, Vec::new(), false);
        let mut lowest = Vec::new();
        let (space, address, region) = match options.number("--region")? {
            Some(id) => {
                let region = regions
                    .get(id as usize)
                    .ok_or(format!("no region {id}; `info memory` lists them"))?;
                (region.space, region.address, Some(region))
            }
            None if options.rest.is_empty() => {
                return Err("name an address, an array, a pointer, or --region ID".into());
            }
            None => {
                let value = view.evaluate(&options.rest)?;
                let value = expression::contents(&value).unwrap_or(value);
                (scalar, shape) = elements_of(&value);
                let mut kind = &value.kind;
                while let Kind::Array(array) = &*kind.kind {
                    is_fortran = value.scope.is_fortran();
                    if array.stride != array.element.size.cast_signed() && array.count != Some(1) {
                        return Err("the elements of that array are not in order next to each other; `print` shows them".into());
                    }
                    lowest.push(array.first);
                    kind = &array.element;
                }
                let (space, address) = address_of(&value)?;
                let space = options
                    .text("-m")
                    .map_or(Ok(space), |name| expression::space(&value.scope, name))?;
                let is_ordinary = space == value.scope.ordinary_space();
                let mut starting = regions.iter().filter(|it| it.address == address && it.size > 0);
                (
                    space,
                    address,
                    starting.find(|it| it.space == space || is_ordinary && it.space == "global"),
                )
            }
        };
        if let Some(text) = options.text("--shape") {
            shape = text
                .trim_matches(['[', ']', '(', ')'])
                .split(',')
                .map(options::number)
                .collect::<Result<_>>()?;
            lowest.clear();
            if is_fortran {
                shape.reverse();
            }
        } else if let Some(region) = region.filter(|_| shape.is_empty()) {
            shape.clone_from(&region.shape);
        }
        // Kernels take their buffers as bytes, whatever is in them.
        let scalar = scalar.filter(|scalar| !matches!(scalar, Scalar::Character { .. }));
        let scalar =
            options.text("-f").map(scalar_named).transpose()?.or(scalar).ok_or_else(|| {
                let each = region
                    .filter(|it| !it.shape.is_empty())
                    .and_then(|it| it.size.checked_div(product(&it.shape)?));
                let fitting = Scalar::names().filter(|name| {
                    each.is_none_or(|each| {
                        Scalar::named(name).is_some_and(|it| it.size() as u64 == each)
                    })
                });
                format!(
                    "the type of the elements is not recorded; add -f with one of {}",
                    fitting.collect::<Vec<_>>().join(", ")
                )
            })?;
        if shape.is_empty() {
            shape = vec![
                region.ok_or("its size is not recorded; add --shape, as in --shape 8,2048")?.size
                    / scalar.size() as u64,
            ];
        }
        let count = product(&shape)
            .filter(|count| (1..1 << 48).contains(count))
            .ok_or("that shape has no elements, or too many")?;
        if let Some(region) =
            region.filter(|it| !it.shape.is_empty() && count * scalar.size() as u64 > it.size)
        {
            return Err(format!(
                "{count} elements of {scalar} are more than the tensor's {} bytes",
                region.size
            )
            .into());
        }
        lowest.resize(shape.len(), is_fortran.into());
        Ok(Self { space, address, scalar, shape, count, is_fortran, lowest })
    }

    fn read(&self, view: &View<'_>, first: u64, count: u64) -> Result<Vec<u8>> {
        let each = self.scalar.size() as u64;
        let (start, mut bytes) =
            (self.address.wrapping_add(first * each), vec![0; (count * each) as usize]);
        let read = |offset, into: &mut [u8]| {
            view.dump.target.read(Address { space: self.space, owner: view.thread, offset }, into)
        };
        let Err(why) = read(start, &mut bytes) else { return Ok(bytes) };
        let offsets: Vec<usize> = (0..bytes.len()).step_by(each as usize).collect();
        let readable =
            offsets.partition_point(|end| read(start, &mut bytes[..*end + each as usize]).is_ok());
        Err(unreadable(view, self.space, start.wrapping_add(readable as u64 * each), &why))
    }

    /// All of its bytes, in order.
    pub fn each_chunk(
        &self,
        view: &View<'_>,
        console: &Console<'_>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        (0..self.count).step_by(CHUNK as usize).try_for_each(|first| {
            console.go_on()?;
            visit(&self.read(view, first, CHUNK.min(self.count - first))?)
        })
    }

    fn index(&self, mut flat: u64) -> String {
        let mut parts = Vec::new();
        for (size, lowest) in self.shape.iter().zip(&self.lowest).rev() {
            parts.push((i128::from(flat % size) + i128::from(*lowest)).to_string());
            flat /= size;
        }
        if self.is_fortran {
            return format!("({})", parts.join(", "));
        }
        parts.reverse();
        format!("[{}]", parts.join(", "))
    }

    /// The corners, with each row's first index.
    fn preview(&self, view: &View<'_>) -> Result<Vec<String>> {
        let columns = self.shape.last().copied().unwrap_or(1);
        let ends = |count: u64| -> Vec<Option<u64>> {
            match count > 2 * EDGE + 2 {
                true => (0..EDGE)
                    .map(Some)
                    .chain([None])
                    .chain((count - EDGE..count).map(Some))
                    .collect(),
                false => (0..count).map(Some).collect(),
            }
        };
        let mut rows = Vec::new();
        for row in ends(self.count / columns) {
            let mut cells =
                vec![String::new(), row.map_or("...".to_owned(), |row| self.index(row * columns))];
            for column in ends(columns).into_iter().filter(|_| row.is_some()) {
                let bytes = row
                    .zip(column)
                    .map(|(row, column)| self.read(view, row * columns + column, 1))
                    .transpose()?;
                cells.push(bytes.map_or("...".to_owned(), |bytes| {
                    self.scalar.show(self.scalar.decode(&bytes))
                }));
            }
            rows.push(cells);
        }
        Ok(table(&[], rows).split_off(1))
    }
}

fn product(shape: &[u64]) -> Option<u64> {
    shape.iter().try_fold(1_u64, |all, size| all.checked_mul(*size))
}

/// The extremes, the sum and the zeros are of the finite values.
#[derive(Default)]
struct Summary {
    seen: u64,
    least: Option<(Number, u64)>,
    greatest: Option<(Number, u64)>,
    sum: f64,
    zeros: u64,
    /// How many, and the first.
    nans: (u64, u64),
    infinities: (u64, u64),
}

impl Summary {
    fn add(&mut self, number: Number) {
        let (real, at) = (number.real(), self.seen);
        self.seen += 1;
        if !real.is_finite() {
            let (count, first) = if real.is_nan() { &mut self.nans } else { &mut self.infinities };
            (*first, *count) = (if *count == 0 { at } else { *first }, *count + 1);
            return;
        }
        if self.least.is_none_or(|(least, _)| number < least) {
            self.least = Some((number, at));
        }
        if self.greatest.is_none_or(|(greatest, _)| number > greatest) {
            self.greatest = Some((number, at));
        }
        self.sum += real;
        self.zeros += u64::from(real == 0.0);
    }
}

/// Decodes the narrow formats from a table: a tensor may have billions of elements.
pub fn decoder(scalar: Scalar) -> impl Fn(&[u8]) -> Number {
    let size = scalar.size();
    let patterns = if size <= 2 { 0..1_u32 << (8 * size) } else { 0..0 };
    let known: Vec<Number> =
        patterns.map(|bits| scalar.decode(&bits.to_le_bytes()[..size])).collect();
    move |bytes| match *bytes {
        [low] => known[usize::from(low)],
        [low, high] => known[usize::from(u16::from_le_bytes([low, high]))],
        _ => scalar.decode(bytes),
    }
}

pub fn run(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let tensor = Tensor::parse(&view, arguments)?;
    let (mut summary, scalar, decode) = (Summary::default(), tensor.scalar, decoder(tensor.scalar));
    tensor.each_chunk(&view, console, |bytes| {
        bytes.chunks_exact(scalar.size()).for_each(|element| summary.add(decode(element)));
        Ok(())
    })?;
    view.dump.caution(console)?;
    let mut shape = tensor.shape.clone();
    if tensor.is_fortran {
        shape.reverse();
    }
    console.line(&format!(
        "{scalar} {shape:?} at {} {:#x}: {}",
        tensor.space,
        tensor.address,
        counted(tensor.count, "element")
    ))?;
    if let Some(((least, at_least), (greatest, at_greatest))) = summary.least.zip(summary.greatest)
    {
        let mean = summary.sum / (tensor.count - summary.nans.0 - summary.infinities.0) as f64;
        console.line(&format!(
            "min {} at {}, max {} at {}, mean {}, {}",
            scalar.show(least),
            tensor.index(at_least),
            scalar.show(greatest),
            tensor.index(at_greatest),
            wavetrap_debuginfo::variables::Float::Single.show(mean),
            counted(summary.zeros, "zero"),
        ))?;
    }
    let odd = [("NaN", summary.nans), ("infinite", summary.infinities)]
        .into_iter()
        .filter(|(_, (count, _))| *count > 0);
    let odd: Vec<String> = odd
        .map(|(name, (count, first))| {
            format!("{} {name}, the first at {}", thousands(count), tensor.index(first))
        })
        .collect();
    if matches!(scalar, Scalar::Float(_)) {
        console.line(&if odd.is_empty() {
            "no NaN or infinity".to_owned()
        } else {
            odd.join("; ")
        })?;
    }
    console.lines(tensor.preview(&view)?)
}
