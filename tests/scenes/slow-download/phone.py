"""A client that takes a large answer slowly."""

import socket
import time

while True:
    with socket.socket() as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 << 10)
        server.connect(("127.0.0.1", 8000))
        server.sendall(b"GET /export HTTP/1.0\r\n\r\n")
        while server.recv(128 << 10):
            time.sleep(0.01)
