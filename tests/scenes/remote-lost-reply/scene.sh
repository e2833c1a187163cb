start_remote_redis
# Every sixth packet that carries data from the far side is dropped.
nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }
    add rule ip t c ip saddr 10.99.0.2 tcp flags & psh == psh numgen inc mod 6 == 0 drop'
start_gunicorn -w 2
load http 8000 15 1
watch 1 --tree "$SERVER"
