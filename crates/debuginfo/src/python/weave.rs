//! Putting Python frames in the place of the evaluation loop's, in a native stack.

use wavetrap_model::{Frame, base_name};

use super::{Calls, Interpreter, PythonFrame};
use crate::process::AddressSpace;
use crate::unwind::{Memory, StackFrame};

const EVALUATION_LOOP: &str = "_PyEval_EvalFrameDefault";
const GIL_TAKERS: [&str; 5] = [
    "take_gil",
    "PyEval_RestoreThread",
    "PyEval_AcquireThread",
    "PyGILState_Ensure",
    "_PyThreadState_Attach",
];
pub const HOLDS_GIL: &str = "holding the GIL";
pub const WAITS_FOR_GIL: &str = "waiting for the GIL";
/// How the names start of the functions that only pass a call on. Which of them a call goes
/// through changes as the interpreter specialises it, so they would split equal stacks.
const PLUMBING: [&str; 16] = [
    "Py",
    "_Py",
    "_TAIL_CALL",
    "cfunction_",
    "method_",
    "function_code",
    "call_",
    "do_call",
    "object_va",
    "slot_",
    "type_call",
    "vectorcall",
    "wrap",
    "pymain_",
    "pyrun_",
    "run_",
];

/// A thread's stack for people.
pub struct Woven {
    pub frames: Vec<Frame>,
    /// Whether it holds the GIL or waits for it, in words.
    pub gil: Option<&'static str>,
    /// The frames that are Python's, each with its index.
    pub python: Vec<(usize, PythonFrame)>,
}

/// As [`AddressSpace::frames`], with the thread's Python frames if it has any.
pub fn weave(
    space: &AddressSpace,
    stack: &[StackFrame],
    python: Option<(&Interpreter, &Calls)>,
    memory: &dyn Memory,
) -> Woven {
    let Some((interpreter, calls)) = python else {
        return Woven { frames: space.frames(stack), gil: None, python: Vec::new() };
    };
    let native = space.frames_with_depth(stack);
    let gil = match calls.holds_gil {
        true => Some(HOLDS_GIL),
        false => (native.iter().any(|(frame, _)| GIL_TAKERS.contains(&name(frame))))
            .then_some(WAITS_FOR_GIL),
    };
    let depths = evaluation_depths(interpreter, calls, stack, &native);
    let named = calls.calls.iter().zip(&calls.frames).filter_map(|(call, &address)| {
        let depth = depths.get(call.evaluation).copied().unwrap_or(usize::MAX);
        let own = PythonFrame { release: interpreter.release(), address, code: call.code };
        Some(((interpreter.frame(call, memory)?, Some(own)), depth))
    });
    let mut python = named.peekable();
    if python.peek().is_none() {
        let frames = native.into_iter().map(|(frame, _)| frame).collect();
        return Woven { frames, gil, python: Vec::new() };
    }
    // A program that has the interpreter linked into it has the user's code in the same file.
    let is_only_python = base_name(&interpreter.module).contains("python");
    let (mut frames, mut is_innermost) = (Vec::new(), true);
    for (frame, depth) in native {
        while let Some((called, _)) = python.next_if(|(_, at)| Some(*at) <= depth) {
            frames.push(called);
            is_innermost = false;
        }
        let module = frame.module.as_deref().unwrap_or_default();
        let is_plumbing = PLUMBING.iter().any(|start| name(&frame).starts_with(start));
        let is_dropped = match module == interpreter.module {
            true if is_only_python => is_plumbing || !is_innermost || frame.function.is_none(),
            true => is_plumbing && name(&frame).contains("Py"),
            false => {
                python.peek().is_none()
                    && (name(&frame).starts_with("__libc_start")
                        || base_name(module).starts_with("python"))
            }
        };
        frames.extend((!is_dropped).then_some((frame, None)));
    }
    frames.extend(python.map(|(frame, _)| frame));
    let (mut frames, own): (Vec<_>, Vec<_>) = frames.into_iter().unzip();
    drop_inherited(&mut frames);
    let python = (0..frames.len()).filter_map(|index| Some((index, own[index]?))).collect();
    Woven { frames, gil, python }
}

/// A forked worker, such as a data loader's, still has the stack on which its parent started it.
/// That would pass for a place where the rank is now.
fn drop_inherited(frames: &mut Vec<Frame>) {
    let is_start = |frame: &Frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        name(frame) == "_bootstrap" && file.ends_with("multiprocessing/process.py")
    };
    if let Some(start) = frames.iter().position(is_start) {
        frames.truncate(start + 1);
    }
}

fn name(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

/// The index in `stack` of each call of the evaluation loop, innermost first.
fn evaluation_depths(
    interpreter: &Interpreter,
    calls: &Calls,
    stack: &[StackFrame],
    native: &[(Frame, Option<usize>)],
) -> Vec<usize> {
    if !calls.anchors.is_empty() {
        let depth_of = |anchor: &u64| {
            let holds = |frame: &StackFrame| {
                let extent = frame.registers.sp().zip(frame.cfa);
                extent.is_some_and(|(low, high)| (low..high).contains(anchor))
            };
            stack.iter().position(holds).unwrap_or(usize::MAX)
        };
        let mut depths: Vec<usize> = calls.anchors.iter().map(depth_of).collect();
        // Frames that the unwinder left out of a very deep stack stay inside their callers.
        (1..depths.len()).rev().for_each(|at| depths[at - 1] = depths[at - 1].min(depths[at]));
        return depths;
    }
    let loops = native.iter().filter(|(frame, _)| name(frame).starts_with(EVALUATION_LOOP));
    let mut depths: Vec<usize> = loops.filter_map(|(_, depth)| *depth).collect();
    depths.dedup();
    let count = calls.calls.len();
    if depths.len() > count {
        // The innermost loop has not taken up its frame yet, or has just let it go.
        depths.drain(..depths.len() - count);
    } else if depths.len() < count {
        // In a stripped file, the loop's rarely run parts have no name.
        let is_inside = |frame: &Frame| frame.module.as_ref() == Some(&interpreter.module);
        let first = native.iter().find(|(frame, _)| is_inside(frame)).and_then(|found| found.1);
        depths.splice(..0, std::iter::repeat_n(first.unwrap_or(usize::MAX), count - depths.len()));
    }
    depths
}
