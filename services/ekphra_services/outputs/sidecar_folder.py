"""Which sidecar in a folder is which image's, and what Ekphra wrote in it. A hidden file there remembers both."""

import contextlib
import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ekphra.images.paths import has_image_suffix, path_id
from ekphra.schema.results import Mark
from ekphra_services.outputs.xmp import is_xmp

LEDGER, REPLACED = ".ekphra-sidecars", "sidecars.replaced"
FORMAT = 1
NOBODY = "/"  # the owner of a sidecar that was found between two images

Mode = Literal["keep", "append", "prepend"]


class SidecarRecord(msgspec.Struct, omit_defaults=True):
    format: int
    image: str  # both are names, as `path_id` gives them
    sidecar: str
    suffix: str
    stamp: str = ""
    digest: str = ""
    text: str | None = None  # all that Ekphra left in the sidecar, if it has written it
    theirs: str = ""  # the part of that which was there before
    mode: Mode = "keep"
    tags: tuple[str, ...] = ()  # that Ekphra added
    result: dict[str, Any] = {}
    mark: Mark | None = None


class SidecarFolder:
    """Records are only ever appended, each in one write, so several runs may share a folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_image: dict[str, dict[str, int]] = defaultdict(dict)  # offsets in the ledger, by suffix and name
        self._owners: dict[str, str] = {}
        with contextlib.suppress(OSError), (path / LEDGER).open("rb") as file:
            offset, decoder = 0, msgspec.json.Decoder(SidecarRecord)
            for line in file:
                with contextlib.suppress(msgspec.DecodeError, UnicodeError):  # blank, or cut off
                    self._remember(decoder.decode(line), offset)
                offset += len(line)

    @property
    def suffixes(self) -> list[str]:
        """Those that have been used here, the latest first."""
        return list(reversed(self._by_image))

    @cached_property
    def is_img2dataset(self) -> bool:
        """Then each NAME.txt is the data set's own text, which its NAME.json repeats."""
        problems = OSError, StopIteration, msgspec.DecodeError, UnicodeError
        with contextlib.suppress(*problems), next(self.path.glob("[0-9]*.json")).open("rb") as file:
            return {"key", "url", "caption"} <= msgspec.json.decode(file.read(2**20), type=dict).keys()
        return False

    def record(self, image: str, suffix: str) -> SidecarRecord | None:
        if (offset := self._by_image.get(suffix, {}).get(path_id(image))) is None:
            return None
        with (self.path / LEDGER).open("rb") as file:
            file.seek(offset)
            return msgspec.json.decode(file.readline(), type=SidecarRecord)

    def note(self, record: SidecarRecord) -> None:
        line = msgspec.json.encode(record)
        with (self.path / LEDGER).open("ab") as file:
            file.write(b"\n" + line)  # the line break comes first, so that a cut-off record spoils no other
            file.flush()
            self._remember(record, file.tell() - len(line))

    def find(self, image: str, suffix: str) -> Path:
        """The image's sidecar, or the place for one. a.jpg and a.png can't share a.txt, so they have a.jpg.txt."""
        short, long = self._names(image, suffix)
        owner = self._owner(image, suffix) if os.path.lexists(short) else None
        if owner == path_id(image):
            return short
        is_anothers = image.casefold() in self._stems and self._owners.get(path_id(long.name)) != path_id(image)
        if (os.path.lexists(long) and not is_anothers) or owner or len(self._sharing(image)) > 1:
            return long
        return short if has_image_suffix(image) else long

    def settle(self, image: str, suffix: str) -> None:
        """Once a.txt could be read as another image's, give it its owner's whole name."""
        short, _ = self._names(image, suffix)
        if not os.path.lexists(short) or not has_image_suffix(image):
            return
        owner = self._owner(image, suffix)
        if owner == path_id(image) and len(self._sharing(image)) == 1:
            return
        record = self.record(owner, suffix) or SidecarRecord(FORMAT, owner, "", suffix)
        whole_name = next((name for name in self._sharing(image) if path_id(name) == owner), owner)
        target = short if owner == NOBODY or is_xmp(short) else self.path / f"{whole_name}{suffix}"
        if os.path.lexists(target):
            target = short
        else:
            short.rename(target)
        if (name := path_id(target.name)) != record.sidecar or self._owners.get(name) != owner:
            self.note(replace(record, sidecar=name))

    def _owner(self, image: str, suffix: str) -> str:
        """Whose the existing sidecar with this image's stem is. With no record, it is older than all images but its."""
        short, _ = self._names(image, suffix)
        if owner := self._owners.get(path_id(short.name)):
            return owner
        sharing = self._sharing(image)
        names = [name for name in sharing if name.casefold() in self._stems or not self._has_long(name, suffix)]
        if len(sharing) > 1:
            with contextlib.suppress(OSError):
                written = short.lstat().st_mtime_ns
                names = [name for name in names if (self.path / name).lstat().st_ctime_ns <= written]
        return path_id(names[0]) if len(names) == 1 else NOBODY

    def _has_long(self, image: str, suffix: str) -> bool:
        return os.path.lexists(self._names(image, suffix)[1])

    def _names(self, image: str, suffix: str) -> tuple[Path, Path]:
        return self.path / f"{Path(image).stem}{suffix}", self.path / f"{image}{suffix}"

    def _sharing(self, image: str) -> list[str]:
        """The images whose sidecar could have this image's stem."""
        stem = Path(image).stem
        namesakes = [stem] if has_image_suffix(stem) and os.path.lexists(self.path / stem) else []  # of a.jpg.png
        return [*self._stems.get(stem.casefold(), []), *namesakes]

    @cached_property
    def _stems(self) -> dict[str, list[str]]:
        stems = defaultdict(list)
        with contextlib.suppress(OSError):
            for name in filter(has_image_suffix, os.listdir(self.path)):
                stems[os.path.splitext(name)[0].casefold()].append(name)
        return dict(stems)

    def _remember(self, record: SidecarRecord, offset: int) -> None:
        if record.format > FORMAT:
            raise ValueError(f"{self.path / LEDGER} has format {record.format}, and this release reads up to {FORMAT}")
        short = os.path.splitext(record.image)[0] + record.suffix
        if self._owners.get(short) == record.image:
            del self._owners[short]
        self._by_image[record.suffix][record.image] = offset
        self._owners[record.sidecar] = record.image
