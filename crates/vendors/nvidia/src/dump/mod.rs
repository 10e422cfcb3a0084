//! CUDA core dumps. A unit is a warp.

mod arguments;
mod code;
mod faults;
mod inspect;
mod name;
mod rows;
mod salvage;
mod state;
mod suspects;
mod tables;

use std::cell::{OnceCell, RefCell};
use std::path::Path;

use rustc_hash::FxHashMap;
use wavetrap_binary::Elf;
use wavetrap_model::{
    Address, Argument, Event, Fault, Fields, Frame, Kernel, Missing, ProcessId, Register, Target,
    Thread, ThreadStack, Unit,
};
use wavetrap_vendor::InputFile;

use crate::VENDOR;
use code::{Code, Image, Scope};
use faults::Stop;
use rows::{Lane, Sm, Warp, kind};
use tables::Tables;

const OS_ABI: u8 = 0x33;
const ABI_VERSION: u8 = 7;
const TRUNCATED: &str = "it is truncated; if the original is too, let the next dump finish, or \
    make it small with CUDA_COREDUMP_GENERATION_FLAGS=skip_global_memory";

pub struct Dump {
    tables: Tables,
    code: Code,
    process: ProcessId,
    /// For each grid, the image of its module.
    grid_images: Vec<Option<usize>>,
    /// Found by searching a dump that has lost its tables.
    salvaged: Vec<Sm>,
    stops: OnceCell<Vec<Stop>>,
    kernels: RefCell<FxHashMap<usize, Option<Kernel>>>,
}

impl Dump {
    /// `objects` may supply the lines that the dump's own cubins lack.
    pub fn open(path: &Path, elf: &Elf, objects: &[InputFile]) -> Result<Self, String> {
        let (os_abi, version) = (elf.header.os_abi, elf.header.abi_version);
        if (os_abi, version) != (OS_ABI, ABI_VERSION) {
            return Err(format!(
                "it is a CUDA dump of ABI {os_abi:#x} version {version}, and only {OS_ABI:#x} \
                 version {ABI_VERSION} is known; try a newer wavetrap, or cuda-gdb"
            ));
        }
        let tables = Tables::read(elf);
        if tables.devices.rows.is_empty() && !tables.truncated {
            return Err("this CUDA dump is damaged: it has no readable table of devices; \
                        capture it again"
                .to_owned());
        }
        let (mut images, grid_images) = images(&tables);
        let mut salvaged = Vec::new();
        if tables.truncated && (tables.sms.rows.is_empty() || elf.tables_cut()) {
            let found = salvage::search(elf.bytes());
            images.extend(found.images);
            salvaged = found.faulted_sms;
        }
        Ok(Self {
            tables,
            code: Code::new(images, objects.to_vec()),
            process: name::process(path),
            grid_images,
            salvaged,
            stops: OnceCell::new(),
            kernels: RefCell::default(),
        })
    }

    fn stops(&self) -> &[Stop] {
        self.stops.get_or_init(|| self.find_stops())
    }

    fn grid_scope(&self, grid: usize) -> Scope {
        Scope { device: self.tables.grids[grid].device, image: self.grid_images[grid] }
    }

    fn warp_scope(&self, warp: usize) -> Scope {
        let anywhere = Scope { device: self.tables.sm_of(warp).device, image: None };
        self.tables.grid_of(warp).map_or(anywhere, |grid| self.grid_scope(grid))
    }

    fn grid_kernel(&self, grid: usize) -> Option<Kernel> {
        let look_up = || {
            let place = self.code.place(self.grid_scope(grid), self.tables.grids[grid].entry)?;
            Some(wavetrap_debuginfo::kernel(place.cubin.kernel_at(place.address)?.name))
        };
        self.kernels.borrow_mut().entry(grid).or_insert_with(look_up).clone()
    }

    fn device_fields(&self, device: usize) -> Fields {
        let device = &self.tables.devices[device];
        Fields::new()
            .with("ordinal", device.ordinal)
            .with("pci_bus", format!("{:02x}:{:02x}", device.pci_bus, device.pci_device))
            .with_known("name", self.tables.string(device.name))
    }

