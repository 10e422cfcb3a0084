/* Stands in for aveorun: attaches to libveo's memory, and catches a fault as that does. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

static void caught(int signal) {
    printf("[VE] ERROR: sigactionHandler() Interrupt signal %d received\n", signal);
    exit(signal);
}

static void scale(int *out, int n) {
    out[n] = 1; // the fault
}

int main(int count, char **words) {
    char row[256];
    int tracer = 0;
    if (shmat(atoi(getenv("URPC_SHM_SEGID")), NULL, 0) == (void *)-1) return 90;
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(row, sizeof row, status);) sscanf(row, "TracerPid: %d", &tracer);
    printf("%s\n", tracer ? "debugged" : "plain");
    fflush(stdout);
    signal(SIGUSR1, SIG_IGN), raise(SIGUSR1);
    signal(SIGSEGV, caught);
    usleep(200000);
    if (!strcmp(words[1], "fault")) scale(NULL, 3);
    return atoi(words[1]);
}
