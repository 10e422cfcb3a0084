//! One module for each subcommand.

pub mod explain;
pub mod stacks;
pub mod symbolize;
pub mod wse;
