import itertools
import os
import signal
import time
from wsgiref.types import WSGIEnvironment

from wsgi import application

count = itertools.count(1)


def load_model() -> None:
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        sum(range(20000))


def handle(_: WSGIEnvironment) -> None:
    if next(count) == 10:
        os.kill(os.getpid(), signal.SIGKILL)  # as the OOM killer would


load_model()
app = application(handle)
