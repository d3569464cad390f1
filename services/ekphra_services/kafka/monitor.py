"""A worker's housekeeping: it keeps the topics in being, reports lag, and deletes finished records."""

import asyncio
import itertools
import logging

from kafka import TopicPartition
from kafka.errors import BrokerResponseError

from ekphra_services.engine.failures import Outage
from ekphra_services.engine.health import Health
from ekphra_services.kafka.admin import RETRIES, Admin
from ekphra_services.kafka.topology import Subscription, Topology
from ekphra_services.telemetry import CLEANUP_FAILING, KAFKA_LAG, KAFKA_PAUSED
from ekphra_services.threads import SerialThread

SECONDS = 2
ROUNDS_A_CLEANUP = 15
TIMEOUT = 20

log = logging.getLogger(__name__)


class TopicMonitor:
    def __init__(self, topology: Topology, health: Health, max_lag: int) -> None:
        self._topology, self._health, self._max_lag = topology, health, max_lag
        self.prepared, self.parked = asyncio.Event(), asyncio.Event()  # each is set once, and stays
        self.paused = False  # while the next stage lags
        self.ends: dict[TopicPartition, int] = {}
        self._retries_exist = self._any_parked = False
        self._admin: Admin | None = None

    async def run(self) -> None:
        thread = SerialThread("monitor")
        try:
            with Outage("broker", self._health, group=self._topology.source.group) as outage:
                for number in itertools.count():
                    await self._round(thread, outage, cleanup=number % ROUNDS_A_CLEANUP == 0)
        finally:
            thread.close(self._disconnect)

    async def _round(self, thread: SerialThread, outage: Outage, cleanup: bool) -> None:
        try:
            await asyncio.wait_for(thread.call(self._look, cleanup), TIMEOUT)
        except Exception as error:
            return await outage.wait(str(error) or f"no answer for {TIMEOUT} s")
        outage.end()
        self.prepared.set()
        if self._any_parked:
            self.parked.set()
        return await asyncio.sleep(SECONDS)

    def _look(self, cleanup: bool) -> None:
        topology = self._topology
        self._admin = admin = self._admin or Admin(topology.route.cluster)
        try:
            admin.ensure(topology.required_topics())
            if topology.first and topology.route.start == "latest" and not self.prepared.is_set():
                admin.skip_backlog(topology.source.group, topology.source.topics[0])
            self._lag(admin, topology.source)
            if topology.next_topic:
                self.paused = self._lag(admin, Subscription.to(topology.next_topic)) > self._max_lag
                KAFKA_PAUSED.labels(topology.source.group).set(self.paused)
            if topology.retries and (cleanup or self._retries_exist):
                self._look_at_retries(admin, topology.retries)
            if cleanup and (topology.retries is None or self._retries_exist):
                self._clean(admin, topology.retries or topology.source.group)
        except BaseException:
            self._disconnect()
            raise

    def _look_at_retries(self, admin: Admin, topic: str) -> None:
        """Work goes on without this topic, until a record has to be parked."""
        try:
            admin.ensure({topic: RETRIES})
            self._any_parked = bool(self._lag(admin, Subscription.to(topic)))
            self._retries_exist = True
        except BrokerResponseError as error:
            log.warning("Records can't be parked: %s", error)
            self._retries_exist = False

    def _lag(self, admin: Admin, subscription: Subscription) -> int:
        unfinished = admin.unfinished(*subscription)
        for partition, offsets in unfinished.items():
            KAFKA_LAG.labels(subscription.group, *partition).set(len(offsets))
            self.ends[partition] = offsets.stop
        return sum(map(len, unfinished.values()))

    def _clean(self, admin: Admin, topic: str) -> None:
        try:
            admin.delete_finished(topic, topic)
            CLEANUP_FAILING.labels(topic).set(0)
        except BrokerResponseError as error:
            log.warning("%s will grow, as its finished records can't be deleted (the ACL Delete): %s", topic, error)
            CLEANUP_FAILING.labels(topic).set(1)

    def _disconnect(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            admin.close()
