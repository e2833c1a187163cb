from wsgiref.types import WSGIEnvironment

from wsgi import application


def handle(request: WSGIEnvironment) -> None:
    request["wsgi.input"].read()


app = application(handle)
