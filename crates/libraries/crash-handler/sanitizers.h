/* A sanitizer's reports stay on its process's stderr. We keep a copy for each process, in which
 * they are not mixed with those of other ranks.
 *
 * A part of handler.c. */

enum { LARGEST_COPY = 64 << 20 };

extern void __sanitizer_set_report_path(const char *) __attribute__((weak));
extern void __asan_set_error_report_callback(void (*)(const char *)) __attribute__((weak));

static bool has_sanitizer(void) { return __sanitizer_set_report_path != NULL; }

static void copy_report(const char *text) {
    char path[LONGEST_PATH];
    if (!job.folder) return;
    char *end = put_in_folder(path, "/sanitizers/sanitizer");
    if (job.task) end = put(put(end, ".rank"), job.task);
    put_number(put(end, "."), (uintptr_t)this_process());
    append(path, text, length_of(text), LARGEST_COPY);
}

/* A runtime that is a shared library, as gcc's are, gives this all that it prints. */
EXPORTED void __sanitizer_on_print(const char *text) { copy_report(text); }

/* gcc's ASan refuses to start after a preloaded library, and a script may replace ASAN_OPTIONS. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static void watch_sanitizer(void) {
    char path[LONGEST_PATH];
    if (function_in(_r_debug.r_map, "__sanitizer_set_report_path") == NULL) return;
    /* The sanitizer is linked into the program, as clang's are. Only ASan then hands its reports
     * over, and `run` must look for the others' in the job's output. */
    if (__asan_set_error_report_callback) __asan_set_error_report_callback(copy_report);
    put_in_folder(path, "/.scratch/sanitized");
    append(path, "", 0, 1);
}
