/* Preloaded into every process of a job that `wavetrap run` starts. */
#include <sys/prctl.h>

/* Yama lets only an ancestor trace, and whoever reads our stacks is none. */
__attribute__((constructor)) static void start(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0); }
