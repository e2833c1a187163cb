import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def rebuild_index() -> None:
    while True:
        total = 0
        for i in range(10_000_000):
            total += i * i
        time.sleep(0.3)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = json.dumps({"name": "widget"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
threading.Thread(target=rebuild_index, daemon=True).start()
server.serve_forever()
