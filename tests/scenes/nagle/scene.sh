start_redis 6379
start_gunicorn -w 1
load http 8000 10 1
watch 1 --tree "$SERVER"
