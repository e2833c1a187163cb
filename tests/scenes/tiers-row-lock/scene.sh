start_postgres
export DATABASE=''
serve 8001 gunicorn --chdir shared -b 127.0.0.1:8001 -w 2 app:app
start python3 shared/batch.py
start_nginx
SERVER=$PID
load http 8000 30 2 /charge
watch 1 --tree "$SERVER"
