"""Jobs whose stages do no work: an "image" is a word, and its caption names that word."""

import csv
import hashlib
import json
import os
import shutil
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq

from ekphra import Decoding, ErrorCode, Request
from ekphra.models.config import EncoderConfig
from ekphra.schema.features import Features
from ekphra.schema.results import Attribute, Box, Candidate, Object, Result
from ekphra_services.inputs.listing import list_entries
from ekphra_services.job import run_job
from ekphra_services.outputs.choose import open_output
from ekphra_services.outputs.settings import Settings
from ekphra_services.outputs.sidecars import Sidecars
from ekphra_services.outputs.tasks import run_tasks
from ekphra_services.store.output import StoreOutput
from ekphra_services.store.writer import open_writer

SETTINGS = Settings("test@0123456789ab", Decoding())
ENCODER = EncoderConfig("test/small", "1", width=16)
RELEASE_0_1 = Path(__file__).with_name("release_0_1")  # what that release wrote of these photos, with its default model
JUNK = "junk"


def said(word):
    return f'A {word}, "as seen".'


def vector(word, width=ENCODER.width):
    return np.random.default_rng(list(hashlib.sha256(word.encode()).digest())).normal(size=width).astype(np.float32)


class Namer:
    """In place of a `Captioner`."""

    def __init__(self, encoder=ENCODER, name=SETTINGS.model):
        self.model = SimpleNamespace(id=name, config=SimpleNamespace(encoder=encoder, backbone=encoder))
        self.seen = []

    def run_many(self, items, in_order=True):
        return (self._caption(item) if isinstance(item, Request) else item for item in items)

    def _caption(self, request):
        content = request.image
        word = content.decode() if content.isalnum() else hashlib.sha256(content).hexdigest()[:6]
        self.seen.append(word)
        if word.startswith(JUNK):
            return request.fail(ErrorCode.CORRUPT_IMAGE, "the image is damaged")
        result = request.answer(self.model.id, [Candidate(said(word), 0.5)])
        found = {"objects": (Object(word, 0.9, Box(0, 0.1, 0.5, 0.5)),), "attributes": (Attribute(word, 0.8),)}
        pooled = Features.round(vector(word, self.model.config.encoder.width)[None]).pack()
        previews = dict.fromkeys(request.previews, f"small{word}".encode())
        return Result(**vars(result) | found | {"pooled": pooled, "previews": previews})


class Interrupted(BaseException):
    pass


def fill(output, *paths, stop_after=None, model=SETTINGS.model, encoder=ENCODER, decoding=SETTINGS.decoding, **choices):
    """Run a job, and return the images that it captioned."""
    paths, namer = list(map(str, paths)), Namer(encoder, model)

    def runner(tasks):
        outcomes = run_tasks(namer, decoding, output.previews, tasks)
        yield from islice(outcomes, stop_after)
        if stop_after is not None:
            raise Interrupted

    run_job(paths, partial(list_entries, paths, **choices), runner, output, quiet=True)
    return namer.seen


def caption(*paths, to, form=None, settings=SETTINGS, stop_after=None, inputs=None, **options):
    with open_output(Path(to), form, settings, folder=str(to).endswith("/"), **options) as output:
        chosen = {"model": settings.model, "decoding": settings.decoding, **(inputs or {})}
        return fill(output, *paths, stop_after=stop_after, **chosen)


def sidecars(*paths, stop_after=None, **options):
    with Sidecars(**options) as output:
        return fill(output, *paths, stop_after=stop_after)


def index(*paths, to="store", prune=False, encoder=ENCODER, **options):
    with open_writer(Path(to), encoder, None, "cpu", encoder) as writer, StoreOutput(writer) as output:
        seen = fill(output, *paths, encoder=encoder, **options)
        if prune:
            output.prune(list(map(str, paths)))
        return seen


def put(folder, **images):
    """`a_png="cat"` makes a.png, and `b="dog"` b.jpg."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, word in images.items():
        Path(folder, name.replace("_", ".") if "_" in name else f"{name}.jpg").write_text(word)


def replace_keeping_times(path, word):
    """As `cp -p` does, with a file that is just as old."""
    status = Path(path).stat()
    Path(path).write_text(word)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    while Path(path).stat().st_ctime_ns == status.st_ctime_ns:  # the file system's clock ticks in milliseconds
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def swap(first, second):
    for source, target in ((first, "spare"), (second, first), ("spare", second)):
        Path(source).rename(target)


def rows(path):
    """Each row's id and caption, as another program reads them."""
    path = Path(path)
    if path.is_dir() or path.suffix == ".parquet":
        return [(row["id"], row["caption"] or "") for row in pq.read_table(path).to_pylist()]
    with path.open(encoding="utf-8-sig", newline="" if path.suffix == ".csv" else None) as file:
        if path.suffix == ".csv":
            separator = ";" if file.readline().count(";") > 3 else ","
            file.seek(0)
            return [(row["id"], row["caption"]) for row in csv.DictReader(file, delimiter=separator)]
        if path.suffix == ".jsonl":
            return [(row["id"], row.get("caption", "")) for row in map(json.loads, file)]
        cells = [line.rstrip("\n").split("\t") for line in file][1:]
        return [(name, "" if text.startswith("error: ") else text) for name, text, *_ in cells]


def old_files(folder):
    """The photos come first, as they did then."""
    shutil.copytree(RELEASE_0_1 / "photos", folder / "photos", copy_function=shutil.copyfile)
    for path in RELEASE_0_1.glob("old.*"):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)
