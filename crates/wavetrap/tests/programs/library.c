/* With -DLIBRARY a library with variables of every storage, and otherwise a program that uses it. */
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#ifdef LIBRARY
__thread int padding = 1, NAME = 40;
int copied = 1;
static int hidden = 9;

int add(int amount) {
    copied += 1;
    hidden += 1;
    return NAME += amount * padding;
}
#else
extern int copied;
int add(int amount);
static volatile int has_added;

static void *work(void *unused) {
    has_added = add(10);
    for (;;) pause();
}

int main(void) {
    int table[2][3] = {{1, 2, 3}, {4, 5, 6}};
    int (*add_late)(int) = dlsym(dlopen("./liblate.so", RTLD_NOW), "add");
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    while (!has_added) usleep(1000);
    copied += 100;
    add(1);
    add_late(2);
    *(volatile int *)0 = -table[0][1];
}
#endif
