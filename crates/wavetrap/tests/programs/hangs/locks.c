/* Threads that wait for each other's locks in the way that the argument names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t *pages, *slots;
static pthread_mutex_t journal = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t holding;

static void take_both(pthread_mutex_t *held, pthread_mutex_t *wanted) {
    pthread_mutex_lock(held);
    pthread_barrier_wait(&holding);
    pthread_mutex_lock(wanted); /* wanted */
    abort();
}

static void *evict(void *unused) { return take_both(pages, slots), unused; }

static void *refill(void *then) { return take_both(slots, then), NULL; }

static void *flush(void *unused) {
    pthread_setname_np(pthread_self(), "flusher");
    return take_both(&journal, pages), unused;
}

static void *append(void *unused) { return pthread_mutex_lock(&journal), unused; /* append */ }

static void *idle(void *unused) { return pause(), unused; }

/* No hang: many threads, and one that keeps the core busy. */
static void crowd(void) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 16);
    for (int count = 0; count < 5000; count++) pthread_create(&thread, &small, idle, NULL);
    puts("crowded"), fflush(stdout);
    for (;;);
}

static void *request(void *unused) {
    return pthread_mutex_lock(&journal), usleep(3000), pthread_mutex_unlock(&journal), unused;
}

static void *serve(void *unused) {
    for (pthread_t thread;;) pthread_create(&thread, NULL, request, NULL), pthread_join(thread, NULL);
    return unused;
}

int main(int count, char **words) {
    pthread_t threads[3];
    const char *way = words[count - 1];
    pages = calloc(1, sizeof *pages), slots = calloc(1, sizeof *slots);
    pthread_barrier_init(&holding, NULL, strcmp(way, "three") ? 2 : 3);
    puts("ready");
    fflush(stdout);
    /* No hang either: threads come and go, and take turns with a lock. */
    if (!strcmp(way, "busy"))
        for (pthread_create(threads, NULL, serve, NULL);;) request(NULL), usleep(300);
    if (!strcmp(way, "crowd")) crowd();
    if (!strcmp(way, "two") || !strcmp(way, "three")) {
        pthread_create(threads, NULL, evict, NULL);
        pthread_create(threads + 1, NULL, refill, strcmp(way, "two") ? &journal : pages);
        if (!strcmp(way, "three")) pthread_create(threads + 2, NULL, flush, NULL);
        pthread_join(threads[0], NULL);
    }
    if (!strcmp(way, "exited")) pthread_create(threads, NULL, append, NULL), pthread_join(threads[0], NULL);
    pthread_mutex_lock(&journal); /* exited */
    if (!strcmp(way, "joins")) pthread_create(threads, NULL, append, NULL), pthread_join(threads[0], NULL); /* joins */
    pthread_mutex_lock(&journal); /* again */
    return 0;
}
