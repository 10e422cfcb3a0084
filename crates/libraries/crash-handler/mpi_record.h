/* What this process has asked of MPI, kept where wavetrap can read it from outside.
 *
 * Every field is one 64-bit word, and crates/debuginfo/src/mpi.rs reads them by position. Nothing
 * here knows whether a message has arrived. Each side counts what it has posted, and the analysis
 * sets the two counts against each other.
 *
 * A part of handler.c. */

typedef intptr_t word;

enum { RECORD_VERSION = 1 };
enum { MOST_THREADS = 16, MOST_GROUPS = 128, RECENT_COLLECTIVES = 4, RECENT_TRANSFERS = 256 };
enum { CHANNELS = 1024, REQUESTS = 1024, MOST_PROBES = 16 };
enum { UNKNOWN_ABI, OPEN_MPI, MPICH, OTHER_ABI };
/* UNCOUNTED_SEND has a handle in place of its group, and is in no channel yet. */
enum { NOTHING, SEND, RECEIVE, PROBE, COLLECTIVE, UNCOUNTED_SEND };
enum { ALL_OF_THEM = 1, ANY_OF_THEM };
enum { ANY = -1 };
/* In `has_unknown_request`: another thread has waited for the same one at the same time. */
enum { SHARED_REQUEST = 2 };

struct operation {
    /* `group` is an id, or 0 if unknown. A collective has its number in place of a tag. */
    word kind, group, peer, tag, site;
};

/* The call that one thread is in. */
struct call {
    const char *name;
    word thread, number, awaits_requests, has_unknown_request;
    struct operation operations[2];
};

struct collective {
    const char *name;
    word root, count, type, reduction, site;
};

/* A communicator or a window. All its members come to the same id. */
struct group {
    word handle, id, rank, size, collectives, wildcards;
    const char *maker;
    word site;
    struct collective recent[RECENT_COLLECTIVES];
};

/* How many messages have been posted to one peer or for it, and the sum of their mixed tags. */
struct channel {
    word group, peer;
    uintptr_t sent, sent_tags, received, received_tags;
};

struct request {
    /* `awaited_in` is the number of a call. After one that waited for all, the handle is reused. */
    word handle, awaited_in, is_spent;
    const char *name;
    struct operation operation;
};

EXPORTED SELDOM_USED struct {
    /* With `is_partial`, the counts miss some messages. */
    word version, abi, is_partial, has_many_threads, calls, transfers, thread_count, group_count;
    struct call threads[MOST_THREADS];
    struct group groups[MOST_GROUPS];
    struct operation recent[RECENT_TRANSFERS];
    struct channel channels[CHANNELS];
    struct request requests[REQUESTS];
} wavetrap_mpi;

/* The same, without the loader's indirection. */
extern __typeof__(wavetrap_mpi) record __attribute__((alias("wavetrap_mpi"), visibility("hidden")));

static inline uintptr_t mixed(uintptr_t value) {
    value = (value + 1) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}

static atomic_bool is_locked;

/* A thread never waits long for another: the counts are given up instead. */
static inline bool lock_record(void) {
    for (int tries = 0; record.has_many_threads && atomic_exchange(&is_locked, true); tries++)
        if (tries == 10000) return !(record.is_partial = true);
    return true;
}

static inline void unlock_record(void) {
    if (record.has_many_threads) atomic_store_explicit(&is_locked, false, memory_order_release);
}

static inline struct group *group_of(word handle) {
    for (word i = 0; i < record.group_count; i++)
        if (record.groups[i].handle == handle) return &record.groups[i];
    return NULL;
}

static void add_group(struct group group) {
    if (!lock_record()) return;
    struct group *row = group_of(group.handle);
    if (!row) row = record.group_count < MOST_GROUPS ? &record.groups[record.group_count] : group_of(0);
    if (row) *row = group;
    record.group_count += row == &record.groups[record.group_count];
    unlock_record();
}

static inline void count_transfer(struct group *group, const struct operation *transfer) {
    if (!lock_record()) return;
    if (transfer->peer == ANY || transfer->tag == ANY) {
        group->wildcards++;
    } else {
        struct channel *channel = NULL;
        for (uintptr_t probe = 0, at = (uintptr_t)(group->id + transfer->peer); !channel && probe < MOST_PROBES; probe++) {
            struct channel *row = &record.channels[(at + probe) % CHANNELS];
            if (!row->group) row->group = group->id, row->peer = transfer->peer;
            if (row->group == group->id && row->peer == transfer->peer) channel = row;
        }
        if (!channel) record.is_partial = true;
        else if (transfer->kind == SEND) channel->sent++, channel->sent_tags += mixed((uintptr_t)transfer->tag);
        else channel->received++, channel->received_tags += mixed((uintptr_t)transfer->tag);
        record.recent[(uintptr_t)record.transfers++ % RECENT_TRANSFERS] = *transfer;
    }
    unlock_record();
}

/* Its row if it has one, or else the one that it would take. */
static inline struct request *request_of(word handle) {
    struct request *pair = &record.requests[mixed((uintptr_t)handle) % (REQUESTS / 2) * 2];
    bool takes_second = pair[1].handle == handle || (pair[0].handle != handle && pair[0].handle && !pair[0].is_spent);
    return &pair[takes_second];
}
