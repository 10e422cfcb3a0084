// An MPI job of six ranks with planted bugs. The tests find each line by its comment.
#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

void *volatile kept;
volatile int result;
int hits;
long has_hit;

static void clear(long *cells, int last) {
    for (int i = last; i >= 0; i--) cells[i] = 0; // overflow
}

static void overflow(int count) {
    long *cells = malloc(count * sizeof *cells); // overflow's block
    clear(cells, count);
    free(cells);
}

static void read_freed(void) {
    int *volatile flags = calloc(4, sizeof *flags); // stale block
    free(flags);                                    // stale free
    result = flags[1];                              // stale read
}

static void free_twice(void) {
    kept = malloc(10);
    free(kept);
    free(kept); // second free
}

static void leak(int size) {
    kept = malloc(size); // leak
    kept = NULL;
}

// Overwrites the stale copies of a leaked pointer, which would keep its block reachable.
static void wipe_stack(void) {
    volatile char room[8192];
    for (unsigned i = 0; i < sizeof room; i++) room[i] = 0;
}

static void *hit(void *unused) {
    hits = 1; // race
    __atomic_store_n(&has_hit, 1, __ATOMIC_RELAXED);
    return unused;
}

static void race(void) {
    pthread_t first, second;
    pthread_create(&first, NULL, hit, NULL);
    // A relaxed load orders nothing, and the tool can miss two writes that come at once.
    while (!__atomic_load_n(&has_hit, __ATOMIC_RELAXED)) {}
    pthread_create(&second, NULL, hit, NULL);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}

static void branch_on_garbage(void) {
    int *fresh = malloc(sizeof *fresh); // garbage block
    if (*fresh) result = 1;             // garbage
    free(fresh);
}

int main(int argc, char **argv) {
    int rank;
    // ThreadSanitizer and MemorySanitizer need all code instrumented, and Open MPI is not.
    if (strcmp(argv[1], "address")) {
        rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
        if (!strcmp(argv[1], "thread") && rank % 3 == 1) race();
        if (!strcmp(argv[1], "memory") && rank >= 4) branch_on_garbage();
        return 0;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank >= 4) result = INT_MAX - 3 + rank; // wrap
    if (rank >= 4) leak(100 * rank);
    MPI_Finalize();
    if (rank <= 1) overflow(10 + rank);
    if (rank == 2) read_freed();
    if (rank == 3) free_twice();
    wipe_stack();
    return 0;
}
