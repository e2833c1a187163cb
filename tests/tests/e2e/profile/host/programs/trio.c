// Spends 1/2 of its time in `heavy`, 1/6 in `light` and 1/3 asleep in `nap`, for as many rounds as its argument.
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void churn(long ms) {
    for (long end = now_ms() + ms; now_ms() < end;)
        for (int i = 0; i < 100000; i++)
            sink += i;
}

__attribute__((noipa)) void heavy(void) { churn(300); }
__attribute__((noipa)) void light(void) { churn(100); }

__attribute__((noipa)) void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    sink++;
}

int main(int count, char **arguments) {
    for (int round = atoi(arguments[1]); round > 0; round--) {
        heavy();
        light();
        nap();
    }
    return 0;
}
