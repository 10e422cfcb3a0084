/* Preloaded by `wavetrap run --check-hip`: finds the misuse of HIP's memory calls that GPU ASan
 * misses. Every call still goes to HIP, and its result comes back unchanged.
 *
 * It is C because its `free` must end in a tail call, and leave no frame in ASan's stacks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <search.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "blocks.h"
#include "report.h"

#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))

/* HIP's codes. Those from 700 on are a kernel's failures, which any later call returns. */
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE_POINTER = 17, NO_DEVICE = 100 };
enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE };

/* Set inside a hook, so that HIP's calls to itself, and ours to `free`, pass straight through. */
PER_THREAD bool is_inside;

__attribute__((constructor)) static void start(void) {
    pthread_atfork(lock_blocks, unlock_blocks, unlock_blocks);
}

static int find_hip(struct dl_phdr_info *file, size_t size, void *path) {
    (void)size;
    if (strstr(file->dlpi_name, "libamdhip64")) *(const char **)path = file->dlpi_name;
    return *(const char **)path != NULL;
}

/* Python loads HIP with RTLD_LOCAL, and RTLD_NEXT does not see it there. */
static void *real(const char *name, void **cache) {
    void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (function) return function;
    const char *path = NULL;
    if (!(function = dlsym(RTLD_NEXT, name)) && dl_iterate_phdr(find_hip, &path)) {
        void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
        function = library ? dlsym(library, name) : NULL;
        // cppcheck-suppress resourceLeak ; the cached function needs its library to stay loaded
    }
    __atomic_store_n(cache, function, __ATOMIC_RELAXED);
    return function;
}

/* One call of the program's. */
struct call {
    const char *name;
    /* Where the hook returns to. */
    void *caller;
    bool is_reported;
    struct stack stack;
};

static const struct stack *stack_of(struct call *call) {
    if (call->stack.depth) return &call->stack;
    void *pcs[MOST_FRAMES + 8];
    int depth = backtrace(pcs, MOST_FRAMES + 8), first = 0;
    while (first < depth && pcs[first] != call->caller) first++;
    call->stack.pcs[call->stack.depth++] = call->caller;
    while (++first < depth && call->stack.depth < MOST_FRAMES) call->stack.pcs[call->stack.depth++] = pcs[first];
    return &call->stack;
}

static void blame(struct call *call, struct finding finding) {
    finding.call = call->name, call->is_reported = true;
    report(&finding, stack_of(call));
}

/* Allocators probe with requests that are too large, and cope with the answer. */
static void failed(struct call *call, int status) {
    static void *cache;
    if (!status || status == OUT_OF_MEMORY || call->is_reported) return;
    const char *(*name_of)(int) = real("hipGetErrorName", &cache);
    const char *name = name_of ? name_of(status) : NULL;
    bool is_earlier = status >= 700 && status < 720 && status != 712 && status != 713;
    blame(call, (struct finding){name ? name : "hipErrorUnknown", .remark = is_earlier ? "earlier kernel" : NULL});
}

static void allocated(struct call *call, void *address, size_t size, bool is_host) {
    if (address && size)
        remember(&(struct block){(uintptr_t)address, size, call->name, is_host, .allocated = *stack_of(call)});
}

/* The pointer may come from an allocator that we do not see, so HIP must have refused it too. */
static void released(struct call *call, int status, void *address, struct block *block, bool as_host) {
    bool is_whole = block && block->start == (uintptr_t)address;
    if (!status && is_whole && !block->is_freed) mark_freed(block, stack_of(call));
    if (!address || (status != INVALID_VALUE && status != INVALID_DEVICE_POINTER)) return;
    struct finding finding = {"alloc-dealloc-mismatch", .address = address, .block = block};
    if (is_whole && block->is_freed) finding.name = "double-free";
    else if (!block || block->is_freed) finding.block = NULL, finding.remark = "not from HIP";
    else if (!is_whole) finding.name = "bad-free";
    else if (block->is_host == as_host) return;
    blame(call, finding);
}

/* One side of a copy. */
struct side {
    const void *address;
    const char *access;
    size_t size;
    bool is_host;
};

/* The address of a freed block may since have gone to the host, or to IPC or virtual memory. */
static bool is_nobodys(const void *address) {
    static void *cache;
    char byte;
    void *base;
    size_t size;
    struct iovec into = {&byte, 1}, from = {(void *)address, 1};
    int error = errno;
    bool is_unmapped = process_vm_readv(getpid(), &into, 1, &from, 1, 0) < 0 && errno == EFAULT;
    errno = error;
    int (*range_of)(void **, size_t *, const void *) = real("hipMemGetAddressRange", &cache);
    return is_unmapped && range_of && range_of(&base, &size, address);
}

