//! The listings: threads, units, kernels, devices, memory and dumps.

use wavetrap_model::{Fields, Kernel, Thread, byte_size, table, thousands};

use super::{Dump, axes, memory};
use crate::{Console, Debugger, Result};

/// Rows of a listing without `all`.
const SCREEN: usize = 32;

fn mark(is_focus: bool) -> String {
    if is_focus { "*" } else { "" }.to_owned()
}

/// The arguments without `all`, and whether it was there.
fn without_all(arguments: &str) -> (String, bool) {
    let (all, rest): (Vec<&str>, Vec<&str>) =
        arguments.split_whitespace().partition(|word| *word == "all");
    (rest.join(" "), !all.is_empty())
}

/// A screen of `count` rows around the one at `focus`, or all. Only those are made.
fn listing(
    headings: &[&str],
    (count, focus, is_all): (usize, usize, bool),
    row: impl Fn(usize) -> Vec<String>,
    console: &mut Console<'_>,
) -> Result<()> {
    let first =
        if is_all { 0 } else { focus.saturating_sub(SCREEN / 2).min(count.saturating_sub(SCREEN)) };
    let shown = first..if is_all { count } else { count.min(first + SCREEN) };
    let rows: Vec<Vec<String>> =
        shown.clone().map(|index| console.go_on().map(|()| row(index))).collect::<Result<_>>()?;
    console.lines(table(headings, rows))?;
    console.lines((shown.len() < count).then(|| {
        format!("{} of {} shown; add `all` for the rest", shown.len(), thousands(count as u64))
    }))
}

fn place(dump: &Dump, thread: Thread) -> String {
    dump.target.frames(thread).first().map(ToString::to_string).unwrap_or_default()
}

/// Each thread of a host, and each class of a device's: its first thread, its size and its state.
pub fn thread_rows(dump: &Dump) -> Vec<(Thread, u64, Option<&str>)> {
    let census = dump.census();
    if dump.target.unit(0).lanes.is_some() {
        return census
            .classes
            .iter()
            .map(|class| (class.first, class.count, class.state.as_deref()))
            .collect();
    }
    let state = |unit| census.class_of(unit).and_then(|class| class.state.as_deref());
    (0..dump.target.unit_count()).map(|unit| (Thread::of_unit(unit), 1, state(unit))).collect()
}

pub fn threads(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let (dump, now) = (dumps.current(), dumps.focus.thread);
    let rows = thread_rows(dump);
    let own = dump.census().class_of(now.unit).map(|class| class.first);
    let focus = [Some(now), own]
        .iter()
        .find_map(|thread| rows.iter().position(|row| Some(row.0) == *thread));
    let row = |index: usize| {
        let (thread, count, state) = rows[index];
        let first = dump.target.coordinates(thread).to_string();
        vec![
            mark(Some(index) == focus),
            (index + 1).to_string(),
            thousands(count),
            first,
            place(dump, thread),
            state.unwrap_or_default().to_owned(),
        ]
    };
    listing(
        &["", "Id", "Threads", "First", "Where", "State"],
        (rows.len(), focus.unwrap_or(0), without_all(arguments).1),
        row,
        console,
    )
}

pub fn units(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let (dump, (filter, is_all)) = (dumps.current(), without_all(arguments));
    let wanted = axes::parse(&filter)?;
    axes::check(dumps, &wanted)?;
    let units: Vec<usize> = match wanted.is_empty() {
        true => (0..dump.target.unit_count()).collect(),
        false => axes::threads(dump, &wanted, None).map(|thread| thread.unit).collect(),
    };
    let coordinates = |unit| dump.target.coordinates(Thread::of_unit(unit));
    let names: Vec<&str> = coordinates(*units.first().ok_or(format!("no unit has {filter}"))?)
        .iter()
        .map(|(name, _)| name)
        .collect();
    let row = |index: usize| {
        let (unit, fields) = (units[index], coordinates(units[index]));
        let class = dump.census().class_of(unit);
        let mut cells = vec![mark(unit == dumps.focus.thread.unit), (unit + 1).to_string()];
        cells.extend(
            names.iter().map(|name| fields.get(name).map(ToString::to_string).unwrap_or_default()),
        );
        let pc = match dump.target.has_only_stacks() {
            true => dump.target.frames(Thread::of_unit(unit)).first().and_then(|frame| frame.pc),
            false => class.and_then(|class| class.pcs.first().copied()),
        };
        cells.push(pc.map(|pc| format!("{pc:#x}")).unwrap_or_default());
        cells.push(class.map(|class| place(dump, class.first)).unwrap_or_default());
        cells.extend(class.and_then(|class| class.state.clone()));
        cells
    };
    let focus = units.iter().position(|unit| *unit == dumps.focus.thread.unit).unwrap_or(0);
    listing(
        &[&["", "Id"], &names[..], &["PC", "Where", "State"]].concat(),
        (units.len(), focus, is_all),
        row,
        console,
    )
}

