//! A core's register records, their names, and the errors that they hold.

use std::collections::BTreeMap;

use wavetrap_binary::ReadAt;
use wavetrap_model::{Missing, Register};

use crate::cause::{Cause, Pipe, Stop, set_bits};
use crate::core_id::Chip;

pub const FRAME_POINTER: u64 = 29;
pub const GENERAL_COUNT: u64 = 32;
const PC: u64 = 64;
const A5_SCALAR: u64 = 1 << 52;
const A5_VECTOR: u64 = 3 << 52 | 2 << 48;
const A5_SIMT: u64 = 3 << 52 | 9 << 48;
const A5_SIMT_ERROR_INFO: u64 = 0x7744;
const MOST_SIMT_THREADS: u64 = 64 * 32;
const A2_ERRORS: [u64; 6] = [0x700, 0x704, 0x760, 0x764, 0x780, 0x790];
/// The halves of each pipe's error word, in the order of the codes. The copy engine's second
/// register has no codes of its own.
const A5_ERRORS: [(u64, Option<u64>); 6] = [
    (0x8700, Some(0x8704)),
    (0x6700, None),
    (0xa700, Some(0xa704)),
    (0x4700, None),
    (0x5700, None),
    (0x7700, Some(0x7708)),
];
const A5_COPY_SECOND_ERROR: u64 = 0x6708;

/// Runs of names: the first id, the step, and the names, with `-` for a gap.
type Names = &'static [(u64, u64, &'static str)];

const EVENT_TABLES: &str = "VEC_EVENT_TABLE CUBE_EVENT_TABLE FIXP_EVENT_TABLE SCALAR_EVENT_TABLE \
                            MTE1_EVENT_TABLE MTE2_EVENT_TABLE MTE3_EVENT_TABLE";
const A2_NAMES: Names = &[
    (
        PC,
        1,
        "PC - STATUS CTRL LPCNT CONDITION_FLAG COND - SYS_CNT SAFETY_CRC_EN - CALL_DEPTH_CNT \
         ICACHE_PRL_ST ST_ATOMIC_CFG FFTS_BASE_ADDR",
    ),
    (131, 1, EVENT_TABLES),
    (
        256 << 48,
        1,
        "MASK CMPMASK DEQSCALE RPN_COR_IR VMS4_SR DATA_EXP0 DATA_EXP1 DATA_EXP2 DATA_EXP3 \
         RPN_OFFSET - RSVD_CNT PNT_COE LRELU_ALPHA MAXMIN_CNT ACC_VAL",
    ),
    (257 << 48, 1, "VARF0 VARF1 VARF2 VARF3 VARF4 VARF5 VARF6 VARF7"),
    (
        0x700,
        4,
        "AIC_ERROR_0 AIC_ERROR_1 - - BIU_ERR_INFO_0 BIU_ERR_INFO_1 CCU_ERR_INFO_0 CCU_ERR_INFO_1 \
         CUBE_ERR_INFO BIU_ERR_INFO_2 IFU_ERR_INFO_0 IFU_ERR_INFO_1 MTE_ERR_INFO_0 MTE_ERR_INFO_1 \
         VEC_ERR_INFO_0 VEC_ERR_INFO_1",
    ),
    (0x760, 4, "AIC_ERROR_2 AIC_ERROR_3"),
    (0x780, 4, "AIC_ERROR_4 - - FIXP_ERR_INFO_0 AIC_ERROR_5"),
    (0x7c4, 4, "SU_DC_ECC_1BIT_ERR_INFO FIXP_ERR_INFO_1"),
];
const A5_NAMES: Names = &[
    (
        A5_SCALAR | PC,
        1,
        "PC STATUS CTRL_SU CONDITION_FLAG COND SYS_CNT - SAFETY_CRC_EXCPT CALL_DEPTH_CNT \
         ICACHE_PRL_ST - FFTS_BASE_ADDR KICK_START_PC SU_WARN_STATUS_0 SU_WARN_STATUS_1",
    ),
    (A5_SCALAR | 128, 1, "PB_SLOT_OFFSET PB_SLOT_ID PB_SLOT_OCCUPY_BITMAP"),
    (A5_SCALAR | 131, 1, EVENT_TABLES),
    (A5_SIMT, 1, "CORE_ID VEC_CORE_ID VTHREADDIM_X VTHREADDIM_Y VTHREADDIM_Z"),
    (0x4700, 0x1000, "SC_ERROR_T0_0 SU_ERROR_T0_0"),
    (0x4730, 4, "SC_ERR_INFO_T0_0 SC_ERR_INFO_T0_1"),
    (0x5730, 4, "SU_ERR_INFO_T0_0 SU_ERR_INFO_T0_1 SU_ERR_INFO_T0_2 SU_ERR_INFO_T0_3"),
    (
        0x6700,
        4,
        "MTE_ERROR_T0_0 - MTE_ERROR_T1_0 - - - MTE_ERR_INFO_T0_0 MTE_ERR_INFO_T0_1 \
         MTE_ERR_INFO_T0_2 MTE_ERR_INFO_T1_0 MTE_ERR_INFO_T1_1 - - - - MTE_ERR_INFO_T1_2",
    ),
    (0x7700, 8, "VEC_ERROR_T0_0 VEC_ERROR_T0_2"),
    (
        0x7730,
        4,
        "VEC_ERR_INFO_T0_0 VEC_ERR_INFO_T0_1 VEC_ERR_INFO_T0_2 VEC_ERR_INFO_T0_3 \
         VEC_ERR_INFO_T0_4 VEC_ERR_INFO_T0_5",
    ),
    (0x8700, 4, "CUBE_ERROR_T0_0 CUBE_ERROR_T0_1"),
    (0x8730, 4, "CUBE_ERR_INFO_T0_0 CUBE_ERR_INFO_T0_1"),
    (0xa700, 4, "L1_ERROR_T0_0 L1_ERROR_T0_1 - - - - L1_ERR_INFO_T0_0 L1_ERR_INFO_T0_1"),
];

