/* A healthy job that prints nothing for four seconds, and is nearly always in one call of MPI's. */
#include <mpi.h>

int main(int argc, char **argv) {
    int is_late = 0, steps = 0;
    MPI_Init(&argc, &argv);
    for (double start = MPI_Wtime(); !is_late; steps++) {
        is_late = MPI_Wtime() > start + 4;
        MPI_Allreduce(MPI_IN_PLACE, &is_late, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return steps < 2;
}
