"""A server whose requests wait behind tasks that serve none. Each line on a connection names what to do."""

import asyncio
import sys

HELD = 0.7
lock, places = asyncio.Lock(), asyncio.Semaphore(2)
background: list[asyncio.Task[None]] = []


async def refresh_cache() -> None:
    async with lock:
        await asyncio.sleep(HELD)


async def read_cache() -> None:
    async with lock:
        pass


async def run_query(length: float) -> None:
    await asyncio.sleep(length)


async def query(length: float = 0, afterwards: float = 0) -> None:
    async with places:
        await run_query(length)
    await asyncio.sleep(afterwards)


async def retry() -> None:
    await asyncio.sleep(HELD)


async def nested() -> None:
    await asyncio.create_task(retry())


async def hold() -> None:
    finished = [query(0, 60) for _ in range(3)]
    background.extend(map(asyncio.create_task, [refresh_cache(), *finished, query(HELD), query(HELD)]))
    await asyncio.sleep(0.05)


async def await_hold() -> None:
    while not background or not background[0].done():
        await asyncio.sleep(0.2)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    jobs = {b"early": await_hold, b"hold": hold, b"lock": read_cache, b"pool": query, b"nested": nested}
    async for line in reader:
        await jobs[line.strip()]()
        writer.write(b"\n")
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))
    print('"ready"', flush=True)
    await server.serve_forever()


asyncio.run(main())
