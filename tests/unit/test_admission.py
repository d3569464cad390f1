"""Uploads are counted as they arrive, and slow ones have a deadline and make way."""

import asyncio

import pytest

from ekphra import ErrorCode, ImageError
from ekphra_services.engine import admission as limits
from ekphra_services.engine.admission import MAX_HELD_BYTES, Admission
from ekphra_services.rpc.intake import Turns

QUARTER = MAX_HELD_BYTES // 4


async def stall(admission, size, allowed=60):
    """The code of the error that ends an upload which sends this much and no more."""
    with pytest.raises(ImageError) as caught:
        async with admission.receiving() as upload:
            admission.count(upload, size)
            upload.allow(allowed)
            await asyncio.Future()
    return caught.value.code


def test_a_silent_upload_ends_and_gives_its_bytes_back():
    admission = Admission(1)
    assert asyncio.run(stall(admission, QUARTER, allowed=0.01)) == ErrorCode.INVALID_REQUEST
    with admission.hold(MAX_HELD_BYTES):
        pass


def test_slow_uploads_make_way_but_for_the_oldest(monkeypatch):
    async def scenario():
        admission = Admission(1)
        oldest, *others = [asyncio.create_task(stall(admission, QUARTER)) for _ in range(4)]
        await asyncio.sleep(0)
        monkeypatch.setattr(limits, "SLOW_SECONDS", 600)
        with pytest.raises(ImageError, match="capacity"), admission.hold(1):
            pass
        monkeypatch.setattr(limits, "SLOW_SECONDS", -1)
        with admission.hold(3 * QUARTER):
            assert await asyncio.gather(*others) == [ErrorCode.OVERLOADED] * 3
        with pytest.raises(ImageError, match="capacity"), admission.hold(3 * QUARTER + 1):
            pass
        assert not oldest.done()

    asyncio.run(scenario())


def test_a_newcomer_takes_the_latest_slow_turn_ahead_of_those_that_wait(monkeypatch):
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0.01)

    async def scenario():
        turns, lost = Turns(2), []

        async def hold(name):
            async with turns.take(lambda: lost.append(name)):
                await asyncio.Future()

        stalled = [asyncio.create_task(hold(name)) for name in range(50)]
        await asyncio.sleep(0)
        async with turns.take():
            assert lost == [1]
        assert not any(task.done() for task in stalled)

    asyncio.run(scenario())
