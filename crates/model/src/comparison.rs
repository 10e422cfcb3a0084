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
