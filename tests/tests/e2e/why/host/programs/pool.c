// A pool of threads that its main thread feeds. For each line of input it serves COUNT requests, and prints their times.
// usage: pool THREADS COUNT GAP_US WORK_US SLOW_EVERY [deadlock]
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t accounts[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both_hold;
static int sent, taken, work_us, slow_every;
static _Atomic int done;
static long took_ns[100000];

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int next_request(void) {
    pthread_mutex_lock(&queue);
    while (taken == sent)
        pthread_cond_wait(&has_work, &queue);
    int request = taken++;
    pthread_mutex_unlock(&queue);
    return request;
}

static void rare_lookup(void) { usleep(200000); }

static void *worker(void *unused) {
    for (;;) {
        int request = next_request();
        long start_ns = now_ns();
        if (request % slow_every == slow_every / 2)
            rare_lookup();
        // This sleep is less deep than the pool's own.
        else if (work_us)
            usleep(work_us + request % 7 * work_us / 10);
        took_ns[request] = now_ns() - start_ns;
        done++;
    }
    return unused;
}

static void *transfer(void *from) {
    pthread_mutex_lock(&accounts[(long)from]);
    pthread_barrier_wait(&both_hold);
    pthread_mutex_lock(&accounts[1 - (long)from]);
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[2]), gap_us = atoi(argv[3]);
    work_us = atoi(argv[4]), slow_every = atoi(argv[5]);
    pthread_t thread;
    for (int i = atoi(argv[1]); i > 0; i--)
        pthread_create(&thread, NULL, worker, NULL);
    pthread_barrier_init(&both_hold, NULL, 2);
    for (long i = 0; argc > 6 && i < 2; i++)
        pthread_create(&thread, NULL, transfer, (void *)i);
    setlinebuf(stdout);
    puts("\"ready\"");
    while (getchar() != EOF) {
        for (int left = count; left > 0 || done < sent; left--) {
            if (left > 0) {
                pthread_mutex_lock(&queue);
                sent++;
                pthread_mutex_unlock(&queue);
                pthread_cond_signal(&has_work);
            }
            usleep(gap_us);
        }
        for (int i = sent - count; i < sent; i++)
            printf("%c%ld", i == sent - count ? '[' : ',', took_ns[i]);
        puts("]");
    }
}
