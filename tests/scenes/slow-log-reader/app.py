from wsgiref.types import WSGIEnvironment

from wsgi import application


def handle(_: WSGIEnvironment) -> None:
    print("x" * 4000, flush=True)


app = application(handle)
