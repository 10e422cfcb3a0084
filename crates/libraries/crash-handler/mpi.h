/* MPI's calls that may wait, recorded and passed on. One build serves Open MPI and MPICH's ABI,
 * since every argument is a pointer or an integer and is passed on as it came.
 *
 * Fortran's bindings call the PMPI_ names, so both names are ours. MPI_Init, MPI_Initialized and
 * MPI_Comm_rank are not: programs look for those to learn whether there is an MPI.
 *
 * A part of handler.c. */

/* What the two ABIs spell differently. */
static struct {
    word handle_bits, world, no_communicator, no_request, done_request, done_bits;
    int any_source, no_peer;
} abi;

static THREAD_LOCAL struct call *own_call;

static word ask_mpi(const char *name, word first, word second) {
    int (*ask)(word, word) = displaced(name);
    return ask ? ask(first, second) : -1;
}

/* What a function writes through its last argument, after `handle` if that is given. */
static word mpi_answer(const char *name, word handle) {
    word answer = 0;
    return (handle ? ask_mpi(name, handle, (word)&answer) : ask_mpi(name, (word)&answer, 0)) == 0 ? answer : -1;
}

static word learn_abi(void) {
    static SELDOM_USED char version[8192];
    static const char *const FAMILY[] = {"MPICH", "Intel(R) MPI", "MVAPICH"};
    if ((abi.world = (word)variable_named("ompi_mpi_comm_world"))) {
        abi.no_communicator = (word)variable_named("ompi_mpi_comm_null");
        abi.no_request = (word)variable_named("ompi_request_null");
        abi.done_request = (word)variable_named("ompi_request_empty"), abi.done_bits = -1;
        abi.handle_bits = -1, abi.any_source = -1, abi.no_peer = -2;
        return OPEN_MPI;
    }
    /* The standard ABI has other handles, whoever implements it. */
    if (library_named("libmpi_abi") || ask_mpi("PMPI_Get_library_version", (word)version, (word)&(int){0}) != 0)
        return OTHER_ABI;
    abi.world = 0x44000000, abi.no_communicator = 0x04000000, abi.no_request = 0x2c000000;
    abi.done_request = 0x6c000000, abi.done_bits = 0xfc000000;
    abi.handle_bits = 0xffffffff, abi.any_source = -2, abi.no_peer = -1;
    for (size_t i = 0; i < sizeof FAMILY / sizeof *FAMILY; i++)
        if (memmem(version, length_of(version), FAMILY[i], length_of(FAMILY[i]))) return MPICH;
    return OTHER_ABI;
}

/* A thread's first call. Returns its row, if calls are recorded. */
static __attribute__((noinline)) struct call *first_call(void) {
    enum { THREAD_MULTIPLE = 3 };
    static atomic_bool is_starting;
    enum { MOST_TRIES = 64 };
    static atomic_int tries;
    /* A program that only has sessions never initializes MPI. */
    if (!has_rank || record.abi == OTHER_ABI || (!record.abi && (tries > MOST_TRIES || tries++ > MOST_TRIES))) return NULL;
    if (!record.abi && mpi_says("PMPI_Initialized") == 1 && mpi_says("PMPI_Finalized") == 0 &&
        !atomic_exchange(&is_starting, true)) {
        word kind = learn_abi();
        if (kind != OTHER_ABI) {
            record.has_many_threads = mpi_answer("PMPI_Query_thread", 0) == THREAD_MULTIPLE;
            word rank = mpi_answer("PMPI_Comm_rank", abi.world), size = mpi_answer("PMPI_Comm_size", abi.world);
            add_group((struct group){.handle = abi.world, .id = 1, .rank = rank, .size = size});
            record.version = RECORD_VERSION;
        }
        __atomic_store_n(&record.abi, kind, __ATOMIC_RELEASE);
        watch_termination();
    }
    for (int waited = 0; is_starting && !__atomic_load_n(&record.abi, __ATOMIC_ACQUIRE) && waited < 100; waited++) nap();
    if (record.abi != OPEN_MPI && record.abi != MPICH) return NULL;
    word row = record.thread_count < MOST_THREADS ? __atomic_fetch_add(&record.thread_count, 1, __ATOMIC_RELAXED) : MOST_THREADS;
    /* A thread with no row of its own uses this: its collectives must still be numbered. */
    static THREAD_LOCAL struct call spare;
    if (row >= MOST_THREADS) return record.is_partial = true, own_call = &spare;
    record.threads[row].thread = this_thread();
    return own_call = &record.threads[row];
}

