import sqlite3
from wsgiref.types import WSGIEnvironment

from wsgi import application

db = sqlite3.connect("shop.db", isolation_level=None)
db.execute("pragma synchronous = off")


def handle(_: WSGIEnvironment) -> None:
    db.execute("insert into t values (1)")


app = application(handle)
