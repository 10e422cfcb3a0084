/* Preloaded into every process of a job that `wavetrap run` starts.
 *
 * At a crash it holds the thread, starts wavetrap to read the process from outside, and then does
 * what the program had asked for that signal. The kernel's handler stays ours: what the program
 * installs is kept in `wanted`, and is what it gets back when it asks.
 *
 * This is C because it must add no runtime to a job, and needs the target's own signal structures.
 */
#undef _FORTIFY_SOURCE /* It would rename our `longjmp`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
/* The function that one of ours stands before. Others' constructors may call it before ours ran. */
#define NEXT(name) ({ if (!next_##name) next_##name = dlsym(RTLD_NEXT, #name); next_##name; })

enum {
    LONGEST_HOLD_MS = 60000,
    LAST_OUTPUT_MS = 300,
    /* The program's handler runs on it too. Its pages cost nothing until then. */
    SIGNAL_STACK = 1 << 20,
    /* Beyond these sizes, a node's list takes no more processes without a rank, and none at all. */
    CROWDED_LIST = 256 << 10,
    FULL_LIST = 4 << 20,
    /* Exit statuses of `wavetrap run-helper crash`. */
    FORBID_CORE = 10,
    MOVE_CORE = 11,
};

static const int CRASHES[] = {SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS};

extern void __sanitizer_set_report_path(const char *) __attribute__((weak));

static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
static char folder[PATH_MAX], program[PATH_MAX], node[128];
/* A child of `vfork` shares our memory, and must not change it. */
static pid_t owner;
static bool is_watched[NSIG];
static struct sigaction wanted[NSIG];
/* The program has got over this signal before, as a JVM does all the time. */
static volatile bool is_survivable[NSIG];

/* The thread whose crash is being read or has been, and whether the reading is over. */
static atomic_int crashed;
static atomic_bool is_read;
static int crash_signal, core_choice;
static char crash_file[PATH_MAX + 256];

static pid_t this_thread(void) { return (pid_t)syscall(SYS_gettid); }

static void nap(void) {
    struct timespec millisecond = {0, 1000000};
    syscall(SYS_nanosleep, &millisecond, NULL);
}

/* `snprintf` is not safe in a handler. These return the new end. */
static char *put(char *end, const char *text) { return stpcpy(end, text); }

static char *put_number(char *end, uintptr_t number) {
    if (number >= 10) end = put_number(end, number / 10);
    *end++ = (char)('0' + number % 10);
    *end = 0;
    return end;
}

static char *put_own_path(char *end, const char *start) {
    return put_number(put(put(put(put(end, folder), start), node), "."), (uintptr_t)getpid());
}

static void append_to_list(const char *line, const char *end, off_t limit) {
    char path[PATH_MAX + 256];
    put(put(put(put(path, folder), "/processes/"), node), ".tsv");
    /* Appends from one node are whole, even over NFS. */
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (file < 0) return;
    struct stat status;
    struct rlimit largest;
    /* A write past `ulimit -f` would end the process. */
    if (fstat(file, &status) == 0 && status.st_size < limit &&
        getrlimit(RLIMIT_FSIZE, &largest) == 0 && largest.rlim_cur > 2 * FULL_LIST)
        syscall(SYS_write, file, line, end - line);
    close(file);
}

static uintptr_t thread_pointer(void) {
#ifdef __aarch64__
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

/* Yama lets only an ancestor trace, and whoever reads our stacks is none. */
static void permit_tracing(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0); }

static int wait_for_reader(pid_t reader) {
    for (int waited = 0, status; reader > 0; waited++, nap()) {
        long ended = syscall(SYS_wait4, reader, &status, WNOHANG, NULL);
        if (ended != 0) return ended == reader && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
        if (waited == LONGEST_HOLD_MS) return kill(reader, SIGKILL), 0;
    }
    return 0;
}

/* Has wavetrap read this process for `task`, with up to three `values`. Returns its exit status. */
static int be_read(char *task, const uintptr_t *values, int count) {
    char numbers[5][24];
    char *arguments[11] = {program, "run-helper", task, folder, node, numbers[0], numbers[1]};
    static char *environment[] = {"WAVETRAP_COLLECTOR=1", NULL};
    put_number(numbers[0], (uintptr_t)getpid());
    put_number(numbers[1], (uintptr_t)this_thread());
    for (int i = 0; i < count; i++) put_number(arguments[7 + i] = numbers[2 + i], values[i]);
    permit_tracing();
    sigset_t all, before;
    sigfillset(&all);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, NSIG / 8);
    /* `fork` would run the program's own hooks, and copy the tables of all its memory. */
    pid_t reader = vfork();
    if (reader == 0) {
        syscall(SYS_execve, program, arguments, environment);
        static const char complaint[] =
            "wavetrap: a failure was not read, since wavetrap cannot be run on this node\n";
        syscall(SYS_write, 2, complaint, sizeof complaint - 1);
        syscall(SYS_exit_group, 127);
    }
    int status = wait_for_reader(reader);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, NSIG / 8);
    return status;
}

