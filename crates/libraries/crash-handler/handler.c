/* Preloaded into every process of a job that `wavetrap run` starts.
 *
 * At a crash it holds the thread, starts wavetrap to read the process from outside, and then does
 * what the program had asked for that signal. The kernel's handler stays ours: what the program
 * installs is kept in `wanted`, and is what it gets back when it asks.
 *
 * This is C because it must add no runtime to a job, and needs the target's own signal structures.
 * It takes no lock, allocates nothing, and uses nothing that glibc 2.17 lacks.
 */
#undef _FORTIFY_SOURCE /* It would rename our `longjmp`. */
#undef _FILE_OFFSET_BITS /* And this our `getrlimit`. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

/* Each page that a process touches as it starts costs a fault, so large variables come last. */
#define SELDOM_USED __attribute__((section(".bss.seldom")))
/* The other TLS models call into the loader, which a signal handler must not do. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

// clang-format off: each part uses those before it.
#include "kernel.h"
#include "lookup.h"
#include "job.h"
#include "reader.h"
#include "crash.h"
#include "ending.h"
#include "standstill.h"
#include "binding.h"
#include "mpi_record.h"
#include "mpi.h"
#include "cores.h"
#include "sanitizers.h"
#include "stacks.h"
#include "terminal.h"
// clang-format on

static const int CRASHES[] = {SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS};
enum { CRASH_COUNT = sizeof CRASHES / sizeof *CRASHES };

static bool is_watched[NSIG];
/* What the program asked for, for each of CRASHES and then for SIGTERM. */
static struct sigaction wanted_actions[CRASH_COUNT + 1];
/* The signal that comes next is the one that this thread has just had. */
static THREAD_LOCAL bool is_repeat;

static void on_crash(int number, siginfo_t *info, void *context);

static struct sigaction *wanted(int number) {
    int index = 0;
    while (index < CRASH_COUNT && CRASHES[index] != number) index++;
    return &wanted_actions[index];
}

static int real_sigaction(int number, const struct sigaction *action, struct sigaction *before) {
    return NEXT(sigaction)(number, action, before);
}

static uintptr_t interrupted_sp(const ucontext_t *context) {
#ifdef __aarch64__
    return context->uc_mcontext.sp;
#else
    return (uintptr_t)context->uc_mcontext.gregs[REG_RSP];
#endif
}

/* The signal comes again as we return, with `action`, so that nothing of ours is on the stack. */
static void repeat(siginfo_t *info, ucontext_t *context, const struct sigaction *action) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, info->si_signo);
    kernel(SYS_rt_sigprocmask, SIG_BLOCK, &only, NULL, NSIG / 8);
    sigdelset(&context->uc_sigmask, info->si_signo);
    real_sigaction(info->si_signo, action, NULL);
    is_repeat = true;
    if (kernel(SYS_rt_tgsigqueueinfo, this_process(), this_thread(), info->si_signo, info) != 0) raise(info->si_signo);
}

static bool is_pending(int number) {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number) == 1;
}

/* `abort` ends the process when a handler returns, and a plain `raise` does not. */
static bool is_in_abort(const ucontext_t *context) {
    enum { NEAR_WORDS = 64 };
    const struct link_map *libc = library_named("libc.so");
    const ElfW(Sym) *function = libc ? function_in(libc, "abort") : NULL;
    const uintptr_t *stack = (const uintptr_t *)interrupted_sp(context);
    /* aarch64 may sign a return address in its upper bits. */
    const uintptr_t address_bits = ((uintptr_t)1 << 48) - 1;
    for (int i = 0; function && i < NEAR_WORDS; i++)
        if ((stack[i] & address_bits) - (libc->l_addr + function->st_value) - 1 < function->st_size) return true;
    return false;
}

static void prepare_to_die(siginfo_t *info, void *context, struct handling *outer) {
    /* What a handler does wrong is a consequence of the signal that it handles. */
    capture(outer ? outer->info : info, outer ? outer->context : context);
    if (uses_mpi()) announce_end("signal ", info->si_signo);
    if (reader_status == WRITE_CORE) write_core_beside_dump();
}

