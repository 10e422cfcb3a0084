/* Stands in for libamdhip64. As there, a misuse is only a code, and an unknown pointer is the host's. */
#include <string.h>
#include <sys/mman.h>

static struct block { char *start; size_t size; int is_live; } blocks[4096];
static _Atomic int count;

static struct block *find(const void *address) {
    for (struct block *it = blocks; it < blocks + count; it++)
        if (it->is_live && (size_t)((char *)address - it->start) < it->size) return it;
    return NULL;
}

static int is_short(const void *address, size_t size) {
    struct block *it = find(address);
    return it && (char *)address + size > it->start + it->size;
}

/* Stands for IPC and virtual memory, which the check does not see. */
int unseen_allocator(void **out, size_t size) {
    *out = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*out == MAP_FAILED) return 2;
    blocks[count++] = (struct block){*out, size, 1};
    return 0;
}

int hipMalloc(void **out, size_t size) { return unseen_allocator(out, size); }
int hipHostMalloc(void **out, size_t size, unsigned flags) { return hipMalloc(out, size); }
int hipMallocPitch(void **out, size_t *pitch, size_t width, size_t height) { return hipMalloc(out, (*pitch = (width + 255) & ~255ul) * height); }
int hipMemGetAddressRange(void **base, size_t *size, void *address) { return find(address) ? 0 : 500; }
int hipMemset(void *to, int value, size_t size) { return !find(to) || is_short(to, size); }
int hipMemcpy(void *to, const void *from, size_t size, int kind) { return is_short(to, size) || is_short(from, size); }
int hipMemcpy2D(void *to, size_t p, const void *from, size_t q, size_t width, size_t height, int kind) { return is_short(to, p * (height - 1) + width); }
const char *hipGetErrorName(int status) { return status == 1 ? "hipErrorInvalidValue" : "hipErrorUnknown"; }

int hipFree(void *address) {
    struct block *it = find(address);
    if (!it || it->start != address) return address != NULL;
    it->is_live = 0;
    return mprotect(address, it->size, PROT_NONE);
}

int hipHostFree(void *address) { return hipFree(address); }
