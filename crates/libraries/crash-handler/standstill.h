/* What a rank saves as a hung job is ended: its stacks, and PyTorch's flight recorder.
 *
 * A part of handler.c. */

enum {
    /* How long to wait for `run` to get the scheduler's signal too, and then to be read. */
    SPREAD_MS = 100,
    LAST_LOOK_MS = 900,
    /* The value of a queued SIGSYS with which wavetrap asks for the recorder. */
    RECORDER_REQUEST = 0x77617665,
};

static void watch_termination(void);

/* Whether `run` has been told to end a job in which nothing has failed. */
static bool is_job_terminating(void) {
    static SELDOM_USED char path[LONGEST_PATH];
    for (int waited = 0; waited < SPREAD_MS; waited += 10) kernel(SYS_nanosleep, &(struct timespec){.tv_nsec = 10000000}, NULL);
    put_in_folder(path, "/.scratch/terminating");
    return kernel(SYS_readlinkat, AT_FDCWD, path, &(char){0}, 1) > 0;
}

/* A scheduler signals every process at once, so a rank would be gone before `run` could look. */
static void before_termination(void) {
    static atomic_bool has_begun;
    if (this_process() == started_as && !crashed && !atomic_exchange(&has_begun, true) && is_job_terminating())
        be_read("terminate", NULL, 0);
}

/* C++'s string, as libstdc++ has it. */
struct string {
    const char *text;
    size_t size, more[2];
};

static void *write_recorder(void *unused) {
    /* c10d::dump_nccl_trace and c10d::dump_fr_trace, which has gloo's calls. */
    static const char *const DUMPERS[] = {"_ZN4c10d15dump_nccl_traceB5cxx11Ebbb", "_ZN4c10d13dump_fr_traceB5cxx11Ebbb"};
    static SELDOM_USED char path[LONGEST_PATH], draft[LONGEST_PATH];
    const char *rank = variable("RANK"), *entry = "collective_seq_id";
    for (int i = 0; i < 2 && rank && length_of(rank) < 16; i++) {
        /* With its calls, and without their stacks, which would need the GIL. */
        struct string (*dump)(bool, bool, bool) = displaced(DUMPERS[i]);
        if (!dump) continue;
        struct string pickle = dump(true, false, false);
        if (!memmem(pickle.text, pickle.size, entry, length_of(entry))) continue;
        put(put_in_folder(draft, "/.scratch/collectives_"), rank);
        put(put_in_folder(path, "/collectives_"), rank);
        if (append(draft, pickle.text, pickle.size, 1)) kernel(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, path);
        break;
    }
    return unused;
}

/* Starting a thread is not safe in a handler, so this is asked only of a job that is being ended. */
static bool answer_recorder_request(const siginfo_t *info) {
    pthread_t thread = 0;
    if (info->si_signo != SIGSYS || info->si_code != SI_QUEUE || info->si_value.sival_int != RECORDER_REQUEST) return false;
    if (NEXT(pthread_create)) NEXT(pthread_create)(&thread, NULL, write_recorder, NULL);
    return true;
}
