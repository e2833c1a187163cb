"""A pool of threads that its main thread feeds. For each line of input it serves requests, and prints their times."""

from __future__ import annotations

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def handle(request: int) -> int:
    start = time.monotonic_ns()
    time.sleep(0.08 if request == 50 else 0.005 + request % 7 / 2000)
    return time.monotonic_ns() - start


def transfer(source: threading.Lock, target: threading.Lock, both_hold: threading.Barrier) -> None:
    with source:
        both_hold.wait()
        with target:
            pass


def main() -> None:
    pool = ThreadPoolExecutor(8)
    list(pool.map(handle, range(16)))
    if "deadlock" in sys.argv:
        first, second, both_hold = threading.Lock(), threading.Lock(), threading.Barrier(2)
        for locks in (first, second), (second, first):
            threading.Thread(target=transfer, args=(*locks, both_hold)).start()
    print('"ready"', flush=True)
    for _ in sys.stdin:
        results = []
        for request in range(100):
            results.append(pool.submit(handle, request))
            time.sleep(0.02)
        print(json.dumps([result.result() for result in results]), flush=True)


main()
