//! The simulator's CTF events as records. Events and their fields are found by name.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Element, Instruction, Record, Wanted, Wavelet};
use crate::ctf::{Metadata, Structure};
use crate::fabric::{Fabric, Pe, Rect, Side};

pub const DISPATCH: &str = "hwm_dispatch_trace_entry";
const PIPE: &str = "hwm_pipe_trace_entry";
const LANDING: &str = "wavelet_trace_entry";
/// Stands for an operand that the instruction does not have.
const ABSENT: u32 = u32::MAX;
const UTHREADS: u64 = 8;
const MOST_NAMES: usize = 4096;

/// One kind of event, with the places of the fields that are read. The first is the tile.
struct Shape<'a, const N: usize> {
    id: usize,
    payload: &'a Structure,
    fields: [usize; N],
}

impl<'a, const N: usize> Shape<'a, N> {
    fn find(metadata: &'a Metadata, event: &str, names: [&str; N]) -> Result<Self, String> {
        let (id, payload) = metadata.event(event).ok_or(format!("it has no event {event}"))?;
        let mut fields = [0; N];
        for (field, name) in fields.iter_mut().zip(names) {
            *field = payload.index(name).ok_or(format!("its {event} has no field {name}"))?;
        }
        Ok(Self { id, payload, fields })
    }

    fn read(&self, bytes: &[u8], fabric: Fabric, area: Rect) -> Option<(Pe, [u64; N])> {
        let pe = fabric.pe(self.payload.integer(self.fields[0], bytes))?;
        area.contains(pe).then(|| (pe, self.fields.map(|field| self.payload.integer(field, bytes))))
    }
}

#[derive(Default)]
pub struct Decoder<'a> {
    dispatch: Option<Shape<'a, 8>>,
    pipe: Option<Shape<'a, 9>>,
    landing: Option<Shape<'a, 6>>,
}

/// A trace has a few dozen mnemonics, millions of times over.
#[derive(Default)]
pub struct Names(FxHashMap<Box<[u8]>, Rc<str>>);

impl Names {
    pub fn get(&mut self, bytes: &[u8]) -> Rc<str> {
        if let Some(name) = self.0.get(bytes) {
            return name.clone();
        }
        let name: Rc<str> = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]).into();
        if self.0.len() < MOST_NAMES {
            self.0.insert(bytes.into(), name.clone());
        }
        name
    }
}

impl<'a> Decoder<'a> {
    /// The error says what the metadata lacks.
    pub fn new(metadata: &'a Metadata, wanted: Wanted) -> Result<Self, String> {
        let (mut decoder, tile) = (Self::default(), "tile_index");
        if wanted == Wanted::Wavelets {
            let names = [tile, "cycle", "ident", "index", "data", "fields"];
            decoder.landing = Some(Shape::find(metadata, LANDING, names)?);
        } else {
            let names =
                [tile, "cycle", "uid", "inst_ptr", "task_color", "ut_id", "term_op", "name"];
            decoder.dispatch = Some(Shape::find(metadata, DISPATCH, names)?);
        }
        if wanted == Wanted::Instructions {
            let names = [tile, "cycle", "uid", "data", "simdi", "dest", "src0", "src1", "src2"];
            decoder.pipe = Some(Shape::find(metadata, PIPE, names)?);
        }
        Ok(decoder)
    }

    pub fn is_for_wavelets(&self) -> bool {
        self.landing.is_some()
    }

    #[inline]
    pub fn wants(&self, id: usize) -> bool {
        self.landing.as_ref().is_some_and(|it| it.id == id)
            || self.dispatch.as_ref().is_some_and(|it| it.id == id)
            || self.pipe.as_ref().is_some_and(|it| it.id == id)
    }

    pub fn decode(
        &self,
        (id, bytes): (usize, &[u8]),
        (fabric, area): (Fabric, Rect),
        names: &mut Names,
    ) -> Option<Record> {
        if let Some(shape) = self.landing.as_ref().filter(|it| it.id == id) {
            let (pe, [_, cycle, ident, index, data, fields]) = shape.read(bytes, fabric, area)?;
            let link_code = fields >> 8 & 7;
            return Some(Record::Landing(Wavelet {
                pe,
                cycle,
                color: fields as u8 & 31,
                link: Side::from_code(link_code),
                link_code: Some(link_code as u8),
                is_control: fields >> 5 & 1 == 1,
                index: index as u16,
                data: data as u16,
                ident: Some(ident),
            }));
        }
        if let Some(shape) = self.dispatch.as_ref().filter(|it| it.id == id) {
            let (pe, [_, cycle, uid, pc, task, uthread, ends, _]) =
                shape.read(bytes, fabric, area)?;
            return Some(Record::Dispatch(Instruction {
                pe,
                cycle,
                uid: uid as u32,
                pc: pc as u32,
                name: names.get(shape.payload.string(shape.fields[7], bytes)),
                task: u8::try_from(task).ok().filter(|task| *task != u8::MAX),
                uthread: (uthread < UTHREADS).then_some(uthread as u8),
                ends_task: Some(ends == 1),
                operands: Default::default(),
            }));
        }
        let (pe, [_, cycle, uid, index, lane, values @ ..]) =
            self.pipe.as_ref()?.read(bytes, fabric, area)?;
        let values = values.map(|value| Some(value as u32).filter(|value| *value != ABSENT));
        // The execute stage has another number in each generation, and is the one with values.
        let is_executed = lane != u64::from(u8::MAX) || values.iter().any(Option::is_some);
        let (uid, index) = (uid as u32, index as u32);
        is_executed.then_some(Record::Execute(Element {
            pe,
            cycle,
            uid,
            index,
            values,
            instruction: None,
        }))
    }
}