    fn dump_details(&self, device: usize) -> Fields {
        let metadata = self.tables.metadata.as_ref();
        let version = |[major, minor]: [u32; 2]| (major != 0).then(|| format!("{major}.{minor}"));
        Fields::new()
            .with_known(
                "architecture",
                self.tables.string(self.tables.devices[device].architecture),
            )
            .with_known("driver", metadata.and_then(|it| version(it.driver)))
            .with_known("cuda", metadata.and_then(|it| version(it.cuda)))
    }

    fn thread_coordinates(&self, thread: Thread) -> Fields {
        let lane = thread.lane.and_then(|_| self.lane(thread));
        Fields::new()
            .with("sm", self.tables.sm_of(thread.unit).id)
            .with("warp", self.tables.warps[thread.unit].slot)
            .with("block", self.tables.block_of(thread.unit).index)
            .with_known("lane", thread.lane)
            .with_known("thread", lane.map(|lane| lane.thread))
    }

    /// The frames at `pc`, or for a return address, at the call before it.
    fn frames_at(&self, scope: Scope, pc: u64, level: Option<usize>) -> Vec<Frame> {
        let back = u64::from(level.is_some_and(|level| level > 0));
        let frames = self.code.frames(scope, pc.wrapping_sub(back));
        let mut frames = frames.unwrap_or_else(|| vec![Frame::default()]);
        for frame in &mut frames {
            frame.pc = Some(pc);
            frame.offset = frame.offset.map(|offset| offset + back);
            frame.function_offset = frame.function_offset.map(|offset| offset + back);
        }
        frames
    }

    /// The inline chain at each level of a lane's call stack.
    fn levels(&self, warp: usize, lane: &Lane) -> Vec<Vec<Frame>> {
        let scope = self.warp_scope(warp);
        let mut pcs = Vec::new();
        self.tables.stack(warp, lane, &mut pcs);
        if pcs.len() <= lane.call_depth as usize {
            self.code.report("the callers of some threads are missing from it".to_owned());
        }
        let level = |(level, pc): (usize, &u64)| {
            let mut frames = self.frames_at(scope, *pc, Some(level));
            if frames[0].offset.is_none() {
                frames[0].function_offset = (level == 0).then_some(lane.function_offset);
                if level < lane.system_call_depth as usize {
                    frames[0].module = Some(crate::DRIVER_MODULE.to_owned());
                } else {
                    self.code.report("it holds no code for some of its threads' PCs".to_owned());
                }
            }
            frames
        };
        pcs.iter().enumerate().map(level).collect()
    }

    fn salvaged_fault(&self) -> Option<Event> {
        let first = self.salvaged.first()?;
        let mut event = faults::new_event(first.exception);
        self.blame(&mut event, Scope::default(), first.error_pc?, None);
        for sm in self.salvaged.iter().filter(|sm| sm.error_pc == first.error_pc) {
            event.add_unit(Fields::new().with("sm", sm.id));
        }
        ["kind", "pc", "source", "units"].into_iter().for_each(|field| event.infer(field));
        event.note(
            "The dump is truncated and has lost its index. This fault was found by searching \
             what is left; the thread is unknown.",
        );
        Some(event)
    }
}

/// The loaded cubins, and for each grid the index of its own.
fn images(tables: &Tables) -> (Vec<Image>, Vec<Option<usize>>) {
    let (mut images, mut by_handle) = (Vec::new(), FxHashMap::default());
    for (index, module) in tables.modules.rows.iter().enumerate() {
        let Some(section) = tables.leaf(kind::LOADED_CUBIN, index) else { continue };
        let context = &tables.contexts[module.context];
        by_handle.insert((context.device, context.handle, module.handle), images.len());
        images.push(Image::new(Some(context.device), tables.elf.section_bytes(&section)));
    }
    let keys = tables.grids.rows.iter().map(|it| (it.device, it.context_handle, it.module_handle));
    (images, keys.map(|key| by_handle.get(&key).copied()).collect())
}

fn lane_state(warp: &Warp, lane: &Lane, faulted_lanes: u32) -> Option<&'static str> {
    const BARRIERS: [&str; 5] = [
        "waiting at a warp barrier",
        "waiting at a warp group barrier",
        "waiting at a block barrier",
        "waiting at a cluster barrier",
        "waiting at a kernel barrier",
    ];
    let barrier = warp.barrier.and_then(|scope| BARRIERS.get((scope as usize).checked_sub(1)?));
    match (lane.bit() & warp.active_lanes != 0, lane.state) {
        _ if lane.bit() & faulted_lanes != 0 => Some("stopped after the fault"),
        (true, _) if barrier.is_some() => barrier.copied(),
        (_, Some(3 | 4)) => Some("sleeping"),
        (true, _) => None,
        (false, Some(6..=24)) => Some("diverged, waiting for other lanes"),
        (false, _) => Some("diverged"),
    }
}

