/* Has NEC's libveo start a VE process on card argv[2], and ends as that process does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int segment = -1;

/* libveo asks for huge pages, which few test machines have. */
int shmget(key_t key, size_t size, int flags) { return segment = syscall(SYS_shmget, key, size, flags & 07777 & ~SHM_HUGETLB); }

/* It never returns in time, since nothing answers its first request. */
static void *create(void *words) {
    void *(*create)(int) = dlsym(dlopen(((char **)words)[1], RTLD_NOW), "veo_proc_create");
    nice(19);
    create(atoi(((char **)words)[2]));
    return pause(), NULL;
}

int main(int count, char **words) {
    pthread_t thread;
    int status;
    pthread_create(&thread, NULL, create, words);
    while (wait(&status) < 0) usleep(1000);
    shmctl(segment, IPC_RMID, NULL);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}
