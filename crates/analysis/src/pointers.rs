//! A log has the faulting page and a dump has the registers. Together they name the guilty lanes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavetrap_model::{Argument, Event, Fields, RankSet, Target, Thread, Value, byte_size, note};

use crate::Dump;
use crate::incident::Incident;

const PAGE: u64 = 4096;
/// Bounds the search in a dump where the whole device faulted.
const MOST_UNITS: usize = 512;

/// What one register holds in each lane of a unit.
type Lanes = Vec<(Option<u32>, u64)>;

/// The register of a unit that points into the page in the most lanes.
struct Suspect {
    unit: usize,
    register: String,
    inside: Lanes,
    /// The same register in the lanes that did not fault.
    outside: Vec<u64>,
}

impl Suspect {
    fn among(
        unit: usize,
        registers: impl IntoIterator<Item = (String, Lanes)>,
        address: u64,
    ) -> Option<Self> {
        let suspects = registers.into_iter().map(|(register, lanes)| {
            let (inside, outside): (Lanes, Lanes) =
                lanes.into_iter().partition(|(_, value)| value / PAGE == address / PAGE);
            Self {
                unit,
                register,
                inside,
                outside: outside.into_iter().map(|(_, value)| value).collect(),
            }
        });
        suspects
            .filter(|suspect| !suspect.inside.is_empty())
            .min_by_key(|suspect| Reverse(suspect.inside.len()))
    }

    fn lanes(&self) -> RankSet {
        self.inside.iter().filter_map(|(lane, _)| *lane).collect()
    }

    fn place(&self, unit: Fields) -> Fields {
        unit.with_known("lanes", Some(self.lanes().to_string()).filter(|lanes| !lanes.is_empty()))
    }

    fn describe(&self, event: &mut Event, thread: Option<&Value>) {
        let (lanes, register, value) = (self.lanes(), &self.register, self.inside[0].1);
        let holder = match (lanes.len(), thread) {
            (0, _) => "It holds".to_owned(),
            (1, Some(thread)) => format!("Lane {lanes}, thread {thread}, holds"),
            (1, None) => format!("Lane {lanes} holds"),
            _ => format!("{} hold addresses from", lanes.describe("Lane")),
        };
        event.infer("units");
        // This replaces what the dump's reader could only guess.
        event.details.remove("inferred_suspect");
        event.notes.retain(|note| !note.is(Event::GUESSED_POINTER));
        event.note(note!(
            "pointer.held",
            "{holder} {value} in {register}, in the page that faulted.",
            holder = own(holder),
            value = hex(value),
            register = own(register)
        ));
        let pointer = Fields::new().with("register", &**register).with("value", Value::Hex(value));
        event.details.set("pointer", pointer);
        relate_to_argument(event, value, &self.outside);
    }
}

pub fn describe(incident: &mut Incident, dumps: &[Dump]) {
    let event = &mut incident.event;
    // Any small number lies in page 0.
    let Some(address) = event.address.filter(|address| *address >= PAGE && event.on_device())
    else {
        return;
    };
    let described = match &incident.dumped {
        Some(dumped) => from_dump(event, &*dumps[dumped.dump].target, &dumped.units, address),
        None => from_log(event, address),
    };
    if described.is_none() {
        relate_to_argument(event, address, &[]);
    }
}

fn from_dump(
    event: &mut Event,
    target: &dyn Target,
    units: &[(usize, Option<u64>)],
    address: u64,
) -> Option<()> {
    let suspect = |&(unit, mask): &(usize, Option<u64>)| {
        let lanes: Vec<Option<u32>> = match mask.or(target.unit(unit).lanes) {
            Some(mask) => RankSet::from_mask(mask).iter().map(Some).collect(),
            None => vec![None],
        };
        let mut registers: BTreeMap<String, Lanes> = BTreeMap::new();
        for lane in lanes {
            for (register, value) in target.pointers(Thread { unit, lane }) {
                registers.entry(register).or_default().push((lane, value));
            }
        }
        Suspect::among(unit, registers, address)
    };
    let suspects: Vec<Suspect> =
        units.iter().take(MOST_UNITS).filter_map(suspect).take(Event::MOST_UNITS).collect();
    let first = suspects.first()?;
    let place =
        |suspect: &Suspect| suspect.place(target.coordinates(Thread::of_unit(suspect.unit)));
    event.units = suspects.iter().map(place).collect();
    let lone = target.coordinates(Thread { unit: first.unit, lane: first.inside[0].0 });
    let thread = lone.get("thread").filter(|_| first.inside.len() == 1);
    thread.into_iter().for_each(|thread| event.units[0].set("thread", thread.clone()));
    let page = address / PAGE * PAGE;
    target.reconsider(first.unit, page..page.saturating_add(PAGE), event);
    first.describe(event, thread);
    Some(())
}

/// A log that prints registers has no arguments, but a scalar pair often holds a buffer's start.
fn from_log(event: &mut Event, address: u64) -> Option<()> {
    let of_unit = |unit: usize| event.pointers.iter().filter(move |held| held.unit == unit);
    let suspect = (0..event.units.len()).find_map(|unit| {
        let registers = of_unit(unit).map(|held| (held.register.clone(), held.values.clone()));
        Suspect::among(unit, registers, address)
    })?;
    let page = address / PAGE * PAGE;
    let starts = of_unit(suspect.unit).filter_map(|held| match held.values[..] {
        [(None, start)] if start >= PAGE && (1..1 << 32).contains(&page.wrapping_sub(start)) => {
            Some((start, held.register.clone()))
        }
        _ => None,
    });
    let start = starts.max();
    let unit = event.units.remove(suspect.unit);
    event.units.insert(0, suspect.place(unit));
    suspect.describe(event, None);
    if let Some((start, register)) = start {
        let offset = byte_size(page - start);
        event.note(note!(
            "pointer.past-scalar",
            "The page is {offset} past {start} in {register}, the nearest scalar pointer below it.",
            offset = own(offset),
            start = hex(start),
            register = own(register)
        ));
    }
    Some(())
}

