/* A loop, a line without an end, and a function that never returns. */
#include <stdio.h>
#include <unistd.h>

int forever(void) {
    for (;;) pause();
}

int main(int count, char **words) {
    float tenth = 0.1f, near[1] = {0.1f};
    double two = 2, exact[1] = {0.1};
    int sum = 0, wide[2][3] = {0}, tall[3][2] = {0};
    for (int i = 0; i < 7; i++)
        sum += 1;
    printf("halfway");
    fflush(stdout);
    sum += 0; /* summed */
    printf("done");
    return 0;
}
