/* Four ranks that look hung for a while, in the way that the argument names, and end well. */
#include <mpi.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NO MPI_STATUS_IGNORE
#define WAY(name) if (!strcmp(words[1], name))
#ifndef STEPS
#define STEPS 30
#endif
enum { LARGE = 1 << 18 };

static int rank, data[LARGE], other[LARGE];
static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void work(double seconds) {
    static volatile double sum;
    for (double end = now() + seconds; now() < end;)
        for (int term = 1; term < 100000; term++) sum += 1.0 / term; /* work */
}

static void *send_late(void *unused) {
    work(3);
    MPI_Send(other, 1, MPI_INT, 1, 0, WORLD);
    return unused;
}

static void *broadcast(void *unused) { return MPI_Bcast(data, 1, MPI_INT, 0, WORLD), unused; }

static void *lock_in_order(void *unused) {
    pthread_mutex_lock(&first);
    pthread_mutex_lock(&second);
    work(1);
    pthread_mutex_unlock(&second);
    pthread_mutex_unlock(&first);
    return unused;
}

int main(int count, char **words) {
    int level;
    MPI_Init_thread(&count, &words, strstr(words[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(WORLD, &rank);
    int next = (rank + 1) % 4, last = (rank + 3) % 4;
    pthread_t threads[3];
    MPI_Request requests[2];
    WAY("chain") {
        if (rank == 0) work(3);
        else MPI_Recv(data, 1, MPI_INT, last, 7, WORLD, NO);
        MPI_Send(data, 1, MPI_INT, next, 7, WORLD);
        if (rank == 0) MPI_Recv(data, 1, MPI_INT, last, 7, WORLD, NO);
    }
    WAY("ring") for (int step = 0; step < STEPS; step++) {
        MPI_Sendrecv(data, LARGE, MPI_INT, next, step, other, LARGE, MPI_INT, last, step, WORLD, NO);
        usleep(80000);
    }
    WAY("tags_out_of_order") {
        if (rank == 2) MPI_Isend(data, 1, MPI_INT, 3, 43, WORLD, requests), work(3);
        if (rank == 2) MPI_Send(data, 1, MPI_INT, 3, 42, WORLD), MPI_Wait(requests, NO);
        for (int tag = 42; rank == 3 && tag < 44; tag++) MPI_Recv(data, 1, MPI_INT, 2, tag, WORLD, NO);
    }
    WAY("wildcard") {
        if (rank == 3) work(3), MPI_Send(data, 1, MPI_INT, 0, 1, WORLD);
        if (rank == 0) MPI_Recv(data, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, NO), MPI_Send(data, 1, MPI_INT, 1, 2, WORLD);
        if (rank == 1) MPI_Recv(data, 1, MPI_INT, 0, 2, WORLD, NO);
    }
    WAY("either") {
        int index;
        if (rank == 2) work(3), MPI_Send(data, 1, MPI_INT, 0, 0, WORLD);
        if (rank == 1) MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, NO), MPI_Send(data, 1, MPI_INT, 0, 0, WORLD);
        if (rank == 0) {
            MPI_Irecv(data, 1, MPI_INT, 1, 0, WORLD, requests);
            MPI_Irecv(other, 1, MPI_INT, 2, 0, WORLD, requests + 1);
            MPI_Waitany(2, requests, &index, NO);
            MPI_Send(data, 1, MPI_INT, 1, 0, WORLD);
            MPI_Waitany(2, requests, &index, NO);
        }
    }
    WAY("second_thread") {
        if (rank == 0) pthread_create(threads, NULL, send_late, NULL);
        if (rank < 2) MPI_Recv(data, 1, MPI_INT, 1 - rank, 0, WORLD, NO);
        if (rank == 0) pthread_join(threads[0], NULL);
        if (rank == 1) MPI_Send(data, 1, MPI_INT, 0, 0, WORLD);
    }
    WAY("overlapped") {
        MPI_Ibarrier(WORLD, requests);
        if (rank == 1) work(3);
        MPI_Bcast(data, 1, MPI_INT, 1, WORLD);
        MPI_Wait(requests, NO);
    }
    WAY("halves") {
        MPI_Comm half;
        MPI_Comm_split(WORLD, rank / 2, rank, &half);
        if (rank == 0) work(3);
        if (rank < 2) MPI_Allreduce(data, other, 2, MPI_INT, MPI_SUM, half);
        else MPI_Bcast(data, 5, MPI_INT, 1, half);
    }
    WAY("contended") if (rank == 1) {
        for (int at = 0; at < 3; at++) pthread_create(threads + at, NULL, lock_in_order, NULL);
        for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    }
    WAY("many_threads") {
        for (int step = 0; step < 20; step++)
            if (rank == 0) pthread_create(threads, NULL, broadcast, NULL), pthread_join(threads[0], NULL);
            else broadcast(NULL);
        if (rank == 2) work(3);
    }
    WAY("empty_types") {
        MPI_Bcast(data, 0, rank == 1 ? MPI_INT : MPI_DOUBLE, 0, WORLD);
        if (rank == 2) work(3);
    }
    WAY("straggler") for (int step = 0; step < STEPS / 3; step++) {
        if (rank == 3) work(0.5);
        MPI_Allreduce(data, other, 1, MPI_INT, MPI_SUM, WORLD);
    }
    MPI_Barrier(WORLD);
    WAY("last_two") {
        if (rank == 0) work(3), MPI_Send(data, 1, MPI_INT, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, NO);
    }
    MPI_Finalize();
    return 0;
}
