import socket
from wsgiref.types import WSGIEnvironment

from wsgi import application


def call_backend(_: WSGIEnvironment) -> None:
    with socket.create_connection(("127.0.0.1", 8001)) as backend:
        backend.sendall(b"ping")
        backend.recv(100)


app = application(call_backend)
