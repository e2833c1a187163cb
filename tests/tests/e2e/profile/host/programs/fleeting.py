"""Compiles sixteen functions one after another, runs each for 40 ms, and frees it. They differ only in their names, half of which are not ASCII."""

import gc
import time
from typing import Any

SOURCE = """
def {name}(end):
    while now() < end: pass
"""


def run(name: str) -> None:
    scope: dict[str, Any] = {"now": time.thread_time}
    exec(compile(SOURCE.format(name=name), "made.py", "exec"), scope)
    scope[name](time.thread_time() + 0.04)
    scope.clear()


gc.disable()
time.sleep(0.1)
for number in range(16):
    run(f"job_{number:02}_of_sixteen" if number < 8 else f"é{number:02}")
