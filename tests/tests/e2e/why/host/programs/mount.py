"""mount.py FILE DIRECTORY: serves FILE as DIRECTORY/app over FUSE. While this process is stopped, the mount hangs."""

import ctypes
import errno
import os
import stat
import struct
import sys

LOOKUP, GETATTR, OPEN, READ, RELEASE, FLUSH, INIT = 1, 3, 14, 15, 18, 25, 26
UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET
ROOT, APP = 1, 2
KEEP_CACHE = 2


def attributes(node: int, size: int) -> bytes:
    mode = (stat.S_IFDIR if node == ROOT else stat.S_IFREG) | 0o755
    return struct.pack("6Q10I", node, size, 1, 1, 1, 1, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def answer(operation: int, node: int, body: bytes, data: bytes) -> bytes | int:
    """The reply, or an error's number."""
    if operation == INIT:
        return struct.pack("4I2HI", 7, 22, 65536, 0, 8, 8, 65536)
    if operation == LOOKUP:
        entry = struct.pack("4Q2I", APP, 1, 0, 0, 0, 0) + attributes(APP, len(data))
        return entry if body == b"app\0" else errno.ENOENT
    if operation == GETATTR:
        return struct.pack("Q2I", 0, 0, 0) + attributes(node, len(data))
    if operation == OPEN:
        return struct.pack("Q2I", 1, KEEP_CACHE, 0)
    if operation == READ:
        _, offset, size = struct.unpack_from("QQI", body)
        return data[offset : offset + size]
    # A flush is answered, so that the kernel goes on sending one at each close.
    return b"" if operation in (RELEASE, FLUSH) else errno.ENOSYS


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        data = file.read()
    device = os.open("/dev/fuse", os.O_RDWR)
    options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device
    assert ctypes.CDLL(None).mount(b"test", sys.argv[2].encode(), b"fuse", 0, options) == 0
    print('"ready"', flush=True)
    while True:
        request = os.read(device, 1 << 20)
        _, operation, unique, node = struct.unpack_from("IIQQ", request)
        if operation in UNANSWERED:
            continue
        reply = answer(operation, node, request[40:], data)
        error, body = (-reply, b"") if isinstance(reply, int) else (0, reply)
        try:
            os.write(device, struct.pack("IiQ", 16 + len(body), error, unique) + body)
        except FileNotFoundError:
            pass  # The caller was killed meanwhile.


main()
