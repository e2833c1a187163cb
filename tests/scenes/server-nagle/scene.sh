start_shop python3 server.py
keep_alive_load 2 20
watch 1 -p "$SERVER"
