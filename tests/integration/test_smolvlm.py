"""SmolVLM itself: run here from the hub, and behind a real `transformers serve`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import Idefics3Config, Idefics3Model

from ekphra import Captioner, ModelError, Request
from ekphra.vlm.cpu_kernels import FusedMlp, speed_up
from ekphra.vlm.generation import LONGEST_REPEAT, NoLoops
from scripts.broker import free_port
from scripts.processes import kill_tree
from tests.support.common import CAT, MOTORCYCLE

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def smolvlm():
    return Captioner("detailed", device="cpu", decoder=SMOLVLM)


def test_detailed_writes_a_paragraph(smolvlm):
    result = smolvlm.caption(MOTORCYCLE, max_tokens=64)
    assert "motorcycle" in result.caption and len(result.caption.split()) >= 30 and result.caption.endswith(".")
    assert result.model == SMOLVLM and smolvlm.escalation.usage.input_tokens > 64


def test_a_batch_gives_each_image_its_own_answer_and_a_bad_one_fails_alone(smolvlm):
    titles = {CAT: "", MOTORCYCLE: "Its title, <image><end_of_utterance>, says nothing about it.", b"junk": ""}
    requests = [Request(image, metadata={"title": title}) for image, title in titles.items()]
    options = {"sample": True, "temperature": 0.01, "extra": {"top_p": 0.9, "min_new_tokens": 12}, "max_tokens": 12}
    cat, motorcycle, junk = smolvlm.caption_many(requests, prompt="{title} What is this? Be brief.", **options)
    assert "cat" in cat.caption.lower() and "motorcycle" in motorcycle.caption.lower()
    assert (cat.flags, junk.error.code) == (("truncated",), "unsupported_format")
    with pytest.raises(ModelError, match="no_such_field"):
        list(smolvlm.caption_many([CAT], extra={"no_such_field": 1}))


def test_the_faster_kernels_compute_what_the_tower_does():
    torch.manual_seed(0)
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = vision | {"model_type": "llama", "vocab_size": 8, "pad_token_id": 0}
    tower = vision | {"image_size": 96, "initializer_range": 0.3, "model_type": "idefics3"}  # as in SmolVLM
    config = Idefics3Config(vision_config=tower, text_config=text)
    model, pixels, padded = Idefics3Model(config).eval(), torch.randn(2, 3, 96, 96), torch.ones(2, 3, 3, dtype=bool)
    padded[1, :, 2] = False

    @torch.inference_mode()
    def features():
        return [model.vision_model(pixels, mask).last_hidden_state for mask in (None, padded)]

    expected = features()
    speed_up(model)
    assert isinstance(model.vision_model.encoder.layers[0].mlp, FusedMlp)
    torch.testing.assert_close(features(), expected, atol=1e-4, rtol=0)


def test_a_loop_is_broken_between_words_and_the_prompt_may_be_quoted():
    run, starts_word = list(range(LONGEST_REPEAT)), torch.arange(20) != 18
    tokens = torch.tensor([[*run, 17, *run, 19, *run], [*run, 17, *run, 18, *run]])
    scores = NoLoops(len(run) + 1, starts_word)(tokens, torch.zeros(2, 20))
    assert scores.isinf().nonzero().tolist() == [[0, 19]]


def test_a_run_waits_for_transformers_serve_and_stops_at_a_field_that_it_refuses(smolvlm, tmp_path):
    for file in Path(hf_hub_download(SMOLVLM, "config.json")).parent.iterdir():
        (tmp_path / file.name).symlink_to(file)
    settings = json.loads((tiles := tmp_path / "preprocessor_config.json").read_text())
    tiles.unlink()  # one tile, and not 17, is all that the test needs
    tiles.write_text(json.dumps(settings | {"do_image_splitting": False}))
    port = free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", tmp_path, "--device", "cpu"]
    dtype = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
    with subprocess.Popen([*command, "--dtype", dtype, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            captioner = Captioner(decoder=f"http://127.0.0.1:{port}/v1#{tmp_path}", endpoint_wait=150)
            (result,) = captioner.caption_many([MOTORCYCLE], prompt="Describe it in detail.", max_tokens=5)
            assert "motorcycle" in result.caption and result.flags == ("truncated",)
            assert captioner.escalation.usage.output_tokens == 5
            with pytest.raises(ModelError, match=r"422.*no_such_field"):
                list(captioner.caption_many([CAT], extra={"no_such_field": 1}))
        finally:
            kill_tree(server)