static struct sigaction ours_for(const struct sigaction *action) {
    struct sigaction ours = *action;
    ours.sa_sigaction = on_crash;
    ours.sa_flags = (action->sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
    return ours;
}

/* Whether the signal is on the alternate stack only because we added SA_ONSTACK. */
static bool is_on_wrong_stack(int number, const struct sigaction *action, const ucontext_t *context) {
    const stack_t *second = &context->uc_stack;
    return number == SIGSEGV && !(action->sa_flags & SA_ONSTACK) &&
           (uintptr_t)context - (uintptr_t)second->ss_sp < second->ss_size &&
           interrupted_sp(context) - (uintptr_t)second->ss_sp >= second->ss_size;
}

/* These come with the unwinder, which only a program that throws exceptions has. */
__asm__(".weak __gcc_personality_v0\n.weak _Unwind_Resume");

static void withdraw_if_thrown(bool *has_returned) {
    if (!*has_returned) withdraw();
}

static void call_handler(const struct sigaction *action, siginfo_t *info, void *context) {
    bool has_returned __attribute__((cleanup(withdraw_if_thrown))) = false;
    if (action->sa_flags & SA_SIGINFO) action->sa_sigaction(info->si_signo, info, context);
    else action->sa_handler(info->si_signo);
    has_returned = true;
}

static void on_crash(int number, siginfo_t *info, void *context) {
    int error = errno;
    struct sigaction action = *wanted(number);
    struct handling *outer = handling_around(interrupted_sp(context));
    if (action.sa_handler == SIG_IGN || answer_recorder_request(info)) {
        errno = error;
        return;
    }
    if (number == SIGTERM) {
        before_termination();
        repeat(info, context, &(struct sigaction){.sa_handler = SIG_DFL});
        return;
    }
    if (!outer && !is_repeat) withdraw();
    is_repeat = false;
    if (action.sa_handler == SIG_DFL) {
        prepare_to_die(info, context, outer);
        repeat(info, context, &(struct sigaction){.sa_handler = SIG_DFL});
        return;
    }
    if (!is_survivable[number]) capture(outer ? outer->info : info, outer ? outer->context : context);
    errno = error;
    if (is_on_wrong_stack(number, &action, context)) {
        struct sigaction ours = ours_for(&action);
        repeat(info, context, &ours);
        return;
    }
    struct handling this = {&this, info, context};
    if (!outer) handling = &this;
    if (action.sa_flags & SA_RESETHAND) wanted(number)->sa_handler = SIG_DFL;
    call_handler(&action, info, context);
    error = errno;
    if (number == SIGABRT && is_in_abort(context)) {
        prepare_to_die(info, context, outer);
    } else if (wanted(number)->sa_handler == SIG_DFL && is_pending(number)) {
        /* The handler has sent it again, which no longer tells what the fault was. */
        capture(info, context);
        is_repeat = true;
    } else if (!outer) {
        withdraw();
    }
    handling = outer;
    errno = error;
}

static int install(int number, const struct sigaction *action) {
    if (action->sa_sigaction == on_crash) return real_sigaction(number, action, NULL);
    *wanted(number) = *action;
    /* A program that handles SIGTERM stays alive for `run` to read. */
    bool is_left = number == SIGTERM ? action->sa_handler != SIG_DFL : action->sa_handler == SIG_IGN;
    struct sigaction ours = is_left ? *action : ours_for(action);
    /* An overflowed stack has no room for a handler. */
    if (number == SIGSEGV) ours.sa_flags |= SA_ONSTACK;
    return real_sigaction(number, &ours, NULL);
}

/* Only in a rank, and not in a container's pid 1, which ignores unhandled signals. */
static void watch_termination(void) {
    struct sigaction current;
    if (is_watched[SIGTERM] || !has_rank || started_as == 1 || this_process() != started_as) return;
    if (real_sigaction(SIGTERM, NULL, &current) == 0) is_watched[SIGTERM] = install(SIGTERM, &current) == 0;
}

static bool is_ours(int number) { return number > 0 && number < NSIG && is_watched[number]; }

EXPORTED int sigaction(int number, const struct sigaction *restrict action, struct sigaction *restrict before) {
    if (number == SIGQUIT && is_shielded_srun) action = NULL;
    if (action && action->sa_flags & SA_ONSTACK && action->sa_sigaction != on_crash) make_room_for_handlers();
    if (!is_ours(number)) return real_sigaction(number, action, before);
    struct sigaction current;
    if (real_sigaction(number, NULL, &current) != 0) return -1;
    if (current.sa_sigaction == on_crash) current = *wanted(number);
    if (action && (this_process() == owner ? install(number, action) : real_sigaction(number, action, NULL))) return -1;
    if (before) *before = current;
    return 0;
}

/* These reach the kernel without going through `sigaction`. */
#define SIGNAL_FUNCTION(name, flags)                                                    \
    EXPORTED sighandler_t name(int number, sighandler_t handler) {                      \
        if (!is_ours(number) || handler == SIG_ERR) return NEXT(name)(number, handler); \
        struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, before;   \
        return sigaction(number, &action, &before) == 0 ? before.sa_handler : SIG_ERR;  \
    }
SIGNAL_FUNCTION(signal, SA_RESTART)
SIGNAL_FUNCTION(__sysv_signal, SA_RESETHAND | SA_NODEFER)

static void after_fork(void) {
    owner = this_process();
    crashed = 0;
    is_read = false;
    own_tracer = 0;
    if (watcher) permit_tracer((unsigned long)watcher);
}

/* What `pthread_atfork` calls, and the only name for it that every glibc has. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

__attribute__((constructor)) static void start(void) {
    struct sigaction current;
    startup_libraries = library_count();
    if (!join_job()) return;
    started_as = owner;
    if (watcher && !own_tracer) permit_tracer((unsigned long)watcher);
    __register_atfork(NULL, NULL, after_fork, NULL);
    if (has_rank) on_exit(at_exit, NULL);
    if (has_sanitizer()) watch_sanitizer();
    else give_signal_stacks();
    for (int i = 0; i < CRASH_COUNT; i++) {
        if (real_sigaction(CRASHES[i], NULL, &current) != 0) continue;
        /* A sanitizer's own report says more than ours. */
        if (has_sanitizer() && current.sa_handler != SIG_DFL) continue;
        is_watched[CRASHES[i]] = install(CRASHES[i], &current) == 0;
    }
    if (has_rank && uses_mpi()) watch_termination();
    is_shielded_srun = is_same(program_invocation_short_name, "srun") &&
                       real_sigaction(SIGQUIT, NULL, &current) == 0 && current.sa_handler == SIG_IGN;
}
