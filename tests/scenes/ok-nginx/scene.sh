start_nginx
SERVER=$PID
load http 8000 30 2 /truth.toml
watch 1 --tree "$SERVER"
