// A service that is deployed twice. The second release has a slow function.
#include <time.h>

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void spin(long ms) {
    struct timespec from, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &from);
    do {
        for (int step = 0; step < 100000; step++) sink++;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - from.tv_sec) * 1000 + (now.tv_nsec - from.tv_nsec) / 1000000 < ms);
}

__attribute__((noipa)) void parse(void) { spin(600); }
__attribute__((noipa)) void validate(void) { spin(2400); }

int main(int count, char **arguments) {
    struct timespec rest = {2, 400000000};
    parse();
    if (count > 1) validate();
    else nanosleep(&rest, 0);
    return 0;
}
