start_mariadb
load mysql 3306 30 3 'select n from t where id = 1*4' 'update t set n = n + 1 where id = 2'
watch 1 -p "$SERVER"
