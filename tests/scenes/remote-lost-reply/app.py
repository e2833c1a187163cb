import socket
from wsgiref.types import WSGIEnvironment

from wsgi import application

db = socket.create_connection(("10.99.0.2", 6379))


def query(_: WSGIEnvironment) -> None:
    db.sendall(b"PING\r\n")
    db.recv(100)


app = application(query)