pub fn kernels(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let target = &dumps.current().target;
    let key = |unit| (target.unit(unit), target.launch(unit));
    let mut rows: Vec<(Option<usize>, Kernel, _, u64, bool)> = Vec::new();
    for index in 0..target.unit_count() {
        let (unit, launch) = key(index);
        let Some(kernel) = unit.kernel else { continue };
        let is_focus = index == dumps.focus.thread.unit;
        match rows.iter_mut().find(|row| (row.0, &row.1, row.2) == (unit.device, &kernel, launch)) {
            Some(row) => (row.3, row.4) = (row.3 + 1, row.4 || is_focus),
            None => rows.push((unit.device, kernel, launch, 1, is_focus)),
        }
    }
    if rows.is_empty() {
        return console.line("This dump names no kernel.");
    }
    let triple = |sizes: Option<[u32; 3]>| {
        sizes.map(|it| wavetrap_model::Value::from(it).to_string()).unwrap_or_default()
    };
    let cells = rows.into_iter().map(|(device, kernel, launch, units, is_focus)| {
        let device = device
            .map(|index| axes::device_number(&**target, index).to_string())
            .unwrap_or_default();
        vec![
            mark(is_focus),
            device,
            triple(launch.map(|it| it.grid)),
            triple(launch.map(|it| it.block)),
            thousands(units),
            kernel.name,
        ]
    });
    console.lines(table(&["", "Device", "Grid", "Block", "Units", "Kernel"], cells))
}

pub fn devices(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let focused = dumps.current().target.unit(dumps.focus.thread.unit).device;
    let mut rows = Vec::new();
    for (number, dump) in dumps.all.iter().enumerate() {
        for (index, device) in dump.target.devices().iter().enumerate() {
            let rest = device
                .iter()
                .filter(|(name, _)| *name != "ordinal")
                .fold(Fields::new(), |rest, (name, value)| rest.with(name, value.clone()));
            rows.push(vec![
                mark(number == dumps.focus.dump && Some(index) == focused),
                (number + 1).to_string(),
                dump.process.rank.map(|rank| rank.to_string()).unwrap_or_default(),
                axes::device_number(&*dump.target, index).to_string(),
                rest.to_string(),
            ]);
        }
    }
    match rows.is_empty() {
        true => console.line("No device's dump is open."),
        false => console.lines(table(&["", "Dump", "Rank", "Device", "Details"], rows)),
    }
}

pub fn memory(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    view.dump.need_state()?;
    let (target, (text, is_all)) = (&view.dump.target, without_all(arguments));
    let mut regions: Vec<_> = target.regions(view.thread).into_iter().enumerate().collect();
    if text.is_empty() {
        console.line(&format!("Spaces: {}", target.spaces().join(", ")))?;
    } else {
        let (space, address) = memory::address_of(&view.evaluate(&text)?)?;
        regions.retain(|(_, region)| address.wrapping_sub(region.address) < region.size);
        if regions.is_empty() {
            return Err(memory::unreadable(
                &view,
                space,
                address,
                &wavetrap_model::Missing::NotDumped,
            ));
        }
    }
    let row = |index: usize| {
        let (id, region) = &regions[index];
        let shape = (!region.shape.is_empty()).then(|| format!("{:?}", region.shape));
        let remarks = [
            Some(region.label.clone()),
            shape,
            region.missing.as_ref().map(|why| format!("({why})")),
        ];
        let remarks: Vec<String> =
            remarks.into_iter().flatten().filter(|it| !it.is_empty()).collect();
        vec![
            id.to_string(),
            region.space.to_owned(),
            format!("{:#x}", region.address),
            byte_size(region.size),
            remarks.join(" "),
        ]
    };
    // The thread's own spaces come last, and matter most.
    listing(
        &["Id", "Space", "Address", "Size", "Holds"],
        (regions.len(), regions.len(), is_all),
        row,
        console,
    )
}

pub fn dumps(debugger: &mut Debugger, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let row = |index: usize| {
        let Dump { paths, process, target, .. } = &dumps.all[index];
        let [rank, pid] = [process.rank, process.pid]
            .map(|number| number.map(|it| it.to_string()).unwrap_or_default());
        let host = process.host.clone().unwrap_or_default();
        vec![
            mark(index == dumps.focus.dump),
            (index + 1).to_string(),
            rank,
            host,
            pid,
            target.vendor().to_owned(),
            paths.join(" "),
        ]
    };
    listing(
        &["", "Dump", "Rank", "Host", "Pid", "Vendor", "File"],
        (dumps.all.len(), dumps.focus.dump, without_all(arguments).1),
        row,
        console,
    )
}
