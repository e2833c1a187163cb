start_mariadb
start python3 batch.py
load mysql 3306 30 3 'update t set n = n + 1 where id = 1'
watch 1 -p "$SERVER"
