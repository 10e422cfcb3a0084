/* Writes a report in one piece. The grammar is in crates/vendors/amd/src/log/hip_check.rs. */

enum { MOST_REPORTS = 1024 };

struct finding {
    const char *name, *call;
    const void *address;
    /* "read" or "write", for a copy. */
    const char *access;
    size_t size;
    const char *remark;
    const struct block *block;
};

struct module {
    uintptr_t pc, bias;
    const char *path;
    char build_id[65];
};

static void read_build_id(const char *note, const char *end, char *digits) {
    while (note + sizeof(ElfW(Nhdr)) <= end) {
        const ElfW(Nhdr) *header = (const void *)note;
        const char *data = note + sizeof *header + ((header->n_namesz + 3) & ~3u);
        note = data + ((header->n_descsz + 3) & ~3u);
        if (header->n_type != NT_GNU_BUILD_ID || header->n_descsz > 32 || note > end) continue;
        for (size_t i = 0; i < header->n_descsz; i++) sprintf(digits + 2 * i, "%02x", data[i] & 0xff);
    }
}

static int find_module(struct dl_phdr_info *file, size_t size, void *wanted) {
    struct module *module = wanted;
    const ElfW(Phdr) *first = file->dlpi_phdr, *last = first + file->dlpi_phnum;
    (void)size;
    for (const ElfW(Phdr) *row = first; row < last; row++)
        if (row->p_type == PT_LOAD && module->pc - file->dlpi_addr - row->p_vaddr < row->p_memsz)
            module->path = file->dlpi_name, module->bias = file->dlpi_addr;
    for (const ElfW(Phdr) *row = first; module->path && row < last; row++) {
        const char *note = (const char *)(file->dlpi_addr + row->p_vaddr);
        if (row->p_type == PT_NOTE) read_build_id(note, note + row->p_memsz, module->build_id);
    }
    return module->path != NULL;
}

static void print_stack(FILE *out, const char *heading, const struct stack *stack) {
    if (stack->depth) fprintf(out, "hip-check:  %s at:\n", heading);
    for (int i = 0; i < stack->depth; i++) {
        struct module module = {.pc = (uintptr_t)stack->pcs[i]};
        if (!dl_iterate_phdr(find_module, &module)) continue;
        const char *named = *module.path ? module.path : "/proc/self/exe";
        char *path = *named == '/' && *module.path ? NULL : realpath(named, NULL);
        fprintf(out, "hip-check:   #%d %s+0x%zx", i, path ? path : named, module.pc - module.bias);
        fprintf(out, *module.build_id ? " (BuildId: %s)\n" : "\n", module.build_id);
        free(path);
    }
}

/* The headers of glibc 2.38 would call a function that no earlier one has. */
long plain_strtol(const char *, char **, int) __asm__("strtol");

/* The innermost launcher first. -1 if there is none. */
static long own_rank(void) {
    const char *names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "FLUX_TASK_RANK", "PMIX_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char *end, *value = getenv(names[i]);
        long rank = value ? plain_strtol(value, &end, 10) : -1;
        if (rank >= 0 && end != value && !*end) return rank;
    }
    return -1;
}

/* A bug in a loop is reported once. */
static bool is_new(const struct finding *finding, const struct stack *stack) {
    static uintptr_t seen[MOST_REPORTS];
    static size_t count;
    uintptr_t key = (uintptr_t)finding->name;
    for (int i = 0; i < stack->depth; i++) key = key * 0x100000001b3 ^ (uintptr_t)stack->pcs[i];
    lock_blocks();
    size_t at = 0;
    while (at < count && seen[at] != key) at++;
    bool is_new = at == count && count < MOST_REPORTS;
    if (is_new) seen[count++] = key;
    unlock_blocks();
    return is_new;
}

static void deliver(const char *text, size_t size, const char *host) {
    const char *prefix = getenv("WAVETRAP_HIP_CHECK_LOG");
    char path[PATH_MAX];
    int file = -1;
    if (prefix && snprintf(path, sizeof path, "%s.%s.%d", prefix, host, getpid()) < PATH_MAX)
        file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0 || write(file, text, size) != (ssize_t)size) (void)!write(STDERR_FILENO, text, size);
    if (file >= 0) close(file);
}

static void report(const struct finding *finding, const struct stack *stack) {
    char *text, name[256] = "", *host = getenv("SLURMD_NODENAME");
    size_t size;
    int error = errno;
    FILE *out = is_new(finding, stack) ? open_memstream(&text, &size) : NULL;
    if (!out) return;
    if (!host) gethostname(host = name, sizeof name - 1);
    fprintf(out, "hip-check: ERROR: %s in %s, pid %d on %s", finding->name, finding->call, getpid(), host);
    fprintf(out, own_rank() < 0 ? "\n" : ", rank %ld\n", own_rank());
    if (finding->access) fprintf(out, "hip-check:  %s of %zu bytes\n", finding->access, finding->size);
    if (finding->address) fprintf(out, "hip-check:  address %p\n", finding->address);
    const struct block *block = finding->block;
    if (block)
        fprintf(out, "hip-check:  %zu bytes into a block of %zu bytes from %s\n",
                (uintptr_t)finding->address - block->start, block->size, block->allocator);
    if (finding->remark) fprintf(out, "hip-check:  remark: %s\n", finding->remark);
    print_stack(out, "called", stack);
    if (block) print_stack(out, "freed", &block->freed), print_stack(out, "allocated", &block->allocated);
    fputs("hip-check: END\n", out);
    if (fclose(out) == 0) deliver(text, size, host);
    free(text);
    errno = error;
}
