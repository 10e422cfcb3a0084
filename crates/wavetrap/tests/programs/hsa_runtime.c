/* Stands in for ROCm's runtime, which writes a GPU core at a fault if `getrlimit` says that cores
 * are on. With PROGRAM, it is a program that faults. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

void fault(void);

#ifdef PROGRAM
int main(void) { fault(); }
#else
void fault(void) {
    struct rlimit limit;
    char name[64];
    getenv(SETTING);
    snprintf(name, sizeof name, "gpucore.%d", getpid());
    if (getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_cur != 0) fclose(fopen(name, "w"));
    abort();
}
#endif
