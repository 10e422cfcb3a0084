//! The writers whose every line a grammar wants. In a large job somebody always has a record open,
//! and to parse all the lines of the others for that would take ten times as long.

use rustc_hash::FxHashMap;

use crate::Speaker;
use crate::census::first_label;

/// For so many lines after one whose label misleads, nobody is passed over.
const AFTER_DOUBT: u64 = 2000;
/// With more behind one label, it is not worth telling them apart.
const MOST_SHARING: usize = 16;

#[derive(Default)]
pub struct Followed {
    by_label: FxHashMap<u64, Vec<Speaker>>,
    everyone_until: u64,
}

impl Followed {
    pub fn has(&self, line: &[u8], number: u64) -> bool {
        number <= self.everyone_until || self.by_label.contains_key(&first_label(line))
    }

    pub fn set(&mut self, line: &[u8], speaker: &Speaker, is_followed: bool) {
        if !is_followed && self.by_label.is_empty() {
            return;
        }
        let label = first_label(line);
        match (self.by_label.get_mut(&label), is_followed) {
            (Some(sharing), _) if sharing.len() >= MOST_SHARING => {}
            (Some(sharing), true) if sharing.contains(speaker) => {}
            (Some(sharing), true) => sharing.push(speaker.clone()),
            (None, true) => drop(self.by_label.insert(label, vec![speaker.clone()])),
            (Some(sharing), false) if sharing.iter().all(|it| it == speaker) => {
                self.by_label.remove(&label);
            }
            (Some(sharing), false) => sharing.retain(|it| it != speaker),
            (None, false) => {}
        }
    }

    /// The next lines of that line's writers may start with any label.
    pub fn doubt_after(&mut self, number: u64) {
        self.everyone_until = number + AFTER_DOUBT;
    }

    pub fn clear(&mut self) {
        if !self.by_label.is_empty() {
            self.by_label.clear();
        }
    }
}