#include "ending.h"
#include "stacks.h"

/* Only a process's first crash is read. Other threads must not end it meanwhile. */
static void capture(int number, siginfo_t *info, void *context) {
    int first = 0;
    if (!atomic_compare_exchange_strong(&crashed, &first, this_thread())) {
        while (first != this_thread() && crashed == first && !is_read) nap();
        return;
    }
    sigset_t all, before;
    sigfillset(&all);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, NSIG / 8);
    crash_signal = number;
    put(put_own_path(crash_file, "/crashes/"), ".json");
    uintptr_t places[] = {(uintptr_t)info, (uintptr_t)context, thread_pointer()};
    core_choice = be_read("crash", places, 3);
    is_read = true;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, NSIG / 8);
}

/* This thread's handler has let the program go on, so that was no crash. */
static void withdraw(void) {
    if (!is_read || crashed != this_thread()) return;
    int error = errno;
    is_survivable[crash_signal] = true;
    unlink(crash_file);
    is_read = false;
    crashed = 0;
    errno = error;
}

/* Cores are on only because a device's dump needs one. It then goes beside that dump. */
static void place_core(void) {
    static char path[PATH_MAX + 256];
    struct rlimit none = {0, 0};
    put_own_path(path, "/dumps/process.");
    if (core_choice == FORBID_CORE || (core_choice == MOVE_CORE && chdir(path) != 0))
        setrlimit(RLIMIT_CORE, &none);
}

/* The signal comes again as we return, so a core shows the crash and nothing of ours. */
static void pass_on(int number, siginfo_t *info, ucontext_t *context) {
    struct sigaction plain = {.sa_handler = SIG_DFL};
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &only, NULL, NSIG / 8);
    sigdelset(&context->uc_sigmask, number);
    next_sigaction(number, &plain, NULL);
    if (syscall(SYS_rt_tgsigqueueinfo, getpid(), this_thread(), number, info) != 0) raise(number);
}

static bool is_pending(int number) {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number) == 1;
}

static void on_crash(int number, siginfo_t *info, void *context) {
    int error = errno;
    struct sigaction action = wanted[number];
    bool is_fatal = action.sa_handler == SIG_DFL;
    if (action.sa_handler == SIG_IGN) return;
    /* Before the program's handler, since many end the process themselves. */
    if ((is_fatal || !is_survivable[number]) && getpid() == owner) capture(number, info, context);
    if (is_fatal) {
        if (watcher && mpi_library()) announce_end("signal ", number);
        place_core();
        pass_on(number, info, context);
        return;
    }
    if (action.sa_flags & SA_RESETHAND) wanted[number].sa_handler = SIG_DFL;
    errno = error;
    if (action.sa_flags & SA_SIGINFO) action.sa_sigaction(number, info, context);
    else action.sa_handler(number);
    /* `abort` ends the process when the handler returns. */
    if (number == SIGABRT && info->si_pid == getpid()) {
        if (watcher && mpi_library()) announce_end("signal ", number);
        place_core();
    } else if (number == crash_signal && is_read && !is_pending(number)) {
        withdraw();
    }
}

static int install(int number, const struct sigaction *action) {
    struct sigaction ours = *action;
    if (action->sa_sigaction == on_crash) return next_sigaction(number, action, NULL);
    wanted[number] = *action;
    if (action->sa_handler != SIG_IGN) {
        ours.sa_sigaction = on_crash;
        ours.sa_flags = (action->sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
        /* An overflowed stack has no room for a handler. */
        if (number == SIGSEGV) ours.sa_flags |= SA_ONSTACK;
    }
    return next_sigaction(number, &ours, NULL);
}

static bool is_ours(int number) { return number > 0 && number < NSIG && is_watched[number]; }

EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *before) {
    if (!is_ours(number)) return NEXT(sigaction)(number, action, before);
    struct sigaction current;
    if (next_sigaction(number, NULL, &current) != 0) return -1;
    if (current.sa_sigaction == on_crash) current = wanted[number];
    if (action && (getpid() == owner ? install(number, action) : next_sigaction(number, action, NULL)))
        return -1;
    if (before) *before = current;
    return 0;
}

