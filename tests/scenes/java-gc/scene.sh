start_shop java -Xmx212m -cp bin Shop gc
keep_alive_load 16 200
watch 4 -p "$SERVER"
