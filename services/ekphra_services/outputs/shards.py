"""WebDataset shards written back, each sample with its caption as one more member."""

import io
import logging
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import IO, Literal
from urllib.parse import urlsplit

import msgspec

from ekphra.datasets.entry import Entry, is_remote
from ekphra.datasets.files import File
from ekphra.images.paths import path_id
from ekphra.system.files import digest, replacing
from ekphra_services.inputs.remote import Network
from ekphra_services.outputs.base import Status, Task
from ekphra_services.outputs.file import ResultsFile
from ekphra_services.outputs.records import read_place_key
from ekphra_services.outputs.rows import captions
from ekphra_services.outputs.settings import Settings
from ekphra_services.outputs.sidecar_files import LARGEST, joined
from ekphra_services.outputs.sidecar_folder import Mode
from ekphra_services.outputs.sidecars import BESIDE_TEXT

RESULTS, WRITTEN = ".captions.jsonl", ".ekphra-shards"  # hidden, so that a loader given the folder sees only shards
WRITING: dict[str, Literal["w", "w:gz"]] = {".tar": "w", ".gz": "w:gz", ".tgz": "w:gz"}

log = logging.getLogger(__name__)


class Written(msgspec.Struct):
    format: int = 1
    shards: dict[str, str] = {}  # by name, a digest of what each was made from


class Shards(ResultsFile):
    """The results are kept as any others are. At the end, each shard whose captions have changed is written again."""

    def __init__(
        self, folder: Path, settings: Settings, overwrite: bool, retry_failed: bool, suffix: str | None, mode: Mode
    ) -> None:
        super().__init__(folder / RESULTS, "jsonl", settings, overwrite, retry_failed)
        self._folder, self._suffix, self._mode = folder.resolve(), suffix or BESIDE_TEXT, mode
        self._sources: dict[str, str] = {}  # by name
        self._stamps: dict[str, str] = {}
        self._may_replace = overwrite
        path = self._folder / WRITTEN
        self._written = msgspec.json.decode(path.read_bytes(), type=Written) if path.exists() else Written()

    def plan(self, entry: Entry) -> Task | Status:
        source = entry.place.origin
        name = (urlsplit(source).path if is_remote(source) else source).rpartition("/")[2]
        if self._sources.get(name) != source:
            self._admit(name, source)
        self._stamps[name] = digest(self._stamps.get(name), entry.stamp)
        return super().plan(entry)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self._sources and not any(exception):
            with self.results.locked():
                self.results.load()
                for name, source in self._sources.items():
                    self._write_back(name, source)

    def _admit(self, name: str, source: str) -> None:
        target = self._folder / name
        if target.suffix.lower() not in WRITING:
            raise ValueError(f"--format webdataset writes tar shards back, and {path_id(source)} isn't one")
        if name in self._sources:
            raise ValueError(f"{source} and {self._sources[name]} would both be written to {target}")
        if target.resolve() == Path(source).resolve():
            raise ValueError(f"the output would replace {source}: give it a folder of its own")
        if target.exists() and path_id(name) not in self._written.shards and not self._may_replace:
            raise ValueError(f"{target} exists and isn't Ekphra's. Choose another folder, or use --overwrite.")
        self._sources[name] = source

    def _write_back(self, name: str, source: str) -> None:
        results = (
            (read_place_key(record.place or "").part, self.results.table.result(record.number))
            for record in self.results.records.within(source)
        )
        texts = {member: one.caption if one.mark else "\n".join(captions(one)) for member, one in results}
        made_from, target = digest(self._stamps[name], self._suffix, self._mode, texts), self._folder / name
        if not any(texts.values()) or (target.exists() and self._written.shards.get(path_id(name)) == made_from):
            return
        self._note(name, "")
        with (
            File.named(source, Network()).open() as file,
            replacing(target) as partial,
            tarfile.open(partial, WRITING[target.suffix.lower()]) as shard,
        ):
            _copy(file, shard, texts, self._suffix, self._mode)
        self._note(name, made_from)

    def _note(self, name: str, made_from: str) -> None:
        self._written.shards[path_id(name)] = made_from
        with replacing(self._folder / WRITTEN) as partial:
            partial.write_bytes(msgspec.json.encode(self._written))


def _copy(source: IO[bytes], shard: tarfile.TarFile, texts: Mapping[str, str], suffix: str, mode: Mode) -> None:
    """A sample whose image failed gets an empty caption, as loaders want the same members in each."""
    for key, members in groupby(_members(source), lambda pair: _sample_key(pair[0].name)):
        theirs, found, time = "", [], 0.0
        for member, content in members:
            if member.name == key + suffix:
                theirs = content.read(LARGEST).decode(errors="surrogateescape").strip()
            else:
                shard.addfile(member, content)
            found += [texts[member.name]] if member.name in texts else []
            time = member.mtime
        if key and not key.endswith("/"):
            text = joined(theirs, "\n".join(filter(None, found)), mode).encode(errors="surrogateescape")
            (added := tarfile.TarInfo(key + suffix)).size, added.mtime = len(text), time
            shard.addfile(added, io.BytesIO(text))


def _members(source: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """The whole files, as far as the shard can be read. Its damage has been reported as an error result."""
    try:
        with tarfile.open(fileobj=source, mode="r|*") as shard:
            for member in shard:
                if member.isreg() and not member.issparse() and (stream := shard.extractfile(member)):
                    with tempfile.SpooledTemporaryFile(2**24) as content:
                        shutil.copyfileobj(stream, content)
                        content.seek(0)
                        yield member, content
    except (tarfile.TarError, EOFError, zlib.error) as error:
        log.warning("A shard is written back only as far as it is whole: %s", error)


def _sample_key(name: str) -> str:
    """As WebDataset has it: the path up to the first dot of the file's name."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