pub fn record_size(chip: Chip) -> usize {
    if chip == Chip::A5 { 48 } else { 32 }
}

/// Whether these bytes have the flag, the padding and the width of a register record.
pub fn is_record(row: &[u8]) -> bool {
    row[8] <= 1 && row[9..15] == [0; 6] && (1..=row.len() - 16).contains(&usize::from(row[15]))
}

pub struct Registers<'a> {
    chip: Chip,
    /// `None` where the read failed.
    values: BTreeMap<u64, Option<&'a [u8]>>,
}

impl<'a> Registers<'a> {
    /// Of two records with one id the later counts, as in msDebug.
    pub fn new(chip: Chip, records: &'a [u8]) -> Self {
        let mut values = BTreeMap::new();
        for row in records.chunks_exact(record_size(chip)) {
            let id = little_endian(&row[..8]);
            let value = row[16..].get(..usize::from(row[15])).filter(|it| !it.is_empty());
            values.insert(id, value.filter(|_| row[8] == 0));
        }
        Self { chip, values }
    }

    fn number(&self, id: u64) -> Option<u64> {
        self.values.get(&id).copied().flatten().map(little_endian)
    }

    fn word(&self, id: u64) -> Option<u64> {
        self.number(id).map(|value| value & 0xffff_ffff)
    }

    fn scalar_base(&self) -> u64 {
        if self.chip == Chip::A5 { A5_SCALAR } else { 0 }
    }

    pub fn scalar(&self, number: u64) -> Option<u64> {
        self.number(self.scalar_base() | number)
    }

    pub fn stop(&self) -> Stop {
        let error = |id| self.word(id).unwrap_or(0);
        let codes = if self.chip == Chip::A5 {
            let mut words = A5_ERRORS.map(|(low, high)| error(low) | high.map_or(0, error) << 32);
            words[1] |= error(A5_COPY_SECOND_ERROR) << 32;
            set_bits(&words, 64)
        } else {
            set_bits(&A2_ERRORS.map(error), 32)
        };
        Stop::new(Cause::all(self.chip, codes), self.scalar(PC), |pipe| self.info(pipe))
    }

    /// A pipe's info registers, joined as the log prints them.
    fn info(&self, pipe: Pipe) -> Option<u64> {
        let both = |low, high| Some(self.word(high)? << 32 | self.word(low)?);
        let upper = |high| Some(self.word(high)? << 32);
        match (self.chip, pipe) {
            (_, Pipe::Other) => None,
            (Chip::A5, Pipe::Scalar) => self.word(0x5730),
            (Chip::A5, Pipe::Copy) => self.word(0x6718),
            (Chip::A5, Pipe::Vector) => upper(0x7734),
            (Chip::A5, Pipe::Cube) => upper(0x8734),
            (Chip::A5, Pipe::Output) => upper(0xa71c),
            (_, Pipe::Scalar) => self.word(0x718),
            (_, Pipe::Cube) => self.word(0x720),
            (_, Pipe::Copy) => both(0x730, 0x734),
            (_, Pipe::Vector) => both(0x738, 0x73c),
            (_, Pipe::Output) => both(0x78c, 0x7c8),
        }
    }

    /// After an error of the vector pipe in SIMT code, the warp that had it.
    pub fn failed_warp(&self) -> Option<u64> {
        let info = self.word(A5_SIMT_ERROR_INFO).filter(|_| self.chip == Chip::A5)?;
        (info & 1 == 1).then_some(info >> 1 & 0x3f)
    }

    /// How many threads its SIMT code has along each axis, if it ran any.
    pub fn simt_threads(&self) -> Option<[u32; 3]> {
        let [x, y, z] =
            [2, 3, 4].map(|index| self.number(A5_SIMT | index).map_or(0, |it| it & 0xfff));
        (1..=MOST_SIMT_THREADS).contains(&(x * y * z)).then(|| [x, y, z].map(|size| size as u32))
    }

