"""A larger model behind an endpoint, which is a stand-in on loopback, on every interface."""

import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from click.testing import CliRunner
from PIL import Image

from ekphra import Captioner, ImageError, ModelError, Request
from ekphra_services.cli import ekphra
from ekphra_services.client import Client
from scripts.broker import free_port
from scripts.endpoint import Reply, StandIn, fails, picture_of, prompt_of, says
from scripts.processes import wait_for
from tests.support.common import ASTRONAUT, CAT, COFFEE, MOTORCYCLE, encoded, photo

KEY = "sk-0123456789abcdef"
ANSWER = "The image shows a woman's blur. It is hard to make out."
SMALL, ODD = (encoded(photo().resize(size), "JPEG") for size in ((60, 40), (40, 60)))
SCHEMA = {"type": "object", "required": ["count"]}


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("EKPHRA_VLM_KEY", KEY)
    with StandIn() as server:
        server.reply = says(ANSWER)
        yield server


@pytest.fixture
def decoder(endpoint):
    return Captioner("fast", device="cpu", decoder=endpoint.url)


@pytest.fixture(scope="module")
def pair(captioner):
    """A hard image, an easy one, and a threshold that parts them."""
    images = [encoded(photo(path).resize((900, 600)), "JPEG") for path in (ASTRONAUT, CAT, COFFEE, MOTORCYCLE)]
    results = dict(zip(images, captioner.caption_many(images), strict=True))
    hard = min(images, key=lambda image: results[image].confidence)
    easy = max((image for image in images if not results[image].flags), key=lambda image: results[image].confidence)
    return hard, easy, (results[hard].confidence + results[easy].confidence) / 2


def for_odd(reply):
    return lambda request: reply if picture_of(request).size == (40, 60) else says(ANSWER)


def caption_command(*arguments):
    """Its exit status, from this process."""
    arguments = ["caption", "--device", "cpu", *map(str, arguments)]
    return CliRunner().invoke(ekphra, arguments, standalone_mode=False, catch_exceptions=False).return_value


def test_only_doubtful_images_go_and_wishes_still_hold(endpoint, captioner, pair):
    hard, easy, between = pair
    both = Captioner(device="cpu", escalate=endpoint.url, escalate_below=between)
    sent, kept, junk = both.caption_many([Image.open(io.BytesIO(hard)), easy, b"junk"])
    assert (sent.caption, sent.model, sent.flags) == ("A woman's blur.", "big", ("escalated",))
    assert (kept.caption, kept.model) == (captioner.caption(easy).caption, captioner.model.id)
    (request,) = endpoint.asked
    assert (endpoint.keys, request["model"], picture_of(request).size) == ({f"Bearer {KEY}"}, "big", (512, 341))
    assert junk.error.code == "unsupported_format"
    assert both.caption(hard, gender_neutral=True, prefix="Alt:").caption == "Alt: A person's blur."
    assert both.caption(hard, ban="blur").flags[-1] == "escalation_failed"


