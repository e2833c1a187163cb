// Sleeps under `main`, `outer`, and `middle` and `inner`, which are inlined.
#include "inlined.h"

__attribute__((noipa)) void outer(void) {
    middle(&(struct timespec){.tv_nsec = 100000000});
    done++;
}

int main(void) {
    outer();
    return 0;
}
