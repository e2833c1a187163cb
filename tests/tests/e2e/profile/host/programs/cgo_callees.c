// The C of cgo.go.
#include <time.h>

void calledBack(void);

void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 10; clock() < end;) {
        // As optimised code may, it takes the frame pointer's register for data.
        for (int i = 0; i < 1000000; i++)
#ifdef __x86_64__
            __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
#else
            __asm__ volatile("");
#endif
    }
}

void doze(void) {
    struct timespec left = {0, 200000000};
    while (nanosleep(&left, &left)) {}
}

void relay(void) { calledBack(); }
