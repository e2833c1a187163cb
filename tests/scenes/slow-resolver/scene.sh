start_far_side
start "${FAR[@]}" python3 resolver.py
echo 'nameserver 10.99.0.2' > resolv.conf
mount --no-mtab --bind resolv.conf /etc/resolv.conf
await getent hosts db.test
start_gunicorn -w 2
load http 8000 10 1
watch 1 --tree "$SERVER"
