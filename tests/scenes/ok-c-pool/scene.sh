start bin/pool 4 3000 5000 1000 100000 <<< go
watch 1 -p "$PID"
