import time

import pymysql

db = pymysql.connect(host="127.0.0.1", user="root", db="shop")


def reprice() -> None:
    db.cursor().execute("update t set n = 0 where id = 1")
    time.sleep(0.4)
    db.commit()


while True:
    reprice()
    time.sleep(0.6)
