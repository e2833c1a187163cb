/* Sleeps 100 ms under one function and 300 ms under another. */
#include <time.h>

#define OWN_FRAME __attribute__((noinline, noclone))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

OWN_FRAME void nap(long ms) {
    nanosleep(&(struct timespec){.tv_nsec = ms * 1000000}, 0);
    NO_TAIL_CALL;
}

OWN_FRAME void a(void) {
    nap(100);
    NO_TAIL_CALL;
}

OWN_FRAME void b(void) {
    /* Pages that are never touched leave a hole in the stack. */
    char untouched[32768];
    nap(300);
    __asm__ volatile("" : : "r"(untouched) : "memory");
}

int main(void) {
    a();
    b();
    return 0;
}
