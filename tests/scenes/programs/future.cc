// main waits on a future until the server ends, as many gRPC and Asio programs do.
#include <arpa/inet.h>
#include <cstdlib>
#include <future>
#include <thread>
#include <unistd.h>

static void serve(int port) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in at{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    if (bind(listener, (sockaddr *)&at, sizeof at) || listen(listener, 16)) exit(1);
    for (char request[512];;) {
        int client = accept(listener, nullptr, nullptr);
        if (read(client, request, sizeof request) > 0) write(client, "HTTP/1.0 200 OK\r\n\r\n", 19);
        close(client);
    }
}

int main() {
    std::promise<void> shutdown;
    std::thread(serve, 8000).detach();
    shutdown.get_future().wait();
}
