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
        if let Some(word) = wrapper.iter().find(|word| word.contains(' ')) {
            return Err(format!("libveo cannot start {word}; move it to a path without a space"));
        }
        if node.variables.contains_key("VEO_DEBUG") {
            return Err("VEO_DEBUG starts a gdb of its own, so ours is left out; unset it".into());
        }
        let name = offload::wrapper_variable(&node);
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
