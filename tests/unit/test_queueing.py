import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra import ImageError, Request, Result
from ekphra.stages import Stage
from ekphra_services.engine.admission import MAX_HELD_BYTES, Admission
from ekphra_services.engine.batcher import Batcher, Priority
from ekphra_services.kafka import records
from ekphra_services.kafka.progress import Progress
from ekphra_services.kafka.settings import Cluster, Route
from ekphra_services.wire import Reference


class Recorder(Stage):
    name, batch_size, runtime = "recorder", 5, None

    def __init__(self):
        self.batches, self.busy, self.go = [], threading.Event(), threading.Event()

    def process(self, batch):
        self.busy.set()
        self.go.wait()
        self.batches.append(batch.items)
        return batch


@given(st.lists(st.tuples(st.sampled_from(Priority), st.booleans()), max_size=20), st.integers(1, 5))
def test_waiting_items_run_in_full_batches_by_priority_unless_cancelled(jobs, size):
    batcher, stage = Batcher(1, size), Recorder()
    first = batcher.submit("first", [stage], Priority.BACKLOG)
    stage.busy.wait()
    futures = [batcher.submit(number, [stage], priority) for number, (priority, _) in enumerate(jobs)]
    kept = [number for number, (_, cancel) in enumerate(jobs) if not (cancel and futures[number].cancel())]
    stage.go.set()
    assert [first.result(), *(futures[number].result() for number in kept)] == ["first", *kept]
    batcher.close()
    order = sorted(kept, key=lambda number: jobs[number][0])
    assert stage.batches[1:] == [order[start : start + size] for start in range(0, len(order), size)]


def test_admission_bounds_bytes_as_well_as_calls():
    admission = Admission(100)
    with admission.hold(MAX_HELD_BYTES - 1), pytest.raises(ImageError, match="capacity"), admission.hold(2):
        pass
    with admission.hold(MAX_HELD_BYTES):
        pass


@given(
    st.sets(st.integers(0, 50), min_size=1)
    .map(sorted)
    .flatmap(lambda one: st.tuples(st.just(one), st.permutations(one)))
)
def test_a_mark_never_passes_an_unfinished_record_and_names_those_in_hand(offsets):
    taken, finishing = offsets
    progress = Progress(None)
    assert not any(progress.take(offset) for offset in taken)
    for done, offset in enumerate(finishing, 1):
        progress.finish(offset)
        assert progress.mark().offset == min(finishing[done:], default=taken[-1] + 1)
        successor = Progress(progress.mark())
        assert [successor.take(one) for one in (*sorted(finishing[done:]), 51)] == [*[1] * (len(taken) - done), 0]


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "id"]), inner),
).map(lambda document: json.dumps(document).encode())


@given(
    st.none() | st.binary(max_size=5), st.binary(max_size=40) | JSON, st.booleans(), st.sampled_from([None, "a", "a.0"])
)
def test_any_record_becomes_a_request_or_an_error_that_can_be_written(key, value, protobuf, field):
    record = records.Record(key, value, (("Content-Type", records.PROTOBUF.encode()),) * protobuf)
    item = records.read_request(record, "topic/0/0", Route(Cluster(""), uri_field=field, id_field=field and "id"))
    assert isinstance(item, Request | Reference) or not item.error.code.retryable
    result = item if isinstance(item, Result) else Result(item.id, "A cat.")
    assert records.read_result(records.result_record(record, result, protobuf)) == result
