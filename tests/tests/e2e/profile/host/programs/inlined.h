#include <time.h>

static volatile int done;

static inline __attribute__((always_inline)) void inner(const struct timespec *length) {
    nanosleep(length, NULL);
    done++;
}

static inline __attribute__((always_inline)) void middle(const struct timespec *length) {
    inner(length);
    done++;
}
