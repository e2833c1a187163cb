start_shop taskset -c 0 gunicorn -b 127.0.0.1:8000 app:app
for _ in 1 2 3; do start taskset -c 0 timeout 30 sha256sum /dev/zero; done
load http 8000 15 1
watch 1 --tree "$SERVER"
