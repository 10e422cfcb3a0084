//! The options that every subcommand has: which run, and which of its PEs.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use wavetrap_command::Failure;
use wavetrap_command::files::PAGE;
use wavetrap_command::page::PageOptions;

use crate::page::Page;
use crate::web_page::WebPage;
use wavetrap_cerebras::fabric::{Fabric, Pe, Rect, describe};
use wavetrap_cerebras::layout::Layout;
use wavetrap_cerebras::trace::{Origin, Trace, Wanted};
use wavetrap_cerebras::{Problem, Simulation};

#[derive(clap::Args)]
pub struct Selection {
    /// The folder with the ELF files and the simulator's output
    #[arg(
        long = "artifact_dir",
        visible_alias = "artifact-dir",
        value_name = "DIR",
        default_value = ".",
        global = true
    )]
    artifact_dir: PathBuf,

    /// X coordinate of a PE on the fabric
    #[arg(long, global = true)]
    x: Option<u32>,

    /// Y coordinate of a PE on the fabric
    #[arg(long, global = true)]
    y: Option<u32>,

    /// A rectangle of PEs, in place of --x and --y
    #[arg(long, value_name = "X,Y,WIDTH,HEIGHT", global = true)]
    rect: Option<Rect>,

    /// Write JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    page: PageOptions,
}

#[derive(clap::Args)]
pub struct TraceSelection {
    #[command(flatten)]
    pub pes: Selection,

    /// Read the CTF streams, or the debug lines of sim.log [default: the streams, if they are there]
    #[arg(long, value_name = "TRACE", global = true, value_parser = origin_parser())]
    pub from: Option<Origin>,
}

fn origin_parser() -> impl TypedValueParser<Value = Origin> {
    PossibleValuesParser::new(["ctf", "log"])
        .map(|it| if it == "ctf" { Origin::Ctf } else { Origin::Log })
}

pub fn color_parser() -> impl TypedValueParser<Value = u8> {
    clap::value_parser!(u8).range(0..32)
}

/// Why nothing can be shown, after what else is wrong with the folder, which may be the reason.
pub fn failure(simulation: &Simulation, cause: impl ToString) -> Failure {
    let cause = cause.to_string();
    let others = simulation.problems.iter().map(Problem::to_string);
    let mut lines: Vec<String> = others.filter(|it| !cause.starts_with(it)).take(8).collect();
    lines.push(cause);
    Failure(lines.join("\n"))
}

impl Selection {
    pub fn open(&self) -> Result<Simulation, Failure> {
        self.page.html.iter().try_for_each(|file| PAGE.check(file))?;
        Simulation::open(&self.artifact_dir).map_err(crate::failure)
    }

    pub fn page(&self, simulation: &Simulation, title: &str) -> Page {
        let web = WebPage::new(&self.page, title, simulation);
        Page::new(self.json, simulation.problems.clone(), web)
    }

    /// The PEs that were asked for, if any were.
    pub fn named(&self) -> Result<Option<Rect>, Failure> {
        match (self.x, self.y, self.rect) {
            (Some(x), Some(y), None) => Ok(Some(Rect::of(Pe::at(x, y)))),
            (None, None, rect) => Ok(rect),
            _ => Err(Failure("give both --x and --y, or only --rect".into())),
        }
    }

    /// The vendor's trace commands have no default.
    pub fn require_pes(&self) -> Result<(), Failure> {
        let missing = || Failure("name a PE with --x and --y, or several with --rect".into());
        self.named()?.map(|_| ()).ok_or_else(missing)
    }

    /// The whole fabric, unless PEs were named.
    pub fn area(&self, simulation: &Simulation, fabric: Fabric) -> Result<Rect, Failure> {
        match self.named()? {
            Some(area) if !fabric.area().contains(area.last()) => {
                let how = if fabric.area().contains(area.corner) { "reaches" } else { "is" };
                let (folder, whole) = (simulation.folder.display(), fabric.area());
                let text = format!(
                    "{folder}: {area} {how} outside the {fabric} fabric; choose from {whole}"
                );
                Err(failure(simulation, text))
            }
            area => Ok(area.unwrap_or(fabric.area())),
        }
    }

    pub fn compiled<'a>(&self, simulation: &'a Simulation) -> Result<&'a Layout, Failure> {
        simulation.compiled().ok_or_else(|| {
            let folder = simulation.folder.display();
            let text =
                "no usable ELF files from cslc; name the compiler's output with --artifact_dir";
            failure(simulation, format!("{folder}: {text}"))
        })
    }
}

pub fn no_program(simulation: &Simulation, layout: &Layout, area: Rect) -> String {
    let all = layout.pes(layout.fabric.area()).into_iter();
    let others = describe(all.filter(|pe| layout.program(*pe).is_some()));
    let hint = layout.offset_note(None).unwrap_or(format!("there is one on {others}"));
    format!("{}: there is no program on {area}; {hint}", simulation.folder.display())
}

impl TraceSelection {
    pub fn area(&self, simulation: &Simulation) -> Result<Rect, Failure> {
        self.pes.area(simulation, simulation.known_fabric().map_err(|it| failure(simulation, it))?)
    }

    /// The trace of the selected PEs. Those without a program have no instructions, but may route.
    pub fn trace<'a>(
        &self,
        simulation: &'a Simulation,
        wanted: Wanted,
    ) -> Result<Trace<'a>, Failure> {
        let area = self.area(simulation)?;
        if let Some(layout) = simulation.layout().filter(|it| it.problems.is_empty())
            && wanted != Wanted::Wavelets
            && layout.pes(area).into_iter().all(|pe| layout.program(pe).is_none())
        {
            return Err(failure(simulation, no_program(simulation, layout, area)));
        }
        Trace::open(simulation, area, wanted, self.from).map_err(|it| failure(simulation, it))
    }
}

/// A note on the selected PEs that have a route or a program, and no trace.
pub fn untraced(simulation: &Simulation, trace: &Trace<'_>) -> Option<String> {
    let is_used = |pe: &Pe| {
        simulation
            .layout()
            .is_none_or(|it| it.program(*pe).is_some() || it.routes(*pe).next().is_some())
    };
    let pes = describe(trace.untraced().iter().copied().filter(is_used));
    (!pes.is_empty()).then(|| format!("the run did not trace {pes}"))
}
