"""Leaves threads and a forked worker asleep under many kinds of frame, and prints the worker's pid.

Each line of input makes every one of them leave its sleep and enter it again.
"""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator

inboxes: list[queue.SimpleQueue[None]] = []


def wait() -> int:
    inbox: queue.SimpleQueue[None] = queue.SimpleQueue()
    inboxes.append(inbox)
    while True:
        inbox.get()


def generator() -> Iterator[int]:
    yield wait()


def through_c() -> None:
    sorted(
        [1, 2],
        key=lambda _: next(generator()),
    )


class Größe:
    def __init__(self, is_last: bool) -> None:
        if is_last:
            self.测量()

    def 测量(self) -> None:
        wait()


def in_a_warm_constructor() -> None:
    for round in range(2000):
        Größe(round == 1999)


def recurse(depth: int = 40) -> int:
    return recurse(depth - 1) if depth else wait()


def worker(pipe: int) -> None:
    while os.read(pipe, 1):
        pass
    os._exit(0)


def main(targets: list[Callable[[], object]]) -> None:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(writer)
        worker(reader)
    for target in targets:
        threading.Thread(target=target, daemon=True).start()
    while len(inboxes) < len(targets):
        os.sched_yield()
    print(child, flush=True)
    for _ in sys.stdin:
        os.write(writer, b"x")
        for inbox in inboxes:
            inbox.put(None)


main([through_c, in_a_warm_constructor, recurse])
