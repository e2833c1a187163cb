"""Paced load: load.py PROTOCOL PORT RATE CLIENTS [REQUEST ...]

The requests are sent in turn. One that ends in *N is repeated N times.
"""

import itertools
import random
import socket
import sys
import threading
import time
from collections.abc import Callable

Ask = Callable[[str], object]
protocol, port, rate, clients = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
repeats = [argument.partition("*") for argument in sys.argv[5:] or ["/"]]
requests = itertools.cycle([text for text, _, times in repeats for _ in range(int(times or 1))])
log = open("latency.log", "a", buffering=1)


def connect() -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def http() -> Ask:
    def ask(path: str) -> None:
        with connect() as server:
            server.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            if server.makefile("rb").read()[9:12] != b"200":
                raise OSError("bad status")

    return ask


def line() -> Ask:
    server = connect()

    def ask(text: str) -> None:
        server.sendall(text.encode() + b"\r\n")
        server.recv(65536)

    return ask


def mysql() -> Ask:
    import pymysql

    return pymysql.connect(host="127.0.0.1", port=port, user="root", db="shop", autocommit=True).cursor().execute


def client() -> None:
    ask, gap = {"http": http, "line": line, "mysql": mysql}[protocol](), clients / rate
    time.sleep(random.uniform(0, gap))
    while True:
        start_ns = time.time_ns()
        try:
            ask(next(requests))
            log.write(f"{start_ns} {time.time_ns() - start_ns}\n")
        except OSError as error:
            print(error, file=sys.stderr)
        time.sleep(max(0, start_ns / 1e9 + gap * random.uniform(0.5, 1.5) - time.time()))


for _ in range(clients):
    threading.Thread(target=client).start()
