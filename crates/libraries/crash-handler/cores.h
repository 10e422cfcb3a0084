/* A GPU's runtime writes its dump only if cores are on. The user has them off, and the limit stays
 * so, for this process and its children: only that runtime is told otherwise, when it asks.
 *
 * `job.cores` holds the size of a core, how many the job may write, the start of the runtime's file
 * name, and optionally a text that only a version with small dumps contains.
 *
 * A part of handler.c. */

/* The exit status with which `wavetrap run-helper crash` asks for a host core beside a GPU's. */
enum { WRITE_CORE = 11 };

static rlim_t core_size(void) {
    const char *text = job.cores;
    rlim_t size = take_number(&text), most = limit_of(RLIMIT_CORE).rlim_max;
    return size < most ? size : most;
}

/* Whether one of the library's segments holds `address`, and whether one holds `text`. */
static bool is_in_library_with(const struct link_map *library, uintptr_t address, const char *text) {
    const ElfW(Ehdr) *header = (const void *)library->l_addr;
    const ElfW(Phdr) *segments = (const void *)(library->l_addr + header->e_phoff);
    bool has_address = false, has_text = !*text;
    for (const ElfW(Phdr) *segment = segments; segment < segments + header->e_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_R)) continue;
        uintptr_t start = library->l_addr + segment->p_vaddr;
        has_address |= address - start < segment->p_memsz;
        has_text = has_text || memmem((void *)start, segment->p_filesz, text, length_of(text));
    }
    return has_address && has_text;
}

static bool may_dump(void *caller) {
    static pid_t allowed;
    const char *text = job.cores;
    char runtime[64], path[LONGEST_PATH];
    take_number(&text);
    uintptr_t most = take_number(&text);
    take_word(&text, runtime);
    const struct link_map *library = _r_debug.r_map;
    while (library && !(library->l_addr && is_named(library, runtime) &&
                        is_in_library_with(library, (uintptr_t)caller, text)))
        library = library->l_next;
    if (!library) return false;
    for (uintptr_t slot = 0; allowed != this_process() && slot < most; slot++) {
        put_number(put_in_folder(path, "/.scratch/device-core"), slot);
        int file = create(path, O_EXCL);
        if (file >= 0) allowed = this_process(), kernel(SYS_close, file);
        else if (file != -EEXIST) break;
    }
    return allowed == this_process();
}

#define LIMIT_FUNCTION(name, type)                                                              \
    EXPORTED int name(__rlimit_resource_t resource, struct type *limit) {                       \
        int outcome = NEXT(name)(resource, limit);                                              \
        if (outcome == 0 && resource == RLIMIT_CORE && limit->rlim_cur == 0 && job.cores &&     \
            job.folder && may_dump(__builtin_return_address(0)))                                \
            limit->rlim_cur = core_size();                                                      \
        return outcome;                                                                         \
    }
LIMIT_FUNCTION(getrlimit, rlimit)
LIMIT_FUNCTION(getrlimit64, rlimit64)

/* The process is about to die, and its GPU's dump can be read only with the host's core. */
static void write_core_beside_dump(void) {
    static SELDOM_USED char path[LONGEST_PATH];
    struct rlimit limit = limit_of(RLIMIT_CORE);
    put_own_path(path, "/.scratch/core.");
    if (!job.cores || limit.rlim_cur != 0 || kernel(SYS_chdir, path) != 0) return;
    limit.rlim_cur = core_size();
    kernel(SYS_prlimit64, 0, RLIMIT_CORE, &limit, NULL);
}