impl Target for Dump {
    fn vendor(&self) -> &'static str {
        VENDOR
    }

    fn process(&self) -> ProcessId {
        self.process.clone()
    }

    fn devices(&self) -> Vec<Fields> {
        (0..self.tables.devices.rows.len()).map(|device| self.device_fields(device)).collect()
    }

    fn unit_count(&self) -> usize {
        self.tables.warps.rows.len()
    }

    fn unit(&self, unit: usize) -> Unit {
        Unit {
            device: Some(self.tables.sm_of(unit).device),
            kernel: self.tables.grid_of(unit).and_then(|grid| self.grid_kernel(grid)),
            lanes: Some(self.tables.warps[unit].valid_lanes.into()),
        }
    }

    fn coordinates(&self, thread: Thread) -> Fields {
        self.thread_coordinates(thread)
    }

    fn faults(&self) -> Vec<Fault> {
        let mut faults = self.group_faults();
        if faults.is_empty() {
            faults.extend(self.salvaged_fault().map(|event| Fault { event, units: Vec::new() }));
        }
        faults
    }

    fn each_stack(&self, visit: &mut dyn FnMut(ThreadStack<'_>)) {
        let faulted: FxHashMap<usize, u32> = self.stops().iter().filter_map(|it| it.warp).collect();
        let (mut pcs, mut next_pcs) = (Vec::new(), Vec::new());
        for (unit, warp) in self.tables.warps.rows.iter().enumerate() {
            let faulted_lanes = faulted.get(&unit).copied().unwrap_or(0);
            let (mut thread, mut count, mut state) = (Thread::default(), 0, None);
            let mut mask = 0;
            for lane in self.tables.lanes(unit) {
                self.tables.stack(unit, &lane, &mut next_pcs);
                let next_state = lane_state(warp, &lane, faulted_lanes);
                if count == 0 || next_pcs != pcs || next_state != state {
                    if count > 0 {
                        visit(ThreadStack { thread, count, lanes: Some(mask), pcs: &pcs, state });
                    }
                    std::mem::swap(&mut pcs, &mut next_pcs);
                    (thread, count, state) = (Thread { unit, lane: Some(lane.id) }, 0, next_state);
                    mask = 0;
                }
                mask |= 1_u64.unbounded_shl(lane.id);
                count += 1;
            }
            if count > 0 {
                visit(ThreadStack { thread, count, lanes: Some(mask), pcs: &pcs, state });
            }
        }
    }

    fn frames(&self, thread: Thread) -> Vec<Frame> {
        self.lane(thread).map(|lane| self.levels(thread.unit, &lane).concat()).unwrap_or_default()
    }

    fn registers(&self, thread: Thread) -> Vec<Register> {
        self.all_registers(thread)
    }

    fn pointers(&self, thread: Thread) -> Vec<(String, u64)> {
        self.register_pointers(thread)
    }

    fn arguments(&self, unit: usize) -> Vec<Argument> {
        self.tables.grid_of(unit).and_then(|grid| self.grid_arguments(grid)).unwrap_or_default()
    }

    fn spaces(&self) -> &'static [&'static str] {
        state::SPACES
    }

    fn read(&self, address: Address<'_>, into: &mut [u8]) -> Result<(), Missing> {
        self.read_memory(address, into)
    }

    fn problems(&self) -> Vec<String> {
        let unread = self.tables.devices.rows.iter().filter(|device| device.status != 0);
        let unread = unread.map(|device| {
            let (ordinal, status) = (device.ordinal, device.status);
            format!("the driver met debugger error {status} while it read GPU {ordinal}")
        });
        let truncated = self.tables.truncated.then(|| TRUNCATED.to_owned());
        let found = self.code.problems.borrow();
        let rest = self.tables.problems.iter().chain(found.iter()).cloned();
        truncated.into_iter().chain(unread).chain(rest).collect()
    }
}
