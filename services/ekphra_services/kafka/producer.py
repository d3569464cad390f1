"""Sending records, each acknowledged by all in-sync replicas."""

import asyncio
import threading
from collections import defaultdict
from concurrent.futures import Future
from functools import partial

from kafka import KafkaProducer
from kafka.errors import InvalidRecordError, MessageSizeTooLargeError, RecordListTooLargeError

from ekphra.images.limits import MAX_BYTES
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Cluster
from ekphra_services.threads import SerialThread

TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
REFUSED = (*TOO_LARGE, InvalidRecordError)  # the topic will never take this record


class Producer:
    """Its buffer has no bound of its own: callers bound what they have in flight."""

    def __init__(self, cluster: Cluster) -> None:
        self._options = cluster.client_options() | {
            "max_request_size": MAX_BYTES,  # the topic's own limit decides
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "acks": "all",
            "enable_idempotence": False,  # with it, one refused record makes kafka-python fail every later one
            "max_block_ms": 5000,
            "request_timeout_ms": 15_000,
            "delivery_timeout_ms": 30_000,
            "metadata_max_age_ms": 30_000,
        }
        self._producer: KafkaProducer | None = None
        self._connecting = threading.Lock()
        # Looking a topic up blocks, and one that is missing mustn't hold up the others.
        self._threads: dict[str, SerialThread] = defaultdict(partial(SerialThread, "produce"))

    async def send(self, topic: str, record: Record) -> None:
        """Return once the record is stored, or raise a `KafkaError`."""
        await asyncio.wrap_future(await self._threads[topic].call(self._start, topic, record))

    def close(self) -> None:
        for thread in self._threads.values():
            thread.close()
        if self._producer:
            # With the broker away, its flush would raise before it closes. Nothing unsent has been committed.
            self._producer.flush = lambda timeout: None
            self._producer.close(timeout=1)

    def _start(self, topic: str, record: Record) -> Future[None]:
        with self._connecting:
            self._producer = self._producer or KafkaProducer(**self._options)
        stored: Future[None] = Future()
        stored.set_running_or_notify_cancel()
        sending = self._producer.send(topic, record.value, record.key, list(record.headers))
        sending.add_callback(lambda _: stored.set_result(None)).add_errback(stored.set_exception)
        return stored
