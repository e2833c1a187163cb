// Sleeps under `main`, `outer` and `inner`, in the way that its argument names.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile int is_done;
static const char *way;

static __attribute__((noipa)) void nap(int ms) {
    struct timespec length = {.tv_nsec = ms * 1000000L};
#if defined(WITHOUT_LIBC) && defined(__x86_64__)
    long number = SYS_nanosleep;
    __asm__ volatile("syscall" : "+a"(number) : "D"(&length), "S"(0L) : "rcx", "r11", "memory");
#elif defined(WITHOUT_LIBC)
    register long number __asm__("x8") = SYS_nanosleep, first __asm__("x0") = (long)&length, second __asm__("x1") = 0;
    __asm__ volatile("svc 0" : "+r"(first) : "r"(number), "r"(second) : "memory");
#else
    nanosleep(&length, NULL);
#endif
    is_done = 1;
}

static void handler(int signal) {
    nap(300);
    is_done = 1;
}

static __attribute__((noipa)) void inner(void) {
    if (strncmp(way, "signal", 6) == 0) {
        static char own_stack[1 << 17];
        sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
        int flags = strcmp(way, "signal-stack") == 0 ? SA_ONSTACK : 0;
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
        while (!is_done) {}
    } else if (strcmp(way, "naps") == 0) {
        for (int round = 0; round < 25; round++)
            nap(20);
    } else if (strcmp(way, "once") == 0) {
        nap(300);
    } else {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    is_done = 1;
}

// Its stack is realigned, so that its caller is found through a DWARF expression.
static __attribute__((noipa)) void *outer(void *size) {
    volatile char aligned[64] __attribute__((aligned(64))), sized[(long)size];
    aligned[0] = sized[0] = 0;
    inner();
    return (void *)(long)(aligned[0] + sized[0]);
}

int main(int count, char **arguments) {
    way = arguments[1];
    if (strcmp(way, "leaderless") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, outer, (void *)8);
        pthread_exit(NULL);
    }
    outer((void *)8);
    return 0;
}
