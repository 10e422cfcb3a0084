//! The requests that only look: stacks, variables, memory and code.

use std::path::{Path, PathBuf};

use base64::Engine;
use emmy_dap_types::types::StackFramePresentationhint;
use emmy_dap_types::{responses, types};
use serde::Serialize;
use serde_json::Value;
use wavetrap_debugger::Result;
use wavetrap_model::{Frame, base_name};

use crate::session::Session;
use crate::subject::{At, Code, Page, Pointer, Variable};
use crate::wire::{Editor, Extended, Request, body};

const MOST_BYTES: u64 = 1 << 20;
const MOST_INSTRUCTIONS: u32 = 1 << 14;

#[derive(Serialize)]
struct Disassembly {
    instructions: Vec<Extended<types::DisassembledInstruction>>,
}

fn variable(variable: Variable) -> types::Variable {
    types::Variable {
        name: variable.name,
        value: variable.value,
        type_field: variable.type_name,
        variables_reference: variable.children as i64,
        indexed_variables: variable.length.map(|length| length.min(i32::MAX as u64) as i64),
        memory_reference: variable.memory.map(Pointer::reference),
        ..Default::default()
    }
}

fn pointer(request: &Request) -> Result<Pointer> {
    let reference: &str = request.get("memoryReference")?;
    let base = Pointer::parse(reference).ok_or(format!("`{reference}` is not an address"))?;
    Ok(Pointer { address: base.address.wrapping_add_signed(request.get_or("offset", 0)?), ..base })
}

impl Session {
    pub fn inspect(&mut self, request: &Request, editor: &Editor) -> Result<Value> {
        let frame = request.arguments["frameId"].as_u64();
        let at = frame.map(|frame| self.frames.get(frame as usize).copied()).transpose()?;
        let (subject, debugger) = self.subject();
        Ok(match &*request.command {
            "threads" => {
                let threads = subject.threads().into_iter();
                let threads = threads.map(|(id, name)| types::Thread { id: id as i64, name });
                body(responses::ThreadsResponse { threads: threads.collect() })
            }
            "stackTrace" => self.stack_trace(request, editor)?,
            "exceptionInfo" => {
                let (name, story) = subject.exception(debugger, request.get("threadId")?)?;
                body(responses::ExceptionInfoResponse {
                    exception_id: name,
                    description: story.into(),
                    break_mode: types::ExceptionBreakMode::Unhandled,
                    details: None,
                })
            }
            "scopes" => {
                let scopes = subject.scopes(debugger, at.ok_or("`scopes` needs a `frameId`")?)?;
                let scopes = scopes.into_iter().map(|scope| types::Scope {
                    name: scope.name,
                    presentation_hint: Some(types::ScopePresentationhint::String(
                        scope.hint.to_owned(),
                    )),
                    variables_reference: scope.children as i64,
                    expensive: scope.hint == "registers",
                    ..Default::default()
                });
                body(responses::ScopesResponse { scopes: scopes.collect() })
            }
            // Only arrays are paged, and they have no named parts.
            "variables" if request.arguments["filter"] == "named" => {
                body(responses::VariablesResponse::default())
            }
            "variables" => {
                let page =
                    Page { start: request.get_or("start", 0)?, count: request.get_or("count", 0)? };
                let rows = subject.variables(debugger, request.get("variablesReference")?, page)?;
                body(responses::VariablesResponse {
                    variables: rows.into_iter().map(variable).collect(),
                })
            }
            "evaluate" => {
                let text = request.get("expression")?;
                if request.arguments["context"] == "hover"
                    && debugger.live.has_job()
                    && may_act(text)
                {
                    return Err("that could change the program; evaluate it in the console".into());
                }
                let row = variable(subject.evaluate(debugger, at, text)?);
                body(responses::EvaluateResponse {
                    result: row.value,
                    type_field: row.type_field,
                    variables_reference: row.variables_reference,
                    indexed_variables: row.indexed_variables,
                    memory_reference: row.memory_reference,
                    ..Default::default()
                })
            }
            "readMemory" => self.read_memory(request)?,
            "disassemble" => self.disassemble(request, editor)?,
            command => return Err(format!("`{command}` is not supported").into()),
        })
    }

    /// `None` for a file that is not on this machine.
    fn source(&mut self, frame: &Frame) -> Option<types::Source> {
        let file = frame.file.as_deref().filter(|_| frame.line.is_some())?;
        // We read only in the folders that the user named, but the editor may show any file.
        let in_place = Some(Path::new(file)).filter(|path| path.is_absolute() && path.is_file());
        let path = self.debugger.sources.path(file).or(in_place.map(PathBuf::from))?;
        let source = types::Source {
            name: Some(base_name(file).to_owned()),
            path: Some(path.to_str()?.to_owned()),
            ..Default::default()
        };
        self.recorded_names.insert(path, file.to_owned());
        Some(source)
    }

