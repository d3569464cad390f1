"""Brings a model folder of an earlier format to the current one, in memory. docs/architecture.md lists the formats."""

from typing import Any

import safetensors.numpy

FORMAT = 5


def migrate(config: dict[str, Any], weights: bytes, metadata: dict[str, str]) -> tuple[dict[str, Any], bytes]:
    """A field that a format lacks has its default, so only what was renamed needs a step."""
    if "judge" in config:  # formats 3 and 4
        tensors = {name.replace("judge.", "reranker."): one for name, one in safetensors.numpy.load(weights).items()}
        return config | {"reranker": config["judge"]}, safetensors.numpy.save(tensors, metadata)
    return config, weights