    pub fn simt_pc(&self, thread: u32) -> Option<u64> {
        self.number(A5_SIMT + 0x4000 + u64::from(thread / 32))
    }

    /// The more warps there are, the fewer registers each has: both numbers share bits of the id.
    fn simt_register_count(&self) -> u32 {
        let threads = self.simt_threads().map_or(0, |[x, y, z]| x * y * z);
        if threads == 0 { 0 } else { (128 * 256 / threads.next_power_of_two()).min(127) }
    }

    pub fn simt_register(&self, thread: u32, number: u32) -> Option<u32> {
        let (warp, bit) = (thread / 32, |word: u32, bit: u32| word >> bit & 1);
        let shared = |of_warp, of_number| bit(warp / 4, of_warp) | bit(number, of_number);
        let bank = (warp % 4) << 10 | bit(warp / 4, 0) << 9;
        let row = shared(1, 6) << 8 | shared(2, 5) << 7 | shared(3, 4) << 6 | (number % 16) << 2;
        let id = A5_SIMT | u64::from(0x14000 | bank | row | (thread % 32 / 8));
        let record = self
            .values
            .get(&id)
            .copied()
            .flatten()
            .filter(|_| number < self.simt_register_count())?;
        record.u32_at(thread as usize % 8 * 4)
    }

    pub fn simt_list(&self, thread: u32) -> Vec<Register> {
        let register = |number| Register {
            name: format!("R{number}"),
            class: "general",
            value: self
                .simt_register(thread, number)
                .map(|it| it.to_le_bytes().to_vec())
                .ok_or(Missing::NotDumped),
        };
        (0..self.simt_register_count()).map(register).collect()
    }

    pub fn list(&self) -> Vec<Register> {
        let mut list: Vec<Register> = Vec::new();
        for (&id, value) in &self.values {
            let (name, class) = self.name(id);
            let value = value.map(<[u8]>::to_vec).ok_or(Missing::Invalid);
            match list.last_mut() {
                // A vector register of A5 spans eight records.
                Some(last) if last.name == name => {
                    last.value = last.value.clone().and_then(|start| Ok([start, value?].concat()));
                }
                _ => list.push(Register { name, class, value }),
            }
        }
        list.sort_by_key(|register| register.class != "general");
        list
    }

    fn name(&self, id: u64) -> (String, &'static str) {
        let within = |base: u64, count: u64| id.checked_sub(base).filter(|index| *index < count);
        let on_a5 = |base, count| within(base, count).filter(|_| self.chip == Chip::A5);
        if let Some(index) = within(self.scalar_base(), GENERAL_COUNT) {
            (format!("GPR{index}"), "general")
        } else if let Some(index) = on_a5(A5_VECTOR, 512).filter(|index| index % 16 < 8) {
            (format!("V{}", index / 16), "vector")
        } else if let Some(index) = on_a5(A5_VECTOR + 512, 64).filter(|index| index % 2 == 0) {
            (format!("P{}", index / 2), "vector")
        } else if let Some(warp) = on_a5(A5_SIMT + 0x4000, 64) {
            (format!("SIMT_PC{warp}"), "system")
        } else if let Some(warp) = on_a5(A5_SIMT + 0x1c000, 64) {
            (format!("EXECMASK{warp}"), "system")
        } else {
            let runs = if self.chip == Chip::A5 { A5_NAMES } else { A2_NAMES };
            let name = runs.iter().find_map(|&(first, step, names)| {
                let distance = id.checked_sub(first).filter(|distance| distance % step == 0)?;
                names.split(' ').nth((distance / step) as usize).filter(|name| *name != "-")
            });
            let class = if name == Some("PC") { "general" } else { "system" };
            (name.map_or_else(|| format!("{id:#x}"), str::to_owned), class)
        }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simt_threads_register_is_a_word_of_a_record_that_eight_share() {
        let record = |index: u64, words: [u32; 8]| {
            let value = words.into_iter().flat_map(u32::to_le_bytes);
            (A5_SIMT | index)
                .to_le_bytes()
                .into_iter()
                .chain([0, 0, 0, 0, 0, 0, 0, 32])
                .chain(value)
                .collect::<Vec<u8>>()
        };
        // Thread 170 is in warp 5, and in its second eight. R18 has bit 4 of its number set.
        let id = 0x14000 | 1 << 10 | 1 << 9 | 1 << 6 | 2 << 2 | 1;
        let sizes = [(2, 64), (3, 8), (4, 1)].map(|(index, size)| record(index, [size; 8]));
        let records = [sizes.concat(), record(id, [0, 1, 77, 3, 4, 5, 6, 7])].concat();
        let registers = Registers::new(Chip::A5, &records);
        assert_eq!(registers.simt_threads(), Some([64, 8, 1]));
        assert_eq!([18, 19].map(|number| registers.simt_register(170, number)), [Some(77), None]);
        assert_eq!(registers.simt_list(170).len(), 64);
    }
}
