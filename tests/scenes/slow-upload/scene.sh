start_gunicorn -w 1
start python3 phone.py
load http 8000 30 3
watch 1 --tree "$SERVER"
