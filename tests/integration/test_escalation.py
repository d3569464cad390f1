"""Larger models: SmolVLM itself, and a local server that speaks OpenAI's protocol."""

import base64
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ekphra import Captioner, ImageError, ModelError
from ekphra.system.parallel import complete
from ekphra.vlm.escalation import plain_caption
from ekphra_services.client import Client
from ekphra_services.v1 import caption_service_pb2 as api
from scripts.processes import wait_for
from tests.support.common import ASTRONAUT, MOTORCYCLE, encoded, photo, run

ANSWER = "The image shows a woman's blur. It is hard to make out."
EASY = encoded(photo(MOTORCYCLE), "JPEG")
HARD = encoded(photo(ASTRONAUT).resize((900, 600)), "JPEG")


class Endpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Replies)
        self.url, self.asked, self.status = f"http://127.0.0.1:{self.server_port}/v1", [], 200
        self.open = threading.Event()
        self.open.set()


class Replies(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"object": "list", "data": [{"id": "big"}]}, 200 if self.path == "/v1/models" else 404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.asked.append((self.path, self.headers["authorization"], request))
        self.server.open.wait(120)
        self.reply({"choices": [{"message": {"content": ANSWER}, "finish_reason": "stop"}]}, self.server.status)

    def reply(self, content, status):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()


@pytest.fixture
def between(captioner):
    """A threshold that parts the two images."""
    hard, easy = (captioner.caption(image).confidence for image in (HARD, EASY))
    assert hard + 0.2 < easy
    return (hard + easy) / 2


def test_smolvlm_is_a_decoder(captioner):
    larger = Captioner(device="cpu", decoder="HuggingFaceTB/SmolVLM-256M-Instruct")
    result = larger.caption(MOTORCYCLE)
    assert "motorcycle" in result.caption and result.caption[0].isupper() and result.caption.count(".") == 1
    assert (result.model, result.flags) == ("HuggingFaceTB/SmolVLM-256M-Instruct", ())
    assert result.objects == captioner.caption(MOTORCYCLE).objects
    assert larger.caption(Image.new("RGB", (9, 9))).model == captioner.model.id


def test_only_doubtful_images_go_and_wishes_still_hold(endpoint, captioner, between, monkeypatch):
    monkeypatch.setenv("EKPHRA_VLM_KEY", "secret")
    both = Captioner(device="cpu", escalate=endpoint.url, escalate_below=between)
    hard, easy, junk = both.caption_many([Image.open(io.BytesIO(HARD)), EASY, b"junk"])
    assert (hard.caption, hard.model, hard.flags) == ("A woman's blur.", "big", ("escalated",))
    assert (easy.caption, easy.model, junk.error.code) == (
        captioner.caption(EASY).caption,
        captioner.model.id,
        "unsupported_format",
    )
    ((path, key, request),) = endpoint.asked
    sent = base64.b64decode(request["messages"][0]["content"][0]["image_url"]["url"].partition(",")[2])
    assert (path, key, request["model"]) == ("/v1/chat/completions", "Bearer secret", "big")
    assert Image.open(io.BytesIO(sent)).size == (512, 341)
    assert both.caption(HARD, gender_neutral=True, prefix="Alt:").caption == "Alt: A person's blur."
    assert both.caption(HARD, ban="blur").flags[-1] == "escalation_failed"


def test_a_failure_keeps_the_first_caption_and_is_retried_alone(endpoint, captioner, between, tmp_path):
    (tmp_path / "hard.jpg").write_bytes(HARD), (tmp_path / "easy.jpg").write_bytes(EASY)
    arguments = ["caption", tmp_path, "--device", "cpu", "--output", output := tmp_path / "out.jsonl"]
    arguments += ["--escalate", f"{endpoint.url}#big", "--escalate-below", between]
    endpoint.status = 503
    assert "1 failed to escalate" in run(*arguments, status=1).stderr
    assert json.loads(output.read_text().splitlines()[1])["caption"] == captioner.caption(HARD).caption
    with pytest.raises(ImageError, match="503"):
        Captioner(device="cpu", decoder=endpoint.url).caption(EASY)
    endpoint.status = 200
    assert "1 already done, 1 captioned" in run(*arguments, "--retry-failed").stderr
    assert [json.loads(line)["model"] for line in output.read_text().splitlines()] == [captioner.model.id, "big"]