/// A pointer that a kernel was given.
#[derive(Clone, Copy)]
struct Base<'a> {
    pointer: u64,
    argument: &'a Argument,
    /// Its place in the argument, if that is a structure, as a view or a lambda is.
    member: Option<usize>,
}

fn bases(argument: &Argument) -> Vec<Base<'_>> {
    if let Some(pointer) = argument.pointer {
        return Vec::from_iter((pointer >= PAGE).then_some(Base {
            pointer,
            argument,
            member: None,
        }));
    }
    let words = argument.bytes.iter().flat_map(|bytes| bytes.as_chunks().0).zip((0..).step_by(8));
    let members = words.map(|(word, at)| Base {
        pointer: u64::from_le_bytes(*word),
        argument,
        member: Some(at),
    });
    // Smaller numbers are sizes, and larger ones floats.
    members.filter(|base| (1 << 32..1 << 48).contains(&base.pointer)).collect()
}

/// The nearest buffer below a wild address need not be the one that was indexed. The lanes that
/// did not fault show which was.
fn relate_to_argument(event: &mut Event, address: u64, neighbours: &[u64]) {
    const FAR: u64 = 1 << 44;
    let bases: Vec<Base<'_>> = event.arguments.iter().flat_map(bases).collect();
    let below = |address: u64| {
        let is_near =
            |base: &&Base<'_>| address.checked_sub(base.pointer).is_some_and(|it| it < FAR);
        bases.iter().filter(is_near).min_by_key(|base| Reverse(base.pointer)).copied()
    };
    let mut neighbours = neighbours.to_vec();
    neighbours.sort_unstable();
    // The lanes on the side of the fault may have left the buffer too.
    let is_underflow = neighbours.get(neighbours.len() / 2).is_some_and(|middle| address < *middle);
    let soundest = if is_underflow { neighbours.last() } else { neighbours.first() };
    let indexed = soundest.and_then(|neighbour| below(*neighbour));
    let indexed = indexed.filter(|base| base.pointer.abs_diff(address) < FAR);
    let Some(Base { pointer, argument, member }) = indexed.or_else(|| below(address)) else {
        return;
    };
    let (side, field) =
        if address < pointer { ("before", "before_argument") } else { ("past", "past_argument") };
    let offset = address.abs_diff(pointer);
    let part = member.map_or(String::new(), |at| format!("the pointer at byte {at} of "));
    let name = argument.name.as_ref().map(|name| note!("named", ", `{name}`", name = name(name)));
    let size = argument
        .buffer_size
        .map_or(String::new(), |size| format!(", a buffer of {}", byte_size(size)));
    let why = if indexed.is_some() {
        "which the other lanes point into"
    } else {
        "the nearest pointer argument below it"
    };
    let sentence = note!(
        "pointer.argument",
        "That is {offset} {side} {part}argument {position}{name}{size}, {why}.",
        offset = own(byte_size(offset)),
        side = own(side),
        part = own(part),
        position = own(argument.position),
        name = note(name),
        size = own(size),
        why = own(why)
    );
    let relation = Fields::new()
        .with("position", argument.position)
        .with_known("name", argument.name.clone())
        .with_known("member_at", member.map(|at| at as u64));
    event.details.set(field, relation.with("offset", offset));
    event.note(sentence);
}

#[cfg(test)]
mod tests {
    use wavetrap_model::{Kind, Witness};

    use super::*;

    const LOW: u64 = 0x7f10_0000_0000;
    const HIGH: u64 = LOW + (2 << 20);

    /// An argument of one word is a pointer.
    fn relation(arguments: &[&[u64]], address: u64, neighbours: &[u64]) -> String {
        let mut event = Event::new(Kind::IllegalAddress, Witness::Fault);
        let argument = |(words, position): (&&[u64], u32)| Argument {
            position,
            name: None,
            type_name: None,
            value: Ok(String::new()),
            bytes: Ok(words.iter().flat_map(|word| word.to_le_bytes()).collect()),
            pointer: (words.len() == 1).then_some(words[0]),
            buffer_size: None,
        };
        event.arguments = arguments.iter().zip(1..).map(argument).collect();
        relate_to_argument(&mut event, address, neighbours);
        event.notes.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_negative_index_is_before_its_own_buffer() {
        let said = relation(&[&[LOW], &[HIGH]], HIGH - 64, &[HIGH - 8192, HIGH, HIGH + 4]);
        assert!(said.starts_with("That is 64 bytes before argument 2,"), "{said}");
    }

    #[test]
    fn a_pointer_inside_a_structure_counts() {
        let view = [32, HIGH, 0.5_f64.to_bits()];
        let said = relation(&[&[LOW], &view], HIGH + 512, &[HIGH + 4]);
        assert!(said.contains("512 bytes past the pointer at byte 8 of argument 2,"), "{said}");
        assert_eq!(relation(&[&[4096, 1 << 20]], 1 << 21, &[]), "");
    }
}
