/* A thread that overflows its stack has no room for a handler, so each gets a second stack.
 *
 * A part of handler.c. */

static pthread_key_t own_stack;
static bool is_for_threads;

static char *give_signal_stack(void) {
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return NULL;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    char *start = mmap(NULL, SIGNAL_STACK, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) return NULL;
    /* A guard page. */
    mprotect(start, 1, PROT_NONE);
    sigaltstack(&(stack_t){.ss_sp = start, .ss_size = SIGNAL_STACK}, NULL);
    return start;
}

static void take_signal_stack(void *start) {
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0) return;
    /* The program may have put its own in place of ours. */
    if (stack.ss_sp != start || sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0)
        munmap(start, SIGNAL_STACK);
}

/* Each costs address space, which a job under `ulimit -v` may not have to spare. */
static void give_signal_stacks(void) {
    struct rlimit space;
    give_signal_stack();
    is_for_threads = getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur == RLIM_INFINITY &&
                     pthread_key_create(&own_stack, take_signal_stack) == 0;
}

struct thread_start {
    void *(*function)(void *);
    void *argument;
};

/* It ends in a tail call, so the thread's stack shows nothing of ours. */
static void *begin_thread(void *given) {
    struct thread_start start = *(struct thread_start *)given;
    munmap(given, sizeof start);
    pthread_setspecific(own_stack, give_signal_stack());
    return start.function(start.argument);
}

EXPORTED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                            void *(*function)(void *), void *argument) {
    static int (*next)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    if (!next) next = displaced("pthread_create", pthread_create);
    /* Not `malloc`: an allocator may itself be starting a thread. */
    struct thread_start *start = MAP_FAILED;
    if (is_for_threads)
        start = mmap(NULL, sizeof *start, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return next(thread, attributes, function, argument);
    *start = (struct thread_start){function, argument};
    int error = next(thread, attributes, begin_thread, start);
    if (error) munmap(start, sizeof *start);
    return error;
}
