//! Walks the packets and events of one stream file, through a window of fixed size.

use std::io::{self, Read};

use super::metadata::{Metadata, Structure, aligned};

const WINDOW: usize = 128 << 10;
/// More than any event needs.
const MARGIN: usize = 32 << 10;
const MAGIC: u64 = 0xc1fc_1fc1;

/// What a stream lacked. Whatever came before each fault was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// The file ends inside a packet, at this size.
    pub cut_at: Option<u64>,
    /// No packet starts here, where one should. Nothing after it was read.
    pub lost_at: Option<u64>,
    /// Events that the tracer had no room for.
    pub discarded: u64,
    /// The first id that the metadata does not describe.
    pub unknown_id: Option<u64>,
    /// Packets that were left early: events carry no length, so a bad one loses the rest.
    pub abandoned_packets: u64,
}

struct Window<R> {
    source: R,
    buffer: Vec<u8>,
    /// The file offset of the buffer's start.
    start: u64,
    filled: usize,
    at_end: bool,
}

impl<R: Read> Window<R> {
    /// The bytes from `offset` on: at least [`MARGIN`], unless the file ends. Offsets only rise.
    fn from(&mut self, offset: u64) -> io::Result<&[u8]> {
        while !self.at_end && self.end() < offset.saturating_add(MARGIN as u64) {
            let used = (offset - self.start).min(self.filled as u64) as usize;
            self.buffer.copy_within(used..self.filled, 0);
            self.start += used as u64;
            self.filled -= used;
            match self.source.read(&mut self.buffer[self.filled..]) {
                Ok(0) => self.at_end = true,
                Ok(size) => self.filled += size,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&self.buffer[(offset - self.start).min(self.filled as u64) as usize..self.filled])
    }

    fn end(&self) -> u64 {
        self.start + self.filled as u64
    }
}

/// In bytes from the packet's start.
struct Packet {
    first_event: usize,
    content_end: usize,
    end: u64,
    discarded: u64,
}

enum Unreadable {
    Cut,
    NoPacket,
}

fn packet(metadata: &Metadata, bytes: &[u8]) -> Result<Packet, Unreadable> {
    let field = |of: &Structure, name, bytes| Some(of.integer(of.index(name)?, bytes));
    let (header, context) = (&metadata.packet_header, &metadata.packet_context);
    let start = aligned(header.size(bytes).ok_or(Unreadable::Cut)?, context.align);
    if field(header, "magic", bytes).is_some_and(|magic| magic != MAGIC) {
        return Err(Unreadable::NoPacket);
    }
    let bytes = bytes.get(start..).ok_or(Unreadable::Cut)?;
    let first_event = start + context.size(bytes).ok_or(Unreadable::Cut)?;
    let end = field(context, "packet_size", bytes).unwrap_or(0) / 8;
    let content_end = field(context, "content_size", bytes).map_or(end, |bits| bits / 8);
    if content_end > end || content_end < first_event as u64 || end == 0 {
        return Err(Unreadable::NoPacket);
    }
    let discarded = field(context, "events_discarded", bytes).unwrap_or(0);
    Ok(Packet { first_event, content_end: content_end as usize, end, discarded })
}

/// Calls `visit` with each event's id, header and payload. The two slices may run on past their
/// structures.
pub fn read_stream(
    metadata: &Metadata,
    source: impl Read,
    mut visit: impl FnMut(usize, &[u8], &[u8]),
) -> io::Result<Damage> {
    let mut window = Window { source, buffer: vec![0; WINDOW], start: 0, filled: 0, at_end: false };
    let (mut damage, mut start) = (Damage::default(), 0);
    loop {
        let bytes = window.from(start)?;
        if bytes.is_empty() {
            damage.cut_at = (window.end() < start).then(|| window.end());
            return Ok(damage);
        }
        let packet = match packet(metadata, bytes) {
            Ok(packet) => packet,
            Err(Unreadable::Cut) => return Ok(Damage { cut_at: Some(window.end()), ..damage }),
            Err(Unreadable::NoPacket) => return Ok(Damage { lost_at: Some(start), ..damage }),
        };
        // It counts from the start of the stream.
        damage.discarded = damage.discarded.max(packet.discarded);
        let mut position = packet.first_event;
        while position < packet.content_end {
            let bytes = window.from(start + position as u64)?;
            let is_whole = bytes.len() >= packet.content_end - position;
            let bytes = &bytes[..bytes.len().min(packet.content_end - position)];
            let (used, unknown_id) = events(metadata, bytes, position, &mut visit);
            position += used;
            if unknown_id.is_some() || used == 0 {
                damage.unknown_id = damage.unknown_id.or(unknown_id);
                let is_cut = unknown_id.is_none() && !is_whole && window.at_end;
                damage.abandoned_packets += u64::from(!is_cut);
                break;
            }
        }
        start = start.saturating_add(packet.end);
    }
}

/// Visits the whole events in `bytes`, which lie `position` into their packet: alignment counts
/// from there. Returns their size, and the unknown id that stopped the walk, if one did.
#[inline]
fn events(
    metadata: &Metadata,
    bytes: &[u8],
    position: usize,
    visit: &mut impl FnMut(usize, &[u8], &[u8]),
) -> (usize, Option<u64>) {
    let header = &metadata.event_header;
    let id_field = header.index("id").unwrap_or(0);
    let structure = |of: &Structure, after: usize| {
        let start = aligned(position + after, of.align) - position;
        let rest = bytes.get(start..)?;
        Some((rest, start + of.size(rest)?))
    };
    let mut used = 0;
    while let Some((head, end)) = structure(header, used) {
        let id = header.integer(id_field, head);
        let Some(Some(kind)) = metadata.events.get(id as usize) else { return (used, Some(id)) };
        let Some((payload, end)) = structure(&kind.payload, end).filter(|it| it.1 > used) else {
            break;
        };
        visit(id as usize, head, payload);
        used = end;
    }
    (used, None)
}
