import socket
import time

listener = socket.create_server(("127.0.0.1", 8001))
client = listener.accept()
time.sleep(60)
