start_redis 6379
start python3 cron.py
load line 6379 50 3 'INCR n'
watch 1 -p "$SERVER"
