//! The text that describes a trace's packets and events.

use wavetrap_logs::pattern;

/// Ids index a table.
const MOST_EVENT_KINDS: u64 = 4096;
/// A structure has to fit the reader's window many times over.
const LARGEST_FIELD: u64 = 256;
const MOST_FIELDS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub is_signed: bool,
    /// In bytes. `None` for a string.
    pub size: Option<usize>,
    align: usize,
    /// From the start of the structure. Not fixed after a string.
    offset: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Structure {
    pub fields: Vec<Field>,
    pub(super) align: usize,
    /// The size of the fields before the first string, and their number.
    fixed: (usize, usize),
}

impl Default for Structure {
    fn default() -> Self {
        Self { fields: Vec::new(), align: 1, fixed: (0, 0) }
    }
}

/// Alignments are powers of two.
#[inline]
pub(super) fn aligned(offset: usize, align: usize) -> usize {
    (offset + align - 1) & !(align - 1)
}

impl Structure {
    pub fn index(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The size of the one at the start of `bytes`, if it is whole.
    #[inline]
    pub(super) fn size(&self, bytes: &[u8]) -> Option<usize> {
        self.end_of(self.fields.len(), bytes).filter(|size| *size <= bytes.len())
    }

    /// Where the first `count` fields end.
    #[inline]
    fn end_of(&self, count: usize, bytes: &[u8]) -> Option<usize> {
        let (mut end, fixed_count) = self.fixed;
        for field in &self.fields[fixed_count..count] {
            end = aligned(end, field.align);
            end += match field.size {
                Some(size) => size,
                None => bytes.get(end..)?.iter().position(|byte| *byte == 0)? + 1,
            };
        }
        Some(end)
    }

    #[inline]
    fn rest<'a>(&self, index: usize, bytes: &'a [u8]) -> &'a [u8] {
        let field = &self.fields[index];
        let start = field.offset.or_else(|| Some(aligned(self.end_of(index, bytes)?, field.align)));
        start.and_then(|start| bytes.get(start..)).unwrap_or_default()
    }

    /// The bits of an integer field, not sign-extended.
    #[inline]
    pub fn integer(&self, index: usize, bytes: &[u8]) -> u64 {
        let (rest, size) = (self.rest(index, bytes), self.fields[index].size.unwrap_or(0));
        match (rest.first_chunk(), size) {
            (Some(word), 1..=8) => u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * size),
            _ => rest.iter().take(size).rfold(0, |high, byte| high << 8 | u64::from(*byte)),
        }
    }

    pub fn string<'a>(&self, index: usize, bytes: &'a [u8]) -> &'a [u8] {
        self.rest(index, bytes).split(|byte| *byte == 0).next().unwrap_or_default()
    }

    fn push(&mut self, name: &str, size: Option<usize>, align: usize, is_signed: bool) {
        let is_fixed = self.fixed.1 == self.fields.len();
        let offset = is_fixed.then(|| aligned(self.fixed.0, align));
        if let (Some(offset), Some(size)) = (offset, size) {
            self.fixed = (offset + size, self.fixed.1 + 1);
        }
        self.align = self.align.max(align);
        self.fields.push(Field { name: name.to_owned(), is_signed, size, align, offset });
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventKind {
    pub name: String,
    pub payload: Structure,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// By id. Ids follow the order of the names, so they differ between versions of the simulator.
    pub events: Vec<Option<EventKind>>,
    pub event_header: Structure,
    pub(super) packet_header: Structure,
    pub(super) packet_context: Structure,
    /// The day on which the tracer was generated.
    pub date: Option<String>,
}

impl Metadata {
    pub fn parse(text: &str) -> Result<Self, String> {
        let tokens = pattern!(r#"(?s)/\*.*?\*/|//[^\n]*|"[^"]*"|:=|[A-Za-z0-9_.+-]+|[[:punct:]]"#);
        let tokens = tokens.find_iter(text).map(|token| token.as_str());
        let tokens: Vec<&str> = tokens.filter(|token| !token.starts_with('/')).collect();
        let (mut parser, mut metadata) = (Parser(&tokens), Self::default());
        let mut streams = 0;
        while !parser.0.is_empty() {
            let name = parser.next()?;
            if !["trace", "env", "clock", "stream", "event", "callsite"].contains(&name) {
                return Err(unexpected(name));
            }
            streams += usize::from(name == "stream");
            metadata.take(name, parser.block()?)?;
            parser.expect(";")?;
        }
        match () {
            () if streams > 1 => Err("it has several kinds of stream".into()),
            () if metadata.events.is_empty() => Err("it describes no events".into()),
            () if metadata.event_header.index("id").is_none() => Err("events have no id".into()),
            () if metadata.packet_context.index("packet_size").is_none() => {
                Err("packets have no size".into())
            }
            () => Ok(metadata),
        }
    }

    /// The id and layout of the events of that name.
    pub fn event(&self, name: &str) -> Option<(usize, &Structure)> {
        let mut kinds = self.events.iter().enumerate();
        kinds.find_map(|(id, it)| Some((id, &it.as_ref().filter(|it| it.name == name)?.payload)))
    }

    fn take(&mut self, name: &str, mut block: Block<'_>) -> Result<(), String> {
        let mut payload = Structure::default();
        for (key, structure) in std::mem::take(&mut block.structures) {
            *match (name, key) {
                ("trace", "packet.header") => &mut self.packet_header,
                ("stream", "packet.context") => &mut self.packet_context,
                ("stream", "event.header") => &mut self.event_header,
                ("event", "fields") => &mut payload,
                _ => return Err(unexpected(key)),
            } = structure;
        }
        block.check_byte_order()?;
        if let Some(date) = block.value("barectf_gen_date") {
            self.date = date.split('T').next().map(str::to_owned);
        }
        if name == "event" {
            let id = block.number("id").filter(|id| *id < MOST_EVENT_KINDS);
            let (id, name) = id.zip(block.value("name")).ok_or("an event lacks its id or name")?;
            self.events.resize(self.events.len().max(id as usize + 1), None);
            self.events[id as usize] = Some(EventKind { name: name.to_owned(), payload });
        }
        Ok(())
    }
}

#[derive(Default)]
struct Block<'a> {
    values: Vec<(&'a str, &'a str)>,
    structures: Vec<(&'a str, Structure)>,
}

impl<'a> Block<'a> {
    fn value(&self, key: &str) -> Option<&'a str> {
        self.values.iter().find(|(name, _)| *name == key).map(|(_, value)| value.trim_matches('"'))
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.value(key)?.parse().ok()
    }

    fn check_byte_order(&self) -> Result<(), String> {
        match self.value("byte_order") {
            None | Some("le" | "native") => Ok(()),
            Some(_) => Err("it is big-endian".into()),
        }
    }
}

struct Parser<'a>(&'a [&'a str]);

fn unexpected(token: &str) -> String {
    format!("`{}` is not expected there", token.chars().take(40).collect::<String>())
}

fn alignment(bits: u64) -> Result<usize, String> {
    let is_usable = bits.is_power_of_two() && bits <= 8 * LARGEST_FIELD;
    is_usable.then(|| bits.div_ceil(8) as usize).ok_or(format!("{bits} is no alignment"))
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<&'a str, String> {
        self.0.split_off_first().copied().ok_or_else(|| "it ends early".to_owned())
    }

    fn skip(&mut self, token: &str) -> bool {
        self.0.first() == Some(&token) && self.next().is_ok()
    }

    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        let token = self.next()?;
        if token == wanted { Ok(()) } else { Err(unexpected(token)) }
    }

    fn number_before(&mut self, end: &str) -> Result<u64, String> {
        let token = self.next()?;
        self.expect(end)?;
        token.parse().map_err(|_| unexpected(token))
    }

    fn block(&mut self) -> Result<Block<'a>, String> {
        self.entries(true)
    }

    fn entries(&mut self, may_nest: bool) -> Result<Block<'a>, String> {
        let mut block = Block::default();
        self.expect("{")?;
        while !self.skip("}") {
            let key = self.next()?;
            if may_nest && self.skip(":=") {
                block.structures.push((key, self.structure()?));
            } else {
                self.expect("=")?;
                block.values.push((key, self.next()?));
            }
            self.expect(";")?;
        }
        Ok(block)
    }

    fn structure(&mut self) -> Result<Structure, String> {
        let mut structure = Structure::default();
        self.expect("struct")?;
        self.expect("{")?;
        while !self.skip("}") {
            self.field(&mut structure)?;
        }
        if self.skip("align") {
            self.expect("(")?;
            structure.align = structure.align.max(alignment(self.number_before(")")?)?);
        }
        Ok(structure)
    }

    fn field(&mut self, structure: &mut Structure) -> Result<(), String> {
        let kind = self.next()?;
        if !["integer", "string"].contains(&kind) || structure.fields.len() == MOST_FIELDS {
            return Err(unexpected(kind));
        }
        let block =
            if self.0.first() == Some(&"{") { self.entries(false)? } else { Block::default() };
        block.check_byte_order()?;
        let name = self.next()?;
        let count = if kind == "integer" && self.skip("[") { self.number_before("]")? } else { 1 };
        self.expect(";")?;
        let size = match block.number("size") {
            _ if kind == "string" => None,
            Some(bits @ 8..=64) if bits % 8 == 0 && count <= LARGEST_FIELD / (bits / 8) => {
                Some((bits / 8 * count) as usize)
            }
            _ => return Err(format!("the size of `{name}` is not a few whole bytes")),
        };
        let is_signed = matches!(block.value("signed"), Some("true" | "TRUE" | "1"));
        structure.push(name, size, alignment(block.number("align").unwrap_or(8))?, is_signed);
        Ok(())
    }
}
