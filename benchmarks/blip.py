"""The yardstick: BLIP-base with random weights, 384 px, greedy, 11 tokens, batches of 8. Prints images a second."""

import time

import torch
from transformers import BlipConfig, BlipForConditionalGeneration

BATCH, TOKENS, ROUNDS = 8, 11, 3

dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
model = BlipForConditionalGeneration(BlipConfig(text_config={"num_attention_heads": 12})).eval().to(dtype)
pixels = torch.randn(BATCH, 3, 384, 384, dtype=dtype)
times = []
for _ in range(1 + ROUNDS):
    start = time.perf_counter()
    model.generate(pixel_values=pixels, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)
    times.append(time.perf_counter() - start)
print(BATCH * ROUNDS / sum(times[1:]))
