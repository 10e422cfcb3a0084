//! Writes dumps with driver 580's rows, around any cubin. cuda-gdb checks what it writes.

use std::collections::HashMap;

use wavetrap_binary::{Elf, ReadAt};

pub const ARGUMENTS_AT: u64 = 0x210;
pub const LOCAL_AT: u64 = 0xff_fc00;
pub const BANK_AT: u64 = 0x7ffd_0000_0000;
pub const LOCAL_WINDOW: u64 = 0x7f00_0100_0000;

/// A row, written field by field as the header declares it.
#[derive(Default)]
struct Row(Vec<u8>);

impl Row {
    fn words(mut self, words: &[u32]) -> Self {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    fn longs(mut self, longs: &[u64]) -> Self {
        self.0.extend(longs.iter().flat_map(|long| long.to_le_bytes()));
        self
    }

    fn padded(mut self, size: usize) -> Vec<u8> {
        self.0.resize(size, 0);
        self.0
    }
}

fn row() -> Row {
    Row::default()
}

/// A cubin as the driver is thought to leave it: with addresses in its sections and symbols, and
/// its debug sections patched.
#[derive(Clone)]
pub struct Loaded {
    pub image: Vec<u8>,
    pub symbols: HashMap<String, u64>,
}

/// Functions for which `is_loaded` is false stay at 0.
pub fn load(cubin: &[u8], base: u64, is_loaded: impl Fn(&str) -> bool) -> Loaded {
    let elf = Elf::parse(cubin.to_vec().into()).unwrap();
    let (mut image, mut symbols, mut values) = (cubin.to_vec(), HashMap::new(), Vec::new());
    let mut put =
        |at: u64, value: u64| image[at as usize..][..8].copy_from_slice(&value.to_le_bytes());
    let start = |index: usize| {
        let section = elf.section(index)?;
        let name = elf.section_name(&section).strip_prefix(".text.")?;
        is_loaded(name).then_some(base + section.offset.next_multiple_of(128))
    };
    for index in 0..elf.section_count() {
        put(cubin.u64_at(40).unwrap() + index as u64 * 64 + 16, start(index).unwrap_or(0));
    }
    let table = elf.section_by_name(".symtab").unwrap();
    let names = elf.section_data(&elf.section(table.link as usize).unwrap());
    for (symbol, at) in elf.section_data(&table).chunks(24).zip((table.offset..).step_by(24)) {
        let value =
            start(symbol.u16_at(6).unwrap().into()).unwrap_or(0) + symbol.u64_at(8).unwrap();
        put(at + 8, value);
        values.push(value);
        symbols.insert(names.text_at(symbol.u32_at(0).unwrap() as usize).unwrap(), value);
    }
    for table in elf.sections().filter(|table| matches!(table.kind, 4 | 9)) {
        let target = elf.section(table.info as usize).unwrap();
        let entries = elf.section_data(&table).chunks(table.entry_size as usize);
        for entry in entries.filter(|entry| entry.u32_at(8) == Some(2)) {
            let at = target.offset + entry.u64_at(0).unwrap();
            let addend = entry.u64_at(16).or(cubin.u64_at(at as usize)).unwrap();
            put(at, values[entry.u32_at(12).unwrap() as usize] + addend);
        }
    }
    Loaded { image, symbols }
}

/// Four lanes, alone in their block and on their SM.
#[derive(Clone, Default)]
pub struct Warp {
    /// The PC, then the return addresses.
    pub pcs: Vec<u64>,
    pub error_pc: Option<u64>,
    pub exception: u32,
    pub system_calls: u32,
    /// Where these are empty, a lane has a few copies of its own number.
    pub registers: Vec<u32>,
    pub local: Vec<u8>,
    /// For each lane, what all its register pairs and all its predicates hold, if they differ.
    pub each_lane: Option<[(u64, bool); 4]>,
}

#[derive(Clone, Default)]
pub struct Device {
    pub sm: u32,
    /// The last is the kernel's.
    pub modules: Vec<Loaded>,
    pub entry: u64,
    pub arguments: Vec<u8>,
    /// Constant bank 3, unless it is empty.
    pub constants: Vec<u8>,
    pub warps: Vec<Warp>,
}

#[derive(Default)]
struct Writer {
    data: Vec<u8>,
    headers: Vec<u8>,
}

impl Writer {
    fn section(
        &mut self,
        name: u32,
        kind: u32,
        parent: (u32, usize),
        address: u64,
        rows: &[Vec<u8>],
    ) -> u32 {
        let (offset, data) = (64 + self.data.len() as u64, rows.concat());
        let stride = rows.first().map_or(8, Vec::len) as u64;
        let header = row().words(&[name, kind]).longs(&[0, address, offset, data.len() as u64]);
        self.headers.extend(header.words(&[parent.0, parent.1 as u32]).longs(&[0, stride]).0);
        self.data.extend(data);
        self.headers.len() as u32 / 64
    }

    fn add(&mut self, number: u32, parent: (u32, usize), rows: &[Vec<u8>]) -> u32 {
        self.section(0, 0x8000_0000 + number, parent, 0, rows)
    }

