"""An event loop that computes for as many milliseconds as each line on a connection says, and answers with the time taken."""

import asyncio
import sys
import time


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async for line in reader:
        start = time.monotonic_ns()
        while time.monotonic_ns() - start < int(line) * 1_000_000:
            pass
        writer.write(b"%d\n" % (time.monotonic_ns() - start))
    writer.close()


async def main() -> None:
    await asyncio.start_server(serve, sys.argv[2], int(sys.argv[1]))
    print('"ready"', flush=True)
    while True:
        await asyncio.sleep(0.1)


asyncio.run(main())