/* Null for a call inside another, as through a profiler's library. */
static inline struct call *free_call(void) {
    struct call *call = own_call ? own_call : first_call();
    return call && !call->name ? call : NULL;
}

/* Between two calls, only the first operation of a row may be left over. */
static inline void tidy_call(struct call *call) {
    call->awaits_requests = call->has_unknown_request = 0;
    call->operations[1].kind = NOTHING;
}

/* Returns its group, if that is known and there is a peer. */
static inline struct group *describe(struct operation *into, word kind, word peer, word tag, word handle, word site) {
    if ((int)peer == abi.no_peer) return into->kind = NOTHING, NULL;
    struct group *group = group_of(handle & abi.handle_bits);
    *into = (struct operation){kind, group ? group->id : 0, (int)peer == abi.any_source ? ANY : (int)peer, (int)tag, site};
    return group;
}

static inline void note_transfer(struct operation *into, word kind, word peer, word tag, word handle, word site) {
    struct group *group = describe(into, kind, peer, tag, handle, site);
    if (group && kind != PROBE) count_transfer(group, into);
}

/* Work before a send delays the receiver, so the send is counted later, in `note_sent`. */
static inline void note_sending(struct call *call, word peer, word tag, word handle, word site) {
    call->operations[0] = (struct operation){UNCOUNTED_SEND, handle & abi.handle_bits, (int)peer, (int)tag, site};
}

static __attribute__((noinline)) void note_sent(struct call *call) {
    struct operation *sent = call->operations;
    __atomic_store_n(&sent->kind, NOTHING, __ATOMIC_RELAXED);
    record.calls++;
    note_transfer(&(struct operation){0}, SEND, sent->peer, sent->tag, sent->group, sent->site);
}

static void note_collective(struct call *call, word handle, struct collective collective) {
    struct group *group = group_of(handle & abi.handle_bits);
    call->operations[0] = (struct operation){COLLECTIVE, 0, collective.root, 0, collective.site};
    if (!group) return;
    collective.name = call->name;
    collective.type &= abi.handle_bits, collective.reduction &= abi.handle_bits;
    group->recent[group->collectives % RECENT_COLLECTIVES] = collective;
    call->operations[0].group = group->id, call->operations[0].tag = ++group->collectives;
}

static bool is_root(word handle, word root) {
    struct group *group = group_of(handle & abi.handle_bits);
    return group && group->rank == (int)root;
}

static inline word handle_at(word array, word index) {
    return record.abi == OPEN_MPI ? ((const word *)array)[index] : ((const uint32_t *)array)[index];
}

/* All requests that are done at once share a handle. */
static inline bool is_done(word request) { return (request & abi.done_bits) == abi.done_request; }

static inline void note_request(struct call *call, word place) {
    word handle = handle_at(place, 0);
    if (is_done(handle)) return;
    *request_of(handle) = (struct request){.handle = handle, .name = call->name, .operation = call->operations[0]};
}

/* MPI allows only one thread to wait for a request. Either may be the one that is never woken. */
static void note_rival(struct call *call, word number) {
    for (struct call *other = record.threads; other < record.threads + MOST_THREADS; other++)
        if (other != call && other->name && other->awaits_requests && other->number == number)
            other->has_unknown_request = call->has_unknown_request = SHARED_REQUEST;
}

static inline void note_wait(struct call *call, word how, word count, word array) {
    call->awaits_requests = how;
    for (int i = 0; array && i < (int)count; i++) {
        word handle = handle_at(array, i);
        if (is_done(handle) && how == ALL_OF_THEM) continue;
        struct request *request = request_of(handle);
        if (request->handle == handle && !request->is_spent)
            request->awaited_in = call->number, request->is_spent = how == ALL_OF_THEM;
        else if (handle != abi.no_request) {
            call->has_unknown_request |= true;
            if (record.has_many_threads && request->handle == handle) note_rival(call, request->awaited_in);
        }
    }
}

/* The name that marks a persistent request, whose transfer is posted anew by each start. */
static const char PERSISTENT[] = "MPI_Start";

static void note_persistent(struct call *call, word place) {
    word handle = handle_at(place, 0);
    *request_of(handle) = (struct request){.handle = handle, .name = PERSISTENT, .operation = call->operations[0]};
}

static void note_start(word count, word array) {
    for (int i = 0; array && i < (int)count; i++) {
        struct request *request = request_of(handle_at(array, i));
        if (request->handle != handle_at(array, i) || request->name != PERSISTENT) {
            record.is_partial = true;
            continue;
        }
        request->is_spent = false;
        for (struct group *group = record.groups; group < record.groups + record.group_count; group++)
            if (request->operation.kind && group->id == request->operation.group) count_transfer(group, &request->operation);
    }
}

