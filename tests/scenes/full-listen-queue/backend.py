"""A quick server with almost no backlog, which looks up from other work every 40 ms."""

import socket
import time

listener = socket.create_server(("127.0.0.1", 8001), backlog=1)
listener.setblocking(False)
while True:
    try:
        with listener.accept()[0] as client:
            client.sendall(client.recv(100))
    except BlockingIOError:
        time.sleep(0.04)
