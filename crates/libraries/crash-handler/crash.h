/* Telling a crash from a signal that the program gets over, as a JVM does all the time.
 *
 * The first time, the process is read before the program's handler runs, since a handler may end it
 * in ways that we cannot see. If the program goes on, that reading is withdrawn. From then on the
 * signal costs nothing, and is read only if the process ends inside its handler.
 *
 * A part of handler.c. */

/* How much stack a handler, with all that it calls, is taken to use at most. */
enum { DEEPEST_HANDLER = 256 << 10 };

/* A signal whose handler is running. It lies on that handler's stack. */
struct handling {
    struct handling *self;
    siginfo_t *info;
    void *context;
};

static THREAD_LOCAL struct handling *handling;
static volatile bool is_survivable[NSIG];

/* The thread whose crash is being read or has been, and whether the reading is over. */
static atomic_int crashed;
static atomic_bool is_read;
static int crash_signal, reader_status;

static uintptr_t thread_pointer(void) {
#ifdef __aarch64__
    return (uintptr_t)__builtin_thread_pointer();
#else
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#endif
}

/* Only a process's first crash is read. Other threads must not end it meanwhile. */
static void capture(siginfo_t *info, void *context) {
    int first = 0;
    if (this_process() != owner) return;
    if (!atomic_compare_exchange_strong(&crashed, &first, this_thread())) {
        while (first != this_thread() && crashed == first && !is_read) nap();
        return;
    }
    crash_signal = info->si_signo;
    reader_status = be_read("crash", (uintptr_t[]){(uintptr_t)info, (uintptr_t)context, thread_pointer()}, 3);
    is_read = true;
}

/* This thread's handler has let the program go on, so that was no crash. */
static void withdraw(void) {
    static SELDOM_USED char path[LONGEST_PATH];
    handling = NULL;
    if (!is_read || crashed != this_thread()) return;
    is_survivable[crash_signal] = true;
    put(put_own_path(path, "/crashes/"), ".json");
    kernel(SYS_unlinkat, AT_FDCWD, path, 0);
    is_read = false;
    crashed = 0;
}

/* The handler that the code at `sp` runs inside. One may have been left in a way that we cannot see. */
static struct handling *handling_around(uintptr_t sp) {
    struct handling *outer = handling;
    return outer && (uintptr_t)outer - sp < DEEPEST_HANDLER && outer->self == outer ? outer : NULL;
}

static void before_end(void) {
    if (!handling || this_process() != owner) return;
    struct handling *outer = handling_around((uintptr_t)__builtin_frame_address(0));
    if (outer) capture(outer->info, outer->context);
    else withdraw();
}

/* The ways in which a handler lets a program go on, but for returning. */
#define JUMP_FUNCTION(name)                        \
    EXPORTED void name(jmp_buf place, int value) { \
        if (handling) withdraw();                  \
        NEXT(name)(place, value);                  \
        __builtin_unreachable();                   \
    }
JUMP_FUNCTION(longjmp)
JUMP_FUNCTION(_longjmp)
JUMP_FUNCTION(siglongjmp)
JUMP_FUNCTION(__longjmp_chk)

EXPORTED int setcontext(const ucontext_t *context) {
    if (handling) withdraw();
    return NEXT(setcontext)(context);
}
