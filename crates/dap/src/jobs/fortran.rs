//! The shape of a Fortran array. gdb's variable objects ignore a section's stride and give wrong
//! elements, so each is asked for by its subscripts.

/// The lower bound and the extent of each dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape(Vec<(i64, u64)>);

impl Shape {
    /// From a type such as `real(kind=8), allocatable (-1:3,2)`.
    pub fn of_type(name: &str) -> Option<Self> {
        let dimension = |bounds: &str| {
            let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
            let (lower, upper): (i64, i64) = (lower.parse().ok()?, upper.parse().ok()?);
            Some((lower, upper.checked_sub(lower)?.checked_add(1)?.max(0).cast_unsigned()))
        };
        let (_, bounds) = name.strip_suffix(')')?.rsplit_once(" (")?;
        bounds.split(',').map(dimension).collect::<Option<_>>().map(Self)
    }

    pub fn length(&self) -> u64 {
        self.0.iter().fold(1, |length, (_, extent)| length.saturating_mul(*extent))
    }

    /// Of the element at a position below [`Self::length`], in storage order.
    pub fn subscripts(&self, mut position: u64) -> String {
        let subscript = |(lower, extent): &(i64, u64)| {
            let index = lower.wrapping_add_unsigned(position % extent);
            position /= extent;
            index.to_string()
        };
        format!("({})", self.0.iter().map(subscript).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_subscript_runs_fastest() {
        let shape = Shape::of_type("real(kind=8), allocatable (-1:1,2)").unwrap();
        assert_eq!((shape.length(), &*shape.subscripts(4)), (6, "(0,2)"));
        for other in ["integer(kind=4)", "int (*)(int)", "real(kind=4) (:)", "int [3]"] {
            assert_eq!(Shape::of_type(other), None);
        }
    }
}
