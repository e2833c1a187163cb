start_shop python3 server.py
keep_alive_load 8 100
watch 1.5 -p "$SERVER"
