//! One module for each subcommand that is no vendor's own.

pub mod agent_report;
pub mod dap;
pub mod debug;
pub mod doctor;
pub mod explain;
pub mod generate;
pub mod jobs;
pub mod mcp;
pub mod run;
pub mod stacks;
pub mod symbolize;
