// load CONNECTIONS RATE: paced (Poisson) HTTP load on keep-alive connections. SIGTERM ends it.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <math.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int conns;
static double rate;
static FILE *out;

static long long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static int read_reply(int fd) {
    char b[16384];
    for (long n = 0;;) {
        long r = read(fd, b + n, sizeof b - 1 - n);
        if (r <= 0) return -1;
        b[n += r] = 0;
        char *end = strstr(b, "\r\n\r\n"), *len = strcasestr(b, "content-length:");
        if (end && len && n >= end + 4 - b + atol(len + 15)) return 0;
    }
}

static void *client(void *arg) {
    long id = (long)arg;
    unsigned short seed[3] = {id * 7919 + 1, getpid(), id};
    struct sockaddr_in a = {AF_INET, htons(8000), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), one = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof one);
    if (connect(fd, (void *)&a, sizeof a)) return perror("load: connect"), NULL;
    static const char req[] = "GET /item HTTP/1.1\r\nHost: localhost\r\n\r\n";
    for (long long next = now();;) {
        next += -log(1 - erand48(seed)) * conns / rate * 1e9;
        if (next < now()) next = now(); // a late connection does not catch up
        struct timespec t = {next / 1000000000, next % 1000000000};
        clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &t, NULL);
        long long start = now();
        if (send(fd, req, sizeof req - 1, MSG_NOSIGNAL) < 0 || read_reply(fd)) return NULL;
        fprintf(out, "%lld %lld\n", start, now() - start);
    }
}

int main(int argc, char **argv) {
    if (argc != 3 || !(out = fopen("latency.log", "w"))) return 2;
    conns = atoi(argv[1]), rate = atof(argv[2]);
    sigset_t s;
    int sig;
    sigemptyset(&s), sigaddset(&s, SIGTERM), pthread_sigmask(SIG_BLOCK, &s, NULL);
    pthread_t t;
    for (long i = 0; i < conns; i++) pthread_create(&t, NULL, client, (void *)i);
    sigwait(&s, &sig);
    flockfile(out);
    fflush(out);
    _exit(0);
}
