//! Every command, with what runs it on a dump and on a live job.

use crate::dumps::{
    self, across, disassembly, info, memory, registers, save, stack, tensor, variables,
};
use crate::live::{
    self, Live, assertions, breakpoints, compare, control, decomposition, look, python, start,
    threads, values,
};
use crate::{Console, Debugger, Result, script, source};

type OnDump = fn(&mut Debugger, &str, &mut Console<'_>) -> Result<()>;
pub type OnJob = fn(&mut Live, &str, &mut Console<'_>) -> Result<()>;

pub struct Command {
    /// Its name, then other spellings.
    pub names: &'static [&'static str],
    pub arguments: &'static str,
    /// One line, and after it the details.
    pub help: &'static str,
    pub on_dump: Option<OnDump>,
    pub on_job: Option<OnJob>,
}

const fn on_dump(
    names: &'static [&'static str],
    arguments: &'static str,
    run: OnDump,
    help: &'static str,
) -> Command {
    Command { names, arguments, help, on_dump: Some(run), on_job: None }
}

const fn on_job(
    names: &'static [&'static str],
    arguments: &'static str,
    run: OnJob,
    help: &'static str,
) -> Command {
    Command { names, arguments, help, on_dump: None, on_job: Some(run) }
}

impl Command {
    const fn or_on_job(self, run: OnJob) -> Self {
        Self { on_job: Some(run), ..self }
    }
}

/// What an empty line at a terminal does again, and whether with the same arguments.
pub const REPEATED: [(&str, bool); 9] = [
    ("step", true),
    ("next", true),
    ("stepi", true),
    ("nexti", true),
    ("until", false),
    ("up", true),
    ("down", true),
    ("list", false),
    ("x", false),
];

/// Those that mean something before there is a job.
pub const WITHOUT_JOB: [&str; 6] =
    ["launch", "attach", "decomposition", "build", "set error", "set timeout"];

/// Those that run in each thread of a set that names threads.
pub const IN_EACH_THREAD: [&str; 16] = [
    "bt",
    "frame",
    "up",
    "down",
    "list",
    "print",
    "whatis",
    "x",
    "disassemble",
    "info frame",
    "info symbol",
    "info args",
    "info locals",
    "info registers",
    "assign",
    "gdbmode",
];

/// Those for which such a set must name one thread of each rank.
pub const IN_ONE_THREAD: [&str; 10] =
    ["step", "next", "stepi", "nexti", "until", "finish", "across", "watch", "rwatch", "awatch"];

/// Those in which gdb would take a Python variable's name for some native one.
pub const NATIVE_ONLY: [&str; 5] = ["assign", "compare", "watch", "rwatch", "awatch"];

