start_backend
start_shop python3 shop.py pool
keep_alive_load 16 200
watch 1.5 -p "$SERVER"
