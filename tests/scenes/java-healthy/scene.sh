start_backend
start_shop java -cp bin Shop healthy
keep_alive_load 16 200
watch 4 -p "$SERVER"
