"""A job that sleeps in a transaction, with a row locked."""

import os
import time

import psycopg2

database = psycopg2.connect(os.environ["DATABASE"])
while True:
    database.cursor().execute("UPDATE pgbench_branches SET bbalance = 0")
    time.sleep(0.4)
    database.commit()
    time.sleep(0.02)
