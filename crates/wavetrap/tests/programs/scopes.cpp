// Crashes where names hide each other, with two bases and smart pointers in reach.
#include <memory>
#include <vector>

int limit = 1;
namespace solver {
int limit = 2;
struct First { long first = 3; };
struct Second { int second = 4; };
struct Both : First, Second {
    int run(int *volatile target) {
        Second *base = this;
        auto owned = std::make_unique<int>(5);
        auto shared = std::make_shared<Second>();
        std::vector<int> numbers = {6, 7};
        float tenth = 0.1f;
        int minus = -1;
        *target = limit + base->second + tenth + minus;
        return 0;
    }
};
}

int main() { return solver::Both().run(nullptr); }
