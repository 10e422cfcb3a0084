/* Rank 1 never joins the barrier, which the others poll with a sleep in between. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, is_done = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    while (rank == 1) sleep(1000); /* hang */
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (!is_done) {
        if (rank == 0) usleep(20000);
        for (int i = 0; i < 2000; i++) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        if (rank != 0) usleep(500);
    }
    return MPI_Finalize();
}
