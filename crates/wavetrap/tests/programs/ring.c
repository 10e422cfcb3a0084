/* Each rank passes a number to the next. Rank 1 never does, so rank 2 waits for it, and the
 * others wait in the barrier. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void read_input(int rank) {
    while (rank == 1) sleep(1000); /* stuck */
}

int main(int argc, char **argv) {
    int rank, size, received;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("ready %d\n", getpid());
    fflush(stdout);
    read_input(rank);
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &received, 1, MPI_INT,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
