/* Preloaded, this makes waiting ranks sleep instead of spin: Open MPI's, and MPICH's over UCX. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

int sched_yield(void) { return usleep(20000); }

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*progress)(void *), idle;
    if (!progress) progress = dlsym(RTLD_NEXT, "ucp_worker_progress");
    unsigned events = progress(worker);
    idle = events ? 0 : idle + 1;
    if (idle > 100) usleep(5000);
    return events;
}
