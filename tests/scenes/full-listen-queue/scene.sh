serve 8001 python3 backend.py
start_gunicorn -w 6
load http 8000 60 6
watch 1 --tree "$SERVER"
