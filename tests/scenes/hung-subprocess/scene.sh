serve 8001 python3 mute.py
start_gunicorn -w 1 --timeout 60
load http 8000 20 2 '/*10' /thumbnail
watch 2 --tree "$SERVER"
