start_gunicorn -w 2
start python3 phone.py
load http 8000 20 1
watch 1 --tree "$SERVER"
