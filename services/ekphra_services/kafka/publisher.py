"""Sending records, each acknowledged by all in-sync replicas."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor

from kafka import KafkaProducer
from kafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from ekphra.images.decode import MAX_BYTES
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Cluster

TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)


class Publisher:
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
        }
        self._producer: KafkaProducer | None = None
        self._thread = ThreadPoolExecutor(1, "publish")  # connecting, and looking a topic up, both block

    async def send(self, topic: str, record: Record) -> None:
        """Return once the record is stored, or raise a `KafkaError`."""
        await asyncio.wrap_future(await asyncio.wrap_future(self._thread.submit(self._start, topic, record)))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._producer:
            self._producer.close(timeout=2)

    def _start(self, topic: str, record: Record) -> Future[None]:
        self._producer = self._producer or KafkaProducer(**self._options)
        stored: Future[None] = Future()
        stored.set_running_or_notify_cancel()
        sending = self._producer.send(topic, record.value, record.key, list(record.headers))
        sending.add_callback(lambda _: stored.set_result(None)).add_errback(stored.set_exception)
        return stored
