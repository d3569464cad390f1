"""Captions from boxes alone, on every interface."""

import json
import re

import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st

from ekphra import Describer, ImageError
from ekphra_services.client import Client
from tests.support.common import CAT, run

RIDER = [
    {"label": "person", "box": {"left": 0.4, "top": 0.1, "width": 0.2, "height": 0.5}},
    {"label": "Horse", "box": [0.2, 0.3, 0.6, 0.6]},
]


@pytest.fixture(scope="module")
def describer():
    return Describer(device="cpu")


def test_the_caption_follows_the_objects_and_their_number_but_not_their_order(describer):
    assert "riding" in describer.describe(RIDER).caption and "horse" in describer.describe(RIDER).caption
    assert describer.describe(RIDER) == describer.describe({"objects": RIDER[::-1]})
    zebras = [{"label": "zebra", "box": [0.05 + 0.45 * n, 0.3, 0.4, 0.5]} for n in range(2)]
    several = [re.search("Two|couple", describer.describe(some).caption) for some in (zebras, zebras[:1])]
    assert several[0] and not several[1]


def test_every_interface_gives_the_same_result(describer, server):
    expected, body = describer.describe(RIDER, n_best=2).to_dict(), json.dumps({"objects": RIDER})
    assert (
        json.loads(run("describe", "-", "--json", "--n-best", 2, stdin=body.encode("utf-16")).stdout) | {"id": ""}
        == expected
    )
    assert urllib3.request("POST", f"{server.http}/v1/describe?n_best=2", body=body).json() == expected
    with Client(server.grpc) as client:
        assert client.describe(RIDER, n_best=2).to_dict() == expected
        with pytest.raises(ImageError, match="nearest are zebra"):
            client.describe([{"label": "zebras", "box": [0, 0, 1, 1]}])
    assert urllib3.request("POST", f"{server.http}/v1/describe", body=b" " * 2**20 + b"[]").status == 413


def test_a_results_objects_are_a_layout(describer, captioner):
    assert " cat" in describer.describe(captioner.caption(CAT)).caption


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ([], "1 to 1000"),
        ([{"label": "dog", "box": [10, 20, 300, 200]}], "fractions"),
        ([{"label": "dog"}], "box"),
        (b"dog", "can't be read"),
    ],
)
def test_a_wrong_layout_is_refused_with_the_cause(describer, layout, cause):
    with pytest.raises(ImageError, match=cause):
        describer.describe(layout)


@given(st.lists(st.tuples(*[st.floats(0.01, 0.5) | st.floats()] * 4), max_size=25))
def test_any_numbers_give_a_caption_or_a_refusal(describer, boxes):
    try:
        assert describer.describe([{"label": "dog", "box": box} for box in boxes]).caption.endswith(".")
    except ImageError as error:
        assert error.code == "invalid_request"


def test_the_two_kinds_of_model_are_not_mistaken_for_each_other():
    assert "give it a --detector" in run("caption", CAT, "--model", "layout", status=2).stderr
    assert "reads images" in run("describe", "-", "--model", "default", status=2).stderr
