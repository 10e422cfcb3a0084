//! NEC's gdb. VE threads are ordinary threads to it.

use std::ffi::OsString;

use wavetrap_vendor::check::Node;
use wavetrap_vendor::engine::Engine;

use crate::offload::{self, VeProcess};

pub struct VeGdb;

impl Engine for VeGdb {
    fn programs(&self) -> &'static [&'static str] {
        &["ve-gdb", offload::GDBS[0], offload::GDBS[1]]
    }

    fn offloads(&self) -> bool {
        true
    }

    fn offload_variables(&self, wrapper: &[String]) -> Result<Vec<String>, String> {
        let node = Node::this();
        let name = offload::wrapper_variable(&node, wrapper)?;
        Ok(vec![format!(
            "{name}={} -- {}",
            wrapper.join(" "),
            node.variable(name).unwrap_or_default()
        )])
    }

    fn offloaded(&self, command: &[OsString]) -> (Option<u32>, Vec<OsString>) {
        let process = VeProcess::this(&Node::this(), command);
        (process.host.rank, process.command)
    }
}
