//! `wavetrap dap`

use std::process::ExitCode;

use wavetrap_command::{Failure, SourceMap};
use wavetrap_dap::Configuration;

/// Be an editor's debugger, through the Debug Adapter Protocol on stdin and stdout
#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(Arguments {}: &Arguments) -> Result<ExitCode, Failure> {
    let open = |Configuration { paths, source_map, search_path, .. }: &Configuration| {
        // Backwards, so that a folder comes before the one that holds it.
        let maps = source_map.clone().into_iter().rev();
        let maps: Vec<SourceMap> = maps.map(|(old, new)| SourceMap { old, new }).collect();
        super::debug::open(paths, &maps, search_path).map_err(|Failure(why)| why)
    };
    wavetrap_dap::serve(std::io::stdin(), std::io::stdout(), &open)
        .map(|()| ExitCode::SUCCESS)
        .map_err(|why| Failure(why.to_string()))
}
