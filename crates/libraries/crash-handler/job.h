/* What `run` tells its job through the environment, and this node's list of processes.
 *
 * A part of handler.c. */

enum {
    /* Past CROWDED_LIST bytes a node's list takes only ranks, and past FULL_LIST nothing. */
    CROWDED_LIST = 256 << 10,
    FULL_LIST = 4 << 20,
    LONGEST_PATH = PATH_MAX + 256,
};

/* Copies, since a program that renames itself overwrites its environment. */
static struct {
    const char *folder, *program, *node, *task, *cores, *terminal, *stand_in;
} job;
/* The `run` above this process, if it is on this node. */
static pid_t watcher;
/* A child of `vfork` shares our memory, and must not change it. */
static pid_t owner;
static bool has_rank;

static const char *variable(const char *name) {
    size_t length = 0;
    while (name[length]) length++;
    for (char **entry = environ; entry && *entry; entry++)
        if (starts_with(*entry, name) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

static pid_t this_process(void) { return (pid_t)kernel(SYS_getpid); }

static pid_t this_thread(void) { return (pid_t)kernel(SYS_gettid); }

static void nap(void) { kernel(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL); }

/* `snprintf` is not safe in a handler. These return the new end. */
static char *put(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

static char *put_number(char *end, uintptr_t number) {
    if (number >= 10) end = put_number(end, number / 10);
    *end++ = (char)('0' + number % 10);
    *end = 0;
    return end;
}

static size_t length_of(const char *text) {
    const char *end = text;
    while (*end) end++;
    return (size_t)(end - text);
}

/* Moves `*text` past a number and the space after it. */
static uintptr_t take_number(const char **text) {
    uintptr_t number = 0;
    for (; **text >= '0' && **text <= '9'; ++*text) number = number * 10 + (uintptr_t)(**text - '0');
    *text += **text == ' ';
    return number;
}

/* Moves `*text` past a word and the space after it. */
static void take_word(const char **text, char word[static 64]) {
    size_t length = 0;
    for (; **text && **text != ' '; ++*text)
        if (length < 63) word[length++] = **text;
    word[length] = 0;
    *text += **text == ' ';
}

static char *put_in_folder(char *path, const char *name) { return put(put(path, job.folder), name); }

static char *put_own_path(char *path, const char *start) {
    return put_number(put(put(put_in_folder(path, start), job.node), "."), (uintptr_t)this_process());
}

static int create(const char *path, int flags) {
    return (int)kernel(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
}

static struct rlimit limit_of(int resource) {
    struct rlimit limit = {0, 0};
    kernel(SYS_prlimit64, 0, resource, NULL, &limit);
    return limit;
}

/* Appends from one node are whole, even over NFS. Returns whether the file was below `largest`. */
static bool append(const char *path, const char *text, size_t size, off_t largest) {
    int file = create(path, O_APPEND);
    if (file < 0) return false;
    off_t end = kernel(SYS_lseek, file, 0, SEEK_END);
    /* A write past `ulimit -f` would end the process. */
    bool has_room = end < largest && limit_of(RLIMIT_FSIZE).rlim_cur > 2 * (rlim_t)largest + FULL_LIST;
    bool is_written = has_room && kernel(SYS_write, file, text, size) == (long)size;
    kernel(SYS_close, file);
    return is_written;
}

static void append_to_list(const char *line, const char *end, off_t largest) {
    char path[length_of(job.folder) + length_of(job.node) + 32];
    put(put(put_in_folder(path, "/processes/"), job.node), ".tsv");
    append(path, line, (size_t)(end - line), largest);
}

static int library_count(void) {
    int count = 0;
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) count++;
    return count;
}

/* Programs with no more libraries than this are a script's small tools, which come by the thousand. */
static bool is_small_tool(void) {
    enum { ITSELF_VDSO_OURS_LIBC_LOADER = 5 };
    return library_count() <= ITSELF_VDSO_OURS_LIBC_LOADER && kernel(SYS_getppid) != watcher;
}

/* Appends a line to the node's list: the pid, the kernel's name for the node, then those of the
 * named variables that are set. `names` are words. Those before the one that is `-` give a rank. */
static void enlist(const char *names, const char *host) {
    char line[1024], name[64];
    char *start = put(put(put_number(line, (uintptr_t)owner), "\t"), host), *end = start;
    while (*names) {
        take_word(&names, name);
        if (is_same(name, "-")) has_rank = end != start;
        const char *value = variable(name);
        if (!value || strpbrk(value, "\t\n")) continue;
        if (length_of(name) + length_of(value) + 4 < (size_t)(line + sizeof line - end))
            end = put(put(put(put(end, "\t"), name), "="), value);
    }
    if (has_rank || !is_small_tool()) append_to_list(line, put(end, "\n"), has_rank ? FULL_LIST : CROWDED_LIST);
}

static const char *kept(const char *text) {
    static char usual[512];
    static SELDOM_USED char more[4 * PATH_MAX];
    static char *next = usual, *end = usual + sizeof usual;
    size_t size = text ? length_of(text) + 1 : 0;
    if (size > (size_t)(end - next) && end != more + sizeof more) next = more, end = more + sizeof more;
    if (!size || size > PATH_MAX || size > (size_t)(end - next)) return NULL;
    next = put(next, text) + 1;
    return next - size;
}

/* Returns whether this process is of a job. */
static bool join_job(void) {
    const char *names = variable("WAVETRAP_RUN_VARIABLES"), *above = variable("WAVETRAP_RUN_WATCHER");
    const char *folder = kept(variable("WAVETRAP_RUN_FOLDER"));
    const char *node = variable("SLURMD_NODENAME");
    struct utsname system;
    job.program = kept(variable("WAVETRAP_RUN_PROGRAM"));
    if (!names || !folder || !job.program || kernel(SYS_uname, &system) != 0) return false;
    job.node = kept(node && length_of(node) < 128 ? node : system.nodename);
    job.task = kept(variable("WAVETRAP_RUN_TASK"));
    job.cores = kept(variable("WAVETRAP_RUN_CORES"));
    job.terminal = kept(variable("WAVETRAP_RUN_TERMINAL"));
    job.stand_in = kept(variable("WAVETRAP_RUN_STAND_IN"));
    if (!job.node) return false;
    /* It holds a pid and a host. */
    pid_t pid = above ? (pid_t)take_number(&above) : 0;
    if (pid && is_same(above, system.nodename)) watcher = pid;
    owner = this_process();
    job.folder = folder;
    enlist(names, system.nodename);
    return true;
}
