/* A process that is hard on a sampler, in the way that its argument names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static void ready(void) {
    printf("ready %d\n", getpid());
    fflush(stdout);
}

static void *idle(void *unused) {
    for (;;) pause(); /* idle */
    return unused;
}

/* The parent of a vfork sleeps uninterruptibly until its child ends. */
static void uninterruptible(void) {
    if (vfork() == 0) { /* uninterruptible */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        idle(NULL);
    }
}

static volatile sig_atomic_t handled;
static void count(int signal) { handled += signal != 0; }

/* A signal to oneself is handled before `raise` returns, unless a tracer loses it. */
static void signals(void) {
    signal(SIGRTMIN, count);
    for (ready();; handled = 0) {
        raise(SIGRTMIN);
        if (handled != 1) exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Prints the milliseconds of each stop. Only a stop is a voluntary switch, as it never sleeps. */
static void stopwatch(void) {
    struct rusage usage;
    ready();
    getrusage(RUSAGE_THREAD, &usage);
    for (double earlier = now(), last = earlier;;) {
        long switches = usage.ru_nvcsw;
        earlier = last, last = now();
        getrusage(RUSAGE_THREAD, &usage);
        if (usage.ru_nvcsw != switches) dprintf(1, "%f\n", now() - earlier);
    }
}

/* Ends when it has been stopped once. */
static int shy(void) {
    struct rusage before, after;
    ready();
    getrusage(RUSAGE_THREAD, &before);
    do getrusage(RUSAGE_THREAD, &after);
    while (after.ru_nvcsw == before.ru_nvcsw);
    return 0;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    struct epoll_event event;
    pthread_t thread;
    if (!strcmp(mode, "signals")) signals();
    if (!strcmp(mode, "stopwatch")) stopwatch();
    if (!strcmp(mode, "traced")) ptrace(PTRACE_TRACEME, 0, 0, 0);
    if (!strcmp(mode, "private")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(mode, "shy")) return shy();
    pthread_create(&thread, NULL, idle, NULL);
    ready();
    if (!strcmp(mode, "uninterruptible")) uninterruptible();
    while (!strcmp(mode, "working")) {
        usleep(17000);
        usleep(13000);
    }
    if (!strcmp(mode, "epoll")) return epoll_wait(epoll_create1(0), &event, 1, -1);
    if (!strcmp(mode, "headless")) pthread_exit(NULL);
    idle(NULL);
}
