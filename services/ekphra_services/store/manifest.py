"""`store.json`, which says whose vectors a store holds. Replacing it switches the store to another table."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from ekphra.models.config import EncoderConfig
from ekphra.system.files import replacing

FORMAT = 2  # 1 lacks the columns that say where each image is, and gets them from the first writer
MANIFEST, EMBEDDING, TABLE = "store.json", "embedding", "images"


@dataclass(frozen=True)
class Manifest:
    format: int
    id: str  # names the consumer group that fills it
    encoder: EncoderConfig
    joint: bool  # whether the vectors are those of the model in `embedding`, and not the encoder's own
    backbone: EncoderConfig | None = None  # what read the pixels, if that is known: the encoder, or a student of it
    suffix: str = ""  # of the table and the embedding, once the store has been encoded again

    @property
    def table(self) -> str:
        return TABLE + self.suffix

    @property
    def embedding(self) -> str:
        return EMBEDDING + self.suffix

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        stated = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict)
        if stated.get("format") not in range(1, FORMAT + 1):
            raise ValueError(f"it has format {stated.get('format')}, and this release reads up to {FORMAT}")
        return msgspec.convert(stated, cls)

    def write(self, folder: Path) -> None:
        with replacing(folder / MANIFEST) as partial:
            partial.write_bytes(msgspec.json.encode(self))
