start_shop bin/tokio/shop sleep
keep_alive_load 16 200
watch 1.5 -p "$SERVER"