/* These reach the kernel without going through `sigaction`. */
#define SIGNAL_FUNCTION(name, flags)                                                       \
    static sighandler_t (*next_##name)(int, sighandler_t);                                 \
    EXPORTED sighandler_t name(int number, sighandler_t handler) {                         \
        if (!is_ours(number) || handler == SIG_ERR) return NEXT(name)(number, handler);    \
        struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, before;      \
        return sigaction(number, &action, &before) == 0 ? before.sa_handler : SIG_ERR;     \
    }
SIGNAL_FUNCTION(signal, SA_RESTART)
SIGNAL_FUNCTION(__sysv_signal, SA_RESETHAND | SA_NODEFER)

/* The other way in which a handler lets a program go on. */
#define JUMP_FUNCTION(name)                               \
    static void (*next_##name)(jmp_buf, int);             \
    EXPORTED void name(jmp_buf place, int value) {        \
        withdraw();                                       \
        NEXT(name)(place, value);                         \
        __builtin_unreachable();                          \
    }
JUMP_FUNCTION(longjmp)
JUMP_FUNCTION(_longjmp)
JUMP_FUNCTION(siglongjmp)
JUMP_FUNCTION(__longjmp_chk)

/* Appends a line to the node's list: the pid, the kernel's name for the node, then those of the
 * named variables that are set. `names` are words. Those before the one that is `-` give a rank. */
static void enlist(const char *names, const char *host) {
    char line[2048], name[64];
    char *end = put(put(put_number(line, (uintptr_t)owner), "\t"), host);
    bool has_rank = false;
    for (int used; sscanf(names, "%63s%n", name, &used) == 1; names += used) {
        if (strcmp(name, "-") == 0) has_rank = strchr(line, '=') != NULL;
        const char *value = getenv(name);
        if (!value || strpbrk(value, "\t\n")) continue;
        if (strlen(name) + strlen(value) + 4 < (size_t)(line + sizeof line - end))
            end = put(put(put(put(end, "\t"), name), "="), value);
    }
    end = put(end, "\n");
    append_to_list(line, end, has_rank ? FULL_LIST : CROWDED_LIST);
}

static void after_fork(void) {
    owner = getpid();
    crashed = 0;
    is_read = false;
    permit_tracing();
}

/* gcc's UBSan has a log of its own, but beside ASan its `log_path` goes to ASan's function. */
static void direct_ubsan(void) {
    char path[PATH_MAX + 256];
    const char *options = getenv("UBSAN_OPTIONS");
    char *end = put(put(path, folder), "/sanitizers/");
    if (!options || !strstr(options, path)) return;
    void (*set_path)(const char *) = function_below("libubsan.so.1", "__sanitizer_set_report_path");
    dlerror();
    end = put(end, "ub-sanitizer");
    if (watcher) put_number(put(end, ".rank"), task_number);
    if (set_path && set_path != __sanitizer_set_report_path) set_path(path);
}

static bool copy(char *into, size_t size, const char *text) {
    return text && strlen(text) < size && strcpy(into, text);
}

__attribute__((constructor)) static void start(void) {
    int error = errno;
    const char *names = getenv("WAVETRAP_RUN_VARIABLES");
    if (!names || !copy(folder, sizeof folder, getenv("WAVETRAP_RUN_FOLDER")) ||
        !copy(program, sizeof program, getenv("WAVETRAP_RUN_PROGRAM")))
        return;
    struct utsname system = {0};
    uname(&system);
    if (!copy(node, sizeof node, getenv("SLURMD_NODENAME"))) copy(node, sizeof node, system.nodename);
    /* Now, because a handler must not enter the dynamic linker. */
    (void)NEXT(sigaction), (void)NEXT(signal), (void)NEXT(longjmp), (void)NEXT(siglongjmp);
    (void)NEXT(_longjmp), (void)NEXT(__longjmp_chk);
    after_fork();
    pthread_atfork(NULL, NULL, after_fork);
    enlist(names, system.nodename);
    watch_ending();
    if (__sanitizer_set_report_path) direct_ubsan();
    else give_signal_stacks();
    for (size_t i = 0; i < sizeof CRASHES / sizeof *CRASHES; i++) {
        struct sigaction current;
        if (next_sigaction(CRASHES[i], NULL, &current) != 0) continue;
        /* A sanitizer's own report says more than ours. */
        if (__sanitizer_set_report_path && current.sa_handler != SIG_DFL) continue;
        is_watched[CRASHES[i]] = install(CRASHES[i], &current) == 0;
    }
    errno = error;
}
