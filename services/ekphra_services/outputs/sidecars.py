"""A file beside each image: text, as image-generation trainers read it, or XMP, as photo libraries do."""

import contextlib
import errno
import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from ekphra.datasets.entry import Entry
from ekphra.images.paths import path_id
from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Ticket
from ekphra.schema.results import Result
from ekphra_services.outputs.base import Outcome, Output, Status, Task
from ekphra_services.outputs.replaced import report, set_aside
from ekphra_services.outputs.resumable import says_nothing_of_the_image
from ekphra_services.outputs.rows import captions, printable, read_result
from ekphra_services.outputs.sidecar_files import joined, read_sidecar, write_sidecar
from ekphra_services.outputs.sidecar_folder import FORMAT, REPLACED, Mode, SidecarFolder, SidecarRecord
from ekphra_services.outputs.xmp import is_xmp

TEXT, BESIDE_TEXT = ".txt", ".caption.txt"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
UNREVIEWED = ("id", "objects", "metadata", "decoding")  # of a result, which a record does without

log = logging.getLogger(__name__)


class Sidecars(Output):
    """A sidecar that Ekphra didn't write is changed only on request: by a `mode`, or by `overwrite`."""

    def __init__(self, overwrite: bool = False, suffix: str | None = None, mode: Mode = "keep") -> None:
        self._overwrite, self._suffix, self._mode = overwrite, suffix, mode
        self._folders = lru_cache(maxsize=64)(SidecarFolder)
        self._replaced: dict[Path, int] = {}
        self._outdated: list[Path] = []
        self._beside_text = False

    def plan(self, entry: Entry) -> Task | Status:
        if not entry.place.is_file:
            raise ValueError(f"{entry.id} isn't a file, so it can't have a sidecar: use --output")
        folder, name, suffix = self._locate(entry)
        with _unless_disk_full():
            folder.settle(name, suffix)
        path, record = self._find(entry)
        if self._overwrite or not os.path.lexists(path):
            return Task(entry)
        if record.text is not None:
            return Status.DONE if entry.stamp in (record.stamp, "") else Task(entry, record.digest)
        if self._mode != "keep" or (is_xmp(path) and not _has_description(path)):
            return Task(entry)
        with _unless_disk_full():
            if not record.stamp:
                folder.note(replace(record, stamp=entry.stamp))
            elif _is_outdated(path, record, entry):
                self._outdated.append(path)
        return Status.DONE

    def write(self, outcome: Outcome) -> Result | Status:
        entry, result = outcome.task.entry, outcome.result
        path, record = self._find(entry)
        now = replace(record, stamp=entry.stamp, digest=outcome.digest)
        if result is None or (not self._overwrite and _is_rewritten(path, record, entry)):
            with _unless_disk_full():
                self._folders(path.parent).note(now)
            return Status.DONE
        if result.error and (record.text is None or record.digest == now.digest or says_nothing_of_the_image(result)):
            return result
        try:
            return self._write(path, now, result)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in DISK_FULL:
                raise OSError(f"{path_id(path)} can't be written: {error.strerror}") from error
            cause = getattr(error, "strerror", error)
            return Ticket(id=result.id).fail(ErrorCode.INTERNAL, f"{path_id(path)} can't be written: {cause}")

    def __exit__(self, *exception: object) -> None:
        for path, count in self._replaced.items():
            report(path, count)
        if self._beside_text:
            log.warning("The .txt files are the data set's own, so the captions are in NAME%s", BESIDE_TEXT)
        if self._outdated:
            message = "%d images have changed since their sidecars, which aren't Ekphra's and so are kept, such as %s"
            log.warning(message, len(self._outdated), printable(path_id(self._outdated[0])))

    def _write(self, path: Path, record: SidecarRecord, result: Result) -> Result | Status:
        """With an error for a result, it takes back the caption of the image that was there before."""
        current = self._read(path)
        if record.text is None and current and self._mode == "keep" and not self._overwrite:
            return Status.DONE  # it has appeared meanwhile
        mode = self._mode if self._overwrite or self._mode != "keep" else record.mode
        caption, theirs = "" if result.error else "\n".join(captions(result)), _theirs(current, record)
        text = joined(theirs, caption, mode)
        kept = theirs if mode != "keep" else ""
        if current and current != text and (record.mark or not _loses_nothing(current, kept, record)):
            replaced = path.with_name(REPLACED)
            count = set_aside(replaced, [f"{printable(record.sidecar)}\t{current}"])
            self._replaced[replaced] = self._replaced.get(replaced, 0) + count
        tags = write_sidecar(path, text, record.tags, [one.word for one in result.attributes])
        fields = {name: value for name, value in result.to_dict().items() if name not in UNREVIEWED}
        changes = {"text": text, "theirs": kept, "mode": mode, "tags": tuple(tags), "result": fields, "mark": None}
        self._folders(path.parent).note(replace(record, **changes | ({"text": None} if result.error else {})))
        return result

    def _read(self, path: Path) -> str:
        try:
            return read_sidecar(path)
        except ValueError:
            if self._overwrite and self._mode == "keep" and not is_xmp(path) and path.is_file():
                return path.read_bytes().decode(errors="surrogateescape")  # to be set aside as it is
            raise

    def _locate(self, entry: Entry) -> tuple[SidecarFolder, str, str]:
        folder, name = os.path.split(entry.place.origin)
        found = self._folders(Path(folder))
        beside = not self._suffix and self._mode == "keep" and not self._overwrite and found.is_img2dataset
        self._beside_text |= beside
        return found, name, self._suffix or (BESIDE_TEXT if beside else TEXT)

    def _find(self, entry: Entry) -> tuple[Path, SidecarRecord]:
        return find_sidecar(*self._locate(entry))


