/* Before glibc 2.33 these were inline calls of others, which every later release still has. */

#ifdef __x86_64__
#define VERSION "GLIBC_2.2.5"
#define LAYOUT 1
#else
#define VERSION "GLIBC_2.17"
#define LAYOUT 0
#endif

#define STAT(name, old, subject)                                                      \
    __asm__(".symver old_" #name ", " #old "@" VERSION);                              \
    int old_##name(int, subject, void *);                                             \
    __attribute__((visibility("hidden"))) int __wrap_##name(subject of, void *into) { \
        return old_##name(LAYOUT, of, into);                                          \
    }

STAT(fstat64, __fxstat64, int)
STAT(lstat64, __lxstat64, const char *)
STAT(stat64, __xstat64, const char *)
