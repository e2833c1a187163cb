// Workers append to a journal under a mutex, which a flusher holds while it syncs the file.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t journal = PTHREAD_MUTEX_INITIALIZER;
static long entries;

static void append(void) {
    pthread_mutex_lock(&journal);
    entries++;
    pthread_mutex_unlock(&journal);
}

static void *worker(void *unused) {
    for (;;) {
        usleep(5000);
        append();
    }
    return unused;
}

static void flush_journal(int file) {
    pthread_mutex_lock(&journal);
    fsync(file);
    pthread_mutex_unlock(&journal);
}

// In one piece, since scattered blocks can cost the file system more time than the disk.
static void fill(int file) {
    static char block[1 << 20] = {1};
    for (long i = 0; i < 128; i++)
        pwrite(file, block, sizeof block, i * sizeof block);
}

int main(int argc, char **argv) {
    int file = open(argv[argc - 1], O_WRONLY | O_CREAT, 0600);
    // The first round allocates pages and blocks, which is work on a CPU.
    fill(file);
    fsync(file);
    pthread_t thread;
    for (int i = 0; i < 16; i++)
        pthread_create(&thread, NULL, worker, NULL);
    setlinebuf(stdout);
    puts("\"ready\"");
    while (getchar() != EOF) {
        fill(file);
        flush_journal(file);
        puts("null");
    }
}
