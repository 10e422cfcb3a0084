//! One module for each subcommand.

pub mod debug;
pub mod doctor;
pub mod explain;
pub mod run;
pub mod stacks;
pub mod symbolize;
pub mod wse;
