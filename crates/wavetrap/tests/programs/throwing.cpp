// A signal's handler throws, and the program goes on to a real fault.
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <thread>

static void raise_error(int) { throw std::runtime_error("no such page"); }

static void probe() {
    try {
        *static_cast<volatile int *>(nullptr) = 1;
    } catch (const std::exception &) {
        std::puts("recovered");
    }
}

int main() {
    struct sigaction action = {};
    action.sa_handler = raise_error, action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    std::thread(probe).join();
    std::fflush(stdout);
    std::abort(); /* abort */
}
