/* A thread that overflows its stack has no room for a handler, so it gets a second stack.
 *
 * These cost address space and mappings, of which a job with many threads or a limit has none to
 * spare. So there are only so many, and none is made under a limit.
 *
 * A part of handler.c. */

/* A program's handler that asks for a second stack, and sets up none, runs on ours. */
enum { FIRST_SIGNAL_STACK = 64 << 10, SIGNAL_STACK = 1 << 20, ROOMY_SIGNAL_STACK = 8 << 20 };
enum { MOST_SIGNAL_STACKS = 128 };

static SELDOM_USED struct signal_stack {
    atomic_bool is_taken;
    char *start;
    /* Of the thread that is about to use it. */
    void *(*function)(void *);
    void *argument;
} signal_stacks[MOST_SIGNAL_STACKS];

static THREAD_LOCAL char *own_stack;
static bool gives_stacks;
static pthread_key_t stack_key;

static void use_signal_stack(char *start, size_t size) {
    stack_t ours = {.ss_sp = own_stack = start, .ss_size = size}, before;
    if (kernel(SYS_sigaltstack, &ours, &before) == 0 && !(before.ss_flags & SS_DISABLE))
        kernel(SYS_sigaltstack, &before, NULL);
}

/* A runtime that finds a stack there does not set up the one that it needs. */
EXPORTED int sigaltstack(const stack_t *restrict stack, stack_t *restrict before) {
    int outcome = NEXT(sigaltstack)(stack, before);
    if (outcome == 0 && before && own_stack && before->ss_sp == own_stack) *before = (stack_t){.ss_flags = SS_DISABLE};
    return outcome;
}

static void give_back_stack(void *given) {
    struct signal_stack *ours = given;
    stack_t now;
    /* The program may have put its own in place of ours. */
    if (kernel(SYS_sigaltstack, NULL, &now) == 0 &&
        (now.ss_sp != ours->start || kernel(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0))
        ours->is_taken = false;
}

static char *map_signal_stack(size_t size) {
    if (limit_of(RLIMIT_AS).rlim_cur != RLIM_INFINITY || limit_of(RLIMIT_DATA).rlim_cur != RLIM_INFINITY) return NULL;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    char *start = (char *)kernel(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if ((long)start < 0) return NULL;
    /* A guard page. */
    kernel(SYS_mprotect, start, 1, PROT_NONE);
    return start;
}

static struct signal_stack *take_signal_stack(void) {
    enum { NONE, BEING_MADE, MADE };
    static atomic_int key_state;
    if (atomic_compare_exchange_strong(&key_state, &(int){NONE}, BEING_MADE) &&
        NEXT(pthread_key_create)(&stack_key, give_back_stack) == 0)
        key_state = MADE;
    for (int i = 0; key_state == MADE && i < MOST_SIGNAL_STACKS; i++) {
        struct signal_stack *stack = &signal_stacks[i];
        if (stack->is_taken || atomic_exchange(&stack->is_taken, true)) continue;
        if (stack->start || (stack->start = map_signal_stack(SIGNAL_STACK))) return stack;
        stack->is_taken = false;
        break;
    }
    return NULL;
}

/* It ends in a tail call, so the thread's stack shows nothing of ours. */
static void *begin_thread(void *given) {
    struct signal_stack *stack = given;
    use_signal_stack(stack->start, SIGNAL_STACK);
    NEXT(pthread_setspecific)(stack_key, stack);
    return stack->function(stack->argument);
}

EXPORTED int pthread_create(pthread_t *restrict thread, const pthread_attr_t *restrict attributes,
                            void *(*function)(void *), void *restrict argument) {
    __typeof__(pthread_create) *next = NEXT(pthread_create);
    /* Before glibc 2.34, a program may have no library for threads. */
    if (!next) return ENOSYS;
    /* Python loads PyTorch long after our start, and PyTorch then starts threads. */
    static int looks;
    if (has_rank && looks < 256 && ++looks && library_named("libtorch")) watch_termination();
    struct signal_stack *stack = gives_stacks ? take_signal_stack() : NULL;
    if (!stack) return next(thread, attributes, function, argument);
    stack->function = function, stack->argument = argument;
    int error = next(thread, attributes, begin_thread, stack);
    if (error) stack->is_taken = false;
    return error;
}

static SELDOM_USED char first_signal_stack[FIRST_SIGNAL_STACK] __attribute__((aligned(16)));

static void give_signal_stacks(void) {
    use_signal_stack(first_signal_stack, sizeof first_signal_stack);
    gives_stacks = true;
}

/* Enlarges the main thread's signal stack for the program's handlers. Under a limit, removes it. */
static void make_room_for_handlers(void) {
    stack_t now;
    if (own_stack != first_signal_stack || this_process() != owner || kernel(SYS_sigaltstack, NULL, &now) != 0 ||
        now.ss_sp != own_stack || kernel(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL) != 0)
        return;
    if ((own_stack = map_signal_stack(ROOMY_SIGNAL_STACK))) use_signal_stack(own_stack, ROOMY_SIGNAL_STACK);
}
