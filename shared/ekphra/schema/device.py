"""Where the networks run."""

import re
from typing import Literal, Self, cast

Kind = Literal["auto", "cpu", "cuda", "mps"]


class Device(str):
    """A device as a user names it, checked and taken apart once. It is still that text, for configs and messages."""

    kind: Kind
    name: str  # as torch has it, such as cuda:1
    full_precision: bool

    def __new__(cls, text: str) -> Self:
        if isinstance(text, cls):
            return text
        if not (parts := re.fullmatch(r"(auto|cpu|(?:cuda|mps)(?::[0-9]+)?)(-fp32)?", text)):
            raise ValueError(
                f"the device {text} can't be used: give auto, cpu, cuda, cuda:N or mps, with or without -fp32"
            )
        self = super().__new__(cls, text)
        self.kind, self.name, self.full_precision = cast(Kind, parts[1].partition(":")[0]), parts[1], bool(parts[2])
        return self

    def moved(self, name: str) -> "Device":
        """Another device, in full precision if this one is."""
        return Device(name + "-fp32" * self.full_precision)
