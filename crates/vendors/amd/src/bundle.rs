//! Code objects in clang's offload bundles, plain or compressed, alone or inside a host file.

use std::io::Read;

use memchr::memmem;
use wavetrap_binary::elf::{ET_CORE, Header};
use wavetrap_binary::{Bytes, Compression, Cursor, Elf, ReadAt};

use crate::MACHINE;

const PLAIN: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";
const LARGEST_BUNDLE: u64 = 4 << 30;

pub struct Member {
    /// From the bundle's id: `gfx90a:xnack-`.
    pub target: Option<String>,
    pub elf: Elf,
}

type Members = Vec<Result<Member, String>>;

pub fn is_bundle(head: &[u8]) -> bool {
    head.starts_with(PLAIN) || (head.starts_with(COMPRESSED) && head.get(5) == Some(&0))
}

pub fn is_code_object(header: &Header) -> bool {
    header.machine == MACHINE && header.file_type != ET_CORE
}

/// Every device ELF in a file, or for each part that cannot be read, the cause.
pub fn members(file: &Bytes) -> Members {
    match Elf::parse(file.clone()) {
        Ok(elf) if is_code_object(&elf.header) => vec![Ok(Member { target: None, elf })],
        Ok(host) => in_host_file(&host),
        Err(_) if is_bundle(file) => walk(file),
        Err(_) => Vec::new(),
    }
}

fn in_host_file(host: &Elf) -> Members {
    let sections = host.sections().filter(|section| host.section_name(section) == ".hip_fatbin");
    let mut members: Members = sections.flat_map(|it| walk(&host.section_bytes(&it))).collect();
    if members.is_empty() && host.section_by_name(".rocm_kpack_ref").is_some() {
        members.push(Err("its AMD code was moved to a .kpack archive, which cannot be read; \
                          save the code objects with the debug agent's --save-code-objects"
            .to_owned()));
    }
    members
}

/// A linked file has a bundle for each of its sources, with padding between them.
fn walk(bundles: &Bytes) -> Members {
    let mut members = Vec::new();
    let mut position = 0;
    while let Some(start) = next_bundle(bundles, position) {
        let bundle = bundles.slice_clamped(start as u64, u64::MAX);
        let size = if bundle.starts_with(PLAIN) {
            read_plain(&bundle, &mut members)
        } else {
            inflate(&bundle)
                .and_then(|(plain, size)| read_plain(&plain, &mut members).map(|_| size))
        };
        let size = size.map_err(|cause| members.push(Err(cause))).unwrap_or(0);
        position = start.saturating_add(size.max(PLAIN.len() as u64) as usize);
    }
    members
}

fn next_bundle(bundles: &[u8], from: usize) -> Option<usize> {
    let rest = bundles.get(from..)?;
    let after_padding = rest.iter().position(|byte| *byte != 0)?;
    if is_bundle(&rest[after_padding..]) {
        return Some(from + after_padding);
    }
    let found = |magic| memmem::find_iter(rest, magic).find(|at| is_bundle(&rest[*at..]));
    [PLAIN, COMPRESSED].into_iter().filter_map(found).min().map(|at| from + at)
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("{cause}; copy the file again")
}

/// Returns the bundle's size.
fn read_plain(bundle: &Bytes, members: &mut Members) -> Result<u64, String> {
    let mut table = Cursor::new(bundle, "the table of an offload bundle");
    if table.take(PLAIN.len() as u64).map_err(damaged)? != PLAIN {
        return Err(damaged("a compressed offload bundle holds no bundle"));
    }
    let mut end = 0;
    for _ in 0..table.u64().map_err(damaged)? {
        let mut entry = || -> wavetrap_binary::Result<_> {
            let (offset, size, id_size) = (table.u64()?, table.u64()?, table.u64()?);
            Ok((offset, size, String::from_utf8_lossy(table.take(id_size)?)))
        };
        let (offset, size, id) = entry().map_err(damaged)?;
        end = end.max(offset.saturating_add(size));
        if size == 0 || !id.contains("amdgcn") {
            continue;
        }
        let target = id.find("gfx").map(|at| id[at..].to_owned());
        members.push(match bundle.slice(offset, size).map(Elf::parse) {
            Some(Ok(elf)) if is_code_object(&elf.header) => Ok(Member { target, elf }),
            Some(_) => Err(format!("{id} is not machine code yet; give the linked program")),
            None => Err(damaged(format!("the offload bundle is truncated inside {id}"))),
        });
    }
    Ok(end)
}

