import time
from wsgiref.types import WSGIEnvironment

from wsgi import application


def render(_: WSGIEnvironment) -> None:
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(range(2000))


app = application(render)
