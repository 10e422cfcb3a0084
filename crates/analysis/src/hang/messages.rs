//! Which messages between two ranks have not been matched, from what each side has posted.

use wavetrap_model::{Posted, Site};

/// Enough for every choice among the last eight of each side.
const MOST_TRIES: usize = 1 << 16;

/// Each tag that is out of balance: above 0 with messages that nobody has asked for, and below it
/// with receives that have no message. `None` if the recent ones do not account for the difference.
pub fn balance(sent: &Posted, received: &Posted) -> Option<Vec<(i32, i64)>> {
    let wanted = (sent.count.wrapping_sub(received.count), sent.tags.wrapping_sub(received.tags));
    if wanted == (0, 0) {
        return Some(Vec::new());
    }
    let mut tags: Vec<i32> = sent.recent.iter().chain(&received.recent).map(|it| it.0).collect();
    tags.sort_unstable();
    tags.dedup();
    // A sender that is far ahead has more of one tag under way than is remembered.
    let count = wanted.0 as i64;
    if let Some(tag) =
        tags.iter().find(|tag| Posted::mixed(**tag).wrapping_mul(wanted.0) == wanted.1)
    {
        return Some(vec![(*tag, count)]);
    }
    let times =
        |side: &Posted, tag: i32| side.recent.iter().filter(|it| it.0 == tag).count() as i64;
    let ranges: Vec<_> =
        tags.iter().map(|tag| (-times(received, *tag), times(sent, *tag))).collect();
    let mut choice: Vec<i64> = ranges.iter().map(|range| range.0).collect();
    let mut with_forgotten = None;
    for _ in 0..MOST_TRIES {
        let rest = tags.iter().zip(&choice).fold(wanted.1, |rest, (tag, times)| {
            rest.wrapping_sub(Posted::mixed(*tag).wrapping_mul(*times as u64))
        });
        let chosen = || tags.iter().copied().zip(choice.clone()).filter(|(_, times)| *times != 0);
        match (count - choice.iter().sum::<i64>(), Posted::unmixed(rest)) {
            (0, _) if rest == 0 => return Some(chosen().collect()),
            // One message from long ago is left over, and the sum gives its tag.
            (1, Some(tag)) if !tags.contains(&tag) => {
                with_forgotten = Some(chosen().chain([(tag, 1)]).collect());
            }
            _ => {}
        }
        let next = choice.iter().zip(&ranges).position(|(times, range)| *times < range.1);
        let Some(next) = next else { break };
        choice[next] += 1;
        (0..next).for_each(|at| choice[at] = ranges[at].0);
    }
    with_forgotten
}

/// Where the last message with this tag was posted.
pub fn site_of(side: &Posted, tag: i32) -> Option<&Site> {
    side.recent.iter().rfind(|it| it.0 == tag)?.1.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posted(tags: &[i32]) -> Posted {
        Posted {
            count: tags.len() as u64,
            tags: tags.iter().fold(0, |sum, tag| sum.wrapping_add(Posted::mixed(*tag))),
            recent: tags[tags.len().saturating_sub(8)..].iter().map(|tag| (*tag, None)).collect(),
        }
    }

    #[test]
    fn unmatched_tags_are_found_however_long_the_history() {
        let steps: Vec<i32> = (100..5000).collect();
        let after = |more: &[i32]| posted(&[&steps, more].concat());
        assert_eq!(balance(&after(&[]), &after(&[])), Some(vec![]));
        assert_eq!(balance(&after(&[9, 9]), &after(&[1])), Some(vec![(1, -1), (9, 2)]));
        assert_eq!(balance(&after(&[4; 500]), &after(&[])), Some(vec![(4, 500)]));
        let before = |more: &[i32]| posted(&[more, &steps].concat());
        assert_eq!(balance(&before(&[7]), &after(&[1])), Some(vec![(1, -1), (7, 1)]));
        assert_eq!(balance(&before(&[7, 8]), &after(&[])), None);
    }
}
