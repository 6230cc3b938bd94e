"""The peers' turn with no queue: `python -m bench.contestants.floor_app PORT CONCURRENCY`.

Requests arrive as lines on a socket. The gap between this and a peer is what its queue costs.
"""

import asyncio
import json
import sys

import uvloop

from bench.contestants.async_turn import run_turn


async def serve(port: int, concurrency: int) -> None:
    slots = asyncio.Semaphore(concurrency)

    async def read_requests(reader: asyncio.StreamReader, _: asyncio.StreamWriter) -> None:
        async for line in reader:
            await slots.acquire()
            turns.create_task(run_turn(json.loads(line))).add_done_callback(lambda _: slots.release())

    async with asyncio.TaskGroup() as turns:
        server = await asyncio.start_server(read_requests, "127.0.0.1", port)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2])))
