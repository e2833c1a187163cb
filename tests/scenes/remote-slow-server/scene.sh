start_remote_redis
start_gunicorn -w 2
load http 8000 15 1
watch 1 --tree "$SERVER"
