//! The first error of a run.

use std::collections::BTreeMap;
use std::sync::Arc;

use wavetrap_logs::{number, pattern};
use wavetrap_model::{
    Event, Fields, Frame, Kind, Part, RelatedStack, Value, Witness, counted, note,
};

use super::{Beside, event, pes_value, unit};
use crate::fabric::{Pe, Rect, Side, describe, listed};
use crate::program::users_frame;
use crate::simlog::faults::{AFTER_COLLISION, Arrival, Faults, Group, Site};
use crate::simlog::{Ending, Run};
use crate::trace::{Record, Trace, Wanted};
use crate::{map, route, routing};

const MOST_SITES: usize = 64;

pub fn first(run: &Run, faults: &Faults, path: &Arc<str>, beside: Beside<'_>) -> Option<Event> {
    let groups = faults.groups();
    let (group, later) = groups.split_first()?;
    let (pe, site) = group.first();
    let mut event = event(Kind::DeviceException, Witness::Fault, path, site.line);
    let others = group.pes().filter(|other| Some(*other) != pe);
    event.units = pe.into_iter().chain(others).take(Event::MOST_UNITS).map(unit).collect();
    event.unit_count = group.pes().count() as u64;
    event.details = Fields::new().with("cycle", site.cycle).with("pes", pes_value(group.pes()));
    match (group.collision, pe) {
        (Some(color), Some(pe)) => collision(&mut event, run, group, (pe, color), beside),
        _ => instruction(&mut event, run, group, beside),
    }
    if let Some(stop) =
        run.stop.as_ref().filter(|it| matches!(it.ending, Ending::Idle | Ending::Host))
    {
        event.note(note!("wse.went-on", "The simulation went on to cycle {cycle}, but after this error its results cannot be trusted.", cycle = own(stop.cycle)));
    }
    let is_echo = |later: &&&Group| {
        group.collision.is_some() && later.first().1.message.contains(AFTER_COLLISION)
    };
    let (echoes, later): (Vec<&&Group>, Vec<_>) = later.iter().partition(is_echo);
    if !echoes.is_empty() {
        event.note("The simulator's internal error that comes next follows from this, and is not the cause.");
    }
    for other in later.iter().take(3) {
        let site = other.first().1;
        event.note(note!(
            "wse.later",
            "Later, at cycle {cycle}, {pes}: {words}",
            cycle = own(site.cycle),
            pes = own(who(other, run)),
            words = quote(&site.message)
        ));
    }
    beside.layout.and_then(|layout| layout.offset_note(pe)).into_iter().for_each(|note| {
        event.note(note!("wse.offset", "These {offset}.", offset = own(note)));
    });
    Some(event)
}

/// `P0.1 and P2.1`, `15 of 16 PEs (P0.0 to P14.0)`
fn who(group: &Group, run: &Run) -> String {
    let pes = describe(group.pes());
    match (group.pes().count(), run.fabric) {
        (0, _) => "the simulator".into(),
        (1 | 2, _) => pes,
        (count, Some(fabric)) => {
            format!("{count} of {} ({pes})", counted(fabric.area().count(), "PE"))
        }
        (count, None) => format!("{count} PEs ({pes})"),
    }
}

fn when(group: &Group) -> String {
    let cycles: Vec<String> = group.cycles.iter().map(u64::to_string).collect();
    match &cycles[..] {
        [only] => format!("at cycle {only}"),
        [first, _, _, _, ..] => format!("from cycle {first} to {}", group.last_cycle),
        _ => format!("at cycles {}", listed(&cycles)),
    }
}

