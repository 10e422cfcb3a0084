//! Source lines for a failure that only a log tells of.

use std::path::{Path, PathBuf};

use wavetrap_binary::Bytes;
use wavetrap_model::{Event, Frame, Kind, Value, base_name, note};
use wavetrap_vendor::{Context, InputFile};

use crate::cause::LATE_PC;
use crate::core_id::CoreType;
use crate::object::{self, KernelObject};

pub fn locate(events: &mut [&mut Event], context: &Context) {
    // Only a log's events have this.
    let from_log = |event: &&mut &mut Event| event.details.get("pc_start").is_some();
    let mut objects: Option<Vec<KernelObject>> = None;
    for event in events.iter_mut().filter(from_log) {
        let objects = objects.get_or_insert_with(|| {
            context.objects.iter().flat_map(object::find).flatten().collect()
        });
        for path in saved_object_paths(event, context) {
            if objects.iter().all(|known| Path::new(&known.origin) != path)
                && let Ok(bytes) = Bytes::map(&path)
            {
                objects.extend(object::find(&InputFile { path, bytes }).into_iter().flatten());
            }
        }
        locate_one(event, objects);
    }
}

/// Where the object that the runtime saved may be now.
fn saved_object_paths(event: &Event, context: &Context) -> Vec<PathBuf> {
    let Some(saved) = event.details.get("kernel_object").and_then(Value::text) else {
        return Vec::new();
    };
    let moved = context.search_path.iter().map(|folder| folder.join(base_name(saved)));
    moved.chain([PathBuf::from(saved)]).collect()
}

fn locate_one(event: &mut Event, objects: &[KernelObject]) -> Option<()> {
    let kernel = event.kernel.clone()?;
    let core_type = event.units.first()?.get("core_type")?.text()?;
    let core_type = CoreType::ALL.into_iter().find(|kind| kind.name() == core_type)?;
    let entries = objects.iter().filter_map(|it| Some((it, it.entry(&kernel.symbol, core_type)?)));
    let (object, entry) = entries.min_by_key(|(object, _)| !object.has_lines())?;

    let number = |name| event.details.get(name).and_then(Value::number);
    let start = number("pc_start")?;
    let file_address = |pc: u64| entry.address.checked_add(pc)?.checked_sub(start);
    let at = |pc: u64, address: u64| object.holds(address).then_some((pc, address));
    let stated = event.frames.first().and_then(|frame| frame.offset);
    let corrected = event.pc.and_then(|pc| at(pc, stated.or(file_address(pc))?));
    let reported = number("reported_pc").and_then(|pc| at(pc, file_address(pc)?));
    let Some((pc, address)) = corrected.or(reported) else {
        let origin = &object.origin;
        event.note(note!(
            "ascend.other-build",
            "{origin} is not the build that ran: the PC lies outside its code.",
            origin = path(origin)
        ));
        return None;
    };
    if corrected.is_none() {
        event.pc = Some(pc);
        event.notes.retain(|note| !note.is("ascend.ran-on"));
        event.note(LATE_PC);
        event.infer("source");
    }
    // An assert names its own line, which is better than that of its trap.
    if event.kind == Kind::DeviceAssert && !object.has_lines() {
        return None;
    }
    let in_object = |frame| Frame { module: Some(object.origin.clone()), pc: Some(pc), ..frame };
    let frames: Vec<Frame> = object.frames(address).into_iter().map(in_object).collect();
    let asserted = event.frames.first().filter(|_| event.kind == Kind::DeviceAssert);
    let place = asserted.and_then(Frame::short_place);
    if asserted.is_none() || frames.iter().any(|frame| frame.short_place() == place) {
        event.frames = frames.into();
    }
    event.details.set("kernel_object", object.origin.as_str());
    event.note(if object.has_lines() {
        note!(
            "ascend.lines-from",
            "The lines are from {file}, matched by the kernel's name alone.",
            file = path(&object.origin)
        )
    } else {
        note!("ascend.no-lines", "{file} has no source lines.", file = path(&object.origin))
    });
    Some(())
}
