"""An asyncio server. Its argument chooses what each request does."""

import asyncio
import itertools
import json
import sys

requests = itertools.count(1)
idle_connections: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
permits = asyncio.Semaphore(2)


async def call_backend(ms: int) -> None:
    reader, writer = idle_connections.pop() if idle_connections else await asyncio.open_connection("127.0.0.1", 8001)
    writer.write(b"GET /%d HTTP/1.1\r\n\r\n" % ms)
    await reader.readuntil(b"ok\n")
    idle_connections.append((reader, writer))


async def check_fraud() -> None:
    await call_backend(300)


async def query_orders() -> None:
    async with permits:
        await call_backend(20)


async def handle(n: int) -> None:
    if sys.argv[1] == "pool":
        await query_orders()
    elif n % 50 == 0:
        await check_fraud()


async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while await reader.readuntil(b"\r\n\r\n"):
            n = next(requests)
            await handle(n)
            body = json.dumps({"id": n, "name": "widget"}).encode()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(client, "127.0.0.1", 8000)
    await server.serve_forever()


asyncio.run(main())