fn collision(
    event: &mut Event,
    run: &Run,
    group: &Group,
    (pe, color): (Pe, u8),
    beside: Beside<'_>,
) {
    event.kind = Kind::FabricCollision;
    event.headline = Some(note!(
        "wse.collision",
        "Two wavelets of color {color} collided on {pes} {when}",
        color = own(color),
        pes = own(who(group, run)),
        when = own(when(group))
    ));
    let sender = |at: Pe, arrival: &Arrival| match arrival.side {
        Side::Ramp => Some(at),
        _ => run.fabric?.sender(arrival.ident?),
    };
    let mut sites: Vec<(Pe, &Site)> =
        group.sites.iter().filter_map(|(pe, it)| Some(((*pe)?, it))).collect();
    sites.sort_by_key(|(_, site)| site.cycle);
    let shown = if beside.layout.is_some() { 1 } else { 2 };
    for &(at, site) in sites.iter().take(shown) {
        let wavelet = |arrival: &Arrival| match (arrival.side, sender(at, arrival)) {
            (Side::Ramp, _) => "its own wavelet".to_owned(),
            (side, Some(sender)) => format!("one from the {} sent by {sender}", side.name()),
            (side, None) => format!("one from the {}, whose sender is unknown", side.name()),
        };
        let wavelets: Vec<String> = site.arrivals.iter().map(wavelet).collect();
        let mut sentence = format!("On {at} at cycle {}, {}.", site.cycle, wavelets.join(" met "));
        if shown == 1
            && let Some(&(next, site)) = sites.get(1)
        {
            let senders = site.arrivals.iter().filter_map(|arrival| sender(next, arrival));
            sentence += &format!(" On {next} the senders were {}.", describe(senders));
        }
        event.note(note!("wse.arrivals", "{arrivals}", arrivals = own(sentence)));
    }
    let describe_site = |&(at, site): &(Pe, &Site)| {
        let wavelet = |arrival: &Arrival| {
            Fields::new()
                .with("from", arrival.side.name())
                .with_known("sender", sender(at, arrival).map(unit))
                .with_known("ident", arrival.ident.map(Value::Hex))
        };
        let wavelets: Vec<Fields> = site.arrivals.iter().map(wavelet).collect();
        unit(at).with("cycle", site.cycle).with("wavelets", wavelets)
    };
    event.details.set("color", color);
    event
        .details
        .set("collisions", sites.iter().take(MOST_SITES).map(describe_site).collect::<Vec<_>>());

    let arrivals = &group.first().1.arrivals;
    if let Some(layout) = beside.layout {
        let way = |arrival: &Arrival| {
            let sender = sender(pe, arrival).filter(|_| arrival.side != Side::Ramp)?;
            Some(match routing::way(layout, color, sender, pe, arrival.side) {
                Some(way) => note!(
                    "wse.routes",
                    "Routes at load: {way}.",
                    way = own(routing::way_text(layout, color, &way))
                ),
                None if map::extent(layout, color, layout.fabric.area()).is_none() => {
                    note!(
                        "wse.unrouted",
                        "The ELF files show no route of color {color}.",
                        color = own(color)
                    )
                }
                None => note!(
                    "wse.no-route",
                    "No route at load leads from {sender} to {pe}: the program changed its routes, or the ELF files are of another run.",
                    sender = own(sender),
                    pe = own(pe)
                ),
            })
        };
        arrivals.iter().filter_map(way).for_each(|sentence| event.note(sentence));
        if event.notes.iter().any(|note| note.is("wse.routes")) {
            event.note(route::KEY);
        }
        event.next_steps.extend(beside.command("map", &format!("--color {color}")));
    } else {
        event
            .next_steps
            .push("give the ELF files of this very run, to see the routes that led there".into());
    }
    let foreign = arrivals.iter().filter(|it| it.side != Side::Ramp).find_map(|it| it.ident);
    if let Some(ident) = foreign
        && let Some(simulation) = beside.simulation
        && Trace::open(simulation, Rect::of(pe), Wanted::Wavelets, None).is_ok()
    {
        event.next_steps.extend(beside.command("follow", &format!("--ident {ident:#x}")));
    }
    let route = beside.layout.and_then(|layout| layout.route(pe, color));
    event.next_steps.push(match route.is_some_and(|route| !route.switches.is_empty()) {
        true => {
            "give each sender its own color, or check when that router's switch advances".into()
        }
        false => "give each sender its own color, or make them take turns with a switch".into(),
    });
}

/// The simulator's words in plainer ones, and the earlier instruction that they name.
fn in_plain_words(site: &Site) -> Option<(String, Option<u32>)> {
    let text = &site.message;
    let reuse = pattern!(r"save into ut_instr\[([0-9]+)\], but overwriting Instr: *([0-9]+)");
    if let Some(found) = reuse.captures(text) {
        let own =
            site.instruction.map_or("an instruction".into(), |it| format!("instruction {it}"));
        let words =
            format!("{own} took microthread {} while instruction {} held it", &found[1], &found[2]);
        return Some((words, number(&found, 2)));
    }
    let words = if let Some(found) = pattern!(r"term ut_instr\[([0-9]+)\]").captures(text) {
        format!("an instruction ended microthread {}, which another one held", &found[1])
    } else if let Some(found) = pattern!(r"^C([0-9]+) is active but not blocked").captures(text) {
        format!("color {} is active but not blocked", &found[1])
    } else if pattern!(r"^S[0-9]DS stride 0 and overlaps DDS").is_match(text) {
        "the source descriptor has stride 0 and overlaps the destination".to_owned()
    } else if text.contains("Illegal dim format") {
        "a descriptor has an illegal dimension format".to_owned()
    } else if text.contains("halt and catch fire") {
        "the program halted itself".to_owned()
    } else {
        return None;
    };
    Some((words, None))
}

