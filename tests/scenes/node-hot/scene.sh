start_shop node shop.js hot
keep_alive_load 8 60
watch 2 -p "$SERVER"
