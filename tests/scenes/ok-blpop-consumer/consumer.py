import socket

broker = socket.create_connection(("127.0.0.1", 6379))


def next_job() -> bytes:
    broker.sendall(b"BLPOP jobs 0\r\n")
    return broker.recv(4096)


while next_job():
    sum(range(20000))
