"""Records and committed offsets, with no broker."""

import json

from hypothesis import given
from hypothesis import strategies as st
from kafka import OffsetAndMetadata

from ekphra import Request, Result
from ekphra_services.kafka import documents, records
from ekphra_services.kafka.offsets import MAX_METADATA, OffsetTracker
from ekphra_services.kafka.settings import Cluster, Route
from ekphra_services.v1 import stage_services_pb2
from ekphra_services.wire import MAX_TICKET_BYTES, Reference

JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "id"]), inner),
).map(lambda document: json.dumps(document).encode())


@given(st.sets(st.integers(0, 40), min_size=1).map(sorted), st.randoms(use_true_random=False))
def test_successive_owners_of_a_partition_finish_each_record_exactly_once(log, chance):
    commit, finished = None, []
    for last in (False, False, False, True):
        tracker = OffsetTracker(commit)
        unread = [offset for offset in log if not commit or offset >= commit.offset]
        taken = [offset for offset in unread[: None if last else chance.randint(0, len(log))] if tracker.take(offset)]
        for offset in chance.sample(taken, len(taken) if last else chance.randint(0, len(taken))):
            tracker.finish(offset)
            finished.append(offset)
        commit = tracker.to_commit() or commit
    assert sorted(finished) == log and commit.offset == log[-1] + 1


def test_metadata_stays_within_the_brokers_limit_and_counts_only_for_its_own_offset():
    tracker = OffsetTracker(None)
    for offset in range(10**6, 10**6 + 20_000):
        tracker.take(offset)
        if offset % 10:
            tracker.finish(offset)
    commit = tracker.to_commit()
    assert len(commit.metadata) <= MAX_METADATA
    successor = OffsetTracker(commit)
    redone = [offset for offset in range(10**6, 10**6 + 20_000) if successor.take(offset)]
    assert set(range(10**6, 10**6 + 20_000, 10)) <= set(redone) and redone[1] == 10**6 + 10
    assert OffsetTracker(OffsetAndMetadata(10**6 + 1, commit.metadata)).take(10**6 + 1)


def test_a_vanished_owner_counts_as_a_crash_and_a_clean_stop_does_not():
    commit, counts = None, []
    for clean in (True, True, False, True, False, False):
        tracker = OffsetTracker(commit)
        tracker.take(5)
        counts.append(tracker.crashes(5))
        if clean:
            tracker.release()
        commit = tracker.to_commit() or commit
    assert counts == [0, 0, 0, 1, 1, 2]


def test_offset_metadata_and_handoffs_of_the_first_release_are_read():
    tracker = OffsetTracker(OffsetAndMetadata(4, '{"ekphra":1,"until":7,"crashes":{"5":3}}'))
    assert [tracker.take(offset) and tracker.crashes(offset) for offset in range(4, 8)] == [1, 3, 1, 0]
    handoff = stage_services_pb2.Handoff(
        outcome={"result": {"id": "a", "caption": "A cat."}}, origin="t/0/1", output_topic="out", picture=b"jpeg"
    )
    item, origin, output = records.read_handoff(records.Record(b"a", handoff.SerializeToString()))
    assert (item.caption, list(item.previews.values()), origin, output) == ("A cat.", [b"jpeg"], "t/0/1", "out")


@given(
    st.none() | st.binary(max_size=5), st.binary(max_size=40) | JSON, st.booleans(), st.sampled_from([None, "a", "a.0"])
)
def test_any_record_becomes_a_request_or_an_error_that_can_be_written(key, value, protobuf, field):
    record = records.Record(key, value, (("Content-Type", records.PROTOBUF.encode()),) * protobuf)
    item = records.read_request(record, "topic/0/0", Route(Cluster(""), uri_field=field, id_field=field and "id"))
    assert isinstance(item, Request | Reference) or not item.error.code.retryable
    result = item if isinstance(item, Result) else Result(item.id, "A cat.", metadata=item.metadata)
    assert records.read_result(records.result_record(record, result, protobuf)) == result


def test_fields_that_are_too_large_to_come_back_are_counted_and_cost_no_caption():
    value = json.dumps({"url": "s3://a/b", "sku": 7, "name": "Hat", "page": "x" * MAX_TICKET_BYTES}).encode()
    item = records.read_request(records.Record(None, value), "", Route(Cluster(""), uri_field="url", id_field="sku"))
    assert item == Reference("s3://a/b", id="7", metadata={"name": "Hat", documents.OMITTED: "1"})