def test_every_option_reaches_the_endpoint_and_the_small_model_runs_only_for_evidence(endpoint, decoder):
    endpoint.reply = says([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": ANSWER}], "length")
    options = {"system_prompt": "Be brief.", "max_tokens": 9, "picture_size": 300, "extra": {"top_p": 0.5}}
    request = Request(MOTORCYCLE, metadata={"title": "Red {id}"})
    result = decoder.caption(request, prompt="Sell {title}.", sample=True, seed=4, **options)
    assert (result.caption, result.flags, result.objects, result.pooled) == (ANSWER, ("truncated",), (), b"")
    (sent,) = endpoint.asked
    assert (prompt_of(sent), picture_of(sent).width) == ("Sell Red {id}.", 300)
    assert sent.pop("messages")[0] == {"role": "system", "content": "Be brief."}
    assert sent == {"model": "big", "max_tokens": 9, "temperature": 1, "seed": 4, "top_p": 0.5}
    assert decoder.caption(Image.new("RGB", (9, 9))).flags == ("blank",)
    assert decoder.caption(MOTORCYCLE, prompt="{objects}").objects[0].label in prompt_of(endpoint.asked[-1])
    assert str(decoder.escalation.usage) == "200 tokens in, 20 out"


def test_detailed_is_a_prompt_for_any_decoder(endpoint):
    result = Captioner("detailed", device="cpu", decoder=endpoint.url).caption(SMALL)
    assert result.caption == ANSWER and "paragraph" in prompt_of(endpoint.asked[0])


@pytest.mark.parametrize(
    ("reply", "code", "cause"),
    [
        (says(None, refusal="Not that."), "invalid_request", "refused: Not that."),
        (Reply({"choices": [{"finish_reason": "content_filter"}]}), "invalid_request", "refused"),
        (fails(400, "Unsafe.", code="content_policy_violation"), "invalid_request", "400: Unsafe."),
        (says(None, reasoning_content="Hm."), "invalid_request", "no answer"),
        (says(None, "length", reasoning="Hm."), "invalid_request", "raise max_tokens"),
        (Reply({"choices": [{"index": 0}], "usage": None}), "invalid_request", "no answer"),
        (fails(400, f"Bad image for {KEY}."), "invalid_request", "400: Bad image for [key]."),
        (fails(500, "Oops."), "internal", "500: Oops."),
        (fails(503), "internal", "503"),
        (fails(200, "Upstream failed."), "internal", "Upstream failed."),
    ],
)
def test_a_failure_on_one_image_is_that_images_alone(endpoint, decoder, reply, code, cause, monkeypatch):
    monkeypatch.setattr("ekphra.vlm.limiter.LONGEST_PAUSE", 0.01)
    endpoint.reply = for_odd(reply)
    odd, other = decoder.caption_many([ODD, SMALL])
    assert (odd.error.code, other.caption) == (code, "A woman's blur.") and cause in odd.error.message


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (fails(401, f"Incorrect API key: {KEY[:9]}***"), "valid key in EKPHRA_VLM_KEY$"),
        (fails(404, "The model `big` does not exist."), "does not exist"),
        (fails(400, "this model does not support image input"), "image input"),
        (fails(500, "image input is not supported - hint: provide the mmproj"), "mmproj"),
        (fails(429, "You exceeded your current quota.", code="insufficient_quota"), "quota"),
        (Reply({"detail": "Unexpected fields in the request: {'top_k'}"}, 422), "top_k"),
        (Reply(b"<html>Sign in</html>"), "not a chat completion"),
    ],
)
def test_a_request_that_is_never_accepted_stops_the_run_at_once(endpoint, decoder, reply, cause):
    endpoint.reply = reply
    with pytest.raises(ModelError, match=cause):
        next(decoder.caption_many([SMALL] * 200))
    assert len(endpoint.asked) < 50


def test_a_reasoning_model_gets_the_fields_and_the_room_that_it_needs(endpoint, decoder):
    def like_gpt_5(request):
        if "max_tokens" in request:
            return fails(400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "temperature" in request:
            return fails(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return says(ANSWER) if request["max_completion_tokens"] > 500 else says("", "length")

    endpoint.reply = like_gpt_5
    assert {one.caption for one in decoder.caption_many([SMALL] * 12)} == {"A woman's blur."}
    endpoint.asked.clear()
    assert decoder.caption(SMALL) and len(endpoint.asked) == 1


def test_work_waits_for_an_endpoint_that_is_down_and_obeys_retry_after(caplog):
    port, times = free_port(), []
    down = f"http://127.0.0.1:{port}/v1#big"
    with pytest.raises(ModelError, match="unreachable"):
        list(Captioner(decoder=down, endpoint_wait=0).caption_many([SMALL]))
    caplog.clear()
    results = Captioner(decoder=down, concurrency=1).caption_many([SMALL] * 3)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, results)
        wait_for(lambda: "Waiting, as the endpoint is unreachable" in caplog.text)
        endpoint = StandIn(port=port)
        endpoint.reply = lambda _: times.append(time.monotonic()) or (says("A") if times[1:] else fails(429, "", "1"))
        with endpoint:
            assert [one.error for one in waiting.result(60)] == [None] * 3
    assert times[1] - times[0] >= 1


def test_an_endpoint_with_few_slots_loses_no_image_and_the_cap_holds():
    with StandIn(slots=3, seconds=0.02, refuses=True) as endpoint:
        results = Captioner(decoder=endpoint.url, concurrency=6).caption_many([SMALL] * 60)
        assert not any(one.error for one in results) and endpoint.most_in_flight <= 6 and endpoint.turned_away < 40


def test_a_failure_keeps_the_first_caption_and_is_retried_alone(endpoint, captioner, pair, tmp_path, caplog):
    hard, easy, between = pair
    (tmp_path / "hard.jpg").write_bytes(hard), (tmp_path / "easy.jpg").write_bytes(easy)
    arguments = [tmp_path, "--output", output := tmp_path / "out.jsonl", "--endpoint-wait", 0]
    arguments += ["--escalate", f"{endpoint.url}#big", "--escalate-below", between]
    caplog.set_level("INFO", "ekphra_services")
    endpoint.reply = fails(503)
    assert caption_command(*arguments) == 1 and "1 failed to escalate" in caplog.text
    assert json.loads(output.read_text().splitlines()[1])["caption"] == captioner.caption(hard).caption
    endpoint.reply = says(ANSWER)
    assert caption_command(*arguments, "--retry-failed") == 0 and "big used 100 tokens in, 10 out" in caplog.text
    assert [json.loads(line)["model"] for line in output.read_text().splitlines()] == [captioner.model.id, "big"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "txt", "parquet"])
