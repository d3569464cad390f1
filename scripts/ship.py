"""Makes a trained model a built-in one: python scripts/ship.py FOLDER. Afterwards run python -m ekphra.export.

Large matrices are rounded to steps of about a thirtieth of their spread, which is finer than the 8 bits that a CPU runs
them in. They then compress by a third, which keeps the wheel under 100 MB.
"""

import sys
from dataclasses import replace

import numpy as np
import safetensors.numpy

from ekphra.models.model import BUILT_IN, encoder_id, open_model

LARGE = 50_000


def rounded(tensor: np.ndarray) -> np.ndarray:
    if tensor.size < LARGE:
        return tensor
    values = tensor.astype(np.float32)
    step = 2 ** np.floor(np.log2(values.std() / 20))  # a power of two leaves the low bits of each value zero
    return ((values / step).round() * step).astype(tensor.dtype)


if __name__ == "__main__":
    model = open_model(sys.argv[1])
    tensors = {name: rounded(tensor) for name, tensor in safetensors.numpy.load(model.weights).items()}
    weights = safetensors.numpy.save(tensors, {"encoder": encoder_id(model.config.encoder)})
    replace(model, weights=weights).save(BUILT_IN / model.config.name)
