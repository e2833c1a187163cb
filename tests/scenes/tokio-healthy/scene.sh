start_backend
start_shop bin/tokio/shop healthy
keep_alive_load 16 200
watch 1.5 -p "$SERVER"
