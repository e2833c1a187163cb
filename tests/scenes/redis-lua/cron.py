import socket
import time

redis = socket.create_connection(("127.0.0.1", 6379))
while True:
    redis.sendall(b'EVAL "local n = 0 for i = 1, 25000000 do n = n + i end return 1" 0\r\n')
    redis.recv(100)
    time.sleep(0.8)
