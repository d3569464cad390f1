"""What a larger model has cost so far."""

import threading


class Usage:
    """The tokens used so far, as the model counts them, whatever became of its answers."""

    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = 0
        self._lock = threading.Lock()

    def add(self, input_tokens: int, output_tokens: int) -> None:
        with self._lock:
            self.input_tokens += input_tokens
            self.output_tokens += output_tokens

    def __str__(self) -> str:
        return f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out"
