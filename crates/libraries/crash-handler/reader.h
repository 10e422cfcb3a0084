/* Having wavetrap read this process from outside, while the calling thread waits.
 *
 * A part of handler.c. */

enum { LONGEST_HOLD_MS = 60000, HOLD_IN_HASTE_MS = 2000, GO_BETWEEN_STACK = 16 << 10 };

/* Sanitizers take `clone` for a fork, and leave this name for it alone. */
extern int __clone(int (*)(void *), void *, int, void *, ...);

/* Whom the program itself lets trace it under Yama, as Open MPI does its other ranks. */
static unsigned long own_tracer;

EXPORTED int prctl(int option, ...) {
    unsigned long values[4];
    va_list arguments;
    va_start(arguments, option);
    for (int i = 0; i < 4; i++) values[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if (option == PR_SET_PTRACER) own_tracer = values[0];
    return NEXT(prctl)(option, values[0], values[1], values[2], values[3]);
}

/* Yama lets only an ancestor trace, or one named process and those below it. */
static void permit_tracer(unsigned long pid) { kernel(SYS_prctl, PR_SET_PTRACER, pid, 0, 0, 0); }

static void mask_signals(const sigset_t *mask, sigset_t *before) {
    kernel(SYS_rt_sigprocmask, SIG_SETMASK, mask, before, NSIG / 8);
}

static int wait_for_child(long child, int patience) {
    for (int waited = 0, status; child > 0; waited++, nap()) {
        long ended = kernel(SYS_wait4, child, &status, WNOHANG | __WALL, NULL);
        if (ended != 0) return ended == child && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
        if (waited == patience) kernel(SYS_kill, child, SIGKILL);
        if (waited == patience + 1000) break;
    }
    return 0;
}

struct reading {
    const char *arguments[11];
    atomic_bool is_permitted;
    char *stack;
    int patience;
};

static int become_reader(void *reading) {
    static const char *environment[] = {"WAVETRAP_COLLECTOR=1", NULL};
    kernel(SYS_execve, job.program, ((struct reading *)reading)->arguments, environment);
    static const char complaint[] = "wavetrap: a failure was not read, since wavetrap cannot be run on this node\n";
    kernel(SYS_write, 2, complaint, sizeof complaint - 1);
    return 127;
}

/* Starts wavetrap as a grandchild. A child that calls exec always sends SIGCHLD as it ends, and any
 * `wait` finds it. This one does not exec, so the job notices neither process. */
static int go_between(void *given) {
    struct reading *reading = given;
    /* In the kernel's form, all zeros is the default action, which keeps a child's status. */
    kernel(SYS_rt_sigaction, SIGCHLD, (long[4]){0}, NULL, NSIG / 8);
    for (int waited = 0; !reading->is_permitted && waited < 1000; waited++) nap();
    int flags = CLONE_VM | CLONE_VFORK | SIGCHLD;
    return wait_for_child(__clone(become_reader, reading->stack + GO_BETWEEN_STACK, flags, reading), reading->patience);
}

/* For `task`, with up to three `values`. Returns wavetrap's exit status. */
static int be_read(const char *task, const uintptr_t *values, int count) {
    char numbers[5][24];
    struct reading reading = {{job.program, "run-helper", task, job.folder, job.node, numbers[0], numbers[1]}};
    put_number(numbers[0], (uintptr_t)this_process());
    put_number(numbers[1], (uintptr_t)this_thread());
    for (int i = 0; i < count; i++) {
        put_number(numbers[2 + i], values[i]);
        reading.arguments[7 + i] = numbers[2 + i];
    }
    /* The thread's own stack may be nearly full, and a crashed process may be out of memory. */
    static SELDOM_USED char stacks[3][2 * GO_BETWEEN_STACK] __attribute__((aligned(16)));
    bool is_in_haste = is_same(task, "terminate");
    reading.stack = stacks[is_in_haste ? 2 : is_same(task, "crash")];
    reading.patience = is_in_haste ? HOLD_IN_HASTE_MS : LONGEST_HOLD_MS;
    sigset_t all, before;
    sigfillset(&all);
    mask_signals(&all, &before);
    /* `fork` would run the program's own hooks, and copy the tables of all its memory. */
    int child = __clone(go_between, reading.stack + 2 * GO_BETWEEN_STACK, CLONE_VM, &reading);
    if (own_tracer != PR_SET_PTRACER_ANY) permit_tracer((unsigned long)child);
    reading.is_permitted = true;
    int status = wait_for_child(child, 2 * LONGEST_HOLD_MS);
    permit_tracer(own_tracer ? own_tracer : (unsigned long)watcher);
    mask_signals(&before, NULL);
    return status;
}
