/* Four ranks that hang in the way that the argument names. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NO MPI_STATUS_IGNORE
#define WAY(name) if (!strcmp(way, name))
enum { LARGE = 1 << 18 };

static int rank, data[LARGE], other[LARGE];

static void between_two(const char *way) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy); /* copy */
    WAY("large_sends") if (rank < 2) MPI_Send(data, LARGE, MPI_INT, 1 - rank, 3, WORLD); /* large_sends */
    WAY("probes") if (rank > 1) MPI_Probe(5 - rank, 4, WORLD, NO); /* probes */
#if MPI_VERSION >= 4
    WAY("large_counts") if (rank < 2) MPI_Recv_c(data, 1, MPI_INT, 1 - rank, 7, WORLD, NO); /* large_counts */
#endif
    WAY("itself") if (rank == 1) MPI_Recv(data, 1, MPI_INT, 1, 0, WORLD, NO); /* itself */
    WAY("behind_barrier") if (rank == 1) MPI_Recv(data, 1, MPI_INT, 2, 6, WORLD, NO); /* behind_barrier */
    WAY("wrong_tag") {
        if (rank == 2) MPI_Send(data, 1, MPI_INT, 3, 18, WORLD); /* wrong_tag */
        if (rank == 3) MPI_Recv(data, 1, MPI_INT, 2, 81, WORLD, NO); /* wanted_tag */
    }
    WAY("wrong_communicator") {
        if (rank == 1) MPI_Send(data, 1, MPI_INT, 0, 5, copy); /* wrong_communicator */
        if (rank == 0) MPI_Recv(data, 1, MPI_INT, 1, 5, WORLD, NO); /* wanted_communicator */
    }
    WAY("one_more") for (int step = 0; rank < 2 && step < 1000 + rank; step++) {
        if (rank == 0) MPI_Send(data, 1, MPI_INT, 1, 16, WORLD);
        else MPI_Recv(data, 1, MPI_INT, 0, 16, WORLD, NO); /* one_more */
    }
    WAY("late_tag") for (int step = 0; rank < 2 && step < 1000; step++) {
        if (rank == 0) MPI_Send(data, 1, MPI_INT, 1, step < 999 ? 17 : 71, WORLD); /* late_tag */
        else MPI_Recv(data, 1, MPI_INT, 0, 17, WORLD, NO); /* usual_tag */
    }
    WAY("one_too_many") for (int step = 0; rank < 2 && step < 1001 - rank; step++) {
        if (rank == 0) MPI_Ssend(data, 1, MPI_INT, 1, 19, WORLD); /* one_too_many */
        else MPI_Recv(data, 1, MPI_INT, 0, 19, WORLD, NO);
    }
    WAY("persistent") if (rank < 2) {
        MPI_Request request;
        MPI_Recv_init(data, 1, MPI_INT, 1 - rank, 12, WORLD, &request);
        MPI_Start(&request);
        MPI_Wait(&request, NO); /* persistent */
    }
    MPI_Barrier(WORLD); /* after_two */
}

static void in_a_ring(const char *way) {
    int next = (rank + 1) % 4, last = (rank + 3) % 4, index;
    MPI_Request requests[4];
    WAY("receives") if (rank < 3) MPI_Recv(data, 1, MPI_INT, (rank + 1) % 3, 11, WORLD, NO); /* receives */
    WAY("tail") if (rank < 3) MPI_Recv(data, 1, MPI_INT, rank == 2 ? 1 : next, 2, WORLD, NO); /* tail */
    WAY("sends") MPI_Ssend(data, 1, MPI_INT, next, 0, WORLD); /* sends */
    WAY("wildcards") MPI_Recv(data, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, NO); /* wildcards */
    WAY("either") {
        MPI_Irecv(data, 1, MPI_INT, next, 1, WORLD, requests);
        MPI_Irecv(other, 1, MPI_INT, last, 1, WORLD, requests + 1);
        MPI_Waitany(2, requests, &index, NO); /* either */
    }
    WAY("halo") for (int step = 0; step < 200; step++) {
        MPI_Status statuses[4];
        MPI_Irecv(data, 1, MPI_INT, last, 20, WORLD, requests);
        MPI_Irecv(data + 1, 1, MPI_INT, next, 21, WORLD, requests + 1);
        MPI_Isend(other, 1, MPI_INT, next, rank == 1 && step == 12 ? 29 : 20, WORLD, requests + 2); /* halo */
        MPI_Isend(other, 1, MPI_INT, last, 21, WORLD, requests + 3);
        MPI_Waitall(4, requests, statuses); /* halo_wait */
    }
    WAY("split") {
        MPI_Comm half;
        MPI_Comm_split(WORLD, rank % 2, -rank, &half);
        if (rank % 2) MPI_Recv(data, 1, MPI_INT, rank == 3, 9, half, NO); /* split */
    }
    WAY("grid") {
        MPI_Comm grid;
        int from, to;
        MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){1, 1}, 0, &grid);
        MPI_Cart_shift(grid, 0, 1, &from, &to);
        if (rank % 2 == 0) MPI_Recv(data, 1, MPI_INT, from, 8, grid, NO); /* grid */
    }
    MPI_Barrier(WORLD); /* after_ring */
}

static void all_together(const char *way) {
    WAY("calls") {
        if (rank == 2) MPI_Barrier(WORLD); /* calls */
        else MPI_Allreduce(data, other, 1, MPI_INT, MPI_SUM, WORLD); /* usual_call */
    }
    WAY("roots") MPI_Bcast(data, LARGE, MPI_INT, rank == 3 ? 3 : 0, WORLD); /* roots */
    WAY("counts") MPI_Allreduce(data, other, rank == 1 ? 0 : 6, MPI_INT, MPI_SUM, WORLD); /* counts */
    WAY("crossed") {
        MPI_Comm copy;
        MPI_Comm_dup(WORLD, &copy);
        MPI_Barrier(rank == 1 ? copy : WORLD); /* crossed */
    }
}

/* The others go on to MPI_Finalize. */
static void left_alone(const char *way) {
    WAY("unsent") if (rank == 3) MPI_Recv(data, 1, MPI_INT, 0, 14, WORLD, NO); /* unsent */
    WAY("unreceived") if (rank == 0) MPI_Ssend(data, 1, MPI_INT, 2, 15, WORLD); /* unreceived */
    WAY("skipped") if (rank != 2) MPI_Allreduce(data, other, 1, MPI_INT, MPI_MAX, WORLD); /* skipped */
    WAY("skipped_request") if (rank != 1) {
        MPI_Request request;
        MPI_Ibarrier(WORLD, &request);
        MPI_Wait(&request, NO); /* skipped_request */
    }
}

static void kept_outside(const char *way) {
    WAY("asleep") if (rank == 1) pause(); /* asleep */
    WAY("spins") if (rank == 3) for (volatile int done = 0; !done;); /* spins */
    WAY("wildcard_asleep") {
        if (rank == 2) pause(); /* wildcard_asleep */
        if (rank == 0) MPI_Recv(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, NO);
    }
    WAY("child") if (rank == 2) {
        if (fork() == 0) pause(); /* child */
        wait(NULL); /* for_child */
    }
    MPI_Barrier(WORLD);
}

int main(int count, char **words) {
    MPI_Init(&count, &words);
    MPI_Comm_rank(WORLD, &rank);
    between_two(words[1]);
    in_a_ring(words[1]);
    all_together(words[1]);
    kept_outside(words[1]);
    left_alone(words[1]);
    MPI_Finalize(); /* finalize */
    return 0;
}
