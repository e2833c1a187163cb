// The downstream service. "GET /N" is answered after N ms.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) static void run_query(int ms) {
    if (ms) usleep(ms * 1000);
}

static void *serve(void *arg) {
    static const char reply[] = "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n";
    int fd = (long)arg;
    char b[4096];
    for (long n; (n = read(fd, b, sizeof b - 1)) > 5;) {
        b[n] = 0;
        run_query(atoi(b + 5));
        if (send(fd, reply, sizeof reply - 1, MSG_NOSIGNAL) < 0) break;
    }
    close(fd);
    return NULL;
}

int main(void) {
    struct sockaddr_in a = {AF_INET, htons(8001), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(fd, (void *)&a, sizeof a) || listen(fd, 128)) return 1;
    for (pthread_t t;;) {
        long c = accept(fd, NULL, NULL);
        if (c >= 0 && !pthread_create(&t, NULL, serve, (void *)c)) pthread_detach(t);
    }
}