void *__asan_region_is_poisoned(const void *, size_t) __attribute__((weak, visibility("default")));

/* Before the call, which the process may not survive. */
static void check_side(struct call *call, struct side side) {
    struct block block;
    struct finding finding = {NULL, NULL, side.address, side.access, side.size, NULL, &block};
    if (!side.address || !side.size) return;
    bool is_known = find_block(side.address, &block);
    const void *poisoned;
    if (is_known && !block.is_freed) {
        if (side.size > block.size - ((uintptr_t)side.address - block.start))
            finding.name = block.is_host ? "host-buffer-overflow" : "device-buffer-overflow";
    } else if (is_known && is_nobodys(side.address)) {
        finding.name = "use-after-free";
    } else if (side.is_host && __asan_region_is_poisoned && (poisoned = __asan_region_is_poisoned(side.address, side.size))) {
        finding.name = poisoned == side.address ? "invalid-host-buffer" : "host-buffer-overflow";
        finding.block = NULL, finding.address = poisoned, finding.remark = "poisoned";
    }
    if (finding.name) blame(call, finding);
}

static void explain_side(struct call *call, int status, struct side side) {
    struct block block;
    if (status == INVALID_VALUE && !call->is_reported && !side.is_host && find_block(side.address, &block) && block.is_freed)
        blame(call, (struct finding){"use-after-free", NULL, side.address, side.access, side.size, NULL, &block});
}

/* The bytes from the first of a 2D copy to its last. */
static size_t span(size_t pitch, size_t width, size_t height) {
    return width && height && width <= pitch ? (height - 1) * pitch + width : 0;
}

