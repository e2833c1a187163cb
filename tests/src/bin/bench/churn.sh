#!/usr/bin/env bash
# Keeps processes, threads, connections and binaries coming and going. $1 is the workload.
set -eu
ip link set lo up

python3 - <<'PYTHON' &
import itertools, socket, threading, time

def answer(connection: socket.socket, pause: float) -> None:
    with connection:
        connection.recv(1)
        time.sleep(pause)
        connection.send(b"x")

# Each listener has a new port, each connection a new thread, and one request in 200 is slow.
for count in itertools.count():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for at in range(200):
            with socket.create_connection(listener.getsockname()) as client:
                client.send(b"x")
                threading.Thread(target=answer, args=(listener.accept()[0], 0.15 * (at == 199))).start()
                client.recv(1)
            time.sleep(0.05)
PYTHON

for ((count = 0; ; count++)); do
    cp "$1" "program-$count"
    "./program-$count" --sleepers 10 duty 10
    "./program-$count" forks 20 50000
    rm "program-$count"
    sleep 1
done >/dev/null
