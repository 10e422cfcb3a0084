/* A program with its own ideas about signals. The argument says which. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static sigjmp_buf place;
static volatile sig_atomic_t count;
static volatile char *page;

static void leave(int number) { _exit(write(2, "own handler\n", 12) + number); }
static void jump(int number) { siglongjmp(place, number); }
static void mend(int number) { mprotect((char *)page, 1, PROT_READ | PROT_WRITE); }
static void jump_once(int number) { count++ ? _exit(5) : siglongjmp(place, number); }
static void tally(int number) { count++; }

static void *crash(void *unused) {
    page[0] = 1; /* crash */
    return unused;
}

static int recurse(volatile int *depth) { volatile int own[64] = {*depth + 1}; return recurse(own) + own[1]; } /* recurse */

static void *overflow(void *depth) { return (char *)depth + recurse(depth); }

int main(int argc, char **argv) {
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(argv[1], "exit")) {
        if (signal(SIGSEGV, leave) != SIG_DFL || signal(SIGSEGV, leave) != leave) return 1;
        crash(NULL);
    } else if (!strcmp(argv[1], "survive")) {
        signal(SIGSEGV, jump);
        for (volatile int i = 0; i < 1000; i++)
            if (!sigsetjmp(place, 1)) page[1] = 1;
        signal(SIGSEGV, mend);
        page[2] = 1;
        return 3;
    } else if (!strcmp(argv[1], "mend")) {
        signal(SIGSEGV, mend);
        page[2] = 1;
        if (argc == 2) return 3;
        mprotect((char *)page, 1, PROT_NONE);
        signal(SIGSEGV, SIG_DFL);
        crash(NULL);
    } else if (!strcmp(argv[1], "survive-once")) {
        signal(SIGSEGV, jump_once);
        if (!sigsetjmp(place, 1)) page[1] = 1;
        crash(NULL);
    } else if (!strcmp(argv[1], "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, crash, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(argv[1], "recurse")) {
        return recurse(&argc);
    } else if (!strcmp(argv[1], "recurse-in-thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, overflow, &argc);
        pthread_join(thread, NULL);
    } else if (!strcmp(argv[1], "leak")) {
        for (int i = 0; i < 9; i++) page = malloc(24); /* leak */
    } else if (!strcmp(argv[1], "overflow")) {
        volatile int largest = 0x7fffffff;
        largest += argc; /* overflow */
    } else if (!strcmp(argv[1], "count")) {
        signal(SIGUSR1, tally);
        signal(SIGUSR2, tally);
        printf("ready %d\n", getpid());
        fflush(stdout);
        while (count < 2) usleep(1000); /* wait */
        usleep(300000);
        printf("signals %d\n", count);
    }
    return 0;
}
