python3 -c 'import sqlite3; sqlite3.connect("shop.db").executescript("pragma journal_mode = wal; create table t (n)")'
start_gunicorn -w 2
start python3 batch.py
load http 8000 20 2
watch 1 --tree "$SERVER"
