"""Other captioners, as transformers runs them: random weights, greedy, 11 tokens, batches of 8."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

BATCH, TOKENS, SECONDS = 8, 11, 20
YARDSTICK, HARDER = "BLIP-base", "8-bit BLIP-base"
# As their papers give it, on the whole Karpathy test split: Li et al. 2022, and Wang et al. 2022.
PUBLISHED_CIDER = {YARDSTICK: 133.3, "BLIP-large": 136.7, "GIT-base": 131.4}
BF16 = ("avx512_bf16", "amx_bf16", "bf16")  # the last is Arm's
VIT_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}


def captioning(name: str) -> float:
    """Images a second."""
    return _apart(_in_8_bits, YARDSTICK) if name == HARDER else _apart(_captioning, name)


def training(name: str) -> float:
    return _apart(_training, name)


def _apart(measure: Callable[[str], float], name: str) -> float:
    """In a process of its own, so that its threads and memory are gone afterwards."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, name).result()


def _build(name: str, bf16: bool = True):
    """With `bf16`, in that where the processor has instructions for it."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    if name == "GIT-base":
        model = transformers.GitForCausalLM(transformers.GitConfig())
    else:
        vision = VIT_LARGE if name == "BLIP-large" else {}
        config = transformers.BlipConfig(text_config={"num_attention_heads": 12}, vision_config=vision)
        model = transformers.BlipForConditionalGeneration(config)
    dtype = torch.bfloat16 if bf16 and any(map(torch.cpu.get_capabilities().get, BF16)) else torch.float32
    side = model.config.vision_config.image_size
    return model.to(dtype), torch.randn(BATCH, 3, side, side, dtype=dtype)


def _rate(run: Callable[[int], object], batch: int) -> float:
    run(batch)
    start, images = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        run(batch)
        images += batch
    return images / (time.perf_counter() - start)


def _captioning(name: str) -> float:
    model, pixels = _build(name)
    greedy = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
    return _rate(lambda count: model.eval().generate(pixel_values=pixels[:count], **greedy), BATCH)


def _in_8_bits(name: str) -> float:
    """Each core works on a batch of its own, as it does in Ekphra."""
    from benchmarks.blip_onnx import captioner
    from ekphra.runtimes import usable_cores

    caption, cores = captioner(*_build(name, bf16=False), TOKENS), usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(lambda _: _rate(lambda _: caption(), BATCH), range(cores)))


def _training(name: str) -> float:
    import torch

    model, pixels = _build(name)
    words, optimizer = torch.randint(1000, (BATCH, TOKENS)), torch.optim.AdamW(model.parameters(), fused=True)

    def step(count: int) -> None:
        model(pixel_values=pixels[:count], input_ids=words[:count], labels=words[:count]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return _rate(step, 4)
