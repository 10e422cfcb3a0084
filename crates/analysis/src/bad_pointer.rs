//! What kind of bad address a kernel used, and which of its arguments that came from.

use std::cmp::Reverse;

use wavetrap_model::{
    Address, Argument, Event, Fields, Kind, Note, Part, Target, Thread, Value, byte_size, note,
};

pub const PAGE: u64 = 4096;
/// An address within this many bytes of a buffer suggests an index that is slightly wrong.
const NEAR: u64 = 64 << 10;
/// No wrong index puts an address this many bytes from its buffer.
const FAR: u64 = 1 << 44;
/// No page table has more bits.
const ADDRESS_BITS: u32 = 57;
const MOST_NAMED: usize = 4;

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

impl Base<'_> {
    /// Names the argument, as in "argument 2, `x`,". The last comma lets the sentence go on.
    fn describe(&self) -> Note {
        let part = self.member.map_or(String::new(), |at| format!("the pointer at byte {at} of "));
        let name =
            self.argument.name.as_ref().map(|it| note!("named", ", `{name}`", name = name(it)));
        note!(
            "pointer.base",
            "{part}argument {position}{name}",
            part = own(part),
            position = own(self.argument.position),
            name = note(name)
        )
    }

    fn fields(&self, address: u64) -> Fields {
        Fields::new()
            .with("position", self.argument.position)
            .with_known("name", self.argument.name.clone())
            .with_known("member_at", self.member.map(|at| at as u64))
            .with("offset", address.abs_diff(self.pointer))
    }
}

fn listed(bases: &[Base<'_>], between: &'static str) -> Part {
    Part::list(bases.iter().take(MOST_NAMED).map(Base::describe), between)
}

/// `neighbours` are the addresses that the other lanes used in the same instruction.
pub fn describe(event: &mut Event, address: u64, neighbours: &[u64], target: Option<&dyn Target>) {
    let arguments = event.arguments.clone();
    let is_held = |offset| {
        let holds = |target: &dyn Target| {
            let address = Address { space: target.spaces()[0], owner: Thread::default(), offset };
            target.read(address, &mut [0]).is_ok()
        };
        target.is_some_and(holds)
    };
    let bases: Vec<Base<'_>> = arguments.iter().flat_map(bases).collect();
    // Some devices have small memories, whose addresses start at 0.
    let is_virtual =
        event.kind == Kind::IllegalAddress && (event.address_is_page || event.address.is_none());
    let is_read_only =
        is_held(address) || event.message.as_ref().is_some_and(|it| it.contains("read-only"));
    let flaw = is_virtual.then(|| no_buffer(&arguments, address)).flatten().or_else(|| {
        let mut own = bases.clone();
        own.retain(|base| base.pointer / PAGE == address / PAGE);
        let sentence = note!(
            "pointer.unmapped",
            "No memory is mapped where {base}, points: it was freed, or is not this device's.",
            base = part(listed(&own, ", or "))
        );
        let holds = is_virtual && !own.is_empty() && neighbours.is_empty() && !is_read_only;
        holds.then_some(("unmapped", sentence))
    });
    let flaw = flaw.or_else(|| {
        let base = relate_to_argument(event, &bases, address, neighbours);
        let mut before =
            (0..=NEAR).step_by(PAGE as usize).map(|back| address.saturating_sub(back + 1));
        let is_just_past = before.any(is_held)
            || neighbours.iter().any(|it| (1..=NEAR).contains(&address.wrapping_sub(*it)));
        let is_far = base.is_some_and(|it| is_held(it) && it.abs_diff(address) > 16 * NEAR);
        match () {
            _ if is_read_only || !is_virtual || base.is_some_and(|it| it > address) => None,
            _ if is_just_past => {
                Some(("past_buffer", "The address is just past the end of a buffer.".into()))
            }
            _ if is_far && !is_held(address.saturating_add(NEAR)) => Some((
                "far",
                "The address is far from any buffer, as from a wrong index or stride.".into(),
            )),
            _ => None,
        }
    });
    if let Some((name, sentence)) = flaw {
        event.details.set("bad_pointer", name);
        event.note(sentence);
    }
}

/// A null pointer, or a number that is no address at all.
fn no_buffer(arguments: &[Argument], address: u64) -> Option<(&'static str, Note)> {
    let those = |is_it: &dyn Fn(u64) -> bool| -> Vec<Base<'_>> {
        let base = |argument: &'_ Argument| argument.pointer.filter(|pointer| is_it(*pointer));
        let is_pointer = |it: &&Argument| it.type_name.as_ref().is_some_and(|it| it.contains('*'));
        let pointers = arguments.iter().filter(is_pointer);
        pointers
            .filter_map(|argument| Some(Base { pointer: base(argument)?, argument, member: None }))
            .collect()
    };
    let nulls = those(&|pointer| pointer == 0);
    let (name, what, bases) = match address {
        _ if address < NEAR || (address >> 32 == 0 && !nulls.is_empty()) => {
            ("null", "a null pointer, or an offset from one", nulls)
        }
        _ if address >> ADDRESS_BITS != 0 => {
            let bases = those(&|pointer| pointer.abs_diff(address) < FAR);
            (
                "invalid",
                "outside the address space, as uninitialised or overwritten pointers are",
                bases,
            )
        }
        _ => return None,
    };
    let from = (!bases.is_empty())
        .then(|| note!("pointer.from", ": see {bases}", bases = part(listed(&bases, ", and "))));
    Some((
        name,
        note!(
            "pointer.no-buffer",
            "The address is {what}{from}.",
            what = own(what),
            from = note(from)
        ),
    ))
}