/// The plain bundle, and the size of the compressed one where its header states that.
fn inflate(bundle: &[u8]) -> Result<(Bytes, u64), String> {
    let narrow = |offset| bundle.u32_at(offset).map(u64::from);
    let (total, plain_size, start) = match bundle.u16_at(4).unwrap_or(0) {
        1 => (None, narrow(8), 20),
        2 => (narrow(8), narrow(12), 24),
        3 => (bundle.u64_at(8), bundle.u64_at(16), 32),
        other => {
            return Err(format!(
                "it holds a compressed offload bundle of version {other}, and only 1 to 3 can be \
                 read; unpack it with clang-offload-bundler"
            ));
        }
    };
    let cut = || damaged("a compressed offload bundle is truncated or damaged");
    let end = total.map_or(bundle.len(), |total| bundle.len().min(total as usize));
    let packed = bundle.get(start..end).ok_or_else(cut)?;
    let decoder: Box<dyn Read> = match bundle.u16_at(6) {
        Some(0) => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        _ => Compression::Zstd.decode(packed).map_err(|_| cut())?,
    };
    // The members before any damage are still whole.
    let size = plain_size.unwrap_or(0).min(LARGEST_BUNDLE);
    let (plain, _) = wavetrap_binary::unpack(decoder, packed.len(), size);
    if plain.is_empty() { Err(cut()) } else { Ok((plain, total.unwrap_or(0))) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use wavetrap_testkit::{corpus, damaged, tempdir};
    use wavetrap_vendor::DeviceCode;

    use super::*;
    use crate::testing::{compile, load};

    fn targets(bytes: &[u8]) -> Vec<Result<String, String>> {
        let members = members(&bytes.to_vec().into()).into_iter();
        members.map(|member| member.map(|member| member.target.unwrap())).collect()
    }

    #[test]
    fn plain_and_compressed_bundles_follow_one_another() {
        let folder = tempdir().unwrap();
        let options = ["--offload-arch=gfx1100", "-DSMALL", "-O1"];
        let Some(plain) = compile(folder.path(), "gfx90a", &options) else { return };
        let packed = compile(folder.path(), "gfx942", &["--offload-compress", "-DSMALL"]).unwrap();
        assert!(packed.bytes.starts_with(COMPRESSED));
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(&plain.bytes).unwrap();
        let zlib = zlib.finish().unwrap();
        let [total, size] =
            [zlib.len() + 32, plain.bytes.len()].map(|it| (it as u64).to_le_bytes());
        let third = [&b"CCOB\x03\0\0\0"[..], &total, &size, &[0; 8], &zlib].concat();
        let first = [&b"CCOB\x01\0\0\0"[..], &size[..4], &[0; 8], &zlib].concat();

        let all = [&packed.bytes[..], &[0; 99], &first, &third, &plain.bytes].concat();
        let names: Vec<String> = targets(&all).into_iter().map(Result::unwrap).collect();
        assert_eq!(names.join(" "), "gfx942".to_owned() + &" gfx1100 gfx90a".repeat(3));

        let cut = targets(&plain.bytes[..plain.bytes.len() - 100]);
        assert!(cut[0].is_ok() && cut[1].as_ref().unwrap_err().contains("truncated"));
        assert!(targets(b"CCOB\x09\0\x01\0")[0].as_ref().unwrap_err().contains("version 9"));
        for bundle in [&plain.bytes, &packed.bytes] {
            damaged(bundle, &[0..32, 32..200], 300).for_each(|it| drop(members(&it.into())));
        }
    }

    #[test]
    fn real_objects_give_their_recorded_lines() {
        let cases: [(&str, u64, &str, &[u32]); 10] = [
            ("real-objects/Laplacian.o", 0x2000, "LocalLaplacianKernel", &[251, 283, 17]),
            ("real-objects/Laplacian.o", 0x21c8, "LocalLaplacianKernel", &[29]),
            ("real-objects/Laplacian.o", 0x24dc, "HaloLaplacianKernel", &[100]),
            ("real-objects/Norm.o", 0x1100, "NormKernel1", &[873, 885, 893, 36]),
            ("real-objects/Norm.o", 0x1340, "NormKernel2", &[0]),
            (
                "real-objects/fmoe_int8_g1u1_smf_subGU_256.co",
                0x2d00,
                "fmoe_int8_g1u1_smf_subGU_256",
                &[13],
            ),
            (
                "real-objects/fmoe_int8_g1u1_smf_subGU_256.co",
                0x4000,
                "fmoe_int8_g1u1_smf_subGU_256",
                &[783],
            ),
            ("real-objects/bwd_hd128_odo_bf16.co", 0x1900, "aiter::fmha_bwd_hd128_odo_bf16", &[0]),
            ("made-objects/bundle.hipfb", 0x1614, "put", &[5]),
            ("made-objects/bundle-ccob2.hipfb", 0x1614, "put", &[5]),
        ];
        for (name, address, function, lines) in cases {
            let Some(path) = corpus(&format!("amd/{name}")) else { return };
            let code = crate::object::code(members(&load(path).bytes).pop().unwrap().unwrap());
            let frames = code.frames(address);
            assert_eq!(frames.last().unwrap().function.as_deref(), Some(function), "{name}");
            let ours: Vec<u32> = frames.iter().map(|frame| frame.line.unwrap_or(0)).collect();
            assert_eq!(ours, lines, "{name}");
        }
    }
}
