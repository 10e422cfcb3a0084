//! How likely it is that so many failures fall on one host by chance: Fisher's exact test, summed
//! over groups of like jobs.

/// The jobs of one group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Table {
    pub ran: u64,
    pub failed: u64,
    pub ran_here: u64,
}

/// Below this, a term changes no sum that we act on.
const NEGLIGIBLE: f64 = 1e-30;

impl Table {
    pub fn expected(self) -> f64 {
        (self.failed * self.ran_here) as f64 / self.ran.max(1) as f64
    }

    /// The chance of each number of failures here, from the first that is not negligible.
    fn distribution(self) -> (u64, Vec<f64>) {
        let Self { ran, failed, ran_here } = self;
        let least = (ran_here + failed).saturating_sub(ran);
        let mut logarithms = vec![0.0];
        for count in least..ran_here.min(failed) {
            let more = (failed - count) as f64 * (ran_here - count) as f64;
            let fewer = (count + 1) as f64 * (ran + count + 1 - failed - ran_here) as f64;
            logarithms.push(logarithms[logarithms.len() - 1] + (more / fewer).ln());
        }
        let highest = logarithms.iter().copied().fold(0.0, f64::max);
        let weights = logarithms.iter().map(|it| (it - highest).exp());
        let total: f64 = weights.clone().sum();
        let skipped = weights.clone().take_while(|it| *it < NEGLIGIBLE).count();
        let kept = weights.skip(skipped).take_while(|it| *it >= NEGLIGIBLE);
        (least + skipped as u64, kept.map(|it| it / total).collect())
    }
}

pub fn of_at_least(failed_here: u64, tables: impl Iterator<Item = Table>) -> f64 {
    let (mut least, mut sums) = (0, vec![1.0]);
    for (first, chances) in tables.map(Table::distribution) {
        let mut next = vec![0.0; sums.len() + chances.len() - 1];
        for (at, before) in sums.iter().enumerate() {
            next[at..].iter_mut().zip(&chances).for_each(|(sum, it)| *sum += before * it);
        }
        (least, sums) = (least + first, next);
    }
    sums.iter().skip(failed_here.saturating_sub(least) as usize).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_counting() {
        // Four of eight fail, and all four on the host: one way in 70.
        let tea = Table { ran: 8, failed: 4, ran_here: 4 };
        let is_near = |value: f64, wanted: f64| (value / wanted - 1.0).abs() < 1e-9;
        assert!(is_near(of_at_least(4, [tea].into_iter()), 1.0 / 70.0));
        assert!(is_near(of_at_least(3, [tea].into_iter()), 17.0 / 70.0));
        assert!(is_near(of_at_least(8, [tea, tea].into_iter()), 1.0 / 4900.0));
        let everywhere = Table { ran: 900, failed: 400, ran_here: 900 };
        assert!(is_near(of_at_least(400, [everywhere].into_iter()), 1.0));
    }
}
