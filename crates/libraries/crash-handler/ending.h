/* When an MPI process fails, Slurm and Hydra kill every process of the job at once, and with them
 * the `run` of each task. So such a process first tells its `run`, and waits for the verdict.
 *
 * A part of handler.c. */

/* These are set only where each task has its own `run`. */
static char ending_file[PATH_MAX + 256];
static pid_t watcher;
static unsigned task_number;

static pid_t started_as;

static int find_mpi(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    const char *name = strrchr(library->dlpi_name, '/');
    if (!name || strncmp(name, "/libmpi", 7) != 0) return 0;
    *(const char **)path = library->dlpi_name;
    return 1;
}

static const char *mpi_library(void) {
    const char *path = NULL;
    if (getpid() == started_as) dl_iterate_phdr(find_mpi, &path);
    return path;
}

/* `how` is a word for the kind of `number`. The `run` removes the file when it is done. */
static void announce_end(const char *how, int number) {
    static atomic_bool is_announced;
    if (!watcher || atomic_exchange(&is_announced, true)) return;
    char text[64];
    char *end = put(put_number(put(text, how), (uintptr_t)number), "\n");
    int file = open(ending_file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return;
    bool is_written = syscall(SYS_write, file, text, end - text) == end - text;
    close(file);
    /* That wakes it. Otherwise it looks within a second. */
    if (getppid() == watcher) kill(watcher, SIGCHLD);
    for (int waited = 0; is_written && waited < LONGEST_HOLD_MS; waited++, nap())
        if (waited % 20 == 0 && access(ending_file, F_OK) != 0) break;
}

/* A function of `library` or of those that it needs, which Python loads out of our sight. */
static void *function_below(const char *library, const char *name) {
    void *handle = library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return handle ? dlsym(handle, name) : NULL;
}

/* Saves the line at which this process gives up. MPI may pass one abort through several calls. */
static void record_exit(int status, bool is_abort) {
    static atomic_bool is_recorded;
    if (getpid() == started_as && !crashed && !atomic_exchange(&is_recorded, true))
        be_read("exit", (uintptr_t[]){(uintptr_t)status, is_abort}, 2);
}

/* 1 or 0, or -1 if MPI cannot be asked. Libraries are not opened for a process that succeeded:
 * by now that could run their constructors again. */
static int mpi_says(const char *question, bool has_failed) {
    int (*ask)(int *) = dlsym(RTLD_DEFAULT, question);
    if (!ask && has_failed) ask = function_below(mpi_library(), question);
    int answer = 0;
    return ask && ask(&answer) == 0 ? answer != 0 : -1;
}

static void at_exit(int status, void *unused) {
    (void)unused;
    status &= 0xff;
    if (!mpi_library() || mpi_says("MPI_Finalized", status) != 0 ||
        mpi_says("MPI_Initialized", status) != 1)
        return;
    record_exit(status, false);
    if (status) announce_end("exit ", status);
}

struct library_search {
    int libraries_to_skip;
    const char *library;
};

static int next_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct library_search *search = data;
    search->library = library->dlpi_name;
    return search->libraries_to_skip-- == 0;
}

/* The function that would have been called without us, wherever it was loaded. */
static void *displaced(const char *name, void *ours) {
    void *found = dlsym(RTLD_NEXT, name);
    for (int index = 1; !found || found == ours; index++) {
        struct library_search search = {.libraries_to_skip = index};
        if (!dl_iterate_phdr(next_library, &search)) return NULL;
        found = function_below(search.library, name);
    }
    return found;
}

/* A traceback names no rank, and a launcher may lose its own word on who aborted. */
static void list_abort(void) {
    char line[64];
    append_to_list(line, put(put_number(line, (uintptr_t)getpid()), "\taborted the job\n"), FULL_LIST);
    /* Slurm drops the output that is still on its way when it kills a step. */
    for (int waited = 0; waited < LAST_OUTPUT_MS; waited++) nap();
}

/* Their arguments are pointers or integers, as each MPI has it, and are passed on as they came. */
#define ABORT_FUNCTION(name, status)                                                       \
    EXPORTED int name(intptr_t first, intptr_t second, intptr_t third, intptr_t fourth) {  \
        int (*next)(intptr_t, intptr_t, intptr_t, intptr_t) = displaced(#name, name);      \
        record_exit((int)status & 0xff, true);                                             \
        if (!watcher && folder[0]) list_abort();                                           \
        announce_end("abort ", (int)status & 0xff);                                        \
        if (!next) _exit((int)status);                                                     \
        return next(first, second, third, fourth);                                         \
    }
ABORT_FUNCTION(MPI_Abort, second)
/* Open MPI's own errors and its Fortran come this way. */
ABORT_FUNCTION(PMIx_Abort, first)

static void watch_ending(void) {
    /* It holds the pid of the `run` and its task. */
    const char *task = getenv("WAVETRAP_RUN_TASK");
    if (task && sscanf(task, "%d %u", &watcher, &task_number) == 2)
        put_number(put(put(ending_file, folder), "/.scratch/ending"), task_number);
    started_as = getpid();
#ifdef __GLIBC__
    on_exit(at_exit, NULL);
#endif
}
