"""One run of `ekphra submit`."""

import asyncio
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ekphra.images.decode import read_file
from ekphra.images.paths import path_id
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request
from ekphra.schema.options import Decoding
from ekphra_services.engine.failures import Outage
from ekphra_services.inputs.listing import S3, list_inputs, local_request
from ekphra_services.kafka.gateway import KafkaGateway
from ekphra_services.kafka.producer import Producer
from ekphra_services.kafka.settings import Route
from ekphra_services.outputs.formats import printable
from ekphra_services.wire import Reference

IN_FLIGHT = 16


async def submit_paths(
    paths: Sequence[str], route: Route, spill: str | None, side: int, decoding: Decoding
) -> tuple[int, int]:
    """Return how many were sent, and how many couldn't be read. Objects in S3 are sent by name."""
    names, tally = iter(tqdm(list_inputs(paths), unit="image", delay=0.5, leave=False, disable=None)), Counter[bool]()

    async def send(item: Request | Reference) -> None:
        outage = Outage("broker")
        while True:
            try:
                return await gateway.submit(item)
            except ImageError as error:
                if error.code != ErrorCode.UNAVAILABLE:
                    raise
                await outage.wait(error)

    async def work() -> None:
        for name in names:
            try:
                await send(
                    Reference(name, id=name, decoding=decoding) if name.startswith(S3) else _read(name, decoding)
                )
                tally[True] += 1
            except ImageError as error:
                tqdm.write(printable(f"{path_id(name)}: {error}"), sys.stderr)
                tally[False] += 1

    with closing(Producer(route.cluster)) as producer:
        gateway = KafkaGateway(route, producer, spill, side)
        await gateway.prepare()  # a wrong address fails at once; an outage after this is waited out
        await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))
    return tally[True], tally[False]


def _read(name: str, decoding: Decoding) -> Request:
    request = local_request(name, decoding)
    return request if isinstance(request.image, bytes) else replace(request, image=read_file(Path(name)))
