start_shop java -cp bin Shop deadlock
keep_alive_load 16 200
watch 3 -p "$SERVER"
