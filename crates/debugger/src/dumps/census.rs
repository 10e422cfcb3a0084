//! A dump's threads, in classes of equal stacks.

use rustc_hash::FxHashMap;
use wavetrap_model::{Target, Thread};

pub struct Class {
    pub first: Thread,
    pub count: u64,
    pub pcs: Vec<u64>,
    pub state: Option<String>,
}

pub struct Census {
    pub classes: Vec<Class>,
    /// For each unit, the class of its first lanes.
    of_unit: Vec<Option<usize>>,
}

impl Census {
    pub fn of(target: &dyn Target) -> Self {
        let mut census = Self { classes: Vec::new(), of_unit: vec![None; target.unit_count()] };
        let mut by_pcs: FxHashMap<Vec<u64>, Vec<usize>> = FxHashMap::default();
        target.each_stack(&mut |stack| {
            let classes = &mut census.classes;
            let alike = by_pcs.get(stack.pcs).into_iter().flatten();
            let known =
                alike.copied().find(|index| classes[*index].state.as_deref() == stack.state);
            let index = known.unwrap_or_else(|| {
                by_pcs.entry(stack.pcs.to_vec()).or_default().push(classes.len());
                let (pcs, state) = (stack.pcs.to_vec(), stack.state.map(str::to_owned));
                classes.push(Class { first: stack.thread, count: 0, pcs, state });
                classes.len() - 1
            });
            classes[index].count += stack.count;
            census.of_unit[stack.thread.unit].get_or_insert(index);
        });
        census
    }

    pub fn class_of(&self, unit: usize) -> Option<&Class> {
        Some(&self.classes[self.of_unit[unit]?])
    }
}
