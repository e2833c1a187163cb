"""A web application whose requests update one row, or read many."""

from __future__ import annotations

import os
from collections.abc import Callable

import psycopg2

database = psycopg2.connect(os.environ["DATABASE"])
database.autocommit = True


def charge() -> None:
    database.cursor().execute("UPDATE pgbench_branches SET bbalance = bbalance + 1")


def search() -> None:
    database.cursor().execute("SELECT sum(abalance) FROM pgbench_accounts")


def app(request: dict[str, str], respond: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    search() if request["PATH_INFO"] == "/search" else charge()
    respond("200 OK", [("Content-Length", "2")])
    return [b"ok"]
