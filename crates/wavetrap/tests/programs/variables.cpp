// Crashes in a method, with references, bases and containers on its stack.
#include <string>
#include <vector>

namespace physics {
enum class Phase : unsigned char { Solid, Liquid = 200 };
double gravity = 9.81;

struct Counted { int references = 2; };
struct Body : virtual Counted { double mass = 1.5; };

template <typename T> struct Cloud : Body {
    T sizes[3] = {4, 5, 6};
    Phase phase = Phase::Liquid;
    static int made;

    __attribute__((noinline)) T fall(const Body &other, int &steps, int *volatile target) {
        double pull = mass * other.mass * gravity;
        *target = steps + pull;
        return sizes[steps] + made;
    }
};
template <typename T> int Cloud<T>::made = 12;
}

int main(int argc, char **) {
    physics::Cloud<long> cloud;
    physics::Body moon;
    std::vector<int> numbers = {3, 1, 4};
    std::string name = "cumulus";
    int steps = argc;
    return cloud.fall(moon, steps, nullptr) + numbers[argc] + name.size();
}
