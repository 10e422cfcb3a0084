//! The differences between the values of two runs.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    /// What was compared, as the user named it.
    pub left: String,
    pub right: String,
    /// Counts of elements.
    pub compared: u64,
    pub different: u64,
    /// Unequal, but too little to count as different.
    pub within_tolerance: u64,
    /// The first few that differ.
    pub rows: Vec<Difference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    /// Who holds the element, on the left and on the right.
    pub ranks: [Option<u32>; 2],
    /// Its place in the value, such as `[3][7].x`. Empty for a scalar.
    pub index: String,
    pub left: String,
    pub right: String,
}

impl Difference {
    /// The right less the left, if both are numbers.
    pub fn amount(&self) -> Option<f64> {
        // Long integers that differ may be one and the same double.
        let whole = || self.right.parse::<i128>().ok()?.checked_sub(self.left.parse().ok()?);
        let real = || Some(self.right.parse::<f64>().ok()? - self.left.parse::<f64>().ok()?);
        whole().map(|amount| amount as f64).or_else(real)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_integers_keep_their_difference() {
        let amount = |left: &str, right: &str| {
            Difference { left: left.into(), right: right.into(), ..Difference::default() }.amount()
        };
        assert_eq!(amount("1152921504606846976", "1152921504606846977"), Some(1.0));
        assert_eq!(amount("2", "1.5"), Some(-0.5));
        assert_eq!(amount("RED", "1"), None);
    }
}
