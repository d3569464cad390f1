"""Sending dead letters round again."""

import logging
from contextlib import closing

from kafka import TopicPartition

from ekphra_services.kafka import records
from ekphra_services.kafka.admin import Admin
from ekphra_services.kafka.publisher import TOO_LARGE, Publisher
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Cluster, Route

log = logging.getLogger(__name__)


async def replay(cluster: Cluster) -> tuple[int, int]:
    """Replay, once each, the letters that are there now. Return how many were sent, and how many can't be."""
    topic, group, sent, left = Route(cluster).dead_letters, cluster.topic("replay"), 0, 0
    with closing(Admin(cluster)) as admin, closing(Publisher(cluster)) as publisher:
        places = {one.partition: offset for one, offset in admin.committed(group).items()}
        with closing(Reader(cluster, topic, places)) as reader:
            for consumed in reader.records(follow=False):
                if obstacle := await _resend(cluster, publisher, Record.of(consumed)):
                    log.warning("%s can't be replayed: %s", records.place(consumed), obstacle)
                    left += 1
                else:
                    sent += 1
                admin.commit(group, {TopicPartition(topic, consumed.partition): consumed.offset + 1})
    return sent, left


async def _resend(cluster: Cluster, publisher: Publisher, letter: Record) -> str | None:
    """Return why not, if it can't be done."""
    notes = letter.texts
    if not notes.keys() >= {records.REPLAY_TO, records.ORIGIN, records.SOURCE}:
        return "it isn't one of Ekphra's dead letters"
    original = _look_up(cluster, notes[records.SOURCE]) if records.OMITTED in notes else letter
    if not original:
        return f"its record, {notes[records.SOURCE]}, has expired"
    try:
        await publisher.send(notes[records.REPLAY_TO], records.revived(original, notes[records.ORIGIN]))
    except TOO_LARGE:
        return f"its record, {notes[records.SOURCE]}, is over the limit of {notes[records.REPLAY_TO]}"
    return None


def _look_up(cluster: Cluster, place: str) -> Record | None:
    topic, partition, offset = place.split("/")
    with closing(Reader(cluster, topic, {int(partition): int(offset)}, only_these=True)) as reader:
        found = next(reader.records(follow=False), None)
    return Record.of(found) if found and records.place(found) == place else None
