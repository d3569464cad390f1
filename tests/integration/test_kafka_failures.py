"""The failure policy on a real broker, with workers in this process whose stages do no work."""

import asyncio
import json
import time
from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaProducer
from prometheus_client import REGISTRY

from ekphra.schema.features import Features
from ekphra.stages import STAGES
from ekphra.stages.base import Batch
from ekphra_services.engine import health, probe
from ekphra_services.engine.engine import STAGE_NAMES
from ekphra_services.inputs.fetcher import Lane
from ekphra_services.kafka import admin, handler, monitor, records
from ekphra_services.kafka.consumer import GroupConsumer
from ekphra_services.kafka.indexer import Indexer
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.replay import replay
from ekphra_services.store.writer import open_writer
from scripts import no_work
from scripts.image_host import ImageHost
from scripts.processes import wait_for
from tests.support.streams import load_model

COMPACTED = {"cleanup.policy": "compact"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    no_work.install(monkeypatch.setattr)
    monkeypatch.setattr(monitor, "SECONDS", 0.3)
    monkeypatch.setattr(health, "GRACE_SECONDS", 0)
    monkeypatch.setattr(probe, "RECHECK_SECONDS", 0.1)


@pytest.fixture
def host():
    with ImageHost(b"fetched") as running:
        yield running


@pytest.fixture
def client(stream):
    with closing(KafkaAdminClient(bootstrap_servers=stream.cluster.servers)) as connected:
        yield connected


def link(key, url, **fields):
    return key, json.dumps({"url": url, **fields}).encode()


def outcomes(results):
    return [(result.id, result.error.code if result.error else result.caption) for result in results]


def test_dead_and_dripping_urls_hold_up_no_others_and_end_as_dead_letters(stream, host, monkeypatch):
    monkeypatch.setattr(handler, "FIRST_ATTEMPTS", Lane("first", 0.5))
    monkeypatch.setattr(handler, "RETRIES", Lane("retries", 0.5))
    dead = [f"{host.url}/{name}" for name in ("500", "429", "drip", "down")] + ["http://127.0.0.1:9/closed"]
    stream.send([link(f"bad {number}", dead[number % 5]) for number in range(170)], partition=0)
    stream.send([link(f"good {number}", host.url) for number in range(20)], partition=0)
    patient = stream.work(uri_field="url")
    assert {result.id for result in stream.results(20)} == {f"good {number}" for number in range(20)}
    wait_for(lambda: stream.lag() == 0)
    assert patient.health.why_not_ready() is None and stream.read(stream.route.dead_letters) == []

    patient.stop()
    stream.work(uri_field="url", retry_seconds=1)
    failed = {result.id: result.error.code for result in stream.results(190) if result.error}
    assert failed == {f"bad {number}": "unavailable" for number in range(170)}
    assert {letter.key.decode() for letter in stream.read(stream.route.dead_letters)} == failed.keys()


def test_retry_after_is_obeyed_and_a_stop_is_prompt_and_repeats_nothing(stream, host, monkeypatch):
    monkeypatch.setattr(handler, "FIRST_ATTEMPTS", Lane("first", 100))
    entries = [link("paused", f"{host.url}/pause"), link("drip", f"{host.url}/drip")]
    stream.send([*entries, *(link(str(number), host.url) for number in range(60))], partition=0)
    for starts in range(1, 4):  # a clean stop is no crash
        worker = stream.work(uri_field="url")
        stream.results(60)
        wait_for(lambda starts=starts: host.seen.count("/drip") == starts)
        start = time.monotonic()
        worker.stop()
        assert time.monotonic() - start < 20
    assert (len(stream.read()), host.seen.count("/pause")) == (60, 1)
    with closing(KafkaAdminClient(bootstrap_servers=stream.cluster.servers)) as client:
        commit = client.list_group_offsets(group := stream.route.first_group)[group][stream.route.requests, 0]
    assert (commit.offset, json.loads(commit.metadata)["until"]) == (1, 0)


@pytest.mark.parametrize("runs", [[STAGE_NAMES], [STAGE_NAMES[:1], STAGE_NAMES[1:]]])
def test_a_retried_or_replayed_record_replaces_nothing_newer_on_a_compacted_topic(stream, host, runs):
    stream.create({(output := stream.cluster.topic("latest")): COMPACTED})
    down, gone = f"{host.url}/down", f"{host.url}/404"
    stream.send([link("changed", down, v=1), link("deleted", down), link("same", down), link("lost", gone, v=1)])
    stream.send([link("changed", host.url, v=2), ("deleted", None), link("lost", host.url, v=2), link(None, host.url)])
    for stages in runs:
        stream.work(stages, uri_field="url", output_topic=output)
    wait_for(lambda: len(stream.read(output)) == 5)
    host.down = False
    assert asyncio.run(replay(stream.cluster)) == (1, 0)
    wait_for(lambda: len(stream.read(stream.route.dead_letters)) == 2 and stream.lag(stream.route.retries) == 0)
    wait_for(lambda: stream.lag() == 0 and all(stream.lag(topic) == 0 for topic in stream.handoffs(runs)))
    latest = {one.key.decode(): one.value and records.read_result(one) for one in stream.read(output)}
    assert (latest.pop("deleted"), latest.pop("same").caption) == (None, "fetched")
    assert latest.pop("changed").metadata == latest.pop("lost").metadata == {"v": "2"}
    ((key, keyless),) = latest.items()
    assert key == keyless.id


def test_on_a_plain_topic_a_parked_record_follows_its_key_with_an_earlier_stamp(stream, host):
    stream.send([link("shop", f"{host.url}/down" if not sku else host.url, sku=sku) for sku in range(36)])
    stream.work(uri_field="url", id_field="sku")
    stream.results(35)
    host.down = False
    assert [result.id for result in stream.results(36)] == [*map(str, range(1, 36)), "0"]
    stamps = [records.stamp(record) for record in stream.read()]
    assert stamps[-1:] + stamps[:-1] == sorted(set(stamps))


def test_a_store_forgets_tombstones_and_bad_images_and_keeps_the_newest_result(stream, host, tmp_path, monkeypatch):
    def with_vectors(stage, batch):
        pooled = Features.round(np.ones((1, stage.model.config.encoder.width), np.float32)).pack()
        return Batch([replace(result, pooled=pooled) for result in no_work.answer(stage, batch).items])

    monkeypatch.setattr(STAGES[-1], "process", with_vectors)
    down, good = f"{host.url}/down", host.url
    stream.send([link("changed", down, sku=1, v=1), link("deleted", good, sku=2), link("parked", down, sku=3)])
    stream.send([link("changed", good, sku=1, v=2), ("deleted", None), ("parked", None), link("lost", good, sku=4)])
    stream.send([link("lost", f"{host.url}/404", sku=4)])
    stream.work(uri_field="url", id_field="sku")
    wait_for(lambda: len(stream.read()) == 6)
    host.down = False
    wait_for(lambda: len(stream.read()) == 8)

    async def index():
        running = asyncio.create_task((indexer := Indexer(stream.route, lambda: nullcontext(writer))).run())
        group = stream.cluster.topic("index", writer.store.manifest.id)
        await asyncio.to_thread(wait_for, lambda: stream.lag(stream.route.results, group) == 0)
        indexer.stop()
        await running

    with open_writer(tmp_path, load_model("fast").config.encoder, None, "cpu") as writer:
        asyncio.run(index())
        (row,) = writer.store.table.to_arrow().to_pylist()
    assert (row["id"], json.loads(row["result"])["metadata"]) == ("1", {"v": "2"})


def test_finished_records_that_cannot_be_deleted_are_reported_and_stop_nothing(stream, monkeypatch):
    monkeypatch.setattr(monitor, "ROUNDS_A_CLEANUP", 1)
    (topic,) = stream.handoffs(runs := [STAGE_NAMES[:1], STAGE_NAMES[1:]])
    stream.create({topic: COMPACTED})  # which refuses deletion, as a missing ACL does
    stream.send_texts(2)
    workers = [stream.work(stages) for stages in runs]
    stream.check_texts(2)
    wait_for(lambda: REGISTRY.get_sample_value("ekphra_kafka_cleanup_failing", {"topic": topic}))
    assert workers[1].health.why_not_ready() is None


def test_an_internal_error_is_the_records_unless_a_good_sample_fails_too(stream, monkeypatch):
    stream.send([("bug", b"bug")])
    worker = stream.work()
    assert outcomes(stream.results(1)) == [("bug", "internal")] and worker.health.why_not_alive() is None

    with monkeypatch.context() as broken:
        broken.setattr(STAGES[1], "process", lambda stage, batch: 1 / 0)
        stream.send([("good", b"good")])
        assert "the detector failed: ZeroDivisionError" in wait_for(worker.health.why_not_alive)
    assert ("good", "good") in outcomes(stream.results(2))
    wait_for(lambda: not worker.health.why_not_ready())
    assert [letter.key for letter in stream.read(stream.route.dead_letters)] == [b"bug"]


def test_an_output_that_refuses_a_result_or_all_of_them_or_is_deleted(stream, client):
    def limit(size):
        client.alter_configs([admin.ConfigResource("TOPIC", stream.route.results, {"max.message.bytes": str(size)})])

    limit(2000)
    stream.send([("long", b"x" * 3000), ("short", b"short")], partition=0)
    worker = stream.work()
    assert sorted(outcomes(stream.results(2))) == [("long", "too_large"), ("short", "short")]
    assert [letter.value for letter in stream.read(stream.route.dead_letters)] == [b"x" * 3000]

    limit(80)
    wait_for(lambda: stream.send([("any", b"any")]) or worker.health.why_not_ready())
    assert f"{stream.route.results} refuses the result (MessageSizeTooLarge" in worker.health.why_not_ready()
    assert worker.health.why_not_alive() is None

    client.delete_topics([stream.route.results])
    stream.send([("after", b"after")])
    wait_for(lambda: stream.lag() == 0)
    assert dict(outcomes(stream.results(2))) == {"any": "any", "after": "after"}


def test_a_header_name_that_is_not_utf8_fails_its_record_alone(stream):
    class Latin(str):
        def encode(self, *arguments):
            return b"caf\xe9"

    stream.send([("before", b"before")], partition=0)
    stream.send([("odd", b"odd")], partition=0, headers=[(Latin("cafe"), b"")])
    stream.send([("after", b"after")], partition=0)
    stream.work()
    assert dict(outcomes(stream.results(3))) == {"before": "before", "odd": "invalid_request", "after": "after"}


def test_added_partitions_are_read_by_a_busy_group_and_by_followers(stream, client):
    workers = [stream.work() for _ in range(2)]
    with closing(Reader(stream.cluster, stream.route.results, {})) as follower:
        client.create_partitions({stream.route.requests: 6, stream.route.results: 6})
        wait_for(lambda: len(client.describe_topics([stream.route.requests])[0]["partitions"]) == 6)
        sent, seen = 0, set()
        while len(seen) < 6:
            stream.send((str(number), b"busy") for number in range(sent, sent + 20))
            sent += 20
            seen |= {record.partition for record in follower.poll()}
    stream.results(sent)
    wait_for(lambda: stream.lag() == 0)
    assert [worker.health.why_not_ready() for worker in workers] == [None, None]


def test_a_join_that_ends_between_two_polls_is_seen_through(stream, client):
    async def poll_until(condition, timeout_ms):
        async with asyncio.timeout(60):
            while not condition():
                await consumer.poll(1, timeout_ms)
                await asyncio.sleep(0.2)

    async def consume():
        await consumer.join(stream.cluster, stream.route.first_group, stream.route.inputs, 6)
        await poll_until(
            lambda: consumer.trackers and all(one.position == 0 for one in consumer.trackers.values()), 250
        )
        client.create_partitions({stream.route.requests: 6})
        await poll_until(lambda: consumer.rebalancing, 0)
        stream.send([("a", b"a")], partition=0)
        await asyncio.sleep(0.5)
        assert await consumer.poll(1, 20_000) and len(consumer.trackers) == 6 and await consumer.commit()
        await consumer.close()

    consumer = GroupConsumer()
    asyncio.run(consume())


def test_transactions_leave_no_lag_and_framed_json_keeps_its_other_fields(stream, host):
    document = {"image": {"url": host.url, "alt": "Käse"}, "price": 9.5, "tags": ["a"], "none": None}
    with closing(
        KafkaProducer(bootstrap_servers=stream.cluster.servers, transactional_id=stream.cluster.prefix)
    ) as own:
        own.init_transactions()
        for key, end in ((b"kept", own.commit_transaction), (b"aborted", own.abort_transaction)):
            own.begin_transaction()
            for partition in (0,) if key == b"kept" else (0, 1):
                own.send(stream.route.requests, b"\0\0\0\0\7" + json.dumps(document).encode(), key, partition=partition)
            own.flush()
            end()
    stream.work(uri_field="image.url")
    (result,) = stream.results(1)
    wait_for(lambda: stream.lag() == 0)
    assert (result.id, result.metadata) == ("kept", {"image.alt": "Käse", "price": "9.5", "tags": '["a"]'})
    assert len(stream.read()) == 1


def test_replay_remembers_its_place_after_the_groups_offsets_are_gone(stream, client):
    def set_aside(key):
        notes = {records.ORIGIN: "a/0/0", records.SOURCE: "a/0/0", records.REPLAY_TO: stream.route.requests}
        stream.send([(key, b"junk")], stream.route.dead_letters, headers=[(k, v.encode()) for k, v in notes.items()])

    set_aside("old")
    assert asyncio.run(replay(stream.cluster)) == (1, 0)
    client.delete_groups([stream.cluster.topic("replay")])
    set_aside("new")
    assert asyncio.run(replay(stream.cluster)) == (1, 0)
    assert sorted(record.key for record in stream.read(stream.route.requests)) == [b"new", b"old"]


def test_an_optional_setting_that_is_refused_is_dropped_and_any_other_is_named(stream, monkeypatch):
    monkeypatch.setitem(admin.HANDOFFS, "segment.bytes", "1")
    stream.send([("a", b"a")])
    for stages in (STAGE_NAMES[:1], STAGE_NAMES[1:]):
        stream.work(stages)
    assert outcomes(stream.results(1)) == [("a", "a")]

    monkeypatch.setitem(admin.REQUESTS, "max.message.bytes", "-5")
    cause = wait_for(stream.work(input_topic=stream.cluster.topic("theirs")).health.why_not_ready)
    assert "can't be created" in cause and "max.message.bytes" in cause


def test_work_goes_on_without_a_retry_topic_until_a_record_needs_it(stream, host):
    stream.send([link("good", host.url), link("flaky", f"{host.url}/flaky")])
    worker = stream.work(cluster=replace(stream.cluster, create_topics=False), uri_field="url")
    assert outcomes(stream.results(1)) == [("good", "fetched")]
    assert stream.route.retries in wait_for(worker.health.why_not_ready)