/// Those that need no job, and still do more than look.
pub const ACTING: [&str; 4] = ["save tensor", "save code", "shell", "source"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    on_dump(&["explain"], "", super::explain, "Print the verdict"),
    on_dump(&["focus"], "[AXIS=VALUE... | fault]", dumps::focus, "Show or change which thread is looked at\n\
        The axes are rank, pid, host, vendor, dump, device, kernel, lane, and those of `info units`:\n\
        \x20   focus rank=3 sm=124 lane=5\n\
        \x20   focus block=(2,0,0) thread=69\n\
        Axes that are left out keep their values where they can.")
        .or_on_job(look::focus),
    on_dump(&["thread", "t"], "N", dumps::thread, "Focus on a thread by its number in `info threads`")
        .or_on_job(threads::thread),
    on_dump(&["thread apply"], "all | N... COMMAND", dumps::in_all_threads, "Run a command in threads of `info threads`")
        .or_on_job(threads::apply),
    on_dump(&["bt", "backtrace", "where", "thread backtrace"], "[full] [N]", stack::backtrace, "Print the call stack, with `full` the locals too")
        .or_on_job(look::backtrace),
    on_dump(&["frame", "f", "frame select"], "[N]", stack::frame, "Show or select a frame")
        .or_on_job(|live, rest, console| look::select_frame(live, "frame", rest, console)),
    on_dump(&["up"], "[N]", stack::up, "Select the caller")
        .or_on_job(|live, rest, console| look::select_frame(live, "up", rest, console)),
    on_dump(&["down"], "[N]", stack::down, "Select the callee")
        .or_on_job(|live, rest, console| look::select_frame(live, "down", rest, console)),
    on_dump(&["list", "l"], "[[FILE:]LINE[,LAST] | FUNCTION | -]", source::list, "Print source lines")
        .or_on_job(python::list),
    on_dump(&["print", "p", "expression", "call"], "[/FORMAT] EXPRESSION", variables::print, "Print a value, in C, C++, Fortran or Python\n\
        FORMAT is x, z, d, u, o, t, c, f, or r for the members of a container. Beyond C there are:\n\
        \x20   $R7, $pc     a register            $arg2      a kernel's argument, in any build\n\
        \x20   p[0]@8       eight elements        p[4..7]    a slice\n\
        \x20   shared#0x40  an address in a space (@shared float *)0x40   a pointer into one\n\
        \x20   threadIdx, blockIdx, blockDim, gridDim, $lane and $rank")
        .or_on_job(values::print),
    on_dump(&["whatis", "ptype"], "EXPRESSION", variables::whatis, "Print a type, with its members")
        .or_on_job(values::whatis),
    on_dump(&["var", "v", "frame variable"], "[NAME]", variables::with_types, "Print the frame's variables with their types"),
    on_dump(&["across"], "[lanes | units | ranks] [/FORMAT] EXPRESSION", across::run, "Print a value in every lane, unit or rank, folded, with outliers marked")
        .or_on_job(values::across),
    on_dump(&["x", "memory read"], "[/COUNT FORMAT SIZE] [OPTIONS] ADDRESS", memory::examine, "Print memory\n\
        After the slash, as in gdb: a count, one of x d u o t c f a s i, and one of b h w g.\n\
        \x20   -m SPACE   a space of `info memory`\n\
        \x20   -f FORMAT  f16 bf16 f32 f64 e4m3 e5m2 e4m3fnuz e5m2fnuz i8..i64 u8..u64, or float16[] and the like\n\
        \x20   -s BYTES   of each line     -c LINES     -E ELEMENTS to skip")
        .or_on_job(|live, rest, console| live.pass_on("x", rest, console)),
    on_dump(&["tensor"], "[-f FORMAT] [--shape 8,2048] [-m SPACE] ADDRESS | --region ID", tensor::run, "Summarise a tensor: its range, and the first NaN or infinity\n\
        The format and the shape come from the expression's type, or from `info memory`, where they are known."),
    on_dump(&["disassemble", "di", "dis", "disa"], "[ADDRESS[,END] | all]", disassembly::run, "Print the instructions around the PC, between their source lines")
        .or_on_job(|live, rest, console| live.pass_on("disassemble", rest, console)),
    on_dump(&["info frame"], "", stack::info_frame, "Describe the selected frame")
        .or_on_job(|live, rest, console| live.pass_on("info frame", rest, console)),
    on_dump(&["info symbol"], "ADDRESS", stack::info_symbol, "Name the function and line at an address")
        .or_on_job(|live, rest, console| live.pass_on("info symbol", rest, console)),
    on_dump(&["info args"], "", variables::arguments, "Print the frame's arguments, or the kernel's")
        .or_on_job(|live, rest, console| values::variables(live, "info args", rest, console)),
    on_dump(&["info locals"], "", variables::locals, "Print the frame's locals")
        .or_on_job(|live, rest, console| values::variables(live, "info locals", rest, console)),
    on_dump(&["info registers", "i r"], "[NAME... | CLASS | all]", registers::info, "Print registers")
        .or_on_job(|live, rest, console| live.pass_on("info registers", rest, console)),
    on_dump(&["register read"], "[NAME... | -a]", registers::read, "Print registers, as msDebug does")
        .or_on_job(|live, rest, console| live.pass_on("info registers", rest, console)),
    on_dump(&["info wave"], "", registers::wave, "Print the whole of the focused wave: registers, local memory and code")
        .or_on_job(|live, rest, console| live.pass_on("info all-registers", rest, console)),
    on_dump(&["info threads"], "[all]", info::threads, "List the threads; those of a device grouped by their stacks")
        .or_on_job(|live, rest, console| live.pass_on("info threads", rest, console)),
    on_dump(&["info units"], "[AXIS=VALUE...] [all]", info::units, "List the waves, warps or cores")
        .or_on_job(|live, rest, console| live.listing("units", rest, console)),
    on_dump(&["info kernels"], "", info::kernels, "List the kernels that were running")
        .or_on_job(|live, rest, console| live.listing("kernels", rest, console)),
    on_dump(&["info devices"], "", info::devices, "List the devices")
        .or_on_job(|live, rest, console| live.listing("devices", rest, console)),
    on_dump(&["info memory"], "[ADDRESS | all]", info::memory, "List the spaces and regions of memory")
        .or_on_job(|live, rest, console| live.pass_on("info proc mappings", rest, console)),
    on_dump(&["info queues"], "", crate::queues::of_dumps, "List the calls of MPI that wait, and the messages that have no match")
        .or_on_job(crate::queues::of_job),
    on_dump(&["info dumps"], "[all]", info::dumps, "List the open dumps and their ranks"),
    on_dump(&["save tensor"], "FILE.npy TENSOR", save::tensor, "Write a tensor for NumPy\n\
        TENSOR is as for `tensor`. NumPy has no bf16 or fp8, so those become f32."),
    on_dump(&["save code"], "FOLDER", save::code, "Write the dump's code objects"),
    on_job(&["launch"], "$NAME{RANKS} PROGRAM [OPTIONS]", start::launch, "Start a job, and stop it at main\n\
        \x20   --args=\"...\"           the program's, as shell text    --env=NAME=VALUE   may be repeated\n\
        \x20   --launcher=NAME        srun, flux, mpirun, mpiexec or none; --non-mpi is the last\n\
        \x20   --launcher-args=\"...\"  for the launcher                --via=COMMAND      a prefix that reaches the nodes\n\
        \x20   --gpu                  use the vendor's gdb            --gdb=PROGRAM      use this one\n\
        \x20   --offload=$NAME        debug its VE processes too      --offload-gdb=PROGRAM\n\
        \x20   --system-symbols       read the system's debug files   --collector=PATH   wavetrap on the nodes"),
    on_job(&["attach"], "$NAME JOB[.STEP] | PID... | --core FILE... [OPTIONS]", start::attach, "Stop a running job\n\
        One number is a job's id if the scheduler has such a job, and else a pid; --pid says that it is one.\n\
        With --core, gdb opens each dump as a rank, of the program that --program names.\n\
        --gpu, --gdb, --via, --collector and --system-symbols are as for `launch`."),
    on_job(&["release", "detach"], "[$NAME]", start::release, "Let a job run on without us"),
    on_job(&["kill"], "[SET] [SIGNAL]", start::kill, "End a job, or send ranks a signal\n\
        With a signal, such as SIGTERM, USR1 or 6, stopped ranks are set running so that they take it."),
    on_job(&["defset"], "$NAME SET", live::define, "Name a set of ranks, such as $a{0..3,7},$b\n\
        Threads follow a colon: $a{0:2}, $a{*:2..7}, $a{3:*}, or by name $a{*:\"omp*\"}."),
    on_job(&["viewset"], "[SET]", live::view, "List the sets"),
    on_job(&["info ranks"], "[SET]", look::ranks, "List each rank's host, pid and state"),
    on_job(&["break", "b"], "[SET::][--pending] PLACE [if CONDITION]", |live, rest, console| live.set_breakpoint("break", rest, console), "Set a breakpoint"),
    on_job(&["tbreak"], "[SET::]PLACE [if CONDITION]", |live, rest, console| live.set_breakpoint("tbreak", rest, console), "Set a breakpoint that stops once"),
    on_job(&["watch"], "[SET::][-l | -r | -a] EXPRESSION [if CONDITION]", |live, rest, console| live.set_breakpoint("watch", rest, console), "Stop when a value changes"),
    on_job(&["rwatch"], "[SET::]EXPRESSION", |live, rest, console| live.set_breakpoint("rwatch", rest, console), "Stop when a value is read"),
    on_job(&["awatch"], "[SET::]EXPRESSION", |live, rest, console| live.set_breakpoint("awatch", rest, console), "Stop when a value is read or written"),
    on_job(&["condition"], "N [CONDITION]", |live, rest, console| live.qualify_breakpoint("-break-condition", rest, console), "Change a breakpoint's condition"),
    on_job(&["ignore"], "N COUNT", |live, rest, console| live.qualify_breakpoint("-break-after", rest, console), "Pass a breakpoint so many times"),
    on_job(&["delete", "d"], "[N...]", |live, rest, console| live.change_breakpoints("-break-delete", rest, console), "Remove breakpoints"),
    on_job(&["disable"], "[N...]", |live, rest, console| live.change_breakpoints("-break-disable", rest, console), "Turn breakpoints off"),
    on_job(&["enable"], "[N...]", |live, rest, console| live.change_breakpoints("-break-enable", rest, console), "Turn breakpoints on"),
    on_job(&["info breakpoints", "info watchpoints"], "", breakpoints::list, "List the breakpoints and watchpoints"),
    on_job(&["continue", "c", "run"], "[SET] [& | --any | --all]", |live, rest, console| live.resume("-exec-continue", rest, console), "Let ranks run, and wait for them\n\
        A script waits for all, up to `set timeout`. The prompt waits until some have stopped and for a second no more.\n\
        --all and --any choose between the two, and & does not wait. Ctrl-C halts."),
    on_job(&["step", "s"], "[SET] [N]", |live, rest, console| live.resume("-exec-step", rest, console), "Run to the next line, into calls"),
    on_job(&["next", "n"], "[SET] [N]", |live, rest, console| live.resume("-exec-next", rest, console), "Run to the next line, over calls"),
    on_job(&["stepi", "si"], "[SET] [N]", |live, rest, console| live.resume("-exec-step-instruction", rest, console), "Run one instruction"),
    on_job(&["nexti", "ni"], "[SET] [N]", |live, rest, console| live.resume("-exec-next-instruction", rest, console), "Run one instruction, over calls"),
    on_job(&["until", "u"], "[SET] [PLACE]", |live, rest, console| live.resume("-exec-until", rest, console), "Run to a later line, as out of a loop, or to a place in this frame"),
    on_job(&["finish"], "[SET]", |live, rest, console| live.resume("-exec-finish", rest, console), "Run until the selected frame returns"),
    on_job(&["halt", "interrupt"], "[SET]", control::halt, "Stop running ranks"),
    on_job(&["wait"], "[SET] [SECONDS | --any]", control::wait, "Wait for running ranks"),
    on_job(&["assign", "set variable"], "[SET::]VARIABLE = EXPRESSION", look::assign, "Change a variable"),
    on_job(&["gdbmode"], "[SET] COMMAND", control::gdbmode, "Run one of gdb's own commands in each rank"),
    on_job(&["compare"], "SET::EXPRESSION == SET::EXPRESSION [OPTIONS]", compare::run, "List the differences between two values\n\
        Either side may be $d{$a::x}, for an array that is spread as the decomposition $d says.\n\
        \x20   --abs X  --rel X   what floating-point numbers may differ by     --limit N   rows, 20 unless told"),
    on_job(&["decomposition"], "$NAME [SIZE[/RANKS][%BLOCK], ...]", decomposition::define, "Say how an array is spread over ranks\n\
        100/4 is in blocks, 100%4 cyclic, 100/4%5 cyclic in blocks of 5, and 100 whole.\n\
        Without sizes, lines of dimension, distribute, proc_grid and dim_order follow, up to `end`."),
    on_job(&["build"], "$NAME", assertions::build, "Write an assertion script, up to `end`\n\
        \x20   assert $a::x@\"f.c\":92 == $b::x@\"f.c\":92\n\
        \x20   set stop off      to go on past a difference"),
    on_job(&["start"], "$NAME", assertions::start, "Run the jobs under an assertion script"),
    on_job(&["info script"], "$NAME", assertions::results, "Count how often each assertion held"),
    on_job(&["set error"], "[WARN] FAIL", compare::set_error, "Set what floating-point numbers may differ by"),
    on_job(&["set timeout"], "SECONDS", control::set_timeout, "Set how long ranks are waited for; 60 unless told"),
    on_dump(&["source"], "FILE", script::source, "Run the commands in a file, up to the first that fails"),
    on_dump(&["shell"], "[-r [SET]] COMMAND", script::shell, "Run a shell command, without input\n\
        With -r it runs on the node of each rank, whose pid is in $WAVETRAP_PID."),
    on_dump(&["help", "h"], "[COMMAND]", super::help, "List the commands, or describe one"),
    on_dump(&["quit", "q", "exit"], "", super::quit, "Leave"),
];