#define HOOK(function, parameters, arguments, before, after)                  \
    EXPORT int function parameters {                                          \
        static void *cache;                                                   \
        int (*next) parameters = real(#function, &cache);                     \
        if (!next) return NO_DEVICE;                                          \
        if (is_inside) return next arguments;                                 \
        is_inside = true;                                                     \
        struct call call = {#function, .caller = __builtin_return_address(0)}; \
        before;                                                               \
        int status = next arguments;                                          \
        after;                                                                \
        failed(&call, status);                                                \
        is_inside = false;                                                    \
        return status;                                                        \
    }

#define ALLOCATOR(function, is_host, size, parameters, arguments) \
    HOOK(function, parameters, arguments, , if (!status && out) allocated(&call, *out, size, is_host))

#define RELEASER(function, as_host, parameters, arguments)                                  \
    HOOK(function, parameters, arguments,                                                   \
         struct block block; bool is_known = find_block(address, &block),                   \
         released(&call, status, address, is_known ? &block : NULL, as_host))

#define SOURCE(size, kind) (struct side){from, "read", size, kind == HOST_TO_HOST || kind == HOST_TO_DEVICE}
#define TARGET(size, kind) (struct side){to, "write", size, kind == HOST_TO_HOST || kind == DEVICE_TO_HOST}
#define COPIER(function, kind, written, read, parameters, arguments)                        \
    HOOK(function, parameters, arguments,                                                   \
         check_side(&call, TARGET(written, kind)); check_side(&call, SOURCE(read, kind)),   \
         explain_side(&call, status, TARGET(written, kind)); explain_side(&call, status, SOURCE(read, kind)))

#define FILLER(function, size, parameters, arguments)                                       \
    HOOK(function, parameters, arguments, check_side(&call, TARGET(size, DEVICE_TO_DEVICE)), \
         explain_side(&call, status, TARGET(size, DEVICE_TO_DEVICE)))

struct pitched { void *address; size_t pitch, width, height; };
struct extent { size_t width, height, depth; };

ALLOCATOR(hipMalloc, false, n, (void **out, size_t n), (out, n))
ALLOCATOR(hipExtMallocWithFlags, false, n, (void **out, size_t n, unsigned flags), (out, n, flags))
ALLOCATOR(hipMallocManaged, false, n, (void **out, size_t n, unsigned flags), (out, n, flags))
ALLOCATOR(hipMallocAsync, false, n, (void **out, size_t n, void *stream), (out, n, stream))
ALLOCATOR(hipMallocFromPoolAsync, false, n, (void **out, size_t n, void *pool, void *stream), (out, n, pool, stream))
ALLOCATOR(hipMallocPitch, false, pitch ? *pitch * h : 0, (void **out, size_t *pitch, size_t w, size_t h), (out, pitch, w, h))
ALLOCATOR(hipMemAllocPitch, false, pitch ? *pitch * h : 0, (void **out, size_t *pitch, size_t w, size_t h, unsigned unit), (out, pitch, w, h, unit))
ALLOCATOR(hipHostMalloc, true, n, (void **out, size_t n, unsigned flags), (out, n, flags))
ALLOCATOR(hipHostAlloc, true, n, (void **out, size_t n, unsigned flags), (out, n, flags))
ALLOCATOR(hipMallocHost, true, n, (void **out, size_t n), (out, n))
ALLOCATOR(hipMemAllocHost, true, n, (void **out, size_t n), (out, n))
HOOK(hipMalloc3D, (struct pitched *out, struct extent size), (out, size), ,
     if (!status && out) allocated(&call, out->address, out->pitch * size.height * size.depth, false))
HOOK(hipDeviceReset, (void), (), , forget_all())

RELEASER(hipFree, false, (void *address), (address))
RELEASER(hipFreeAsync, false, (void *address, void *stream), (address, stream))
RELEASER(hipHostFree, true, (void *address), (address))
RELEASER(hipFreeHost, true, (void *address), (address))

#define DIRECTED(function, kind)                                                                \
    COPIER(function, kind, n, n, (void *to, void *from, size_t n), (to, from, n))               \
    COPIER(function##Async, kind, n, n, (void *to, void *from, size_t n, void *stream), (to, from, n, stream))
DIRECTED(hipMemcpyHtoD, HOST_TO_DEVICE)
DIRECTED(hipMemcpyDtoH, DEVICE_TO_HOST)
DIRECTED(hipMemcpyDtoD, DEVICE_TO_DEVICE)
COPIER(hipMemcpyWithStream, kind, n, n, (void *to, void *from, size_t n, int kind, void *stream), (to, from, n, kind, stream))
COPIER(hipMemcpyPeer, DEVICE_TO_DEVICE, n, n, (void *to, int a, void *from, int b, size_t n), (to, a, from, b, n))
COPIER(hipMemcpyPeerAsync, DEVICE_TO_DEVICE, n, n, (void *to, int a, void *from, int b, size_t n, void *stream), (to, a, from, b, n, stream))

/* With -fgpu-default-stream=per-thread, the names end in _spt. */
#define WITH_ENDING(ending)                                                                                          \
    COPIER(hipMemcpy##ending, kind, n, n, (void *to, void *from, size_t n, int kind), (to, from, n, kind))           \
    COPIER(hipMemcpyAsync##ending, kind, n, n, (void *to, void *from, size_t n, int kind, void *stream),             \
           (to, from, n, kind, stream))                                                                              \
    COPIER(hipMemcpy2D##ending, kind, span(p, w, h), span(q, w, h),                                                  \
           (void *to, size_t p, void *from, size_t q, size_t w, size_t h, int kind), (to, p, from, q, w, h, kind))   \
    COPIER(hipMemcpy2DAsync##ending, kind, span(p, w, h), span(q, w, h),                                             \
           (void *to, size_t p, void *from, size_t q, size_t w, size_t h, int kind, void *stream),                   \
           (to, p, from, q, w, h, kind, stream))                                                                     \
    FILLER(hipMemset##ending, n, (void *to, int value, size_t n), (to, value, n))                                    \
    FILLER(hipMemsetAsync##ending, n, (void *to, int value, size_t n, void *stream), (to, value, n, stream))
WITH_ENDING()
WITH_ENDING(_spt)

#define IN_UNITS(function, type)                                                        \
    FILLER(function, n * sizeof(type), (void *to, type value, size_t n), (to, value, n)) \
    FILLER(function##Async, n * sizeof(type), (void *to, type value, size_t n, void *stream), (to, value, n, stream))
IN_UNITS(hipMemsetD8, uint8_t)
IN_UNITS(hipMemsetD16, uint16_t)
IN_UNITS(hipMemsetD32, uint32_t)

__attribute__((noinline)) static void check_free(void *address, void *caller) {
    struct block block;
    struct call call = {"free", .caller = caller};
    is_inside = true;
    if (find_block(address, &block) && !block.is_freed && block.start == (uintptr_t)address)
        blame(&call, (struct finding){"alloc-dealloc-mismatch", .address = address, .block = &block});
    is_inside = false;
}

/* `delete` comes here too. HIP aligns its blocks to 256 bytes, so few pointers are looked up. */
EXPORT void free(void *address) {
    static void (*next)(void *);
    PER_THREAD volatile bool is_finding;
    if (!__atomic_load_n(&next, __ATOMIC_RELAXED)) {
        /* dlsym may free its last error. That one block is lost. */
        if (is_finding) return;
        is_finding = true;
        __atomic_store_n(&next, dlsym(RTLD_NEXT, "free"), __ATOMIC_RELAXED);
        is_finding = false;
    }
    if (address && (uintptr_t)address % 256 == 0 && !is_inside && __atomic_load_n(&serials, __ATOMIC_RELAXED))
        check_free(address, __builtin_return_address(0));
    next(address);
}
