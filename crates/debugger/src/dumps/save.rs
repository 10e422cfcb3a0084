//! `save tensor` and `save code`. Neither replaces a file, so no input can be lost to a slip.

use std::io::{BufWriter, Write};
use std::path::Path;

use wavetrap_debuginfo::variables::{Float, Scalar};
use wavetrap_model::{byte_size, counted};

use super::tensor::{Tensor, decoder};
use crate::{Console, Debugger, Error, Result};

/// Gives `fill` a way to write to a new file, and removes the file if that fails.
fn create(
    path: &Path,
    fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let failure = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => {
            Error::new(format!("{} exists; name another, or remove it first", path.display()))
        }
        _ => Error::new(format!("{} cannot be written: {error}", path.display())),
    };
    let mut file = BufWriter::new(std::fs::File::create_new(path).map_err(failure)?);
    let outcome = fill(&mut |bytes| file.write_all(bytes).map_err(failure))
        .and_then(|()| file.flush().map_err(failure));
    outcome.inspect_err(|_| drop(std::fs::remove_file(path)))
}

/// NumPy's name for a format, if it has one.
fn numpy_type(scalar: Scalar) -> Option<String> {
    let letter = match scalar {
        Scalar::Float(Float::Half | Float::Single | Float::Double) => 'f',
        Scalar::Float(_) => return None,
        _ if scalar.size() > 8 => return None,
        _ if scalar.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("<{letter}{}", scalar.size()))
}

/// Version 1.0 of the format: the data starts at a multiple of 64.
fn npy_header(kind: &str, tensor: &Tensor) -> Vec<u8> {
    const START: &[u8] = b"\x93NUMPY\x01\x00";
    let mut sizes: Vec<String> = tensor.shape.iter().map(|size| format!("{size},")).collect();
    if tensor.is_fortran {
        sizes.reverse();
    }
    let order = if tensor.is_fortran { "True" } else { "False" };
    let text =
        format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': ({}), }}", sizes.concat());
    let length = (START.len() + 2 + text.len() + 1).next_multiple_of(64) - START.len() - 2;
    [
        START,
        &(length as u16).to_le_bytes(),
        format!("{text:width$}\n", width = length - 1).as_bytes(),
    ]
    .concat()
}

pub fn tensor(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let (path, arguments) = arguments
        .split_once(' ')
        .ok_or("name a file and then a tensor, as in `save tensor out.npy p[0]@64`")?;
    let view = debugger.dumps()?.view();
    let tensor = Tensor::parse(&view, arguments)?;
    let (own, decode) = (numpy_type(tensor.scalar), decoder(tensor.scalar));
    let wider = Scalar::Float(if tensor.scalar.size() > 4 { Float::Double } else { Float::Single });
    create(Path::new(path), |write| {
        write(&npy_header(&own.clone().or(numpy_type(wider)).unwrap_or_default(), &tensor))?;
        tensor.each_chunk(&view, console, |bytes| match own {
            Some(_) => write(bytes),
            None => write(
                &bytes
                    .chunks(tensor.scalar.size())
                    .filter_map(|it| wider.encode(decode(it)))
                    .flatten()
                    .collect::<Vec<_>>(),
            ),
        })
    })?;
    let widened = if own.is_some() { String::new() } else { format!(", widened to {wider}") };
    console.line(&format!("Wrote {path}: {} {:?}{widened}", tensor.scalar, tensor.shape))
}

pub fn code(debugger: &mut Debugger, folder: &str, console: &mut Console<'_>) -> Result<()> {
    if folder.is_empty() {
        return Err("name a folder, as in `save code objects`".into());
    }
    let objects = debugger.dumps()?.current().target.code_objects();
    if objects.is_empty() {
        return Err(
            "this dump holds no code objects; `info memory` shows which files it refers to".into(),
        );
    }
    std::fs::create_dir_all(folder).map_err(|error| format!("{folder} cannot be made: {error}"))?;
    for (name, bytes) in &objects {
        // The name comes from the dump, which must not choose where it goes.
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let name: Vec<char> = name.chars().map(|it| if is_plain(it) { it } else { '_' }).collect();
        let name: String = name[name.len().saturating_sub(200)..].iter().collect();
        let path = Path::new(folder).join(name.trim_start_matches(['.', '-']));
        create(&path, |write| write(bytes))?;
        console.line(&format!("{}  {}", path.display(), byte_size(bytes.len() as u64)))?;
    }
    console.line(&format!("Wrote {}.", counted(objects.len() as u64, "code object")))
}
