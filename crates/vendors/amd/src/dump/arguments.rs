//! A kernel's arguments, by the layout in its code object's metadata. That needs no DWARF.

use rmpv::ValueRef;
use wavetrap_binary::elf::notes;
use wavetrap_debuginfo::Declaration;
use wavetrap_model::Argument;

use super::Dump;
use super::dispatch::Dispatch;

const METADATA: u32 = 32;
const MOST_DEPTH: usize = 32;
const LARGEST_ARGUMENT: u64 = 1 << 16;

fn member<'a, 'b>(map: &'a ValueRef<'b>, key: &str) -> Option<&'a ValueRef<'b>> {
    let ValueRef::Map(members) = map else { return None };
    members.iter().find(|(name, _)| text(name) == Some(key)).map(|(_, value)| value)
}

fn text<'a>(value: &'a ValueRef<'_>) -> Option<&'a str> {
    if let ValueRef::String(text) = value { text.as_str() } else { None }
}

struct Parameter {
    offset: u64,
    size: u64,
    /// OpenCL records these.
    declared: Declaration,
}

/// Those that the programmer wrote: the runtime adds hidden ones after them.
fn parameters(mut metadata: &[u8], symbol: &str) -> Option<Vec<Parameter>> {
    let metadata = rmpv::decode::read_value_ref_with_max_depth(&mut metadata, MOST_DEPTH).ok()?;
    let string = |map, key| member(map, key).and_then(text);
    let kernels = member(&metadata, "amdhsa.kernels")?.as_array()?;
    let is_it = |it| string(it, ".symbol").and_then(|it| it.strip_suffix(".kd")) == Some(symbol);
    let rows = member(kernels.iter().find(|kernel| is_it(*kernel))?, ".args")?.as_array()?;
    let is_hidden = |row| string(row, ".value_kind").is_some_and(|it| it.starts_with("hidden_"));
    let parameter = |row| {
        let owned = |key| string(row, key).map(str::to_owned);
        Some(Parameter {
            offset: member(row, ".offset")?.as_u64()?,
            size: member(row, ".size")?.as_u64()?.min(LARGEST_ARGUMENT),
            declared: Declaration { name: owned(".name"), type_name: owned(".type_name") },
        })
    };
    rows.iter().filter(|row| !is_hidden(*row)).map(parameter).collect()
}

impl Dump {
    pub(super) fn dispatch_arguments(&self, dispatch: &Dispatch) -> Option<Vec<Argument>> {
        let entry = dispatch.entry?;
        let object = self.object_at(entry)?;
        let symbol = object.function_at(entry)?.symbol;
        let metadata =
            notes(object.notes()).filter(|it| it.name == b"AMDGPU" && it.kind == METADATA);
        let parameters = metadata.filter_map(|note| parameters(note.data, &symbol)).next()?;
        let in_file = object.file.as_ref().map(|file| (&file.object, entry - object.bias));
        let declarations = Declaration::all(&symbol, in_file, parameters.len());
        let argument = |((parameter, found), position): ((Parameter, Declaration), u32)| {
            let Parameter { offset, size, declared } = parameter;
            let bytes = self.memory.bytes(dispatch.arguments.wrapping_add(offset), size);
            let name = found.name.or(declared.name);
            let declaration =
                Declaration { name, type_name: found.type_name.or(declared.type_name) };
            declaration.argument(position, bytes.as_deref().map_err(Clone::clone))
        };
        Some(parameters.into_iter().zip(declarations).zip(1..).map(argument).collect())
    }
}
