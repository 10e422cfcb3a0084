//! The three encodings of a code object's line table.

/// The line of the instruction `offset` bytes into the bytecode of a Python 3.`minor`.
pub fn line(minor: u8, table: &[u8], first_line: i64, offset: u64) -> Option<u32> {
    let line = match minor {
        ..=9 => Some(of_steps(table, first_line, offset)),
        10 => of_ranges(table, first_line, offset),
        _ => of_locations(table, first_line, offset),
    };
    u32::try_from(line?).ok().filter(|line| *line != 0)
}

fn of_steps(table: &[u8], mut line: i64, offset: u64) -> i64 {
    let mut start = 0;
    for step in table.chunks_exact(2) {
        start += u64::from(step[0]);
        if start > offset {
            break;
        }
        line += i64::from(step[1] as i8);
    }
    line
}

fn of_ranges(table: &[u8], mut line: i64, offset: u64) -> Option<i64> {
    let mut end = 0;
    for range in table.chunks_exact(2) {
        let step = Some(range[1] as i8).filter(|step| *step != i8::MIN);
        line += i64::from(step.unwrap_or(0));
        end += u64::from(range[0]);
        if end > offset {
            return step.map(|_| line);
        }
    }
    None
}

fn of_locations(table: &[u8], mut line: i64, offset: u64) -> Option<i64> {
    const NO_LOCATION: u8 = 15;
    let mut end = 0;
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        end += 2 * (u64::from(entry[0] & 7) + 1);
        if end > offset {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Six bits to a byte, lowest first, with the sign in the lowest bit.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}
