/* Sleeps briefly many times under one function, and once for long under another, at the same depth. */
#include <unistd.h>

#define OWN_FRAME __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

OWN_FRAME void often(void) {
    usleep(50);
    NO_TAIL_CALL;
}

OWN_FRAME void once(void) {
    usleep(400000);
    NO_TAIL_CALL;
}

int main(void) {
    for (int i = 0; i < 6000; i++) {
        often();
        if (i == 5000)
            once();
    }
    return 0;
}
