//! One module for each subcommand.

pub mod agent_report;
pub mod dap;
pub mod debug;
pub mod doctor;
pub mod explain;
pub mod generate;
pub mod library;
pub mod run;
pub mod stacks;
pub mod symbolize;
pub mod veorun;
pub mod wse;
