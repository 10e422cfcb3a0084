//! Fat binaries: one cubin for each GPU generation, in a file or inside a host program.

use wavetrap_binary::{Bytes, Compression, Elf, ReadAt};

const MAGIC: u32 = 0xba55_ed50;
const KIND_CUBIN: u16 = 2;
const MEMBER_HEADER_SIZE: u64 = 64;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
/// One byte of an LZ4 block cannot stand for more than this many.
const LZ4_MOST_GROWTH: u64 = 255;
const LARGEST_CUBIN: u64 = 2 << 30;

pub fn is_fatbin(head: &[u8]) -> bool {
    head.u32_at(0) == Some(MAGIC)
}

/// The fat binaries of a host program or library, or those of an object built with `-rdc`.
pub fn embedded(host: &Elf) -> Option<Bytes> {
    let section =
        [".nv_fatbin", "__nv_relfatbin"].iter().find_map(|name| host.section_by_name(name))?;
    Some(host.section_bytes(&section))
}

/// One cubin, not yet unpacked.
pub struct Member {
    pub sm: u32,
    flags: u64,
    payload: Bytes,
    unpacked_size: u64,
}

impl Member {
    /// As cuobjdump names it: `sm_80`, `sm_90a`.
    pub fn label(&self) -> String {
        let suffix = if self.flags & FLAG_ARCHITECTURE_SPECIFIC == 0 { "" } else { "a" };
        format!("sm_{}{suffix}", self.sm)
    }

    pub fn unpack(&self) -> Result<Bytes, String> {
        let damaged = |cause: &dyn std::fmt::Display| {
            format!("cannot unpack its {} code: {cause}", self.label())
        };
        let size = self.unpacked_size.min(LARGEST_CUBIN);
        if self.flags & FLAG_ZSTD != 0 {
            let stream =
                Compression::Zstd.decode(&self.payload[..]).map_err(|error| damaged(&error))?;
            let (cubin, damage) = wavetrap_binary::unpack(stream, self.payload.len(), size);
            damage.map_or(Ok(cubin), |error| Err(damaged(&error)))
        } else if self.flags & FLAG_LZ4 != 0 {
            let size = size.min(self.payload.len() as u64 * LZ4_MOST_GROWTH);
            let cubin = lz4_flex::block::decompress(&self.payload, size as usize);
            Ok(cubin.map_err(|error| damaged(&error))?.into())
        } else {
            Ok(self.payload.clone())
        }
    }
}

/// The cubins of fat binaries laid end to end, as the linker leaves them. PTX is passed over.
pub fn members(bytes: &Bytes) -> Vec<Result<Member, String>> {
    let mut members = Vec::new();
    let mut at = 0;
    // The linker pads between them with zeros.
    while let Some(padding) = bytes[at..].iter().position(|byte| *byte != 0) {
        at += padding;
        match read_fatbin(&bytes.slice_clamped(at as u64, u64::MAX), &mut members) {
            Some(size) => at += size,
            None => {
                members.push(Err(format!(
                    "its fat binary is truncated or damaged after offset {at:#x}; \
                     copy the file again"
                )));
                break;
            }
        }
    }
    members
}

/// Returns its size, if it is whole.
fn read_fatbin(bytes: &Bytes, members: &mut Vec<Result<Member, String>>) -> Option<usize> {
    let header_size = bytes.u16_at(6).filter(|size| is_fatbin(bytes) && *size >= 16)?;
    let mut at = u64::from(header_size);
    let end = at.checked_add(bytes.u64_at(8)?)?;
    while at < end {
        let header = bytes.slice(at, MEMBER_HEADER_SIZE)?;
        let header_size = u64::from(header.u32_at(4)?).max(MEMBER_HEADER_SIZE);
        let payload = bytes.slice(at + header_size, header.u64_at(8)?)?;
        at += header_size + payload.len() as u64;
        if header.u16_at(0)? == KIND_CUBIN {
            members.push(Ok(member(&header, payload)?));
        }
    }
    (at <= bytes.len() as u64).then_some(at as usize)
}

fn member(header: &[u8], padded: Bytes) -> Option<Member> {
    let flags = header.u64_at(40)?;
    let packed = flags & (FLAG_LZ4 | FLAG_ZSTD) != 0;
    Some(Member {
        sm: header.u32_at(28)?,
        flags,
        payload: if packed { padded.slice(0, header.u32_at(16)?.into())? } else { padded },
        unpacked_size: header.u64_at(56)?,
    })
}
