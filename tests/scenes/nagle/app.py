import socket
from wsgiref.types import WSGIEnvironment

from wsgi import application

db = socket.create_connection(("127.0.0.1", 6379))


def query(_: WSGIEnvironment) -> None:
    for _turn in range(3):
        db.sendall(b"*1\r\n")
        db.sendall(b"$4\r\nPING\r\n")
        db.recv(100)


app = application(query)
