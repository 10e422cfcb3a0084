//! A Python heap made of the input: a byte for the release, a line for an expression, and memory.

use wavetrap_debugger::Plain;
use wavetrap_debugger::python::{Room, Scope, Term};
use wavetrap_debuginfo::python::{PythonFrame, Release};

pub fn heap(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let (line, memory) = rest.split_at(rest.iter().position(|it| *it == b'\n').unwrap_or(0));
    let minor = 8 + choice % 7;
    let release = Release { minor, is_free_threaded: minor > 12 && choice > 127 };
    let memory = Plain(memory);
    let scope = Scope::new(&memory, PythonFrame { release, address: 8, code: 64 });
    let variables = scope.variables().into_iter().flatten().map(|(_, term)| term);
    let typed = scope.evaluate(&String::from_utf8_lossy(line), &|name| scope.no_variable(name));
    // Few inputs have a whole frame, so the first addresses are tried as objects too.
    for term in variables.take(8).chain(typed).chain([8, 16, 32].map(Term::Object)) {
        scope.show(&term, Room::WHOLE);
        scope.parts(&term);
    }
}
