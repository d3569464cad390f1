"""Prompts, answers, and the pace at which a larger model is asked."""

import contextlib
import heapq
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra import Decoding, ImageError, Result
from ekphra.schema.results import Box, Object
from ekphra.vlm.answers import read_answer
from ekphra.vlm.base import Answer, Question
from ekphra.vlm.escalation import Escalation, check_options
from ekphra.vlm.limiter import HEADROOM, Limiter
from ekphra.vlm.pool import complete
from ekphra.vlm.prompts import Prompt, choose_prompt, fill, needs_evidence
from ekphra.vlm.sentences import sentences

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
SAME = None


def read(text, truncated=False, **options):
    decoding = Decoding(**options)
    return read_answer(Answer(text, truncated), Question(b"", "", choose_prompt(decoding, "sentence"), decoding))


@pytest.mark.parametrize(
    ("answer", "caption"),
    [
        (" In this image, we can see a **red** bus.\n\nIt is large.", "A red bus."),
        ('"Two dogs in St. Louis!"', "Two dogs in St. Louis!"),
        ("A 3.5 inch disk", "A 3.5 inch disk."),
        ('A sign that reads "Sale! 50% off" hangs in a window.', SAME),
        ("A sign that reads 'Sale! 50% off' hangs in a window.", SAME),
        ('A sign says "Stop." It is red.', 'A sign says "Stop."'),
        ('A 12" pizza. It is hot.', 'A 12" pizza.'),
        ("A man's dog. It's wet.", "A man's dog."),
        ("A lake near Mt. Fuji. It is calm.", "A lake near Mt. Fuji."),
        ("John F. Kennedy greets the U.S. Navy.", SAME),
        ("Sure! A boy kicks a ball. He is small.", "A boy kicks a ball."),
        ("Certainly, here is a caption:\n\nA boy kicks a ball.", "A boy kicks a ball."),
        ("一个男孩在踢球。他很小。", "一个男孩在踢球。"),
        ("<think>It may be a girl. No.</think>A boy kicks a ball.", "A boy kicks a ball."),
        ("It may be a girl.\n</think>\n\nA boy kicks a ball.", "A boy kicks a ball."),
        ("I can't identify people. A boy in a red shirt kicks a ball across a muddy field near some trees.", ...),
    ],
)
def test_the_usual_prompt_gives_one_whole_sentence(answer, caption):
    expected = answer.partition(". ")[2] if caption is ... else caption or answer
    assert read(answer) == (expected, False)


@pytest.mark.parametrize(
    "answer",
    [
        "Sure! The image shows a **boy**.\n\n- He is small.\n- He is small.",
        "ایک لڑکا گیند سے کھیل رہا ہے",
        "Sorry, we're closed",
        "I can't help but notice the dog.",
        "I can't help falling in love",
    ],
)
def test_a_users_prompt_gets_the_whole_answer_without_thinking(answer):
    assert read(f"<think>Hm.</think>\n{answer}\n", prompt="Say.") == (answer, False)


@pytest.mark.parametrize("prompt", ["", "Say."])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("I'm sorry, I can't help with that", "refused"),
        ("I\u2019m sorry, but I can\u2019t assist with that request.", "refused"),
        ("I cannot describe this image.", "refused"),
        ("I'm unable to identify this person.", "refused"),
        ("Es tut mir leid, aber ich kann dabei nicht helfen.", "refused"),
        ("抱歉\uff0c我无法描述这张图片。", "refused"),
        ("<think>Let me see", "no answer"),
        (" ", "no answer"),
    ],
)
def test_a_refusal_or_mere_thinking_is_an_error(answer, cause, prompt):
    with pytest.raises(ImageError, match=cause):
        read(answer, prompt=prompt)


def test_an_answer_is_truncated_only_if_what_is_kept_was_cut():
    assert read("A boy runs. He is", True) == ("A boy runs.", False)
    assert read("A boy runs to", True) == ("A boy runs to", True)
    assert read("A boy runs. He is", True, prompt="Say.") == ("A boy runs. He is", True)
    assert read("A boy.\n\nHe runs. He runs. He is", True, prompt="detailed") == ("A boy. He runs.", True)
    assert read("Tags: boy, ball\n- boy\n- green gra", True, prompt="tags") == ("boy, ball", True)


def test_wording_applies_to_a_long_answer():
    assert (
        read("A man runs.\nFast.", prompt="Say.", prefix="Alt:", gender_neutral=True)[0] == "Alt: A person runs.\nFast."
    )
    with pytest.raises(ImageError, match="banned"):
        read("A boy runs. " * 2000 + "Dogs bark.", prompt="Say.", ban="dog")


def test_an_answer_to_a_schema_is_validated():
    assert read('Here:\n```json\n{"count": 2}\n```', schema=SCHEMA)[0] == '{"count":2}'
    for answer, cause in (('{"count": "two"}', r"at \$.count"), ("Two.", "isn't JSON"), ('{"count": NaN}', "JSON")):
        with pytest.raises(ImageError, match=cause):
            read(answer, schema=SCHEMA)


@given(st.text("aA .!?\"'。(1", max_size=40))
def test_sentences_lose_no_text(text):
    assert "".join(sentences(text)) == text


