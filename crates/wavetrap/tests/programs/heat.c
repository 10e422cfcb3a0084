/* Heat along a rod that is cut into one block for each rank, with a flaw on request. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CELLS 4000

struct report { int step; double peak; char name[8]; struct { short low, high; } range; int *where; };

int total;

static double source(int cell) {
    double heat = cell % 7; /* source */
    return heat + 0.5;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int count = CELLS / size, flaw = argc > 1 ? atoi(argv[1]) : -1;
    double *u = calloc(count, sizeof *u);
    int cyclic[12] = {0};
    printf("rank %d of %d, %s\n", rank, size, getenv("GREETING") ?: "silent");
    for (int i = 0; i < 12 / size; i++) cyclic[i] = i * size + rank; /* ready */
    for (int step = 0; step < 5; step++) {
        for (int i = 0; i < count; i++)
            u[i] += source(rank * count + i) + (step == 2 && rank * count + i == flaw ? 0.25 : 0);
        total += step; /* stepped */
        MPI_Barrier(MPI_COMM_WORLD); /* barrier */
    }
    struct report report = {5, u[0], "rod", {1, flaw > 0 && rank == 1}, &total};
    MPI_Finalize(); /* done */
    fclose(fopen("finished", "w"));
    return report.step - 5 + cyclic[0] - rank;
}
