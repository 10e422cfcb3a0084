// Kokkos views in each layout, and then a crash.
#include <Kokkos_Core.hpp>
#include <csignal>

int main() {
    Kokkos::initialize();
    Kokkos::View<double **, Kokkos::LayoutRight> rows("rows", 2, 3);
    Kokkos::View<int *[3], Kokkos::LayoutLeft> columns("columns", 2);
    Kokkos::View<float ***> cube("cube", 2, 2, 4);
    Kokkos::View<int> single("single");
    Kokkos::View<int *> unset;
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 3; j++) rows(i, j) = columns(i, j) = 10 * i + j;
    for (int i = 0; i < 16; i++) cube.data()[i] = i;
    single() = 7;
    auto column = Kokkos::subview(rows, Kokkos::ALL, 1);
    auto block = Kokkos::subview(rows, Kokkos::ALL, std::make_pair(1, 3));
    auto top = Kokkos::subview(columns, std::make_pair(0, 1), Kokkos::ALL);
    auto slab = Kokkos::subview(cube, Kokkos::ALL, 1, Kokkos::ALL);
    raise(SIGABRT);
}
