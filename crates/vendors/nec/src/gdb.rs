//! NEC's gdb. VE threads are ordinary threads to it.

use wavetrap_vendor::engine::Engine;

pub struct VeGdb;

impl Engine for VeGdb {
    fn programs(&self) -> &'static [&'static str] {
        &["/opt/nec/ve/bin/gdb", "ve-gdb"]
    }

    fn offloads(&self) -> bool {
        true
    }

    fn offload_variables(&self, before: &[String]) -> Result<Vec<String>, String> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let own = variable("URPC_VE_BIN")
            .or(variable("VEORUN_BIN"))
            .unwrap_or("/opt/nec/ve/veos/libexec/aveorun".into());
        let command = format!("{} -- {own}", before.join(" "));
        Ok(["VEORUN_BIN", "URPC_VE_BIN"].map(|name| format!("{name}={command}")).into())
    }
}
