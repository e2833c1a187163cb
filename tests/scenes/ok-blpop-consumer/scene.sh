start_redis 6379
load line 6379 4 1 'RPUSH jobs x'
start python3 consumer.py
watch 1 -p "$PID"
