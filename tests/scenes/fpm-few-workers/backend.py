"""A healthy service that always answers in 20 ms, however many ask."""

import socketserver
import time


class Api(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        time.sleep(0.02)
        self.request.sendall(b"ok\n")


socketserver.ThreadingTCPServer(("127.0.0.1", 8001), Api).serve_forever()