/// Says which argument `address` was computed from, and returns the pointer that it names first.
/// The nearest one below need not be it, so the lanes that did not fault (`neighbours`) decide.
fn relate_to_argument(
    event: &mut Event,
    bases: &[Base<'_>],
    address: u64,
    neighbours: &[u64],
) -> Option<u64> {
    let below = |address: u64| {
        let mut below = bases.to_vec();
        below.retain(|base| address.checked_sub(base.pointer).is_some_and(|it| it < FAR));
        below.sort_by_key(|base| Reverse(base.pointer));
        below.dedup_by_key(|base| base.pointer);
        below
    };
    let mut neighbours = neighbours.to_vec();
    neighbours.sort_unstable();
    // The lanes on the side of the fault may have left the buffer too.
    let is_underflow = neighbours.get(neighbours.len() / 2).is_some_and(|middle| address < *middle);
    let soundest = if is_underflow { neighbours.last() } else { neighbours.first() };
    let indexed = soundest.and_then(|neighbour| below(*neighbour).first().copied());
    let indexed = indexed.filter(|base| base.pointer.abs_diff(address) < FAR);
    let mut rivals = indexed.map_or_else(|| below(address), |base| vec![base]);
    let base = *rivals.first()?;
    let offset = address.abs_diff(base.pointer);
    rivals.retain(|rival| address.abs_diff(rival.pointer) / 2 <= offset);
    let is_guess = event.address.is_none() && event.details.get("inferred_suspect").is_some();
    let subject = if is_guess { "The address in its registers" } else { "That" };
    if rivals.len() > 1 {
        rivals.sort_by_key(|base| (base.argument.position, base.member));
        let rows = rivals.iter().map(|base| Value::Map(base.fields(address)));
        event.details.set("past_one_of", Value::List(rows.collect()));
        event.note(note!(
            "pointer.arguments",
            "{subject} is about {offset} past {bases}{more}; nothing shows which was indexed.",
            subject = own(subject),
            offset = own(byte_size(rivals.iter().map(|it| address - it.pointer).max()?)),
            bases = part(listed(&rivals, ", or ")),
            more = own(if rivals.len() > MOST_NAMED { ", or another" } else { "" })
        ));
        return Some(base.pointer);
    }
    let (side, field) = if address < base.pointer {
        ("before", "before_argument")
    } else {
        ("past", "past_argument")
    };
    let size = base.argument.buffer_size.map(|size| format!(", a buffer of {}", byte_size(size)));
    let why = match indexed {
        Some(_) => "which the other lanes point into",
        None => "the nearest pointer argument below it",
    };
    event.details.set(field, base.fields(address));
    event.note(note!(
        "pointer.argument",
        "{subject} is {offset} {side} {base}{size}, {why}.",
        subject = own(subject),
        offset = own(byte_size(offset)),
        side = own(side),
        base = note(base.describe()),
        size = own(size.unwrap_or_default()),
        why = own(why)
    ));
    Some(base.pointer)
}

#[cfg(test)]
mod tests {
    use wavetrap_model::Witness;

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
        describe(&mut event, address, neighbours, None);
        event.notes.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_negative_index_is_before_its_own_buffer() {
        let said = relation(&[&[LOW], &[HIGH]], HIGH - 64, &[HIGH - 8192, HIGH, HIGH + 4]);
        assert!(said.starts_with("That is 64 bytes before argument 2,"), "{said}");
        assert!(!said.contains("past the end"), "{said}");
    }

    #[test]
    fn a_pointer_inside_a_structure_counts() {
        let view = [32, HIGH, 0.5_f64.to_bits()];
        let said = relation(&[&[LOW], &view], HIGH + 512, &[HIGH + 4]);
        assert!(said.contains("512 bytes past the pointer at byte 8 of argument 2,"), "{said}");
        assert_eq!(relation(&[&[4096, 1 << 20]], 1 << 21, &[]), "");
    }
}
