# What each scene.sh is written with. The network is private, so ports are fixed: the server under load has 8000.

# Starts a program in a session of its own. Its pid is left in PID.
start() { setsid "$@" <&0 & PID=$!; }
await() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.05; done; echo "gave up on: $*"; return 1; }
is_listening() { [ -n "$(ss -Hltn "sport = :$1")" ]; }
# serve PORT COMMAND…
serve() { start "${@:2}"; await is_listening "$1"; }

# The two load generators. Each writes "START_NS LATENCY_NS" to latency.log for every request that was answered.
load() { start python3 load.py "$@"; }
keep_alive_load() { start bin/load "$@"; LOAD=$PID; }

# watch WARM_SECONDS SELECTION…
watch() {
    sleep "$1"
    /run/tracer "${WATCH[@]}" "${@:2}"
    # It writes its log when it ends.
    [ -z "${LOAD:-}" ] || { kill "$LOAD"; wait "$LOAD"; }
}

AS_NOBODY=(setpriv --reuid nobody --regid nogroup --clear-groups)
start_backend() { serve 8001 bin/backend; }
start_gunicorn() { serve 8000 gunicorn -b 127.0.0.1:8000 "$@" app:app; SERVER=$PID; }
start_nginx() { serve 8000 nginx -p "$PWD" -e error.log -c nginx.conf; }
start_redis() { serve "$1" redis-server --bind 127.0.0.1 --save '' --port "$@"; SERVER=$PID; }
start_shop() { serve 8000 "$@"; SERVER=$PID; }

start_postgres() {
    PATH=/usr/lib/postgresql/15/bin:$PATH
    export PGHOST=127.0.0.1 PGUSER=postgres PGDATABASE=postgres
    install -d -o nobody pg
    "${AS_NOBODY[@]}" initdb -N -A trust -U postgres --wal-segsize=1 -D pg
    start "${AS_NOBODY[@]}" postgres -D pg -h 127.0.0.1 -k ''
    SERVER=$PID
    await pg_isready
    pgbench -q -i -s 1
}

start_mariadb() {
    local options=(--no-defaults --user=nobody --datadir="$PWD/my" --innodb-log-file-size=4M --innodb-buffer-pool-size=32M --skip-name-resolve)
    install -d -o nobody my
    mariadb-install-db "${options[@]}" --skip-test-db --auth-root-authentication-method=normal
    start mariadbd "${options[@]}" --bind-address=127.0.0.1 --socket="$PWD/my/socket"
    SERVER=$PID
    await mariadb --no-defaults -S my/socket -e 'create database shop; create table shop.t (id int primary key, n int); insert into shop.t values (1, 0), (2, 0)'
}

# 10.99.0.2, in a second network namespace. "${FAR[@]}" runs a command there.
start_far_side() {
    start unshare --net sleep 60
    await grep -qx sleep "/proc/$PID/comm"
    FAR=(taskset -c 0 nsenter -t "$PID" --net)
    ip link add near type veth peer name far netns "$PID"
    ip addr add 10.99.0.1/24 dev near
    ip link set near up
    "${FAR[@]}" sh -c 'ip addr add 10.99.0.2/24 dev far; ip link set far up'
    # The far side runs on CPU 0, and RPS hands its packets to CPU 1. So replies come as from another host, with no sender to follow.
    mkdir sys
    mount --no-mtab -t sysfs none sys
    echo 2 > sys/class/net/near/queues/rx-0/rps_cpus
    umount --no-mtab sys
}

start_remote_redis() {
    start_far_side
    start "${FAR[@]}" redis-server --bind 10.99.0.2 --protected-mode no --save '' --enable-debug-command yes
    await redis-cli -h 10.99.0.2 ping
}
