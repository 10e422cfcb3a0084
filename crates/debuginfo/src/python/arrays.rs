//! NumPy's arrays and scalars, and PyTorch's tensors.

use super::objects::{Content, Heap, Result, Unreadable};
use crate::variables::{Number, Scalar};

const MOST_DIMENSIONS: u64 = 64;
const UNKNOWN_TENSOR: Unreadable = Unreadable::Layout("this kind of tensor");

/// By `c10::ScalarType`.
const TORCH_TYPES: [&str; 30] = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "quint4x2",
    "quint2x4",
    "bits1x8",
    "bits2x4",
    "bits4x2",
    "bits8",
    "bits16",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e5m2fnuz",
    "float8_e4m3fnuz",
    "uint16",
    "uint32",
    "uint64",
];
/// By `c10::DeviceType`. The last is whichever backend the program registered, such as `npu`.
const TORCH_DEVICES: [&str; 21] = [
    "cpu",
    "cuda",
    "mkldnn",
    "opengl",
    "opencl",
    "ideep",
    "hip",
    "fpga",
    "maia",
    "xla",
    "vulkan",
    "metal",
    "xpu",
    "mps",
    "meta",
    "hpu",
    "ve",
    "lazy",
    "ipu",
    "mtia",
    "privateuseone",
];

#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<u64>,
    /// In bytes.
    pub strides: Vec<i64>,
    pub dtype: String,
    /// `None` for NumPy's.
    pub device: Option<String>,
    /// The first one, if they are numbers in the host's memory.
    pub elements: Option<Element>,
}

#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub address: u64,
    pub scalar: Scalar,
}

fn scalar_named(name: &str) -> Option<Scalar> {
    if name == "bool" { Some(Scalar::Bool(1)) } else { Scalar::named(name) }
}

/// NumPy names its scalar types after C's in some releases, and by their sizes in others.
fn numpy_name(class: &str) -> Option<&str> {
    Some(match class.strip_prefix("numpy.")? {
        "bool_" => "bool",
        "longlong" => "int64",
        "ulonglong" => "uint64",
        name => name,
    })
}

impl Heap<'_> {
    pub fn element(&self, Element { address, scalar }: Element) -> Result<Number> {
        Ok(scalar.decode(&self.bytes(address, scalar.size() as u64)?))
    }

    pub(super) fn numpy_scalar(&self, object: u64, class: &str) -> Result<Option<Content>> {
        let Some(scalar) = numpy_name(class).and_then(scalar_named) else { return Ok(None) };
        Ok(Some(match (scalar, self.element(Element { address: self.at(object, 16), scalar })?) {
            (Scalar::Bool(_), truth) => Content::Bool(truth.integer() != 0),
            (_, Number::Integer(integer)) => Content::Integer(integer),
            // With no more digits than its own format has.
            (_, real) => Content::Float(scalar.show(real).parse().unwrap_or(real.real())),
        }))
    }

    pub(super) fn numpy_array(&self, object: u64) -> Result<Array> {
        let rank = self.number(self.at(object, 24), 0, 4)?;
        let rank = Some(rank).filter(|it| *it <= MOST_DIMENSIONS).ok_or(Unreadable::Damaged)?;
        let shape = self.words(self.field(object, 32)?, rank)?;
        let strides = self.words(self.field(object, 40)?, rank)?;
        let descriptor = self.field(object, 56)?;
        let class = self.class(self.field(descriptor, 16)?)?.name;
        let name = numpy_name(&class).unwrap_or(&class);
        let is_swapped = self.number(self.at(descriptor, 26), 0, 1)? == u64::from(b'>');
        let address = self.field(object, 16)?;
        let scalar = scalar_named(name).filter(|_| !is_swapped);
        Ok(Array {
            shape,
            strides: strides.into_iter().map(u64::cast_signed).collect(),
            dtype: format!(
                "{}{}",
                name.trim_end_matches('_'),
                if is_swapped { " (big-endian)" } else { "" }
            ),
            device: None,
            elements: scalar.map(|scalar| Element { address, scalar }),
        })
    }

    /// `c10::TensorImpl` changes between releases before and after the fields that are wanted.
    /// They follow its pointer back to the Python object, and are taken only if they agree.
    pub(super) fn tensor(&self, object: u64) -> Result<Array> {
        const REACH: u64 = 12;
        // Older releases have a flag before the pointer.
        let found = [16, 24].into_iter().find_map(|offset| {
            let tensor = self.field(object, offset).ok()?;
            let back = self.words(tensor, REACH).ok()?.iter().position(|it| it & !1 == object)?;
            Some((tensor, tensor.wrapping_add(8 * back as u64 + 8)))
        });
        let (tensor, sizes) = found.ok_or(UNKNOWN_TENSOR)?;
        // A nested tensor keeps its sizes elsewhere.
        let class = self.word(self.word(self.word(tensor, 0)?.wrapping_sub(8), 0)?, 8)?;
        if self.c_string(class).is_ok_and(|name| name.contains("Nested")) {
            return Err(UNKNOWN_TENSOR);
        }
        let (start, room, rank) = match self.word(sizes, 0)? {
            rank @ ..=5 => (sizes.wrapping_add(8), 5, rank),
            rank @ ..=MOST_DIMENSIONS => (self.word(sizes, 8)?, rank, rank),
            _ => return Err(UNKNOWN_TENSOR),
        };
        let shape = self.words(start, rank)?;
        let strides = self.words(start.wrapping_add(8 * room), rank)?;
        let count = shape.iter().try_fold(1_u64, |count, size| count.checked_mul(*size));
        let [kind, index, has_device] = [106, 107, 108].map(|at| self.number(sizes, at, 1));
        let (kind, index) = (kind?, index? as i8);
        if count != Some(self.word(sizes, 96)?) || has_device? != 1 {
            return Err(UNKNOWN_TENSOR);
        }
        let number = self.number(sizes, 104, 2)?;
        let dtype = TORCH_TYPES
            .get(number as usize)
            .map_or(format!("<number {number}>"), |it| (*it).into());
        let mut device =
            TORCH_DEVICES.get(kind as usize).map_or(format!("<number {kind}>"), |it| (*it).into());
        device.extend((index >= 0).then(|| format!(":{index}")));
        let scalar = scalar_named(&dtype).filter(|_| kind == 0);
        let size = scalar.map_or(1, Scalar::size) as u64;
        let first = self.word(sizes, 88)?;
        let last = shape.iter().zip(&strides).try_fold(first, |last, (count, stride)| {
            last.checked_add(count.saturating_sub(1).checked_mul(*stride)?)
        });
        let data = || {
            // Sparse tensors and those that wrap others have no storage, or an empty one.
            let storage = self.word(tensor, 16).ok()?;
            let (start, bytes) = (self.word(storage, 16).ok()?, self.word(storage, 48).ok()?);
            let is_on_host = self.number(storage, 40, 1) == Ok(0);
            (start != 0 && is_on_host && last?.checked_mul(size)? < bytes).then_some(())?;
            Some(Element { address: start.wrapping_add(first * size), scalar: scalar? })
        };
        let elements = data();
        let strides = strides.iter().map(|it| it.wrapping_mul(size).cast_signed()).collect();
        Ok(Array { shape, strides, dtype, device: Some(device), elements })
    }
}
