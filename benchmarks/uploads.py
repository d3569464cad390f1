"""A server's memory while many callers send it the largest images at once. For Linux."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import grpc
import skimage.data
import urllib3

from ekphra_services.rpc.contract import CAPTION_SERVICE
from ekphra_services.v1 import caption_service_pb2 as api
from scripts.processes import Server

PHOTO = Path(skimage.data.data_dir, "rocket.jpg").read_bytes()
CALLERS, STREAMS = 24, 16


def megabytes(server: Server, field: str) -> int:
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith(field))


def http_calls(server: Server, image: bytes) -> list[str]:
    def call(_: int) -> str:
        return str(urllib3.request("POST", f"{server.http}/v1/caption", body=image, retries=False, timeout=120).status)

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(call, range(CALLERS)))


def grpc_calls(server: Server, image: bytes, streaming: bool = False) -> list[str]:
    """As a generated client makes them: it doesn't state its messages' size."""
    request = api.CaptionRequest(image=image)
    message = (api.CaptionStreamRequest(request=request) if streaming else request).SerializeToString()
    path = f"/{CAPTION_SERVICE.full_name}/Caption{'Stream' * streaming}"

    async def call() -> str:
        async with grpc.aio.insecure_channel(server.grpc) as channel:
            started = channel.stream_stream(path)(iter([message] * (1 + streaming)))
            try:
                return f"{len([reply async for reply in started])} captioned"
            except grpc.aio.AioRpcError as error:
                return error.code().name

    async def every() -> list[str]:
        return await asyncio.gather(*(call() for _ in range(STREAMS if streaming else CALLERS)))

    return asyncio.run(every())


@click.command(help=__doc__)
def main() -> None:
    image = PHOTO.ljust(60 * 10**6, b"\0")
    loads = {
        f"{CALLERS} HTTP calls": http_calls,
        f"{CALLERS} gRPC calls": grpc_calls,
        f"{STREAMS} gRPC streams, two each": lambda *given: grpc_calls(*given, streaming=True),
    }
    for name, load in loads.items():
        with Server("--model", "fast", "--threads", 1) as server:
            urllib3.request("POST", f"{server.http}/v1/caption", body=PHOTO)
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
            before, outcomes = megabytes(server, "VmRSS"), Counter(load(server, image))
            print(f"{name} of 60 MB: {megabytes(server, 'VmHWM') - before} MB more at the peak; {dict(outcomes)}")


if __name__ == "__main__":
    main()
