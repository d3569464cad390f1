"""Runs the torch modules themselves, in batches."""

import threading
from types import ModuleType

import numpy as np
import torch

from ekphra.models.config import EncoderConfig, GraphName
from ekphra.models.model import Model
from ekphra.networks.heads import Heads
from ekphra.runtimes import Graph


class TorchRuntime:
    arrays: ModuleType = torch

    def __init__(self, device: str, batch_size: int, half: bool = False) -> None:
        """With `half`, a transformer encoder's blocks multiply in fp16. They are nearly all of the work."""
        try:
            torch.zeros(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ValueError(f"the device {device} can't be used: {str(error).splitlines()[0]}") from error
        if device.startswith("cuda"):  # in TF32, a convolution's result depends on the image's place in its batch
            torch.backends.cudnn.allow_tf32 = False
        self.device, self.batch_size, self.precision = device, batch_size, "fp16" if half else "fp32"
        self.steps_unseen = 1 if device == "cpu" else 7
        self._turn = threading.Lock()  # one call fills the device, while other threads read images

    def encoder(self, config: EncoderConfig) -> Graph:
        from ekphra.networks.encoder import Transformer, load_encoder

        encoder = load_encoder(config).eval().to(self.device)
        if self.precision == "fp16" and isinstance(encoder, Transformer):
            blocks = encoder.tower.encoder
            blocks.forward = torch.autocast(torch.device(self.device).type, torch.float16)(blocks.forward)
        return self.wrap(encoder)

    def text(self, config: EncoderConfig) -> Graph:
        from ekphra.networks.encoder import SiglipText

        return self.wrap(SiglipText(config).eval().to(self.device))

    def head(self, model: Model, name: GraphName) -> Graph:
        return self.wrap(Heads.from_model(model).to(self.device).graph(name))

    def fetch(self, output: torch.Tensor) -> np.ndarray:
        return output.cpu().numpy()

    def wrap(self, function: Graph) -> Graph:
        def run(*inputs: np.ndarray | torch.Tensor) -> list[torch.Tensor]:
            with self._turn, torch.no_grad():
                return list(function(*map(self.place, inputs)))

        return run

    def place(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(
            np.require(array, requirements="W") if isinstance(array, np.ndarray) else array, device=self.device
        )
