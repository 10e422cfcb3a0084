//! Reads the parts of a time stamp.

use wavetrap_model::Stamp;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// `month` is a number or a name. `clock` starts with `HH:MM:SS`, which a zone may follow.
pub fn stamp(year: Option<&str>, month: &str, day: &str, clock: &str) -> Option<Stamp> {
    let by_name = || MONTHS.iter().position(|name| *name == month).map(|index| index as i8 + 1);
    let part = |at: usize| small_number(clock.get(at..at + 2)?);
    let (month, day) = (small_number(month).or_else(by_name)?, small_number(day.trim_ascii())?);
    let year = year.map(str::parse).transpose().ok()?;
    Some(Stamp::new(year, [month, day, part(0)?, part(3)?, part(6)?])?.in_zone(zone(clock)))
}

/// From text that starts with `2026-01-02T03:04:05`, or has a space for the `T`.
pub fn iso(text: &str) -> Option<Stamp> {
    stamp(text.get(..4), text.get(5..7)?, text.get(8..10)?, text.get(11..)?)
}

/// What follows the fraction of a second, if the text starts with one.
pub fn after_fraction(text: &str) -> &str {
    &text[text.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b',')).count()..]
}

fn small_number(text: &str) -> Option<i8> {
    match *text.as_bytes() {
        [ones @ b'0'..=b'9'] => Some((ones - b'0') as i8),
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(((tens - b'0') * 10 + ones - b'0') as i8),
        _ => None,
    }
}

fn zone(clock: &str) -> Option<i32> {
    let zone = after_fraction(clock.get(8..)?);
    let sign = match zone.as_bytes().first()? {
        b'Z' => return Some(0),
        b'+' => 1,
        b'-' => -1,
        _ => return None,
    };
    let hours: i32 = zone.get(1..3)?.parse().ok()?;
    let minutes = zone[3..].trim_start_matches(':').get(..2).and_then(|it| it.parse().ok());
    Some(sign * (hours * 60 + minutes.unwrap_or(0)) * 60)
}
