// One bug for each argument. The tests find lines by their comments.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile long zero;
static pthread_mutex_t one = PTHREAD_MUTEX_INITIALIZER, two = PTHREAD_MUTEX_INITIALIZER;

static int descend(int *block, int depth) {
    if (depth == 0)
        return block[1]; // bottom
    return descend(block, depth - 1) + 1;
}

static void *release(void *block) {
    free(block); // release
    return NULL;
}

static void *count(void *counter) {
    ++*(int *)counter;
    return NULL;
}

int main(int argc, char **argv) {
    const char *bug = argv[1];
    int *block = calloc(1, sizeof *block), local = 0;
    pthread_t threads[2];
    if (!strcmp(bug, "recursion"))
        return descend(block, atoi(argv[2]));
    if (!strcmp(bug, "assert"))
        assert(zero); // assert
    if (!strcmp(bug, "divide"))
        return argc / zero;
    if (!strcmp(bug, "wild"))
        *(int *)(zero + 0x4141414141414140) = 1;
    if (!strcmp(bug, "jump"))
        ((void (*)(void))zero)();
    if (!strcmp(bug, "print")) {
        release(block);
        return printf("%s!", (char *)block);
    }
    if (!strcmp(bug, "stale")) {
        pthread_create(threads, NULL, release, block);
        pthread_join(threads[0], NULL);
        return *block ? puts("set") : 0;
    }
    if (!strcmp(bug, "race")) {
        pthread_create(threads, NULL, count, &local);
        pthread_create(threads + 1, NULL, count, &local);
        pthread_join(threads[0], NULL);
        pthread_join(threads[1], NULL);
    }
    if (!strcmp(bug, "locks")) {
        pthread_mutex_lock(&one);
        pthread_mutex_lock(&two);
        pthread_mutex_unlock(&two);
        pthread_mutex_unlock(&one);
        pthread_mutex_lock(&two);
        pthread_mutex_lock(&one); // other order
    }
    free(block);
}
