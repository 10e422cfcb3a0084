/* A crash that the program's own handler sees first. */
#include <signal.h>
#include <stdlib.h>

int cells = 1;

static void on_crash(int number) {
    (void)number;
    abort();
}

static void sweep(volatile int *grid, int cells) {
    *grid = cells;
}

int main(void) {
    signal(SIGSEGV, on_crash);
    sweep((int *)8, 5);
}
