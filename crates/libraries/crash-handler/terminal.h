/* Where a job writes to a terminal, it has a stand-in for that as its output. Shells do their job
 * control through stderr, and pagers read the keyboard by its name: those need the real one.
 *
 * A part of handler.c. */

static bool is_stand_in(const char *name) { return job.terminal && job.stand_in && is_same(name, job.stand_in); }

/* After a request to `file` has failed. Returns `outcome`, unless the real terminal does better. */
static int ask_real_terminal(int outcome, int file, unsigned long request, pid_t *group) {
    char link[48], name[64] = {0};
    put_number(put(link, "/proc/self/fd/"), (uintptr_t)file);
    if (outcome < 0 && errno == ENOTTY && kernel(SYS_readlinkat, AT_FDCWD, link, name, sizeof name - 1) > 0 &&
        is_stand_in(name)) {
        long real = kernel(SYS_openat, AT_FDCWD, "/dev/tty", O_RDWR | O_CLOEXEC);
        if (real >= 0) {
            long answer = kernel(SYS_ioctl, real, request, group);
            if (answer < 0) errno = (int)-answer;
            else outcome = 0;
            kernel(SYS_close, real);
        }
    }
    return outcome;
}

EXPORTED pid_t tcgetpgrp(int file) {
    pid_t group = NEXT(tcgetpgrp)(file);
    return ask_real_terminal(group, file, TIOCGPGRP, &group) < 0 ? -1 : group;
}

EXPORTED int tcsetpgrp(int file, pid_t group) {
    return ask_real_terminal(NEXT(tcsetpgrp)(file, group), file, TIOCSPGRP, &group);
}

EXPORTED char *ttyname(int file) {
    char *name = NEXT(ttyname)(file);
    return name && is_stand_in(name) ? (char *)job.terminal : name;
}

EXPORTED int ttyname_r(int file, char *name, size_t size) {
    int error = NEXT(ttyname_r)(file, name, size);
    if (!error && is_stand_in(name) && length_of(job.terminal) < size) put(name, job.terminal);
    return error;
}

/* Ctrl-\ asks `run` for a snapshot, and the job ignores it. srun would take it up, and end its step. */
static bool is_shielded_srun;

EXPORTED int sigwait(const sigset_t *restrict signals, int *restrict number) {
    int error;
    do error = NEXT(sigwait)(signals, number);
    while (!error && is_shielded_srun && *number == SIGQUIT);
    /* Delay srun, which would kill its ranks before their stacks have been read. */
    if (!error && is_shielded_srun && *number == SIGTERM && is_job_terminating())
        kernel(SYS_nanosleep, &(struct timespec){.tv_nsec = LAST_LOOK_MS * 1000000L}, NULL);
    return error;
}