    fn stack_trace(&mut self, request: &Request, editor: &Editor) -> Result<Value> {
        let thread = request.get("threadId")?;
        let (subject, debugger) = self.subject();
        let (frames, owner) = subject.stack(debugger, thread)?;
        let levels = Some(request.get_or("levels", 0)?).filter(|levels| *levels > 0);
        let wanted = frames.iter().enumerate().skip(request.get_or("startFrame", 0)?);
        let rows = wanted.take(levels.unwrap_or(usize::MAX)).map(|(index, frame)| {
            let source = self.source(frame);
            let mut name = match (&source, &frame.function) {
                (Some(_), Some(function)) => function.clone(),
                _ => frame.to_string(),
            };
            name.extend(frame.inlined.then_some(" [inlined]"));
            name.extend(frame.inferred.then_some(" [inferred]"));
            let column = frame.column.unwrap_or(1).max(1) - 1 + editor.first_column;
            let place = source.as_ref().and(frame.line).map(|line| (editor.line(line), column));
            let pc = frame.pc.map(|address| Pointer { address, owner: Some(owner) });
            let hint = if source.is_some() {
                StackFramePresentationhint::Normal
            } else {
                StackFramePresentationhint::Subtle
            };
            types::StackFrame {
                id: self.frames.add(At { thread, frame: index }) as i64,
                name,
                presentation_hint: Some(hint),
                source,
                line: place.unwrap_or_default().0.into(),
                column: place.unwrap_or_default().1.into(),
                instruction_pointer_reference: pc.map(Pointer::reference),
                ..Default::default()
            }
        });
        Ok(body(responses::StackTraceResponse {
            stack_frames: rows.collect(),
            total_frames: Some(frames.len() as i64),
        }))
    }

    fn read_memory(&mut self, request: &Request) -> Result<Value> {
        const PAGE: u64 = 4096;
        let start = pointer(request)?;
        let size = request.get::<u64>("count")?.min(MOST_BYTES).min(u64::MAX - start.address);
        let (subject, debugger) = self.subject();
        // With no bytes it fails only if there is nobody to ask.
        let mut bytes = subject.read(debugger, start, 0)?;
        // The longest start that can be read, by halving.
        let (mut attempt, mut too_many) = (size, size + 1);
        while attempt > bytes.len() as u64 {
            match subject.read(debugger, start, attempt) {
                Ok(read) if read.len() as u64 == attempt => bytes = read,
                _ => too_many = attempt,
            }
            attempt = u64::midpoint(bytes.len() as u64, too_many);
        }
        let (read, end) = (bytes.len() as u64, start.address + bytes.len() as u64);
        Ok(body(responses::ReadMemoryResponse {
            address: format!("{:#x}", start.address),
            data: Some(base64::prelude::BASE64_STANDARD.encode(bytes)),
            unreadable_bytes: Some((size - read).min(PAGE - end % PAGE) as i64),
        }))
    }

    /// The protocol wants exactly as many as were asked for, so blanks stand outside the function.
    fn disassemble(&mut self, request: &Request, editor: &Editor) -> Result<Value> {
        let middle = pointer(request)?;
        let start = i64::from(request.get_or::<i32>("instructionOffset", 0)?);
        let count = request.get::<u32>("instructionCount")?.min(MOST_INSTRUCTIONS);
        let window = start..start + i64::from(count);
        let (subject, debugger) = self.subject();
        let Code { first, instructions } = subject.code(debugger, middle, window.clone())?;
        let last = instructions.len().checked_sub(1).ok_or("there is no code at that address")?;
        let rows = window.map(|position| {
            let nearest = (position - first).clamp(0, last as i64);
            let (instruction, beyond) =
                (&instructions[nearest as usize], position - first - nearest);
            let address = format!("{:#x}", instruction.address.saturating_add_signed(beyond));
            let mut known = types::DisassembledInstruction { address, ..Default::default() };
            if beyond == 0 {
                known.location = self.source(&instruction.place);
                known.line = known
                    .location
                    .as_ref()
                    .and(instruction.place.line)
                    .map(|line| editor.line(line).into());
                known.instruction.clone_from(&instruction.text);
                known.instruction_bytes = instruction.bytes.clone().into();
                known.symbol.clone_from(&instruction.place.function);
            }
            Extended { known, reason: None, presentation_hint: (beyond != 0).then_some("invalid") }
        });
        Ok(body(Disassembly { instructions: rows.collect() }))
    }
}

/// Whether an expression assigns, or may call a function. An editor sends whatever is under the mouse.
fn may_act(text: &str) -> bool {
    let text: String = text.split_whitespace().collect();
    let comparisons = ["==", "!=", "<=", ">="];
    let is_called =
        |(at, _)| text[..at].ends_with(|it: char| it.is_alphanumeric() || "_)]".contains(it));
    ["++", "--", "<<=", ">>="].iter().any(|sign| text.contains(sign))
        || comparisons.iter().fold(text.clone(), |text, it| text.replace(it, "")).contains('=')
        || text.match_indices('(').any(is_called)
}
