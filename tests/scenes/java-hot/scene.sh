start_shop java -cp bin Shop hot
keep_alive_load 8 60
watch 4 -p "$SERVER"
