// Waits in `posix_spawn`, for a child that can't open a FIFO until another thread does, 100 ms later.
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void *release(void *unused) {
    usleep(100000);
    close(open("fifo", O_WRONLY));
    return unused;
}

static __attribute__((noipa)) void launch(void) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "fifo", O_RDONLY, 0);
    pid_t child;
    posix_spawn(&child, "/bin/true", &actions, NULL, (char *[]){"true", NULL}, NULL);
    waitpid(child, NULL, 0);
}

int main(void) {
    pthread_t thread;
    mkfifo("fifo", 0600);
    pthread_create(&thread, NULL, release, NULL);
    launch();
    return 0;
}
