//! `info registers`, `register read` and `info wave`.

use wavetrap_debuginfo::variables::Scalar;
use wavetrap_model::{Register, table};

use super::{View, disassembly};
use crate::expression::Format;
use crate::{Console, Debugger, Result};

/// Without names, those that hold one number.
fn chosen(view: &View<'_>, names: &str) -> Result<Vec<Register>> {
    view.dump.need_state()?;
    let all = view.registers();
    let is_narrow = |register: &&Register| {
        register.value.as_ref().map_or(register.class != "vector", |it| it.len() <= 8)
    };
    let named = |name: &str| match name {
        "all" | "-a" | "--all" => Ok(all.clone()),
        _ if all.iter().any(|it| it.class == name) => {
            Ok(all.iter().filter(|it| it.class == name).cloned().collect())
        }
        _ => view.register(name).map(|register| vec![register]),
    };
    match names {
        "" => Ok(all.iter().filter(is_narrow).cloned().collect()),
        _ => Ok(names.split_whitespace().map(named).collect::<Result<Vec<_>>>()?.concat()),
    }
}

fn hex(register: &Register) -> String {
    let word = |bytes: &[u8]| Format(Some('x')).apply(Scalar::Unsigned(bytes.len() as u8), bytes);
    match &register.value {
        Ok(bytes) if bytes.len() <= 8 => word(bytes),
        Ok(bytes) => format!("{{{}}}", bytes.chunks(4).map(word).collect::<Vec<_>>().join(", ")),
        Err(why) => format!("<{why}>"),
    }
}

fn preamble(view: &View<'_>, registers: &[Register], console: &mut Console<'_>) -> Result<()> {
    view.dump.caution(console)?;
    console.lines(registers.is_empty().then_some("The dump holds no registers of this thread."))?;
    let are_callees = !view.frames.is_empty()
        && !view.scope().is_innermost()
        && view.callers_registers().is_none();
    console.lines(
        are_callees
            .then_some("These are the innermost frame's registers: this frame's were not saved."),
    )
}

pub fn info(debugger: &mut Debugger, names: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let registers = chosen(&view, names)?;
    preamble(&view, &registers, console)?;
    let width = registers.iter().map(|register| register.name.len()).max().unwrap_or(0).max(8);
    console.lines(registers.iter().map(|register| {
        let narrow = register.value.as_ref().ok().filter(|bytes| bytes.len() <= 8);
        let decimal = narrow.map(|it| Format(Some('d')).apply(Scalar::Signed(it.len() as u8), it));
        format!("{:width$}  {:18}  {}", register.name, hex(register), decimal.unwrap_or_default())
            .trim_end()
            .to_owned()
    }))
}

pub fn read(debugger: &mut Debugger, names: &str, console: &mut Console<'_>) -> Result<()> {
    let view = debugger.dumps()?.view();
    let registers = chosen(&view, names)?;
    preamble(&view, &registers, console)?;
    let width = registers.iter().map(|register| register.name.len()).max().unwrap_or(0);
    console.lines(
        registers.iter().map(|register| format!("{:>width$} = {}", register.name, hex(register))),
    )
}

pub fn wave(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let view = View::new(dumps.current(), dumps.focus.thread, 0);
    view.dump.need_state()?;
    view.dump.caution(console)?;
    match view.dump.target.describe_unit(view.thread.unit) {
        Some(lines) => console.lines(lines)?,
        None => {
            console.line(&dumps.describe(dumps.focus))?;
            let registers = chosen(&view, "")?;
            let mut classes: Vec<&str> = Vec::new();
            for class in registers.iter().map(|register| register.class) {
                if !classes.contains(&class) {
                    classes.push(class);
                    let cells: Vec<String> = registers
                        .iter()
                        .filter(|it| it.class == class)
                        .map(|it| format!("{}: {}", it.name, hex(it)))
                        .collect();
                    console.lines(["", &format!("{class} registers:")])?;
                    console.lines(
                        table(&[], cells.chunks(4).map(<[String]>::to_vec))
                            .iter()
                            .skip(1)
                            .map(|row| format!("    {row}")),
                    )?;
                }
            }
        }
    }
    console.line("")?;
    // The rest stands even where the code is missing.
    let pc = view
        .register("pc")
        .ok()
        .and_then(|it| it.value.ok()?.try_into().ok())
        .map(u64::from_le_bytes);
    let listed = disassembly::around(&view, &*debugger.sources, pc.or(view.frame().pc), console);
    listed.or_else(|error| console.line(&format!("No disassembly: {error}")))
}
