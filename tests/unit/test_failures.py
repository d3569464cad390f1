"""The failure policy."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra import Result
from ekphra.models.model import Model
from ekphra.runtimes import select_runtime
from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Ticket
from ekphra.stages import STAGES, run_stages
from ekphra_services.engine import failures, health
from ekphra_services.engine.failures import MAX_ATTEMPTS, MAX_PASSED_OVER, PARKED, Schedule, StageRetries
from ekphra_services.engine.probe import sample_item


@given(st.floats(0, 5000), st.floats(0, 5000))
def test_a_delay_obeys_retry_after_and_ends_by_the_limit(age, retry_after):
    delay = PARKED.delay(age, retry_after)
    assert (delay is None) == (age + retry_after >= PARKED.limit)
    assert delay is None or retry_after <= delay <= min(max(PARKED.longest, retry_after), PARKED.limit - age + 1e-9)


@pytest.mark.parametrize(
    ("code", "others_succeed", "attempts", "ready"),
    [
        (ErrorCode.CORRUPT_IMAGE, False, 1, True),
        (ErrorCode.INTERNAL, False, MAX_ATTEMPTS, True),
        (ErrorCode.UNAVAILABLE, True, MAX_PASSED_OVER, False),
        (ErrorCode.UNAVAILABLE, False, 50, False),
        (ErrorCode.OVERLOADED, True, 50, False),
    ],
)
def test_a_stage_is_waited_for_unless_the_failure_is_the_items(code, others_succeed, attempts, ready, monkeypatch):
    monkeypatch.setattr(failures, "OUTAGE", Schedule(0, 0))
    monkeypatch.setattr(health, "GRACE_SECONDS", 0)
    state, causes = health.Health(), []
    retries = StageRetries(state)

    async def step():
        causes.append(state.why_not_ready())
        if others_succeed:
            await retries.run(lambda: asyncio.sleep(0, Result("other")))
        return Ticket().fail(code, "no") if len(causes) < 50 else Result("at last")

    outcome = asyncio.run(retries.run(step))
    assert (len(causes), bool(outcome.error)) == (attempts, attempts < 50)
    assert (causes[-1], state.why_not_ready()) == (None if ready else "stage: no", None)


def test_the_probes_sample_gets_a_caption_from_any_stage_on():
    model = Model.load("fast")
    stages = [stage(model, select_runtime("cpu")) for stage in STAGES]
    for start, stage in enumerate(stages):
        (result,) = run_stages(stages[start:], [sample_item(model, stage.name)])
        assert result.checked().caption