def test_a_wrong_model_or_option_is_refused_at_the_start(endpoint):
    for name, message in ((f"{endpoint.url}/v2", "404"), ("smolvlm", "not a folder")):
        with pytest.raises(ModelError, match=message):
            Captioner(device="cpu", escalate=name)
    with pytest.raises(ValueError, match="needs a model"):
        Captioner(device="cpu", escalate_below=0.5)


def test_a_slow_image_holds_up_no_call_or_stream(endpoint, serve, between):
    server = serve("--escalate", endpoint.url, "--escalate-below", between)
    endpoint.open.clear()
    requests = [
        api.CaptionStreamRequest(request={"image": image, "id": str(n)}) for n, image in enumerate([HARD, *[EASY] * 10])
    ]
    with Client(server.grpc) as client, grpc.insecure_channel(server.grpc) as channel, ThreadPoolExecutor() as pool:
        waiting = pool.submit(urllib3.request, "POST", f"{server.http}/v1/caption", body=HARD, timeout=120)
        stream = channel.stream_stream(
            "/ekphra.v1.CaptionService/CaptionStream",
            api.CaptionStreamRequest.SerializeToString,
            api.CaptionStreamResponse.FromString,
        )(iter(requests))
        assert "0" not in [next(stream).result.id for _ in range(10)]
        assert client.caption(EASY).flags == () and not waiting.done()
        endpoint.open.set()
        assert [(one.result.id, one.result.model) for one in stream] == [("0", "big")]
        assert waiting.result().json()["flags"] == ["escalated"]


@pytest.mark.parametrize("processes", [["all"], ["encoder", "detector,attributes,decoder"]])
def test_on_kafka_doubts_wait_on_their_own_topic(endpoint, stream, captioner, between, processes):
    endpoint.status = 503
    stream.send([("hard", HARD), *((str(number), EASY) for number in range(3))], partition=0)
    options = ["--escalate", endpoint.url, "--escalate-below", between]
    last = [stream.serve("--stages", stages, *options) for stages in processes][-1]
    assert {result.id for result in stream.results(3)} == {"0", "1", "2"}
    wait_for(lambda: len(endpoint.asked) > 1)
    assert [record.key for record in stream.read(stream.route.before("escalation", captioner.model.id))] == [b"hard"]
    if len(processes) == 1:
        last.kill(), last.start()
    endpoint.status = 200
    hard = next(result for result in stream.results(4) if result.id == "hard")
    assert (hard.caption, hard.model) == ("A woman's blur.", "big")
    assert all("ekphra-vector" in record.texts for record in stream.read())
    assert stream.read(stream.route.dead_letters) == []


@pytest.mark.parametrize(
    ("answer", "caption"),
    [
        (" In this image, we can see a **red** bus.\n\nIt is large.", "a red bus"),
        ('"Two dogs in St. Louis!"', "two dogs in St. Louis"),
        ("A 3.5 inch disk", "a 3.5 inch disk"),
        ("Paris at night.", "Paris at night"),
        ("...", ""),
    ],
)
def test_an_answer_becomes_one_plain_sentence(answer, caption):
    assert plain_caption(answer) == caption


@given(st.lists(st.booleans(), max_size=30), st.booleans())
def test_slow_work_loses_nothing_and_keeps_any_order_asked_for(slow, in_order):
    done = list(complete([(lambda n=n: n) if late else n for n, late in enumerate(slow)], 3, in_order))
    assert (done if in_order else sorted(done)) == list(range(len(slow)))
