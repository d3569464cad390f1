"""One run of `ekphra submit`."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

from tqdm import tqdm

from ekphra.datasets.entry import Entry
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request
from ekphra.schema.options import Decoding
from ekphra_services.engine.failures import Outage
from ekphra_services.inputs.listing import load_entries
from ekphra_services.kafka.gateway import KafkaGateway
from ekphra_services.kafka.producer import Producer
from ekphra_services.kafka.settings import Route
from ekphra_services.outputs.rows import printable
from ekphra_services.threads import SerialThread
from ekphra_services.wire import Reference

IN_FLIGHT = 16


def as_items(entries: Iterable[Entry], decoding: Decoding, by_url: bool) -> Iterator[Request | Reference]:
    """Objects in S3 are sent by name, and so are URLs if `by_url`. Any other image is read here."""

    def is_sent_by_name(entry: Entry) -> bool:
        return entry.place.is_uri and (by_url or entry.place.origin.startswith("s3://"))

    for by_name, run in groupby(entries, is_sent_by_name):
        if by_name:
            yield from (Reference(one.place.origin, id=one.id, metadata=one.metadata, decoding=decoding) for one in run)
        else:
            for one in load_entries(run):
                yield Request(one.image, id=one.entry.id, metadata=one.entry.metadata, decoding=decoding)


async def submit_items(
    items: Iterable[Request | Reference], route: Route, spill: str | None, side: int
) -> tuple[int, int]:
    """Return how many were sent, and how many couldn't be read."""
    waiting, tally = iter(tqdm(items, unit="image", delay=0.5, leave=False, disable=None)), Counter[bool]()

    async def send(item: Request | Reference) -> None:
        if isinstance(item, Request) and isinstance(item.image, ImageError):
            raise item.image
        outage = Outage("broker")
        while True:
            try:
                return await gateway.submit(item)
            except ImageError as error:
                if error.code != ErrorCode.UNAVAILABLE:
                    raise
                await outage.wait(error)

    async def work() -> None:
        while item := await reader.call(next, waiting, None):
            try:
                await send(item)
                tally[True] += 1
            except ImageError as error:
                tqdm.write(printable(f"{item.id}: {error}"), sys.stderr)
                tally[False] += 1

    with closing(Producer(route.cluster)) as producer, closing(SerialThread("read")) as reader:
        gateway = KafkaGateway(route, producer, spill, side)
        await gateway.prepare()  # a wrong address fails at once; an outage after this is waited out
        await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))
    return tally[True], tally[False]
