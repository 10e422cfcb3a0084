//! When a line was written. Many logs leave out the zone, and some the year.

use std::cmp::Ordering;

use jiff::civil::DateTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stamp {
    /// As the writer's clock showed it.
    clock: DateTime,
    has_year: bool,
    /// Seconds east of Greenwich.
    zone: Option<i32>,
}

impl Stamp {
    /// Stands in for a missing year, and has a 29 February.
    const LEAP_YEAR: i16 = 2000;
    /// No two zones are further apart.
    const WIDEST_ZONES: i64 = 26 * 3600;

    /// `None` for a date or a time that does not exist.
    pub fn new(year: Option<i16>, [month, day, hour, minute, second]: [i8; 5]) -> Option<Self> {
        let any_year = year.unwrap_or(Self::LEAP_YEAR);
        let clock = DateTime::new(any_year, month, day, hour, minute, second.min(59), 0).ok()?;
        Some(Self { clock, has_year: year.is_some(), zone: None })
    }

    pub fn from_unix(seconds: f64) -> Option<Self> {
        let time = jiff::Timestamp::from_second(seconds as i64).ok()?;
        Some(Self { clock: jiff::tz::Offset::UTC.to_datetime(time), has_year: true, zone: Some(0) })
    }

    #[must_use]
    pub fn in_zone(self, zone: Option<i32>) -> Self {
        Self { zone, ..self }
    }

    /// As the clocks of `zone` showed it. Without a year, it is in the year before `written`.
    pub fn local(self, zone: &jiff::tz::TimeZone, written: DateTime) -> Option<DateTime> {
        // The middle of that year, with two days to spare for other zones and wrong clocks.
        let middle = written.checked_sub(jiff::SignedDuration::from_hours(180 * 24)).ok()?;
        let near = Self {
            clock: middle.with().subsec_nanosecond(0).build().ok()?,
            has_year: true,
            zone: None,
        };
        let seconds = jiff::SignedDuration::from_secs(self.seconds_after(near));
        let clock = near.clock.checked_add(seconds).ok()?;
        let Some(offset) = self.zone else { return Some(clock) };
        let time = jiff::tz::Offset::from_seconds(offset).ok()?.to_timestamp(clock).ok()?;
        Some(zone.to_datetime(time))
    }

    /// A missing year is the one that brings the two closest, and a missing zone is the other's.
    pub fn seconds_after(self, other: Self) -> i64 {
        if !self.has_year && other.has_year {
            return -other.seconds_after(self);
        }
        let apart = |theirs: DateTime| self.clock.duration_since(theirs).as_secs();
        let in_year = |year: i16| other.clock.with().year(year).build().ok();
        let years = self.clock.year() - 1..=self.clock.year() + 1;
        let nearest = || years.filter_map(in_year).map(apart).min_by_key(|it| it.abs());
        let by_clocks = (!other.has_year).then(nearest).flatten().unwrap_or(apart(other.clock));
        by_clocks - self.zone.zip(other.zone).map_or(0, |(mine, theirs)| i64::from(mine - theirs))
    }

    /// `None` where only one has a zone, and the other's could reverse their order.
    pub fn order(self, other: Self) -> Option<Ordering> {
        let seconds = self.seconds_after(other);
        let is_alike = self.zone.is_some() == other.zone.is_some();
        (is_alike || seconds.abs() > Self::WIDEST_ZONES).then(|| seconds.cmp(&0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zone_year_and_leap_day_count() {
        let at = |year, parts| Stamp::new(year, parts).unwrap();
        let noon = at(Some(2028), [2, 29, 12, 0, 0]);
        assert_eq!(at(None, [3, 1, 12, 0, 0]).seconds_after(noon), 24 * 3600);
        assert_eq!(at(None, [1, 1, 0, 0, 1]).seconds_after(at(None, [12, 31, 23, 59, 59])), 2);
        assert_eq!(at(Some(2027), [6, 1, 0, 0, 0]).order(noon), Some(Ordering::Less));
        let in_tokyo = at(Some(2028), [2, 29, 18, 0, 0]).in_zone(Some(9 * 3600));
        assert_eq!(in_tokyo.order(noon.in_zone(Some(0))), Some(Ordering::Less));
        assert_eq!(in_tokyo.order(noon), None);
        assert_eq!(Stamp::new(Some(2027), [2, 29, 0, 0, 0]), None);
    }

    #[test]
    fn a_line_is_not_from_after_its_file() {
        let written = jiff::civil::date(2030, 12, 30).at(9, 0, 0, 0);
        let year = |month, day| {
            let stamp = Stamp::new(None, [month, day, 12, 0, 0]).unwrap();
            stamp.local(&jiff::tz::TimeZone::UTC, written).unwrap().year()
        };
        assert_eq!([year(1, 5), year(5, 21), year(12, 30), year(12, 31)], [2030; 4]);
    }
}
