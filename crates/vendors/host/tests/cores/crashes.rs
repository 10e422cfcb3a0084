//! What each kind of crash is reported as.

use wavetrap_model::{Access, Address, Event, Kind, Missing, Signal, Thread, Witness};

use crate::program::{Program, fault, line, names, open, own_frame};

const SEGV: Option<Signal> = Some(Signal(11));
const TO_STORE: [&str; 5] = ["store", "update", "relay", "step", "main"];

fn event(program: &Program, how: &str) -> Event {
    fault(&*open(&program.crash(how)))
}

#[test]
fn a_segfault_has_its_thread_address_and_line() {
    let Some(program) = Program::c("-g -O2") else { return };
    for core in [program.crash("threads"), program.gcore("threads", &["run"], &[])] {
        let target = open(&core);
        let event = fault(&*target);
        assert_eq!((event.kind, event.signal, event.address), (Kind::Segfault, SEGV, Some(0x1230)));
        assert_eq!((event.vendor, event.detail.as_deref()), (Some("host"), Some("SEGV_MAPERR")));
        assert_eq!(names(&event.frames)[..5], ["store", "update", "relay", "step", "work"]);
        assert_eq!((event.frames[0].line, event.frames[0].inlined), (line("store"), true));
        assert_eq!((event.frames[2].line, event.frames[2].inferred), (line("relay"), true));
        assert_eq!(target.unit_count(), 4);
        let thread = event.units[0].get("thread").unwrap().number();
        assert!(thread > target.process().pid.map(u64::from));
        assert_eq!(event.notes, []);
    }
}

#[test]
fn memory_comes_from_the_core_then_the_binary() {
    let Some(program) = Program::c("-g") else { return };
    let target = open(&program.gcore("constant", &["run"], &[]));
    let event = fault(&*target);
    assert_eq!((event.access, &event.inferred[..]), (Some(Access::Write), &["access"][..]));
    let at = |offset| Address { space: "host", owner: Thread::default(), offset };
    let mut text = [0; 4];
    assert_eq!((target.read(at(event.address.unwrap()), &mut text), &text), (Ok(()), b"text"));
    assert_eq!(target.read(at(8), &mut text), Err(Missing::NotDumped));
    let registers = target.registers(Thread::default());
    let pc = registers.iter().find(|register| ["rip", "pc"].contains(&&*register.name)).unwrap();
    assert_eq!(pc.value, Ok(event.pc.unwrap().to_le_bytes().to_vec()));
}

#[test]
fn a_handler_does_not_hide_the_crash() {
    let Some(program) = Program::c("-g -O2") else { return };
    for how in ["reraise", "reraise-blocked", "handler-aborts"] {
        let event = event(&program, how);
        let expected = (SEGV, Some(0x1230), Some(Access::Write));
        assert_eq!((event.signal, event.address, event.access), expected, "{how}");
        assert_eq!(names(&event.frames), TO_STORE, "{how}");
    }
    let abort = event(&program, "assert-reraise");
    assert_eq!((abort.kind, own_frame(&abort).line), (Kind::Abort, line("check")));
}

#[test]
fn a_handler_of_a_harmless_signal_is_blamed_for_its_own_abort() {
    let Some(program) = Program::c("-g -O2") else { return };
    let event = event(&program, "alarm-aborts");
    assert_eq!((event.kind, own_frame(&event).line), (Kind::Abort, line("give up")));
}

#[test]
fn fortran_is_seen_through_its_runtime_s_handler() {
    let Some(program) = Program::build("gfortran", "crash.f90", "-g") else { return };
    let event = event(&program, "handled");
    assert_eq!((event.signal, event.address), (SEGV, Some(0x1230)));
    assert_eq!(names(&event.frames), ["grid::halo", "sweep", "solver"]);
}

