serve 8001 python3 backend.py
serve 9000 php-fpm8.2 -n -F -y fpm.conf
SERVER=$PID
start_nginx
load http 8000 200 16 /index.php
watch 1 --tree "$SERVER"
