import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra import ImageError
from ekphra.stages import Stage
from ekphra_services.engine.admission import MAX_HELD_BYTES, Admission
from ekphra_services.engine.batcher import Batcher, Priority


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
