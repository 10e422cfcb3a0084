/* Shows AMD's real amd-dbgapi, in $REAL_DBGAPI, a core where the agent expects a live process.
 * Memory is read through the agent's own callback. Only what a core cannot do is answered here. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uint64_t word;
extern const char *core_note;
extern size_t core_note_size;
static atomic_int was_frozen, is_released;

static int real(const char *name, word a, word b, word c, word d) {
    return ((int (*)(word, word, word, word))dlsym(dlopen(getenv("REAL_DBGAPI"), RTLD_NOW | RTLD_DEEPBIND), name))(a, b, c, d);
}
#define PASS(name) int amd_dbgapi_##name(word a, word b, word c, word d) { return real(__func__, a, b, c, d); }
#define ACCEPT(name) int amd_dbgapi_##name(void) { return 0; }

PASS(get_version) PASS(get_status_string) PASS(set_log_level) PASS(finalize) PASS(process_attach)
PASS(process_detach) PASS(process_next_pending_event) PASS(process_wave_list) PASS(event_get_info)
PASS(event_processed) PASS(wave_get_info) PASS(wave_stop) PASS(report_breakpoint_hit)
ACCEPT(process_unfreeze) ACCEPT(process_set_wave_creation) ACCEPT(wave_resume)
ACCEPT(set_memory_precision)

/* Until a snapshot has been taken. The agent may hold and release the waves before that, too. */
void stand_in(const char *wait) { while (!is_released) usleep(1000); }
int amd_dbgapi_process_freeze(void) { return was_frozen = 1, 0; }
int amd_dbgapi_process_set_progress(word process, int is_paused) { return is_released = was_frozen && !is_paused, 0; }

static int core_state(void *value) {
    word state[] = {1, core_note_size, (word)memcpy(malloc(core_note_size), core_note, core_note_size)};
    memcpy(value, state, sizeof state);
    return 0;
}

static int client_info(void *client, int query, size_t size, void *value) { return query == 2 ? core_state(value) : -4; }

int amd_dbgapi_initialize(void **callbacks) {
    static void *changed[7];
    memcpy(changed, callbacks, sizeof changed);
    changed[2] = client_info;
    return real(__func__, (word)changed, 0, 0, 0);
}

/* The real library must know the query and its size, and lack only a live process. */
int amd_dbgapi_process_get_info(word process, word query, word size, void *value) {
    int status = real(__func__, process, query, size, (word)value);
    return (int)query == 7 && status == -4 ? core_state(value) : status;
}
