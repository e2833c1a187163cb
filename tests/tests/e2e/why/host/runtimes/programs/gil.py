"""A server that needs the GIL several times for each request, while one thread computes with it and another without it."""

import hashlib
import socket
import sys
import threading
import time


def spin() -> None:
    while True:
        pass


def digest() -> None:
    block = bytes(4 << 20)
    while True:
        hashlib.sha256(block)
        time.sleep(0.01)


listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
for job in spin, digest:
    threading.Thread(target=job, daemon=True).start()
print('"ready"', flush=True)
while True:
    with listener.accept()[0] as connection:
        connection.recv(64)
        for _ in range(4):
            time.sleep(0.0001)
        connection.send(b"\n")
