/* Crashes with variables of every kind on its stack. */
#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum colour { RED, GREEN = 5, BLUE = -2 };
struct flags { unsigned low : 3; int middle : 7; bool top : 1; };
struct pair { int first; double second; };
struct node {
    const char *name;
    struct pair pair;
    union { uint32_t word; uint16_t halves[2]; };
    struct flags flags;
    struct node *next;
};

static short grid[2][3] = {{1, 2, 3}, {4, 5, -6}};
float field[4][8];
uint16_t brains[4] = {0x3f80, 0xc000, 0x4049, 0x7f80};
__thread long counter = 77;
int *volatile nowhere;
volatile long sink;
#ifdef HOARD
char hoard[32 << 20];
#endif

__attribute__((noinline)) void note(long value) { sink += value; }

static inline int scaled(int value, int factor) {
    int product = value * factor;
    *nowhere = product; /* crash */
    return product;
}

__attribute__((noinline)) double leaf(struct node *node, struct pair pair, float ratio, int unused) {
    long double wide = 2.5L * ratio;
    note(unused);
    int result = scaled(pair.first, node->pair.first);
    return result + pair.second + ratio + wide;
}

__attribute__((noinline)) double middle(struct node *node, int count, enum colour colour) {
    static int calls = 41;
    int lengths[count];
    char text[12] = "a \"b\"\n";
    double complex z = 1.5 - 2.0 * I;
    const unsigned long limit = 1UL << 40;
    calls++;
    for (int i = 0; i < count; i++) lengths[i] = i * i;
    note((long)lengths + (long)text + (long)&z);
    for (int i = 0; i < count; i++) {
        int count = i + 100;
        struct pair pair = {count, 0.1 * colour};
        if (i == 2) return leaf(node, pair, 0.25f, 9) + limit;
        note(count);
    }
    return calls;
}

int main(int argc, char **argv) {
    struct node last = {"last", {7, -1e-9}, {0x00020001}, {5, -3, true}, NULL};
    struct node first = {"first", {3, 6.25}, {9}, {1, 2, false}, &last};
    for (int i = 0; i < 32; i++) field[i / 8][i % 8] = i - 4.5f;
    field[2][5] = NAN;
    field[3][0] = INFINITY;
    counter += argc;
    note((long)grid + (long)argv);
    return middle(&first, argc + 3, BLUE) > 0;
}
