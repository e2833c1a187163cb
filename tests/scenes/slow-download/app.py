from wsgiref.types import StartResponse, WSGIEnvironment

EXPORT = bytes(12 << 20)


def app(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
    respond("200 OK", [])
    return [EXPORT if request["PATH_INFO"] == "/export" else b"ok"]
