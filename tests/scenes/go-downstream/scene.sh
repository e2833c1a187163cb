start_backend
start_shop bin/go/shop downstream
keep_alive_load 16 200
watch 2 -p "$SERVER"
