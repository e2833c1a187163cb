import subprocess
from wsgiref.types import WSGIEnvironment

from wsgi import application


def thumbnail() -> None:
    subprocess.run(["curl", "-qs", "--noproxy", "*", "http://127.0.0.1:8001"], capture_output=True)


def handle(request: WSGIEnvironment) -> None:
    if request["PATH_INFO"] == "/thumbnail":
        thumbnail()


app = application(handle)
