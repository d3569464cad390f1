"""The encoder's text tower, which places texts among its images."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ekphra.models.config import EncoderConfig
from ekphra.runtimes import Runtime, run_rows
from ekphra.schema.errors import ModelError
from ekphra.schema.features import Floats
from ekphra.system.files import cache_folder, digest, replacing

TOKENS = 64  # it reads no more, and was trained with every text padded to this
PADDING = 1  # SigLIP's. The tokenizer of SigLIP 2 states its own.


class TextTower:
    def __init__(self, encoder: EncoderConfig, runtime: Runtime) -> None:
        from tokenizers import Tokenizer

        self._graph, self._runtime = runtime.text(encoder), runtime
        self._tokenizer = Tokenizer.from_file(str(_tokenizer_file(encoder)))
        self._tokenizer.enable_truncation(TOKENS)
        self._tokenizer.enable_padding(pad_id=(self._tokenizer.padding or {}).get("pad_id", PADDING), length=TOKENS)

    def __call__(self, texts: Sequence[str]) -> list[Floats]:
        """Unit vectors, for at most `runtime.batch_size` texts."""
        rows = [np.array(self._tokenizer.encode(text.lower()).ids, np.int64) for text in texts]
        return [vector for (vector,) in run_rows(self._graph, rows, self._runtime)]


def _tokenizer_file(encoder: EncoderConfig) -> Path:
    """Kept beside the graphs, so that a machine which has those needs nothing of the hub's."""
    if not (path := cache_folder("graphs") / f"{digest(encoder)}-tokenizer.json").exists():
        from huggingface_hub import hf_hub_download

        try:
            with replacing(path) as partial:
                shutil.copyfile(hf_hub_download(encoder.name, "tokenizer.json", revision=encoder.revision), partial)
        except OSError as error:
            raise ModelError(f"the tokenizer of {encoder.name} can't be had: {str(error).splitlines()[0]}") from error
    return path
