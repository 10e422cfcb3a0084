/* Finding a function without the loader. `dlsym` and `dl_iterate_phdr` take its locks, which another
 * thread may hold for ever, and which a signal handler must not touch. */

#include <elf.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>

/* Sanitizers replace the C library's string functions, and may call us before theirs work. */
static bool starts_with(const char *text, const char *start) {
    while (*start && *text == *start) text++, start++;
    return !*start;
}

static bool is_same(const char *one, const char *other) {
    return starts_with(one, other) && starts_with(other, one);
}

static bool is_named(const struct link_map *library, const char *start) {
    const char *name = library->l_name;
    for (const char *at = name; at && *at; at++)
        if (*at == '/') name = at + 1;
    return name && starts_with(name, start);
}

static const struct link_map *library_named(const char *start) {
    /* One that is being unloaded may go from under us. */
    const struct link_map *library = _r_debug.r_state == RT_DELETE ? NULL : _r_debug.r_map;
    while (library && !is_named(library, start)) library = library->l_next;
    return library;
}

static const void *dynamic_table(const struct link_map *library, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != tag) continue;
        /* The loader has added the library's address, unless the table is read-only. */
        ElfW(Addr) address = entry->d_un.d_ptr;
        return (const void *)(address < library->l_addr ? address + library->l_addr : address);
    }
    return NULL;
}

/* The default version of a symbol that `library` defines. */
static const ElfW(Sym) *symbol_in(const struct link_map *library, const char *name, int type) {
    enum { HIDDEN_VERSION = 0x8000 };
    const ElfW(Sym) *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    const ElfW(Half) *versions = dynamic_table(library, DT_VERSYM);
    const uint32_t *gnu = dynamic_table(library, DT_GNU_HASH), *old = dynamic_table(library, DT_HASH);
    const uint32_t *chain = NULL;
    uint32_t index = 1, end = old ? old[1] : 0;
    if (gnu && gnu[0]) {
        uint32_t hash = 5381;
        for (const char *at = name; *at; at++) hash = hash * 33 + (unsigned char)*at;
        const uint32_t *buckets = gnu + 4 + gnu[2] * (sizeof(ElfW(Addr)) / 4);
        index = buckets[hash % gnu[0]];
        end = index ? UINT32_MAX : 0;
        chain = buckets + gnu[0] - gnu[1];
    }
    for (; symbols && names && index < end; index++) {
        const ElfW(Sym) *symbol = &symbols[index];
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == type &&
            !(versions && versions[index] & HIDDEN_VERSION) && is_same(names + symbol->st_name, name))
            return symbol;
        if (chain && chain[index] & 1) break;
    }
    return NULL;
}

static const ElfW(Sym) *function_in(const struct link_map *library, const char *name) {
    return symbol_in(library, name, STT_FUNC);
}

/* A program has its own copy of a library's variable that it uses, and comes first. */
static __attribute__((unused)) void *variable_named(const char *name) {
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
        const ElfW(Sym) *symbol = symbol_in(library, name, STT_OBJECT);
        if (symbol) return (void *)(library->l_addr + symbol->st_value);
    }
    return NULL;
}

/* The function that would have been called without us, even in a library that was opened privately,
 * as Python opens its modules. */
static void *displaced(const char *name) {
    const struct link_map *library = _r_debug.r_map;
    while (library && library->l_ld != _DYNAMIC) library = library->l_next;
    while (library && (library = library->l_next)) {
        const ElfW(Sym) *symbol = function_in(library, name);
        if (symbol) return (void *)(library->l_addr + symbol->st_value);
    }
    return NULL;
}

#define EXPORTED __attribute__((visibility("default")))
/* The function that one of ours stands before. Others' constructors may call it before ours ran. */
#define NEXT(name)                                    \
    ({                                                \
        static __typeof__(name) *next;                \
        if (!next) next = displaced(#name);           \
        next;                                         \
    })
