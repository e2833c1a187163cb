/* Loops, recursion, a jump table and calls through pointers, with no C library. */

long collatz_steps(long number);

static long fibonacci(long n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static long pick(long n) {
    switch (n % 6) {
    case 0: return fibonacci(n / 2);
    case 1: return collatz_steps(n);
    case 2: return n * n;
    case 3: return n << 4;
    case 4: return collatz_steps(n + 20) ^ n;
    default: return -n;
    }
}

static long (*volatile chosen)(long) = pick;
static volatile long sum;

void _start(void) {
    for (long n = 1; n < 20; n++)
        sum += chosen(n);
    *(volatile long *)0 = sum;
    for (;;) {}
}
