// Stands in for ROCm's runtime and a program: lays the core in $CORE out in memory, loads the tool
// in $HSA_TOOLS_LIB with the table of AMD's own header, and then obeys the words on its input.
#include <dlfcn.h>
#include <elf.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <thread>
#include <vector>

#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>

// In a library with the runtime's name.
extern char *debug_info asm("debug_info_address");
extern "C" {
const char *core_note;
size_t core_note_size;
}

static void say(const char *line) { std::cout << line << std::endl; }

static std::function<void()> start_runtime;
extern "C" void from_constructor() { start_runtime(); }

int main() {
    std::ifstream file(getenv("CORE"), std::ios::binary);
    static std::vector<char> core{std::istreambuf_iterator<char>(file), {}};
    auto *header = (Elf64_Ehdr *)core.data();
    for (int i = 0; i < header->e_phnum; i++) {
        auto &row = ((Elf64_Phdr *)&core[header->e_phoff])[i];
        char *data = &core[row.p_offset];
        if (row.p_type == PT_NOTE) core_note = data + 20, core_note_size = ((Elf64_Nhdr *)data)->n_descsz;
        if (row.p_type != PT_LOAD) continue;
        for (size_t page = row.p_vaddr & ~4095ul; page < row.p_vaddr + row.p_filesz; page += 4096)
            mmap((void *)page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        memcpy((void *)row.p_vaddr, data, row.p_filesz);
    }
    memcpy(debug_info, *(char **)(core_note + 40), 40);

    signal(SIGQUIT, [](int) { (void)!write(1, "own handler\n", 12); });
    static CoreApiTable functions;
    functions.hsa_executable_freeze_fn = [](hsa_executable_t it, const char *) { return hsa_status_t(it.handle); };
    functions.hsa_executable_destroy_fn = [](hsa_executable_t it) { return hsa_status_t(it.handle + 1); };
    static HsaApiTable table;
    table.core_ = &functions;
    void *tool = dlopen(getenv("HSA_TOOLS_LIB") ?: "none", RTLD_LAZY);
    auto load = tool ? (bool (*)(void *, uint64_t, uint64_t, void *))dlsym(tool, "OnLoad") : nullptr;
    static bool is_loaded;
    start_runtime = [&] {
        is_loaded = load && load(&table, 1, 0, nullptr);
        if (tool && !is_loaded) dlclose(tool);
        if (functions.hsa_executable_freeze_fn({1}, "") != 1 || functions.hsa_executable_destroy_fn({1}) != 2) exit(3);
    };
    // A library's constructor runs with the loader's lock held.
    if (getenv("CONSTRUCTOR")) dlopen(getenv("CONSTRUCTOR"), RTLD_NOW);
    else start_runtime();
    say(is_loaded ? "launched" : "launched without a tool");

    void *dbgapi = dlopen("librocm-dbgapi.so.0", RTLD_LAZY | RTLD_NOLOAD);
    for (std::string word; std::cin >> word;) {
        if (word == "quit") raise(SIGQUIT);
        else if (word == "load") functions.hsa_executable_freeze_fn({1}, ""), say("loaded");
        else if (word == "storm") std::thread([] { for (;;) raise(SIGQUIT), usleep(2000); }).detach();
        else if (word == "unlink") unlink((std::cin >> word, word.c_str()));
        else if (is_loaded) ((void (*)(const char *))dlsym(dbgapi, "stand_in"))(word.c_str());
    }
    if (is_loaded) ((void (*)())dlsym(tool, "OnUnload"))(), dlclose(tool);
    say("finished");
}