def test_resuming_with_another_prompt_is_refused(endpoint, tmp_path, suffix):
    endpoint.reply = says('One, "two".\n\nThree.')
    arguments = [CAT, "--decoder", endpoint.url, "--output", tmp_path / f"out.{suffix}", "--prompt"]
    assert [caption_command(*arguments, "Count.\nSlowly.") for _ in range(2)] == [0, 0] and len(endpoint.asked) == 1
    with pytest.raises(ValueError, match="--overwrite"):
        caption_command(*arguments, "Count.")


def test_a_wrong_model_or_option_is_refused_at_the_start(endpoint, captioner):
    for name, message in ((f"{endpoint.url}/v2", "404"), ("smolvlm", "not a folder")):
        with pytest.raises(ModelError, match=message):
            Captioner(device="cpu", escalate=name)
    with pytest.raises(ValueError, match="needs a model"):
        Captioner(device="cpu", escalate_below=0.5)
    with pytest.raises(ValueError, match="prompt needs a larger model"):
        captioner.caption_many([SMALL], prompt="tags")


def test_a_server_without_a_larger_model_refuses_a_prompt(server):
    reply = urllib3.request("POST", f"{server.http}/v1/caption?prompt=tags", body=SMALL)
    assert reply.status == 400 and "needs a larger model" in reply.data.decode()


def test_a_server_takes_prompts_within_its_limits_and_a_slow_image_holds_up_no_other(endpoint, serve):
    options = ["--decoder", endpoint.url, "--max-tokens", 50, "--caller-options", "prompt,max_tokens,schema"]
    server, release = serve("--model", "fast", *options), threading.Event()
    endpoint.reply = lambda request: ("Slow" not in prompt_of(request) or release.wait(60)) and says('{"count": 2}')
    with Client(server.grpc) as client, ThreadPoolExecutor() as pool:
        url = f"{server.http}/v1/caption?prompt=Slow&schema={json.dumps(SCHEMA)}"
        slow = pool.submit(urllib3.request, "POST", url, body=SMALL, timeout=120)
        wait_for(lambda: endpoint.asked)
        assert client.caption(SMALL, schema=SCHEMA).data == {"count": 2} and not slow.done()
        release.set()
        assert slow.result().json()["data"] == {"count": 2}
        assert {(one["max_tokens"], one["response_format"]["type"]) for one in endpoint.asked} == {(50, "json_schema")}
        for wish in ({"max_tokens": 51}, {"extra": {"top_p": 1}}):
            with pytest.raises(ImageError, match="this server"):
                client.caption(SMALL, **wish)
        endpoint.reply = lambda request: fails(400) if request["temperature"] else fails(401, KEY)
        for wish, code in (({"sample": True}, "invalid_request"), ({}, "unavailable")):
            reply = urllib3.request("POST", f"{server.http}/v1/caption?sample={bool(wish)}", body=SMALL, retries=False)
            assert reply.json()["error"]["code"] == code
    metrics = urllib3.request("GET", f"{server.http}/metrics").data.decode()
    assert 'ekphra_tokens_total{kind="output"} 20.0' in metrics and 'stage="encoder"' not in metrics
    assert KEY not in server.log()


def test_on_kafka_doubts_wait_on_their_own_topic(endpoint, stream, captioner, pair):
    hard, easy, between = pair
    endpoint.reply = fails(503)
    stream.send([("hard", hard), *((str(number), easy) for number in range(3))], partition=0)
    options = ["--escalate", endpoint.url, "--escalate-below", between, "--prompt", "Is it {id}?"]
    last = [stream.serve("--stages", stages, *options) for stages in ("encoder", "detector,attributes,decoder")][-1]
    assert {result.id for result in stream.results(3)} == {"0", "1", "2"}
    wait_for(lambda: len(endpoint.asked) > 1)
    assert [record.key for record in stream.read(stream.route.before("escalation", captioner.model.id))] == [b"hard"]
    last.kill(), last.start()
    endpoint.reply = lambda request: says(prompt_of(request))
    late = next(result for result in stream.results(4) if result.id == "hard")
    assert (late.caption, late.model) == ("Is it hard?", "big")
    assert all("ekphra-vector" in record.texts for record in stream.read())
    assert stream.read(stream.route.dead_letters) == []


def test_on_kafka_a_decoder_needs_no_other_stage_and_one_bad_answer_is_set_aside(endpoint, stream):
    endpoint.reply = for_odd(says("I'm sorry, I can't help with that."))
    stream.send([("odd", ODD), ("plain", SMALL)])
    stream.serve("--model", "fast", "--decoder", endpoint.url, "--prompt", "Say.")
    odd, plain = sorted(stream.results(2), key=lambda result: result.id)
    assert (odd.error.code, plain.caption, plain.objects) == ("invalid_request", ANSWER, ())
    assert [record.key for record in stream.read(stream.route.dead_letters)] == [b"odd"]
