"""What the scenes' web applications share."""

from collections.abc import Callable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment


def application(handle: Callable[[WSGIEnvironment], object]) -> WSGIApplication:
    def app(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        handle(request)
        respond("200 OK", [])
        return [b"ok"]

    return app
