// For each line of input, 5,000 threads come and go, and then it sleeps at a place where it has not slept before.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *nothing(void *unused) { return unused; }

static void afterwards(void) { usleep(200000); }

int main(void) {
    setlinebuf(stdout);
    puts("\"ready\"");
    while (getchar() != EOF) {
        for (int i = 0; i < 5000; i++) {
            pthread_t thread;
            pthread_create(&thread, NULL, nothing, NULL);
            pthread_join(thread, NULL);
            usleep(100);
        }
        afterwards();
        puts("null");
    }
}
