start_redis 6379 --repl-diskless-sync-delay 0
mkdir replica
start_redis 6380 --dir replica --replicaof 127.0.0.1 6379
load line 6379 30 2 'INCR n' 'GET n'
watch 2 -p "$SERVER"