def filled(template, **metadata):
    objects = [Object(label, 1, Box(0, 0, 1, 1)) for label in ("dog", "bench", "dog")]
    return fill(Prompt(template), Decoding(), Result("a.jpg", "A park.", objects=objects, metadata=metadata))


def test_values_in_a_prompt_stay_text():
    template = '{Long title}: {objects}. {missing?}{{id}} {"a": 1}'
    assert filled(template, **{"Long title": r"{id} \1 <b>"}) == r'{id} \1 <b>: 2 dogs, bench. {id} {"a": 1}'
    for token in ("<image>", "<|im_end|>", "<end_of_utterance>", "</s>", "[INST]"):
        assert token not in (text := filled("{title}", title=token)) and text.replace("\u200b", "") == token
    for template, cause in (("{titel}", "titel"), ("{title}" * 30, "over 20,000")):
        with pytest.raises(ImageError, match=cause):
            filled(template, title="x" * 1000)


def test_metadata_comes_before_evidence_of_the_same_name():
    assert filled("{caption}", caption="Mine.") == "Mine." and filled("{caption}") == "A park."
    assert needs_evidence(Prompt("{caption}"), {}) and not needs_evidence(Prompt("{caption}"), {"caption": ""})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_tokens": 0}, "from 1"),
        ({"picture_size": 9000}, "from 224"),
        ({"extra": "[1]"}, "JSON object"),
        ({"extra": {"model": "dear"}}, "can't set model"),
        ({"schema": {"type": "thing"}}, "not a JSON Schema"),
        ({"schema": {"$ref": "other.json"}}, "other.json"),
        ({"schema": {"$defs": {"a": {}}, "items": {"$ref": "#/$defs/a"}, "not": {"$ref": "#/$defs/b"}}}, "defs/b"),
    ],
)
def test_a_bad_option_is_refused_before_any_image(options, cause):
    with pytest.raises(ValueError, match=cause):
        check_options(Decoding(**options), Escalation("a/b", True))


def test_callers_set_only_what_the_operator_allows():
    defaults = Decoding(system_prompt="Be brief.", max_tokens=200, extra={"top_p": 0.5})
    server = Escalation("a/b", True).for_server(defaults, "prompt,max-tokens")
    check_options(Decoding(prompt="Say.", max_tokens=200).over(defaults), server)
    for options in ({"max_tokens": 201}, {"max_tokens": None}, {"system_prompt": ""}, {"extra": {"top_p": 1}}):
        with pytest.raises(ValueError, match=f"this server .*{min(options)}"):
            check_options(Decoding(**options).over(defaults), server)


def test_doubtful_and_vague_captions_are_escalated():
    results = [Result("", confidence=0.6, flags=flags) for flags in ((), ("low_confidence",), ("vague",), ("blank",))]
    assert list(map(Escalation("a/b", False).wants, results)) == [False, True, True, False]
    assert list(map(Escalation("a/b", False, 0.5).wants, results)) == [False, False, True, False]
    assert list(map(Escalation("a/b", False, 0.7).wants, results)) == [True, True, True, False]


def simulate(slots, seconds, refuses=False, cap=256, until=200):
    """The share of an endpoint's capacity that is used, the calls in flight at the end, and the 429s."""
    now, running, free_at, answers, refusals = 0.0, [], [0.0] * slots, 0, 0
    limiter = Limiter(cap, lambda: now)
    while now < until:
        while len(running) < int(limiter.limit):
            held = contextlib.ExitStack()
            call = held.enter_context(limiter.slot(0))
            if refuses and len(running) >= slots:
                with held:
                    limiter.turned_away("busy")
                refusals += 1
            else:
                heapq.heappush(free_at, end := max(now, heapq.heappop(free_at)) + seconds(now))
                heapq.heappush(running, (end, id(held), held, call))
        now, _, held, call = heapq.heappop(running)
        with held:
            limiter.answered(call)
        answers += 1
    return answers * seconds(now) / until / slots, len(running) + 1, refusals


def test_the_limit_fills_an_endpoint_without_flooding_it():
    assert simulate(256, lambda now: 2, until=60)[0] > 0.9
    assert simulate(256, lambda now: 2, cap=10)[1] == 10
    used, in_flight, _ = simulate(1, lambda now: 84, until=8400)
    assert used > 0.99 and in_flight <= HEADROOM + 1
    used, _, refusals = simulate(20, lambda now: 2, refuses=True)
    assert used > 0.95 and refusals < 25


def test_the_limit_recovers_when_every_answer_becomes_slower():
    assert simulate(64, lambda now: 1 if now < 5 else 20, until=3000)[1] >= 64


@given(st.lists(st.booleans(), max_size=30), st.booleans())
def test_slow_work_loses_nothing_and_keeps_any_order_asked_for(slow, in_order):
    done = complete(range(len(slow)), slow.__getitem__, lambda batch: [n + 0.5 for n in batch], 3, 1, in_order)
    assert (list if in_order else sorted)(done) == [n + late / 2 for n, late in enumerate(slow)]


def test_one_slow_item_holds_up_none_of_the_thousands_after_it():
    release = threading.Event()
    done = complete(range(3000), lambda n: True, lambda batch: (batch[0] or release.wait(60)) and batch, 2, 1, False)
    assert sorted(next(done) for _ in range(2999)) == list(range(1, 3000))
    release.set()
    assert list(done) == [0]
