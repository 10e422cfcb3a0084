//! Time stamps. Most have no year and none a zone, so a time is seconds into its year.

use regex::Captures;

use crate::number;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const DAYS_BEFORE: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

/// `month` is a number or a name, and `clock` starts with `HH:MM:SS`.
pub fn seconds(month: &str, day: &str, clock: &str) -> Option<i64> {
    let by_name = || MONTHS.iter().position(|name| *name == month);
    let month =
        month.parse::<usize>().ok().and_then(|month| month.checked_sub(1)).or_else(by_name)?;
    let day = DAYS_BEFORE.get(month)? + i64::from(day.trim().parse::<u8>().ok()?) - 1;
    let part = |at: usize| clock.get(at..at + 2)?.parse::<i64>().ok();
    Some(((day * 24 + part(0)?) * 60 + part(3)?) * 60 + part(6)?)
}

/// From a match whose groups, starting at `first`, are month, day and clock.
pub fn captured(found: &Captures<'_>, first: usize) -> Option<i64> {
    number::<u8>(found, first + 1)?;
    seconds(found.get(first)?.as_str(), &found[first + 1], found.get(first + 2)?.as_str())
}
