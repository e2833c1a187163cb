import socket
from wsgiref.types import WSGIEnvironment

from wsgi import application


def find_database(_: WSGIEnvironment) -> None:
    socket.getaddrinfo("db.test.", 5432)


app = application(find_database)