    fn device(&mut self, parent: (u32, usize), device: &Device) {
        let (context, last) = (0x1000 + parent.1 as u64, device.modules.len() as u64);
        let windows = row().longs(&[context, 0x7f00_0000_0000, LOCAL_WINDOW, 0]);
        let contexts = self.add(10, parent, &[windows.words(&[parent.1 as u32, 1]).0]);
        let handles: Vec<_> = (1..=last).map(|it| row().longs(&[context * 16 + it]).0).collect();
        let modules = self.add(16, (contexts, 0), &handles);
        for (index, module) in device.modules.iter().enumerate() {
            self.add(7, (modules, index), std::slice::from_ref(&module.image));
        }
        let blocks = device.warps.len() as u32;
        if blocks > 0 {
            let grid =
                row().longs(&[7, context, 1, device.entry, context * 16 + last, 0, ARGUMENTS_AT]);
            let grid = grid.words(&[2, 0, 2, 8, blocks, 1, 1, 4, 1, 1]).padded(136);
            let grids = self.add(12, parent, &[grid]);
            self.add(18, (grids, 0), std::slice::from_ref(&device.arguments));
            if !device.constants.is_empty() {
                let bank = row().longs(&[BANK_AT]).words(&[device.constants.len() as u32, 3]);
                self.add(21, (grids, 0), &[bank.0]);
                self.section(
                    0,
                    0x8000_0002,
                    (0, 0),
                    BANK_AT,
                    std::slice::from_ref(&device.constants),
                );
            }
        }
        let sms: Vec<_> = (0..64).map(|id| row().words(&[id]).padded(48)).collect();
        let sms = self.add(11, parent, &sms);
        for (index, warp) in device.warps.iter().enumerate() {
            let blocks =
                self.add(13, (sms, index), &[row().longs(&[7]).words(&[index as u32]).padded(56)]);
            self.warp(blocks, warp);
        }
    }

    fn warp(&mut self, blocks: u32, warp: &Warp) {
        let flags =
            [2, 0xf, 0xf, 0, warp.error_pc.is_some().into(), 0, warp.registers.len().max(8) as u32];
        let state = row().longs(&[warp.error_pc.unwrap_or(0)]).words(&flags).padded(64);
        let warps = self.add(14, (blocks, 0), &[state]);
        let depth = warp.pcs.len() as u32 - 1;
        let lane = |id| {
            let rest = [id, id, 0, 0, warp.exception, depth, warp.system_calls, 0, 1];
            row().longs(&[warp.pcs[0], 0x40]).words(&rest).padded(56)
        };
        let lanes = self.add(15, (warps, 0), &[0, 1, 2, 3].map(lane));
        let call = |(pc, level): (&u64, u32)| row().longs(&[0, *pc]).words(&[level]).padded(24);
        // Outermost first, since only the level gives the order.
        let calls: Vec<_> = warp.pcs[1..].iter().zip(0..depth).map(call).rev().collect();
        for id in 0..4 {
            let registers =
                if warp.registers.is_empty() { &[id as u32; 8][..] } else { &warp.registers };
            let local = if warp.local.is_empty() { vec![id as u8; 16] } else { warp.local.clone() };
            let own = warp.each_lane.map(|lanes| lanes[id]);
            let registers = own.map_or(row().words(registers), |own| row().longs(&[own.0; 16]));
            self.add(5, (lanes, id), &[registers.0]);
            self.add(17, (lanes, id), &[row().words(&[own.is_some_and(|own| own.1).into(); 8]).0]);
            self.add(8, (lanes, id), &calls);
            self.section(0, 0x8000_0003, (lanes, id), LOCAL_AT, &[local]);
        }
    }
}

pub fn write(devices: &[Device]) -> Vec<u8> {
    let (mut writer, mut strings) = (Writer::default(), b"\0Constructed GPU\0".to_vec());
    let describe = |(device, id): (&Device, u32)| {
        let names = [1, 1, strings.len() as u64];
        strings.extend(format!("sm_{}\0", device.sm).bytes());
        let numbers = [id, 0x18 + id, 0, 64, 64, 32, 255, 8, device.sm / 10, device.sm % 10, 16];
        row().longs(&names).words(&numbers).padded(88)
    };
    let rows: Vec<_> = devices.iter().zip(0..).map(describe).collect();
    let table = writer.add(9, (0, 0), &rows);
    devices.iter().enumerate().for_each(|(index, device)| writer.device((table, index), device));
    writer.section(1, 3, (0, 0), 0, &[strings]);
    let last = writer.section(9, 3, (0, 0), 0, &[b"\0.strtab\0.shstrtab\0".to_vec()]);
    writer.data.resize(writer.data.len().next_multiple_of(8), 0);

    let identity = Row(b"\x7fELF\x02\x01\x01\x33\x07\0\0\0\0\0\0\0".to_vec());
    let header = identity.words(&[4 | 190 << 16, 1]).longs(&[0, 0, 64 + writer.data.len() as u64]);
    let header = header.words(&[0, 64, 64 << 16, (last + 1) | last << 16]);
    [header.0, writer.data, vec![0; 64], writer.headers].concat()
}
