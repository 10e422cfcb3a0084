/* Preloaded, this makes Open MPI's waiting ranks sleep instead of spin. */
#include <unistd.h>

int sched_yield(void) { return usleep(20000); }