/// The addresses of some of a PE's instructions, which the log names only by number.
fn addresses<const N: usize>(
    beside: Beside<'_>,
    pe: Pe,
    uids: [Option<u32>; N],
) -> [Option<u32>; N] {
    let mut found = [None; N];
    let simulation = beside.simulation.filter(|_| uids.iter().any(Option::is_some));
    if let Some(Ok(trace)) =
        simulation.map(|it| Trace::open(it, Rect::of(pe), Wanted::Dispatches, None))
    {
        trace.read(|record| {
            if let Record::Dispatch(instruction) = record
                && let Some(index) = uids.iter().position(|uid| *uid == Some(instruction.uid))
            {
                found[index] = Some(instruction.pc);
            }
        });
    }
    found
}

fn instruction(event: &mut Event, run: &Run, group: &Group, beside: Beside<'_>) {
    let (pe, site) = group.first();
    let (words, holder) = in_plain_words(site).unzip();
    let words = words.map(|words| note!("wse.plain-words", ": {words}", words = own(words)));
    let failed = match pe {
        Some(_) => note!("wse.fault", "A fault on {pes} {when}{words}", pes = own(who(group, run))),
        None => note!("wse.error", "The simulator reported an error {when}{words}"),
    };
    event.headline =
        Some(failed.with("when", Part::own(when(group))).with("words", Part::note(words)));
    event.message = Some(site.message.clone());
    if site.message.contains("halt and catch fire") {
        event.kind = Kind::Trap;
    }
    site.instruction.into_iter().for_each(|uid| event.details.set("instruction", uid));
    let Some(pe) = pe else { return };
    let unplaced = site.instruction.filter(|_| site.pc.is_none());
    let [traced, holder] = addresses(beside, pe, [unplaced, holder.flatten()]);
    let pc = site.pc.or(traced);
    event.pc = pc.map(u64::from);
    let frames =
        |pe, pc: Option<u32>| Some(beside.layout?.frames(pe, pc?)).filter(|it| !it.is_empty());
    if let Some(frames) = frames(pe, pc) {
        event.frames = frames.into();
        // Nothing in an ELF file proves that it is the one that ran.
        event.infer("source");
    }
    let holder = frames(pe, holder)
        .map(|it| RelatedStack { label: "microthread_held_by", frames: it.into() });
    event.related.extend(holder);

    let mut places: BTreeMap<String, Vec<Pe>> = BTreeMap::new();
    for (pe, site) in group.sites.iter().filter_map(|(pe, site)| Some(((*pe)?, site))) {
        let line = frames(pe, site.pc).and_then(|it| users_frame(&it).and_then(Frame::short_place));
        if let Some(place) = line.or(site.pc.map(|pc| format!("{pc:#06x}"))) {
            places.entry(place).or_default().push(pe);
        }
    }
    let mut places: Vec<_> = places.into_iter().collect();
    places.sort_by_key(|(_, pes)| pes[0]);
    let at =
        |(place, pes): &(String, Vec<Pe>)| format!("{} at {place}", describe(pes.iter().copied()));
    match (&places[..], site.instruction) {
        ([(place, _)], Some(uid)) if group.sites.len() == 1 => {
            event.note(note!(
                "wse.instruction",
                "It is the PE's instruction {uid}, at {place}.",
                uid = own(uid),
                place = name(place)
            ));
        }
        ([], _) => {}
        _ => event.note(note!(
            "wse.places",
            "{places}.",
            places = list(places.iter().take(6).map(at).map(Part::name), "; ")
        )),
    }
    event.next_steps.extend(match (pc, beside.layout) {
        (Some(_), None) => Some("give the ELF files of this run too, for the source line".into()),
        (None, _) if site.instruction.is_some() => Some(
            "the log gives no address: keep the run's simfab_traces and ELF files beside it, for the source line".into(),
        ),
        _ => beside
            .simulation
            .filter(|it| Trace::open(it, Rect::of(pe), Wanted::Instructions, None).is_ok())
            .and(beside.command("instr-trace", &format!("--x {} --y {} trace", pe.x, pe.y))),
    });
}
