start_backend
start_shop java -cp bin Shop synchronized
keep_alive_load 16 200
watch 4 -p "$SERVER"
