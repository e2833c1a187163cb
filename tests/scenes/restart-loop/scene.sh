start_gunicorn -w 1
load http 8000 20 2
watch 1 --tree "$SERVER"
