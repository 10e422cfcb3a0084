/* Things that a program can notice. The argument says which; it prints what it saw. */
#define _GNU_SOURCE
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char data[1 << 22];
static char *page;
static volatile sig_atomic_t children, was_on_second_stack;
static sem_t reached;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Each of these would end early, or never, if its thread were stopped. */
static void sleeps(void) {
    int ends[2], pair[2];
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    printf("epoll %d\n", epoll_wait(epoll_create1(0), &event, 1, 1200));
    printf("signal %d ", sigtimedwait(&none, NULL, &(struct timespec){1, 200000000}));
    printf("%s\n", strerror(errno));
    if (pipe(ends) || socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) exit(1);
    if (!fork()) {
        close(ends[1]);
        send(pair[1], data, 50, 0), usleep(1200000), send(pair[1], data, 50, 0), usleep(1200000);
        while (read(ends[0], data, sizeof data) > 0) {}
        _exit(0);
    }
    printf("received %zd\n", recv(pair[0], data, 100, MSG_WAITALL));
    printf("written %zd\n", write(ends[1], data, sizeof data));
}

/* These seldom sleep, so a thread is found running inside them. */
static void transfers(void) {
    int pair[2], short_ones = 0;
    FILE *zeros = fopen("/dev/zero", "r");
    struct iovec halves[2] = {{data, sizeof data / 2}, {data + sizeof data / 2, sizeof data / 2}};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) exit(1);
    for (size_t i = 0; i < sizeof data; i++) data[i] = (char)(i % 251);
    if (!fork()) {
        static char copy[sizeof data];
        close(pair[0]);
        for (ssize_t size; (size = recv(pair[1], copy, sizeof copy, MSG_WAITALL)) != 0;)
            if (size != sizeof copy || memcmp(copy, data, sizeof copy)) _exit(1);
        _exit(0);
    }
    signal(SIGPIPE, SIG_IGN);
    printf("ready %d\n", getpid()), fflush(stdout);
    while (access("enough", F_OK) != 0) {
        static char large[1 << 26];
        short_ones += write(pair[0], data, sizeof data) != sizeof data;
        short_ones += writev(pair[0], halves, 2) != sizeof data;
        short_ones += read(fileno(zeros), large, sizeof large) != sizeof large;
    }
    int status;
    close(pair[0]), wait(&status);
    printf("%d short, reader %d\n", short_ones, status);
}

static void mend(int number) {
    stack_t stack;
    char here;
    sigaltstack(NULL, &stack);
    was_on_second_stack = (stack.ss_flags & SS_ONSTACK) || (char *)&reached - &here > 0;
    mprotect(page, 1, PROT_READ | PROT_WRITE);
}

static void count_child(int number) { children++; }

static void ignore(int number) {}

static void recovers(void) {
    stack_t stack;
    signal(SIGSEGV, mend), signal(SIGCHLD, count_child), signal(SIGABRT, ignore);
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    errno = EDOM;
    *(volatile char *)page = 1;
    printf("errno %d\n", errno);
    raise(SIGABRT);
    sigaltstack(NULL, &stack);
    printf("%d children, wait %d, stack %d %d\n", children, wait(NULL), stack.ss_flags, was_on_second_stack);
}

static void *idle(void *unused) {
    sem_post(&reached);
    for (;;) pause();
}

static void threads(void) {
    pthread_attr_t small;
    pthread_t thread;
    int made = 0;
    setrlimit(RLIMIT_AS, &(struct rlimit){128 << 20, 128 << 20});
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 128 << 10);
    for (; !pthread_create(&thread, &small, idle, NULL); made++) sem_wait(&reached);
    printf("about %d0 threads\n", made / 100 * 10);
}

static int stay(struct dl_phdr_info *library, size_t size, void *unused) { return idle(NULL) != NULL; }

static void *hold_loader(void *unused) { return dl_iterate_phdr(stay, NULL), NULL; }

static void with_loader_held(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold_loader, NULL);
    sem_wait(&reached);
}

static void queued(void) {
    sigset_t one;
    siginfo_t info;
    int sum = 0;
    sigemptyset(&one), sigaddset(&one, SIGRTMIN), sigprocmask(SIG_BLOCK, &one, NULL);
    pid_t started_as = atoi(getenv("STARTED_AS"));
    for (int i = 1; i <= 20; i++) sigqueue(started_as, SIGRTMIN, (union sigval){i});
    for (int i = 0; i < 20 && sigtimedwait(&one, &info, &(struct timespec){20}) > 0; i++) sum += info.si_value.sival_int;
    printf("sum %d\n", sum);
}

static void *compute(void *unused) {
    for (double start = now(); now() - start < 3;) {}
    return NULL;
}

static void *briefly(void *unused) {
    for (double start = now(); now() - start < 0.005;) {}
    return NULL;
}

static void fork_and_join(void) {
    pthread_t thread;
    for (double start = now(); now() - start < 3;) pthread_create(&thread, NULL, briefly, NULL), pthread_join(thread, NULL);
}

static void receive_slowly(void) {
    static char data[65536];
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (fork() == 0) {
        for (int i = 0; i < 150; i++) send(ends[1], data, sizeof data, 0), usleep(20000);
        _exit(0);
    }
    close(ends[1]);
    while (recv(ends[0], data, sizeof data, 0) > 0) {}
}

static void fill_mapping(void) {
    int file = memfd_create("pages", 0);
    ftruncate(file, 1500 << 12);
    char *pages = mmap(NULL, 1500 << 12, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (int i = 0; i < 1500; i++) pages[i << 12] = 1, usleep(2000);
}

static void deep_handler(int signal) {
    volatile char buffer[300000];
    for (int i = sizeof buffer; i--;) buffer[i] = 1;
}

/* It asks for a signal stack and has none, so bare it runs on the thread's own. */
static void handle_deeply(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = deep_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    puts("handled");
}

static void lines(char letter) {
    char line[100];
    memset(line, letter, 99), line[99] = '\n';
    for (int i = 0; i < 20000; i++) write(1, line, sizeof line);
}

int main(int argc, char **argv) {
    pthread_t thread;
    sem_init(&reached, 0, 0);
    if (!strcmp(argv[1], "sleeps")) sleeps();
    if (!strcmp(argv[1], "transfers")) transfers();
    if (!strcmp(argv[1], "recovers")) recovers();
    if (!strcmp(argv[1], "threads")) threads();
    if (!strcmp(argv[1], "joins")) fork_and_join();
    if (!strcmp(argv[1], "receives")) receive_slowly();
    if (!strcmp(argv[1], "maps")) fill_mapping();
    if (!strcmp(argv[1], "deep")) handle_deeply();
    if (!strcmp(argv[1], "lines")) lines(argv[2][0]);
    if (!strcmp(argv[1], "queued")) queued();
    if (!strncmp(argv[1], "loader", 6)) with_loader_held();
    if (!strcmp(argv[1], "loader-crash")) *(volatile int *)NULL = 1;
    if (!strcmp(argv[1], "computes")) pthread_create(&thread, NULL, compute, NULL), pthread_join(thread, NULL);
    return 0;
}