static void forget_request(word handle) {
    if (request_of(handle)->handle == handle) *request_of(handle) = (struct request){0};
}

/* The groups that one call makes are told apart by the world's rank of their first member. */
static word first_member(word handle) {
    int (*translate)(word, int, const int *, word, int *) = displaced("PMPI_Group_translate_ranks");
    word own = mpi_answer("PMPI_Comm_group", handle), world = mpi_answer("PMPI_Comm_group", abi.world);
    int first = 0;
    translate(own, 1, &(int){0}, world, &first);
    ask_mpi("PMPI_Group_free", (word)&own, 0), ask_mpi("PMPI_Group_free", (word)&world, 0);
    return first;
}

static void note_made(struct call *call, word parent_handle, word place, bool has_same_members) {
    const struct group *parent = group_of(parent_handle & abi.handle_bits);
    struct group made = {.handle = handle_at(place, 0), .maker = call->name, .site = call->operations[0].site};
    if (!parent || made.handle == abi.no_communicator) return;
    made.rank = has_same_members ? parent->rank : mpi_answer("PMPI_Comm_rank", made.handle);
    made.size = has_same_members ? parent->size : mpi_answer("PMPI_Comm_size", made.handle);
    uintptr_t first = has_same_members ? 0 : (uintptr_t)first_member(made.handle);
    made.id = (word)(mixed(mixed(mixed((uintptr_t)parent->id) + (uintptr_t)call->operations[0].tag) + first) >> 12) | 2;
    add_group(made);
}

/* The row stays, since a peer may still wait on it. */
static void note_freed(word handle) {
    struct group *group = group_of(handle);
    if (group && group != record.groups) group->handle = 0;
}

#define PARAMETERS_1 word a
#define PARAMETERS_2 PARAMETERS_1, word b
#define PARAMETERS_3 PARAMETERS_2, word c
#define PARAMETERS_4 PARAMETERS_3, word d
#define PARAMETERS_5 PARAMETERS_4, word e
#define PARAMETERS_6 PARAMETERS_5, word f
#define PARAMETERS_7 PARAMETERS_6, word g
#define PARAMETERS_8 PARAMETERS_7, word h
#define PARAMETERS_9 PARAMETERS_8, word i
#define PARAMETERS_10 PARAMETERS_9, word j
#define PARAMETERS_12 PARAMETERS_10, word k, word l
#define ARGUMENTS_1 a
#define ARGUMENTS_2 a, b
#define ARGUMENTS_3 a, b, c
#define ARGUMENTS_4 a, b, c, d
#define ARGUMENTS_5 a, b, c, d, e
#define ARGUMENTS_6 a, b, c, d, e, f
#define ARGUMENTS_7 a, b, c, d, e, f, g
#define ARGUMENTS_8 a, b, c, d, e, f, g, h
#define ARGUMENTS_9 a, b, c, d, e, f, g, h, i
#define ARGUMENTS_10 a, b, c, d, e, f, g, h, i, j
#define ARGUMENTS_12 a, b, c, d, e, f, g, h, i, j, k, l

/* How much of a row a call fills. A brief one is on the path of a small message, where each store
 * shows: it keeps to its first operation, and counts itself when no peer is waiting for it. */
enum { WHOLE, BRIEF };

