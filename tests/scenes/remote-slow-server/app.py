import itertools
import socket
from wsgiref.types import WSGIEnvironment

from wsgi import application

db = socket.create_connection(("10.99.0.2", 6379))
count = itertools.count(1)


def query(_: WSGIEnvironment) -> None:
    db.sendall(b"PING\r\n" if next(count) % 5 else b"DEBUG SLEEP 0.2\r\n")
    db.recv(100)


app = application(query)
