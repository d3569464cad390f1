"""Runs the torch modules themselves, in batches."""

import threading

import numpy as np
import torch

from ekphra.config import EncoderConfig
from ekphra.model import Model
from ekphra.networks.heads import Heads
from ekphra.runtimes import GPU_BATCH, Graph, GraphName


class TorchRuntime:
    precision = "fp32"

    def __init__(self, device: str, batch_size: int = GPU_BATCH) -> None:
        try:
            torch.zeros(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ValueError(f"the device {device} can't be used: {str(error).splitlines()[0]}") from error
        if device.startswith("cuda"):  # in TF32, a convolution's result depends on the image's place in its batch
            torch.backends.cudnn.allow_tf32 = False
        self.batch_size = batch_size
        self.device = device
        self._turn = threading.Lock()  # one call fills the device, while other threads read images

    def encoder(self, config: EncoderConfig) -> Graph:
        from ekphra.networks.encoder import load_encoder

        return self.wrap(load_encoder(config).eval().to(self.device))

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
                return list(function(*map(self._place, inputs)))

        return run

    def _place(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(
            np.require(array, requirements="W") if isinstance(array, np.ndarray) else array, device=self.device
        )