/* `before` and `after` may use `call`, `site` and the arguments. `after` follows only a success. */
#define RECORDED(extent, title, count, before, after)                                          \
    if (extent == WHOLE) call->number = ++record.calls, call->operations[0].kind = NOTHING;    \
    if (extent == WHOLE) call->name = title;                                                   \
    before;                                                                                    \
    call->name = title;                                                                        \
    int error = next(ARGUMENTS_##count);                                                       \
    if (__builtin_expect(error, 0)) record.is_partial = true;                                  \
    else after;                                                                                \
    call->name = NULL;                                                                         \
    if (extent == WHOLE) tidy_call(call);                                                      \
    return error

/* To bind takes calls, and so a frame that saves every argument. A brief call does without. */
#define WHOLE_BINDING inline __attribute__((always_inline))
#define BRIEF_BINDING __attribute__((noinline))
#define WRAPPER(extent, symbol, title, count, if_missing, before, after)                       \
    static SELDOM_USED void *next_##symbol;                                                    \
    static extent##_BINDING int bind_##symbol(PARAMETERS_##count, word site) {                 \
        struct binding bound = {.function = next_##symbol, .is_of_mpi = true};                 \
        if (!bound.function) bound = bind_for(#symbol, site, &next_##symbol);                  \
        if (!bound.function) { if_missing; }                                                   \
        int (*next)(PARAMETERS_##count) = bound.function;                                      \
        if (!next) return 1;                                                                   \
        struct call *call = bound.is_of_mpi ? free_call() : NULL;                              \
        if (!call) return next(ARGUMENTS_##count);                                             \
        RECORDED(extent, title, count, before, after);                                         \
    }                                                                                          \
    EXPORTED int symbol(PARAMETERS_##count) {                                                  \
        word site = (word)__builtin_return_address(0);                                         \
        int (*next)(PARAMETERS_##count) = next_##symbol;                                       \
        struct call *call = own_call;                                                          \
        if (extent == WHOLE || __builtin_expect(!next || !call || call->name, 0))              \
            return bind_##symbol(ARGUMENTS_##count, site);                                     \
        RECORDED(extent, title, count, before, after);                                         \
    }
#define WRAP_AS(extent, name, count, before, after)                   \
    WRAPPER(extent, MPI_##name, "MPI_" #name, count, , before, after) \
    WRAPPER(extent, PMPI_##name, "MPI_" #name, count, , before, after)
#define WRAP(...) WRAP_AS(WHOLE, __VA_ARGS__)

/* With MPI 4's form for large counts. A program that asks whether MPI has that one finds ours, so
 * where MPI has not, it does what the program would have done. */
enum { COUNT_ERROR = 2 };
#define AS_PLAIN(name, counts)                               \
    static SELDOM_USED void *plain;                          \
    if ((uintptr_t)(counts) > INT32_MAX) return COUNT_ERROR; \
    bound = bind_for("MPI_" #name, site, &plain)
#define WITH_LARGE_AS(extent, name, count, counts, before, after) \
    WRAP_AS(extent, name, count, before, after)                   \
    WRAPPER(extent, MPI_##name##_c, "MPI_" #name, count, AS_PLAIN(name, counts), before, after)
#define WITH_LARGE(...) WITH_LARGE_AS(WHOLE, __VA_ARGS__)

#define NO_MORE (void)0
#define TRANSFER(index, kind, peer, tag, group) note_transfer(&call->operations[index], kind, peer, tag, group, site)
#define SENDS(name, immediate)                                                           \
    WITH_LARGE_AS(BRIEF, name, 6, b, note_sending(call, d, e, f, site), note_sent(call)) \
    WITH_LARGE(immediate, 7, b, TRANSFER(0, SEND, d, e, f), note_request(call, g))
SENDS(Send, Isend)
SENDS(Ssend, Issend)
SENDS(Bsend, Ibsend)
SENDS(Rsend, Irsend)
WITH_LARGE_AS(BRIEF, Recv, 7, b, (record.calls++, TRANSFER(0, RECEIVE, d, e, f)), NO_MORE)
WITH_LARGE(Irecv, 7, b, TRANSFER(0, RECEIVE, d, e, f), note_request(call, g))
WITH_LARGE(Sendrecv, 12, b | g, (TRANSFER(0, SEND, d, e, k), TRANSFER(1, RECEIVE, i, j, k)), NO_MORE)
WITH_LARGE(Sendrecv_replace, 9, b, (TRANSFER(0, SEND, d, e, h), TRANSFER(1, RECEIVE, f, g, h)), NO_MORE)
WRAP(Probe, 4, TRANSFER(0, PROBE, a, b, c), NO_MORE)
WRAP(Mprobe, 5, TRANSFER(0, RECEIVE, a, b, c), NO_MORE)

#define PREPARES(name, kind) WITH_LARGE(name, 7, b, describe(call->operations, kind, d, e, f, site), note_persistent(call, g))
PREPARES(Send_init, SEND)
PREPARES(Ssend_init, SEND)
PREPARES(Recv_init, RECEIVE)
WRAP(Start, 1, note_start(1, a), NO_MORE)
WRAP(Startall, 2, note_start(a, b), NO_MORE)

WRAP(Wait, 2, note_wait(call, ALL_OF_THEM, 1, a), NO_MORE)
WRAP(Waitall, 3, note_wait(call, ALL_OF_THEM, a, b), NO_MORE)
WRAP(Waitany, 4, note_wait(call, ANY_OF_THEM, a, b), NO_MORE)
WRAP(Waitsome, 5, note_wait(call, ANY_OF_THEM, a, b), NO_MORE)

/* These make the counts of messages incomplete. Polling with Improbe is not counted as progress. */
WRAP(Cancel, 1, record.is_partial = true, NO_MORE)
WRAP(Improbe, 6, (record.is_partial = true, record.calls--), NO_MORE)

#define NO_ROOT -1
#define ENTER(group, root, count, type, reduction) \
    note_collective(call, group, (struct collective){NULL, (int)(root), (int)(count), type, reduction, site})
#define COLLECTIVES(name, immediate, count, more, request, enter) \
    WRAP(name, count, enter, NO_MORE)                             \
    WRAP(immediate, more, enter, note_request(call, request))
#define LARGE_COLLECTIVES(name, immediate, count, more, request, counts, enter) \
    WITH_LARGE(name, count, counts, enter, NO_MORE)                             \
    WRAP(immediate, more, enter, note_request(call, request))
COLLECTIVES(Barrier, Ibarrier, 1, 2, b, ENTER(a, NO_ROOT, 0, 0, 0))
LARGE_COLLECTIVES(Bcast, Ibcast, 5, 6, f, b, ENTER(e, d, b, c, 0))
LARGE_COLLECTIVES(Reduce, Ireduce, 7, 8, h, c, ENTER(g, f, c, d, e))
LARGE_COLLECTIVES(Allreduce, Iallreduce, 6, 7, g, c, ENTER(f, NO_ROOT, c, d, e))
COLLECTIVES(Scan, Iscan, 6, 7, g, ENTER(f, NO_ROOT, c, d, e))
COLLECTIVES(Exscan, Iexscan, 6, 7, g, ENTER(f, NO_ROOT, c, d, e))
COLLECTIVES(Reduce_scatter, Ireduce_scatter, 6, 7, g, ENTER(f, NO_ROOT, 0, 0, e))
COLLECTIVES(Reduce_scatter_block, Ireduce_scatter_block, 6, 7, g, ENTER(f, NO_ROOT, c, d, e))
/* One rank's share, as the root gives it for all and each other rank for itself. */
COLLECTIVES(Gather, Igather, 8, 9, i, is_root(h, g) ? ENTER(h, g, e, f, 0) : ENTER(h, g, b, c, 0))
COLLECTIVES(Scatter, Iscatter, 8, 9, i, is_root(h, g) ? ENTER(h, g, b, c, 0) : ENTER(h, g, e, f, 0))
COLLECTIVES(Gatherv, Igatherv, 9, 10, j, ENTER(i, h, 0, 0, 0))
COLLECTIVES(Scatterv, Iscatterv, 9, 10, j, ENTER(i, h, 0, 0, 0))
LARGE_COLLECTIVES(Allgather, Iallgather, 7, 8, h, e, ENTER(g, NO_ROOT, e, f, 0))
LARGE_COLLECTIVES(Alltoall, Ialltoall, 7, 8, h, e, ENTER(g, NO_ROOT, e, f, 0))
COLLECTIVES(Allgatherv, Iallgatherv, 8, 9, i, ENTER(h, NO_ROOT, 0, 0, 0))
COLLECTIVES(Alltoallv, Ialltoallv, 9, 10, j, ENTER(i, NO_ROOT, 0, 0, 0))
COLLECTIVES(Alltoallw, Ialltoallw, 9, 10, j, ENTER(i, NO_ROOT, 0, 0, 0))
WRAP(File_open, 5, ENTER(a, NO_ROOT, 0, 0, 0), NO_MORE)

#define MAKES(name, count, parent, made, has_same_members) \
    WRAP(name, count, ENTER(parent, NO_ROOT, 0, 0, 0), note_made(call, parent, made, has_same_members))
MAKES(Comm_dup, 2, a, b, true)
MAKES(Comm_dup_with_info, 3, a, c, true)
MAKES(Comm_split, 4, a, d, false)
MAKES(Comm_split_type, 5, a, e, false)
MAKES(Comm_create, 3, a, c, false)
MAKES(Cart_create, 6, a, f, false)
MAKES(Cart_sub, 3, a, c, false)
MAKES(Graph_create, 6, a, f, false)
MAKES(Dist_graph_create_adjacent, 10, a, j, false)
MAKES(Win_create, 6, e, f, true)
MAKES(Win_allocate, 6, d, f, true)
MAKES(Win_allocate_shared, 6, d, f, true)
MAKES(Win_create_dynamic, 3, b, c, true)
WRAP(Win_fence, 2, ENTER(b, NO_ROOT, 0, 0, 0), NO_MORE)

#define FREED (a ? handle_at(a, 0) : -1)
WRAP(Request_free, 1, forget_request(FREED), NO_MORE)
WRAP(Comm_free, 1, note_freed(FREED), NO_MORE)
WRAP(Comm_disconnect, 1, note_freed(FREED), NO_MORE)
WRAP(Win_free, 1, (ENTER(FREED, NO_ROOT, 0, 0, 0), note_freed(FREED)), NO_MORE)
