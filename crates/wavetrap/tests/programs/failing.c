/* Rank 2 fails in the way that the argument names, while the others wait for it. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void fail(const char *way, volatile int *nowhere) {
    if (!strcmp(way, "segfault")) *nowhere = 1; /* segfault */
    assert(strcmp(way, "abort")); /* abort */
    while (!strcmp(way, "hang")) sleep(1000); /* hang */
    if (!strcmp(way, "mpi_abort")) MPI_Abort(MPI_COMM_WORLD, 5); /* mpi_abort */
    if (!strcmp(way, "exit_status")) fputs("no such mesh\n", stderr), exit(6); /* exit_status */
    if (!strcmp(way, "unfinished")) exit(0); /* unfinished */
    if (!strcmp(way, "bad_call")) MPI_Send(way, 1, MPI_CHAR, 99, 0, MPI_COMM_WORLD); /* bad_call */
    while (!strcmp(way, "compute") && access("enough", F_OK) != 0) {}
    if (!strcmp(way, "quiet_abort")) MPI_Abort(MPI_COMM_WORLD, 0); /* quiet_abort */
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2) fail(argv[1], (int *)(argc * 8L));
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