#[test]
fn cpp_names_are_qualified() {
    let Some(program) = Program::build("g++", "crash.cpp", "-g -O2") else { return };
    assert_eq!(
        event(&program, "throw").notes,
        ["It threw a C++ exception that nothing caught.".into()]
    );
    let event = event(&program, "");
    let names = names(&event.frames);
    assert!(names.contains(&"mesh::Grid<int>::sum::{lambda(int)#1}::operator()"), "{names:?}");
    assert!(names.contains(&"mesh::(anonymous namespace)::refine"), "{names:?}");
}

#[test]
fn an_assertion_keeps_its_text() {
    let Some(program) = Program::c("-g") else { return };
    let event = event(&program, "assert");
    assert_eq!(
        (event.kind, event.address, own_frame(&event).line),
        (Kind::Abort, None, line("check"))
    );
    assert!(event.message.unwrap().ends_with("check: Assertion `count > 100' failed."));
}

#[test]
fn a_wild_call_names_its_caller() {
    let Some(program) = Program::c("-g -O2") else { return };
    for (how, address) in [("null", 0), ("wild", 0x5550)] {
        let event = event(&program, how);
        assert_eq!(
            (event.pc, event.address, event.access),
            (Some(address), None, Some(Access::Execute))
        );
        assert_eq!(names(&event.frames), ["??", "jump", "main"]);
        assert_eq!(event.frames[1].line, line("jump"));
    }
}

#[test]
fn a_stack_overflow_is_short_and_says_so() {
    let Some(program) = Program::c("-g") else { return };
    for how in ["overflow", "overflow-handled"] {
        let event = event(&program, how);
        assert_eq!(
            (event.signal, event.headline.as_ref().map(|it| it.id())),
            (SEGV, Some("core.stack-overflow"))
        );
        let mut names = names(&event.frames);
        assert!(names.len() < 30);
        names.dedup();
        assert_eq!(names, ["descend", "<frames omitted>", "descend", "main"]);
        assert!(event.details.get("stack_depth").unwrap().number() > Some(10_000));
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn faults_with_no_address_invent_none() {
    let Some(program) = Program::c("-g") else { return };
    let divide = event(&program, "divide");
    assert_eq!((divide.kind, divide.address), (Kind::Arithmetic, None));
    assert_eq!(
        (divide.detail.as_deref(), divide.frames[0].line),
        (Some("FPE_INTDIV"), line("divide"))
    );
    let high = event(&program, "high-bits");
    assert_eq!((high.signal, high.address), (SEGV, None));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn an_overwritten_stack_says_so() {
    let Some(program) = Program::c("-g -O0") else { return };
    let event = event(&program, "smash");
    assert_eq!(names(&event.frames), ["smash", "??"]);
    assert!(event.notes.last().unwrap().to_string().ends_with("the rest of it is overwritten."));
}

#[test]
fn a_signal_from_another_process_is_no_crash() {
    let Some(program) = Program::c("-g") else { return };
    let event = event(&program, "sent");
    assert_eq!((event.kind, event.witness), (Kind::Killed, Witness::Killed));
    assert!(event.details.get("sender_pid").is_some());
}

#[test]
fn a_snapshot_has_no_fault() {
    let Some(program) = Program::c("-g") else { return };
    let target = open(&program.gcore("", &["break step", "run"], &[]));
    assert!(target.faults().is_empty());
    assert_eq!(names(&target.frames(Thread::default())), ["step", "main"]);
}

#[test]
fn the_rank_comes_from_the_environment_alone() {
    let Some(program) = Program::c("-s") else { return };
    let variables =
        [("OMPI_COMM_WORLD_RANK", "5"), ("SLURMD_NODENAME", "node12"), ("NOTE", "RANK=8")];
    let process = open(&program.crash_with("plain RANK=9", &variables)).process();
    assert_eq!((process.rank, process.host.as_deref()), (Some(5), Some("node12")));
    assert_eq!(open(&program.crash_with("setenv", &variables)).process().rank, Some(41));
    assert_eq!(open(&program.crash("plain RANK=9")).process().rank, None);

    // With no symbol to find it by, the array is still on the stack.
    let Some(program) = Program::c("-s -static") else { return };
    assert_eq!(open(&program.crash_with("plain RANK=9", &variables)).process().rank, Some(5));
}
