start_shop bin/future
load http 8000 30 1
watch 1 -p "$SERVER"
