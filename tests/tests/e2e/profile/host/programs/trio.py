"""As trio.c."""

import sys
import time


def churn(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(2000))


def heavy() -> None:
    churn(0.3)


def light() -> None:
    churn(0.1)


def nap() -> None:
    time.sleep(0.2)


for _ in range(int(sys.argv[1])):
    heavy()
    light()
    nap()
