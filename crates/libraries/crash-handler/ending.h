/* When an MPI process fails, Slurm and Hydra kill every process of the job at once, and with them
 * the `run` of each task. So such a process first tells its `run`, and waits for the verdict.
 *
 * A part of handler.c. */

enum { LAST_OUTPUT_MS = 300 };

static pid_t started_as;

static bool uses_mpi(void) { return this_process() == started_as && library_named("libmpi"); }

/* `how` is a word for the kind of `number`. The `run` removes the file when it is done. */
static void announce_end(const char *how, int number) {
    static atomic_bool is_announced;
    static SELDOM_USED char path[LONGEST_PATH];
    if (!job.task || !watcher || atomic_exchange(&is_announced, true)) return;
    char text[64];
    char *end = put(put_number(put(text, how), (uintptr_t)number), "\n");
    put(put_in_folder(path, "/.scratch/ending"), job.task);
    if (!append(path, text, (size_t)(end - text), 1)) return;
    /* That wakes it. Otherwise it looks within a second. */
    if (kernel(SYS_getppid) == watcher) kernel(SYS_kill, watcher, SIGCHLD);
    /* The file is also missing for a moment while the folder is moved. */
    enum { MISSING_FOR_GOOD = 25 };
    for (int waited = 0, missing = 0; waited < LONGEST_HOLD_MS && missing < MISSING_FOR_GOOD; waited++, nap())
        if (waited % 20 == 0) missing = kernel(SYS_faccessat, AT_FDCWD, path, F_OK) == 0 ? 0 : missing + 1;
}

/* Saves the line at which this process gives up. MPI may pass one abort through several calls. */
static void record_exit(int status, bool is_abort) {
    static atomic_bool is_recorded;
    if (this_process() == started_as && !crashed && !atomic_exchange(&is_recorded, true))
        be_read("exit", (uintptr_t[]){(uintptr_t)status, is_abort}, 2);
}

/* 1 or 0, or -1 if MPI cannot be asked. */
static int mpi_says(const char *question) {
    int (*ask)(int *) = displaced(question);
    int answer = 0;
    return ask && ask(&answer) == 0 ? answer != 0 : -1;
}

static void at_exit(int status, void *unused) {
    (void)unused;
    status &= 0xff;
    if (!uses_mpi() || mpi_says("MPI_Finalized") != 0 || mpi_says("MPI_Initialized") != 1) return;
    record_exit(status, false);
    if (status) announce_end("exit ", status);
}

__attribute__((destructor)) static void at_any_exit(void) { before_end(); }

#define EXIT_FUNCTION(name)          \
    EXPORTED void name(int status) { \
        before_end();                \
        NEXT(name)(status);          \
        __builtin_unreachable();     \
    }
EXIT_FUNCTION(_exit)
EXIT_FUNCTION(_Exit)

/* A traceback names no rank, and a launcher may lose its own word on who aborted. */
static void list_abort(void) {
    char line[64];
    append_to_list(line, put(put_number(line, (uintptr_t)this_process()), "\taborted the job\n"), FULL_LIST);
    /* Slurm drops the output that is still on its way when it kills a step. */
    for (int waited = 0; waited < LAST_OUTPUT_MS; waited++) nap();
}

/* Their arguments are pointers or integers, as each MPI has it, and are passed on as they came. */
#define ABORT_FUNCTION(name, status)                                                      \
    EXPORTED int name(intptr_t first, intptr_t second, intptr_t third, intptr_t fourth) { \
        int (*next)(intptr_t, intptr_t, intptr_t, intptr_t) = NEXT(name);                 \
        before_end();                                                                     \
        record_exit((int)status & 0xff, true);                                            \
        if (!job.task && job.folder) list_abort();                                        \
        announce_end("abort ", (int)status & 0xff);                                       \
        if (!next) _exit((int)status);                                                    \
        return next(first, second, third, fourth);                                        \
    }
ABORT_FUNCTION(MPI_Abort, second)
/* Open MPI's own errors and its Fortran come this way. */
ABORT_FUNCTION(PMIx_Abort, first)
