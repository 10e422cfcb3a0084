/* Stands in for amd-dbgapi on a live process, and refuses what the real one would. Its waves are
 * the rows of the table in $WAVES. It prints what it is told to do. $REFUSE names a call to fail. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RUNNING = 1, STOPPED = 3, WAVE_STOP = 1, RUNTIME = 5, QUEUE_ERROR = 6, DEBUG_TRAP = 1 << 10 };
typedef uint64_t id;

extern const char *core_note;
extern size_t core_note_size;

static struct callbacks {
    void *(*allocate)(size_t), *free;
    int (*info)(void *, int, size_t, void *), (*insert)(void *, id, id);
    void *remove;
    int (*transfer)(void *, id, id *, void *, void *);
    void (*log)(int, const char *);
} *client;
static struct wave { id pc; unsigned fault, group[3], number, state, reason, is_resumable; } waves[64];
static struct { int kind; id wave; } events[256];
static atomic_int raised, releases;
static int count, taken, level, notifier[2], is_paused, is_closed, is_frozen;

#define CALL(name, ...) \
    int amd_dbgapi_##name(__VA_ARGS__) { if (!strcmp(#name, getenv("REFUSE") ?: "")) return -5;

static void raise_event(int kind, id wave) {
    events[raised].kind = kind, events[raised].wave = wave;
    raised++;
    (void)!write(notifier[1], "", 1);
}

/* `wait` returns once the process has been held and let go again. */
void stand_in(const char *word) {
    static int awaited;
    if (!strcmp(word, "wait")) for (awaited++; releases < awaited;) usleep(1000);
    if (!strcmp(word, "queue-error")) raise_event(QUEUE_ERROR, 0);
    for (int i = 0; i < count; i++) {
        unsigned reason = !strcmp(word, "fault") ? waves[i].fault : !strcmp(word, "debug-trap") && !i ? DEBUG_TRAP : strtol(word, NULL, 16) * !i;
        if (!strcmp(word, "fault") && !waves[i].fault) continue;
        if (reason) waves[i].reason = reason, raise_event(WAVE_STOP, i);
    }
}

CALL(get_version, int *major, int *minor, int *patch) *major = *patch = 0, *minor = 77; return 0; }
CALL(get_status_string, int status, const char **text) *text = "refused"; return 0; }
CALL(set_log_level, int new) level = new; return 0; }
CALL(initialize, struct callbacks *callbacks) client = callbacks; return 0; }
CALL(finalize) dprintf(1, "finalized\n"); return 0; }
CALL(process_detach, id process) dprintf(1, "detached\n"); releases = 99; return 0; }
CALL(process_attach, void *own, id *process)
    int pid;
    id size = 4, version = 0;
    if (client->info(own, 1, 4, &pid) || pid != getpid() || client->insert(own, 0x1000, 9)) return -41;
    if (client->transfer(own, 8, &size, &version, NULL) != -37) return -41;
    if (client->transfer(own, *(id *)(core_note + 40), &size, &version, NULL) || version != 10) return -41;
    if (level >= 3) client->log(3, "attached");
    FILE *table = fopen(getenv("WAVES"), "r");
    for (char row[512]; fgets(row, sizeof row, table);) {
        struct wave *it = &waves[count];
        it->state = RUNNING;
        count += sscanf(row, "%*d %lx %x %*s %*s %u,%u,%u %u", &it->pc, &it->fault, it->group, it->group + 1, it->group + 2, &it->number) >= 2;
    }
    (void)!pipe(notifier);
    raise_event(RUNTIME, 0);
    *process = 1;
    return 0;
}
CALL(process_get_info, id process, int query, size_t size, void *value)
    if (query > 7) return -6;
    if (size != (query == 7 ? 24 : 4)) return -7;
    if (query == 1) return *(int *)value = notifier[0], 0;
    if (!is_frozen) return -49;
    id state[] = {1, core_note_size, (id)memcpy(client->allocate(core_note_size), core_note, core_note_size)};
    memcpy(value, state, size);
    return 0;
}
CALL(process_set_progress, id process, int paused)
    if (is_frozen) return -47;
    if (!(is_paused = paused) && !is_closed) dprintf(getenv("QUIET") ? -1 : 1, "released\n"), releases++;
    return 0;
}
CALL(process_set_wave_creation, id process, int closed) return is_frozen ? -47 : (is_closed = closed, 0); }
CALL(process_freeze, id process) return is_paused && is_closed ? is_frozen = 1, 0 : -46; }
CALL(process_unfreeze, id process) return is_frozen ? is_frozen = 0 : -49; }
CALL(process_next_pending_event, id process, id *event, int *kind)
    if (taken == raised) return *kind = 0;
    *kind = events[*event = taken++].kind;
    if (*kind == WAVE_STOP) waves[events[*event].wave].state = STOPPED;
    return 0;
}
CALL(event_get_info, id event, int query, size_t size, void *value)
    if (query == 3 && size == 8) return *(id *)value = events[event].wave + 1, 0;
    return query == 6 && size == 4 ? *(int *)value = 1, 0 : -7;
}
CALL(event_processed, id event) waves[events[event].wave].is_resumable = events[event].kind == WAVE_STOP; return 0; }
CALL(process_wave_list, id process, size_t *size, id **list, void *changed)
    *list = client->allocate(8 * (*size = count));
    for (int i = 0; i < count; i++) (*list)[i] = i + 1;
    return 0;
}
CALL(wave_get_info, id wave, int query, size_t size, void *value)
    struct wave *it = &waves[wave - 1];
    void *answers[] = {[1] = &it->state, [2] = &it->reason, [10] = &it->pc, [12] = it->group, [13] = &it->number};
    if (size != (query == 10 ? 8 : query == 12 ? 12 : 4)) return -7;
    if ((query == 2 || query == 10) && it->state != STOPPED) return -22;
    memcpy(value, answers[query], size);
    return 0;
}
CALL(wave_stop, id wave) return is_frozen ? -47 : (raise_event(WAVE_STOP, wave - 1), 0); }
CALL(wave_resume, id wave, int mode, int exceptions)
    struct wave *it = &waves[wave - 1];
    if (is_frozen || it->state != STOPPED || !it->is_resumable) return -25;
    it->state = RUNNING, it->reason = it->is_resumable = 0;
    dprintf(1, "resumed with %d\n", exceptions);
    /* As the runtime does. */
    if (exceptions) abort();
    return 0;
}
CALL(report_breakpoint_hit, id breakpoint, void *thread, int *action) dprintf(1, "breakpoint %ld\n", breakpoint); return 0; }
CALL(set_memory_precision, id process, int precision) dprintf(1, "precise memory %d\n", precision); return 0; }
CALL(set_alu_exceptions_precision, id process, int precision) dprintf(1, "precise arithmetic %d\n", precision); return 0; }
