"""What one send costs the Python client, against a server that does nothing but answer 201."""

import asyncio
import multiprocessing
import re
import socket
import statistics
import tempfile
import time
from contextlib import suppress

from outboxd_client import AsyncClient, Client, DraftStore, MemoryDrafts, Message, SqliteDrafts

SENDS, TASKS, ROUNDS = 2000, 32, 3
MESSAGE: Message = {"to": "ada@example.com", "text": "x" * 500}
RECEIPT = b'{"id":"m","notification_id":"n","accepted_at":"2030-01-01T00:00:00Z"}'
REPLY = b"HTTP/1.1 201 Created\r\nContent-Length: %d\r\n\r\n%s" % (len(RECEIPT), RECEIPT)


def serve(listener: socket.socket) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError):
            while length := re.search(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                writer.write(REPLY)
        writer.close()

    async def listen() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(listen())


def send_sync(url: str, drafts: DraftStore) -> None:
    with Client(url, "key", drafts=drafts) as client:
        for _ in range(SENDS):
            assert client.send(MESSAGE)


def send_async(url: str, drafts: DraftStore) -> None:
    remaining = iter(range(SENDS))

    async def work(client: AsyncClient) -> None:
        for _ in remaining:
            assert await client.send(MESSAGE)

    async def run() -> None:
        async with AsyncClient(url, "key", drafts=drafts) as client:
            await asyncio.gather(*(work(client) for _ in range(TASKS)))

    asyncio.run(run())


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        stores: list[DraftStore] = [MemoryDrafts(), SqliteDrafts(f"{folder}/drafts.db")]
        for send in (send_sync, send_async):
            for drafts in stores:
                rates, costs = [], []
                for _ in range(ROUNDS):
                    wall, cpu = time.perf_counter(), time.process_time()
                    send(url, drafts)
                    rates.append(SENDS / (time.perf_counter() - wall))
                    costs.append((time.process_time() - cpu) / SENDS * 1000)
                rate, cost = statistics.median(rates), statistics.median(costs)
                print(f"{send.__name__:10} {type(drafts).__name__}  {rate:5.0f} sends/s  {cost:.2f} ms of CPU each")


if __name__ == "__main__":
    main()