def find_sidecar(folder: SidecarFolder, image: str, suffix: str) -> tuple[Path, SidecarRecord]:
    """With its record, which is blank if it has none."""
    path, record = folder.find(image, suffix), folder.record(image, suffix)
    if record and record.sidecar == path_id(path.name) and os.path.lexists(path):
        return path, record
    return path, SidecarRecord(FORMAT, path_id(image), path_id(path.name), suffix)


def _caption(record: SidecarRecord) -> str:
    return "\n".join(captions(read_result(record.result)))


def _theirs(current: str, record: SidecarRecord) -> str:
    """A sidecar's text without Ekphra's caption. If that has been edited, what was there before it."""
    if record.text is None:
        return current
    caption = _caption(record)
    return current.replace(caption, "", 1).strip() if caption in current else record.theirs


def _loses_nothing(current: str, kept: str, record: SidecarRecord) -> bool:
    """Whether the sidecar has only what will be kept, and Ekphra's caption."""
    return (current if record.text is None else current.replace(_caption(record), "", 1).strip()) == kept


def _has_description(path: Path) -> bool:
    try:
        return bool(read_sidecar(path))
    except (OSError, ValueError):  # writing it will give the error
        return False


def _is_rewritten(path: Path, record: SidecarRecord, entry: Entry) -> bool:
    """Whether a person has replaced Ekphra's caption since the image last changed, and so has written of this one."""
    try:
        saved_since = path.stat().st_mtime_ns > os.stat(entry.place.origin).st_ctime_ns
        return saved_since and record.text is not None and _caption(record) not in read_sidecar(path)
    except (OSError, ValueError):
        return False


def _is_outdated(path: Path, record: SidecarRecord, entry: Entry) -> bool:
    """Whether the image's size or modification time has changed, and nobody has saved the sidecar since."""
    changed = record.stamp.split(":")[:2] != entry.stamp.split(":")[:2]
    return changed and os.stat(entry.place.origin).st_ctime_ns > path.stat().st_mtime_ns


@contextlib.contextmanager
def _unless_disk_full() -> Iterator[None]:
    """For keeping records, which a folder that may only be read does without."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
