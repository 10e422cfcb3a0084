/* The blocks that HIP has handed out, and the last ones that it took back. */

enum { MOST_FRAMES = 24, MOST_FREED = 16384 };

struct stack {
    int depth;
    void *pcs[MOST_FRAMES];
};

struct block {
    uintptr_t start;
    size_t size;
    const char *allocator;
    bool is_host, is_freed;
    /* Tells it from a later block at the same address. */
    uint64_t serial;
    struct stack allocated, freed;
};

static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;
static uint64_t serials;
static struct { uintptr_t start; uint64_t serial; } freed_order[MOST_FREED];
static size_t freed_count;

static void lock_blocks(void) { pthread_mutex_lock(&blocks_lock); }
static void unlock_blocks(void) { pthread_mutex_unlock(&blocks_lock); }

/* Blocks that overlap are equal, so a search finds the one that holds an address. */
static int compare_blocks(const void *one, const void *other) {
    const struct block *a = one, *b = other;
    return a->start < b->start ? -(b->start - a->start >= a->size) : a->start - b->start >= b->size;
}

static struct block *overlapping(uintptr_t start, size_t size) {
    struct block key;
    key.start = start, key.size = size;
    struct block **found = tfind(&key, &blocks, compare_blocks);
    return found ? *found : NULL;
}

static void forget(struct block *block) {
    tdelete(block, &blocks, compare_blocks);
    free(block);
}

static void remember(const struct block *new) {
    struct block *block = malloc(sizeof *block);
    lock_blocks();
    for (struct block *old; (old = overlapping(new->start, new->size));) forget(old);
    if (block) {
        *block = *new;
        block->serial = __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED);
        if (!tsearch(block, &blocks, compare_blocks)) free(block);
    }
    unlock_blocks();
}

static bool find_block(const void *address, struct block *copy) {
    lock_blocks();
    struct block *block = overlapping((uintptr_t)address, 1);
    if (block) *copy = *block;
    unlock_blocks();
    return block;
}

/* Another thread may have been given the address since HIP took it back: hence the serial. */
static void mark_freed(const struct block *copy, const struct stack *stack) {
    lock_blocks();
    size_t slot = freed_count++ % MOST_FREED;
    struct block *block = overlapping(freed_order[slot].start, 1);
    if (block && block->serial == freed_order[slot].serial) forget(block);
    freed_order[slot].start = copy->start, freed_order[slot].serial = copy->serial;
    block = overlapping(copy->start, 1);
    if (block && block->serial == copy->serial) block->is_freed = true, block->freed = *stack;
    unlock_blocks();
}

static void forget_all(void) {
    lock_blocks();
    tdestroy(blocks, free);
    blocks = NULL;
    unlock_blocks();
}
