/* Which function a call would have reached without us. Libraries that are opened privately may each
 * have their own, as a serial build with stubs for MPI does beside mpi4py.
 *
 * A part of handler.c. */

struct binding {
    void *function;
    bool is_of_mpi;
};

/* Those that were loaded with the program come first, and serve everyone. */
static int startup_libraries;

static const struct link_map *library_at(intptr_t address) {
    const struct link_map *nearest = NULL;
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next)
        if (library->l_addr <= (uintptr_t)address && (!nearest || library->l_addr > nearest->l_addr)) nearest = library;
    return nearest;
}

/* The library itself, or one that it needs, if that defines the function. */
static const struct link_map *definer_for(const struct link_map *library, const char *name, int depth) {
    if (!library || (library->l_ld != _DYNAMIC && function_in(library, name))) return library;
    const char *names = dynamic_table(library, DT_STRTAB);
    for (const ElfW(Dyn) *entry = library->l_ld; depth && entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED) continue;
        const struct link_map *found = definer_for(library_named(names + entry->d_un.d_val), name, depth - 1);
        if (found) return found;
    }
    return NULL;
}

static struct binding find_binding(const char *name, intptr_t site, void **for_everyone) {
    const struct link_map *first = _r_debug.r_map;
    int index = 0;
    while (first && first->l_ld != _DYNAMIC) first = first->l_next, index++;
    while (first && (first->l_ld == _DYNAMIC || !function_in(first, name))) first = first->l_next, index++;
    if (!first) return (struct binding){NULL, false};
    bool serves_everyone = index < startup_libraries || !startup_libraries;
    const struct link_map *own = serves_everyone ? NULL : definer_for(library_at(site), name, 2);
    const struct link_map *library = own ? own : first;
    void *function = (void *)(library->l_addr + function_in(library, name)->st_value);
    if (serves_everyone && startup_libraries) *for_everyone = function;
    return (struct binding){function, serves_everyone || is_named(library, "libmpi")};
}

static __attribute__((noinline)) struct binding bind_for(const char *name, intptr_t site, void **for_everyone) {
    enum { KNOWN = 1024, FREE = 0, BEING_FILLED, FILLED };
    static SELDOM_USED struct {
        atomic_int state;
        const char *name;
        intptr_t site;
        struct binding binding;
    } known[KNOWN];
    uintptr_t at = (uintptr_t)site ^ (uintptr_t)name, end = at + 8;
    for (; at != end && known[at % KNOWN].state != FREE; at++)
        if (known[at % KNOWN].state == FILLED && known[at % KNOWN].site == site && known[at % KNOWN].name == name)
            return known[at % KNOWN].binding;
    struct binding binding = find_binding(name, site, for_everyone);
    if (at != end && binding.function && atomic_compare_exchange_strong(&known[at % KNOWN].state, &(int){FREE}, BEING_FILLED)) {
        known[at % KNOWN].name = name, known[at % KNOWN].site = site, known[at % KNOWN].binding = binding;
        known[at % KNOWN].state = FILLED;
    }
    return binding;
}
