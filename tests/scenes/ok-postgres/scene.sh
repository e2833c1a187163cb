start_postgres
start pgbench -n -c 4 -R 30 -T 3600
watch 1 --tree "$SERVER"
