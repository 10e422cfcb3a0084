/* Two ranks whose OpenMP threads call MPI, and that hang in the way that the argument names. */
#include <mpi.h>
#include <omp.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank, provided, data;
    MPI_Request request;
    MPI_Init_thread(&count, &words, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(words[1], "shared") && rank == 1) {
        MPI_Irecv(&data, 1, MPI_INT, 0, 3, MPI_COMM_WORLD, &request);
#pragma omp parallel num_threads(2)
        MPI_Wait(&request, MPI_STATUS_IGNORE); /* shared */
    }
    if (!strcmp(words[1], "worker") && rank == 1) {
#pragma omp parallel num_threads(2)
        if (omp_get_thread_num() == 1) MPI_Recv(&data, 1, MPI_INT, 0, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* worker */
    }
    MPI_Finalize();
    return 0;
}
