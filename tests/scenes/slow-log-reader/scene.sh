mkfifo logs
start sh -c 'exec python3 shipper.py < logs'
start_shop sh -c 'exec gunicorn -b 127.0.0.1:8000 -w 2 app:app > logs'
load http 8000 100 2
watch 2 --tree "$SERVER"
