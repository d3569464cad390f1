"""Sending dead letters round again."""

import logging
from contextlib import closing
from typing import Any

import msgspec
from kafka import TopicPartition
from kafka.errors import BrokerResponseError

from ekphra_services.kafka import records
from ekphra_services.kafka.admin import REPLAYS, Admin
from ekphra_services.kafka.producer import TOO_LARGE, Producer
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Cluster, Route

log = logging.getLogger(__name__)


class Checkpoint(msgspec.Struct):
    """How far replays have got. A group's offsets say so too, but the broker lets those expire."""

    places: dict[int, int]
    ekphra: int = 1


async def replay(cluster: Cluster) -> tuple[int, int]:
    """Replay, once each, the letters that are there now. Return how many were sent, and how many can't be."""
    route, group, sent, left = Route(cluster), cluster.topic("replay"), 0, 0
    with closing(Admin(cluster)) as admin, closing(Producer(cluster)) as producer:
        key = f"{route.dead_letters} {admin.topic_id(route.dead_letters)}".encode()
        saved = _read_checkpoint(admin, route, key)
        places = (saved or {}) | {one.partition: offset for one, offset in admin.committed(group).items()}
        try:
            with closing(Reader(cluster, route.dead_letters, places)) as reader:
                for consumed in reader.records(follow=False):
                    if obstacle := await _resend(cluster, producer, consumed):
                        log.warning("%s can't be replayed: %s", records.place(consumed), obstacle)
                    sent, left = sent + (not obstacle), left + bool(obstacle)
                    places[consumed.partition] = consumed.offset + 1
                    admin.commit(group, {TopicPartition(consumed.topic, consumed.partition): consumed.offset + 1})
        finally:
            if saved not in (None, places):
                await producer.send(route.replays, Record(key, msgspec.json.encode(Checkpoint(places))))
    return sent, left


def _read_checkpoint(admin: Admin, route: Route, key: bytes) -> dict[int, int] | None:
    """None if there is nowhere to keep one."""
    try:
        admin.ensure({route.replays: REPLAYS})
    except BrokerResponseError as error:
        log.warning("Once the group's offsets expire, these letters will be replayed again: %s", error)
        return None
    with closing(Reader(route.cluster, route.replays, {})) as reader:
        values = [one.value for one in reader.records(follow=False) if one.key == key]
    return msgspec.json.decode(values[-1], type=Checkpoint).places if values and values[-1] else {}


async def _resend(cluster: Cluster, producer: Producer, consumed: Any) -> str | None:
    """Return why not, if it can't be done."""
    notes = (letter := Record.of(consumed)).texts
    if not notes.keys() >= {records.REPLAY_TO, records.ORIGIN, records.SOURCE}:
        return "it isn't one of Ekphra's dead letters"
    original = _look_up(cluster, notes[records.SOURCE]) if records.OMITTED in notes else letter
    if not original:
        return f"its record, {notes[records.SOURCE]}, has expired"
    try:
        again = records.revived(original, notes[records.ORIGIN], records.consumed_stamp(consumed))
        await producer.send(notes[records.REPLAY_TO], again)
    except TOO_LARGE:
        return f"its record, {notes[records.SOURCE]}, is over the limit of {notes[records.REPLAY_TO]}"
    return None


def _look_up(cluster: Cluster, place: str) -> Record | None:
    topic, partition, offset = place.split("/")
    with closing(Reader(cluster, topic, {int(partition): int(offset)}, only_these=True)) as reader:
        found = next(reader.records(follow=False), None)
    return Record.of(found) if found and records.place(found) == place else None
