import itertools
import time
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ekphra import Decoding, ErrorCode, Request, Result
from ekphra.schema.features import Features
from ekphra.stages import Stage
from ekphra.stages.base import Batch
from ekphra.system.parallel import AHEAD, AHEAD_BYTES, map_batches


class Echo(Stage):
    name = "echo"

    def group(self, item):
        return item.decoding.width

    def __init__(self, batch_size):
        self.runtime = SimpleNamespace(batch_size=batch_size)

    def process(self, batch):
        items = batch.items
        assert len(items) <= self.runtime.batch_size
        assert len({item.decoding.width for item in items}) == 1
        if any(item.image == b"poison" for item in items):
            raise RuntimeError
        return Batch([Result(item.id, "done") for item in items])


@given(st.lists(st.tuples(st.sampled_from(["good", "poison", "finished"]), st.integers(1, 3))), st.integers(1, 5))
def test_a_stage_gives_each_item_its_own_outcome_in_order(kinds, batch_size):
    batch = [
        Result(str(n), "earlier") if kind == "finished" else Request(kind.encode(), id=str(n), decoding=Decoding(beam))
        for n, (kind, beam) in enumerate(kinds)
    ]
    outcomes = Echo(batch_size)(batch)
    expected = {"good": "done", "finished": "earlier", "poison": ErrorCode.INTERNAL}
    assert [(one.id, one.caption or one.error.code) for one in outcomes] == [
        (str(n), expected[kind]) for n, (kind, _) in enumerate(kinds)
    ]


@given(st.lists(st.integers(0, 3), max_size=30), st.integers(1, 4), st.integers(1, 4))
def test_outputs_keep_their_order_however_long_batches_take(delays, size, threads):
    def slowly(batch):
        time.sleep(batch[0][1] / 1000)
        return batch

    assert list(map_batches(slowly, enumerate(delays), size, threads)) == list(enumerate(delays))


def test_an_endless_input_is_taken_only_a_little_ahead():
    numbers = itertools.count()
    assert list(itertools.islice(map_batches(list, numbers, 2, 3), 10)) == list(range(10))
    assert next(numbers) <= 10 + 2 * 3 * AHEAD


def test_large_items_are_taken_less_far_ahead():
    numbers = itertools.count()
    assert next(map_batches(list, numbers, 1, 64, weigh=lambda _: AHEAD_BYTES // 3)) == 0
    assert next(numbers) <= 4


def test_features_fit_their_wire_limits_and_stay_close():
    tokens = np.random.default_rng(0).normal(size=(197, 768)).astype(np.float32)
    fine = Features.round(tokens)
    coarse = fine.coarse()
    assert fine.values.nbytes + fine.scales.nbytes <= 160_000
    assert coarse.values.nbytes + coarse.scales.nbytes <= 50_000
    np.testing.assert_allclose(fine.tokens(), tokens, atol=0.025)
    np.testing.assert_allclose(coarse.tokens()[0], tokens[0], atol=0.025)
    np.testing.assert_allclose(
        coarse.tokens()[1 + 7 + 2], tokens[1:].reshape(14, 14, -1)[2:4, 4:6].mean((0, 1)), atol=0.03
    )
