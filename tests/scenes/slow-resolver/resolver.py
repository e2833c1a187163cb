"""A DNS server that knows one address, and takes 200 ms over one question in ten."""

import itertools
import socket
import time

TYPE_A = b"\0\1"
RECORD = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton("10.99.0.2")
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("10.99.0.2", 53))
for count in itertools.count(1):
    query, client = server.recvfrom(512)
    question = query[12 : query.index(b"\0", 12) + 5]
    records = [RECORD] if question[-4:-2] == TYPE_A else []
    if count % 10 == 0:
        time.sleep(0.2)
    header = query[:2] + b"\x81\x80\0\1" + bytes([0, len(records)]) + bytes(4)
    server.sendto(header + question + b"".join(records), client)
