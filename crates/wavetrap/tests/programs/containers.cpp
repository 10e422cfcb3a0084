// One of each container, and then a crash. With an argument it waits instead.
#include <array>
#include <atomic>
#include <complex>
#include <csignal>
#include <cstring>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <string>
#include <tuple>
#include <unistd.h>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

namespace mesh {
struct Named { virtual ~Named() {} int tag = 5; };
struct Solver { virtual ~Solver() {} int sweeps = 3; };
template <class Index> struct Jacobi : Named, Solver { double omega = 0.75; };
struct Ring { std::shared_ptr<Ring> next; };
struct alignas(32) Wide { int lane; };
}

// Keeps an optimiser from dropping its arguments.
template <class... Values> __attribute__((noinline)) void keep(Values &...values) {
    const void *places[] = {&values...};
    asm volatile("" : : "r"(places) : "memory");
}

int main(int argc, char **) {
    std::vector<std::string> files{"in.h5", "a name that is too long for the buffer"};
    std::vector<bool> flags(70);
    flags[1] = flags[69] = true;
    std::array<short, 2> corner{8, 9};
    std::wstring wide = L"wide";
    std::string_view piece = std::string_view(files[0]).substr(3);
    std::map<int, std::string> hosts{{30, "n3"}, {10, "n1"}, {20, "n2"}};
    std::map<std::string, std::vector<int>> halos{{"west", {1, 2}}, {"east", {}}};
    std::multimap<char, int> twice{{'a', 1}, {'a', 2}};
    std::unordered_map<std::string, double> limits{{"cfl", 0.5}};
    std::unordered_set<long> seen{77};
    std::set<int> peers{7, 3, 5};
    std::set<long double> exact{1.5L};
    std::list<mesh::Wide> lanes{{4}, {6}};
    std::forward_list<int> chain{1, 2, 3};
    std::deque<int> window;
    for (int i = 0; i < 3000; i++) window.push_back(i);
    window.push_front(-1);
    std::queue<int> pending;
    pending.push(12);
    std::optional<std::string> reason = "late";
    std::optional<int> absent;
    std::variant<int, std::string, double> choice = std::string("two");
    std::tuple<int, char, double> triple{1, 'x', 2.5};
    std::pair<int, int> range{2, 4};
    std::complex<double> root{0, 1};
    std::atomic<int> hits{11};
    std::unique_ptr<mesh::Solver> solver = std::make_unique<mesh::Jacobi<unsigned long>>();
    mesh::Solver *plain = solver.get();
    struct Multigrid : mesh::Solver { int depth = 2; };
    std::unique_ptr<mesh::Solver> local(new Multigrid);
    std::vector<unsigned char> bytes{7, 0};
    std::shared_ptr<int> shared = std::make_shared<int>(42);
    std::weak_ptr<int> expired = std::make_shared<int>(1);
    auto ring = std::make_shared<mesh::Ring>();
    ring->next = ring;
    auto found = hosts.find(20), nowhere = hosts.end();
    auto place = window.begin() + 100;

    // Both libraries start a node with its two links, and this turns the second back on itself.
    std::list<long> looped{1, 2, 3};
    void **links = reinterpret_cast<void **>(&*std::next(looped.begin())) - 2;
    links[0] = links[1] = links;
    std::vector<int> smashed{1};
    std::memset(static_cast<void *>(&smashed), 0x7f, 8);

    for (int round = 0; round < 2; round++) {
        keep(files, flags, corner, wide, piece, hosts, halos, twice, limits, seen, peers, exact, lanes,
             chain, window, pending, reason, absent, choice, triple, range, root, hits, solver, plain,
             local, bytes, shared, expired, ring, found, nowhere, place, looped, smashed);
        if (argc > 1) pause();
        else if (round == 0) kill(getpid(), SIGABRT);
    }
    _exit(0);
}
