"""Whatever happens to the images, the outputs and the runs: each caption is its image's, and no edit is gone."""

import contextlib
import csv
import json
import os
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from ekphra_services.outputs.results import Results
from ekphra_services.outputs.saved import EDITED
from ekphra_services.saved import open_saved
from tests.support.outputs import Interrupted, caption, index, replace_keeping_times, said, sidecars, swap

NAMES = st.sampled_from(["photos/a.jpg", "photos/a.png", "photos/b.jpg", "photos/c, d.jpg", "photos/trip/b.jpg"])
SPELLINGS = st.sampled_from([["photos"], ["./photos"], ["photos/trip", "photos"], ["link"]])


class Job(RuleBasedStateMachine):
    def __init__(self, to):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir=Path.cwd().parent))
        Path("photos/trip").mkdir(parents=True), Path("link").symlink_to("photos")
        self.to, self.numbers = to, count()
        self.edits = {}  # the word that each was written for, and whether that image has stayed where it was
        for name in ("photos/a.jpg", "photos/b.jpg", "photos/trip/z.jpg"):
            self.change(name, False, False)
        self.run(["photos"])

    def new(self, stem):
        return f"{stem}{next(self.numbers):03}"

    def run(self, paths, **options):
        if self.to == "photos":
            return sidecars(*paths, **options)
        return (index if self.to == "store" else caption)(*paths, to=self.to, **options)

    def rows(self):
        return {os.path.relpath(row.place.origin): row for row in open_saved(Path(self.to)).rows()}

    def disturb(self, *names):
        words = [Path(name).read_text() for name in names if Path(name).exists()]
        self.edits |= {text: (word, False) for text, (word, _) in self.edits.items() if word in words}

    def note_edit(self, name):
        """A new caption for an image whose row is up to date, and the caption that it replaces."""
        row = self.rows().get(name)
        if not (row and Path(name).exists() and row.result.caption == said(word := Path(name).read_text())):
            return None, None
        self.edits[text := f'{self.new("Edit")} of a 12" pizza'] = word, True
        return text, row

    @rule(name=NAMES, keep_times=st.booleans(), junk=st.sampled_from([False, False, False, True]))
    def change(self, name, keep_times, junk):
        self.disturb(name)
        word = self.new("junk" if junk else "word")
        if Path(name).exists():
            replace_keeping_times(name, word)
        if not (keep_times and Path(name).exists()):
            Path(name).write_text(word)

    @rule(first=NAMES, second=NAMES)
    def swap(self, first, second):
        if first != second and Path(first).exists() and Path(second).exists():
            self.disturb(first, second)
            swap(first, second)

    @rule(name=NAMES)
    def remove(self, name):
        self.disturb(name)
        Path(name).unlink(missing_ok=True)

    @rule(name=NAMES)
    def touch(self, name):
        with contextlib.suppress(FileNotFoundError):
            os.utime(name)

    @rule(paths=SPELLINGS, stop_after=st.none() | st.integers(0, 2), killed=st.booleans())
    def rerun(self, paths, stop_after, killed):
        with contextlib.suppress(Interrupted), pytest.MonkeyPatch.context() as patch:
            if killed:
                patch.setattr(Results, "close", lambda self: None)
            self.run(paths, stop_after=stop_after)

    @rule(name=NAMES)
    def review(self, name):
        text, row = self.note_edit(name)
        if text:
            open_saved(Path(self.to)).save(row, text, EDITED)

    @precondition(lambda self: self.to in ("out.csv", "out.jsonl"))
    @rule(
        name=NAMES,
        backwards=st.booleans(),
        separator=st.sampled_from(",;"),
        newline=st.sampled_from(["\n", "\r\n"]),
        encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
        ends=st.booleans(),
    )
    def edit_and_save_as_a_spreadsheet_would(self, name, backwards, separator, newline, encoding, ends):
        (text, row), path = self.note_edit(name), Path(self.to)
        lines = path.read_text("utf-8-sig").splitlines()
        is_csv = path.suffix == ".csv"
        table = list(csv.DictReader(lines, delimiter=lines[0][2]) if is_csv else map(json.loads, lines))
        for cells in table:
            if text and (cells["id"], cells.get("caption")) == (row.result.id, row.result.caption):
                cells["caption"] = text
        table = table[::-1] if backwards else table
        with path.open("w", encoding=encoding, newline="") as file:
            if is_csv:
                writer = csv.DictWriter(file, list(table[0]), delimiter=separator, lineterminator=newline)
                writer.writeheader(), writer.writerows(table)
            else:
                file.writelines(json.dumps(cells) + newline for cells in table)
        if not ends:
            path.write_bytes(path.read_bytes().rstrip())

    def teardown(self):
        self.run(["photos"])
        assert [word for word in self.run(["./photos"]) if not word.startswith("junk")] == []
        rows = self.rows()
        assert len(rows) == len(list(open_saved(Path(self.to)).rows()))
        for image in (path for path in Path("photos").rglob("*") if path.suffix in (".jpg", ".png")):
            word, row = image.read_text(), rows.get(str(image))
            theirs = {text: stayed for text, (own, stayed) in self.edits.items() if own == word}
            allowed = [text for text in theirs if theirs[text]] or [*theirs, "" if "junk" in word else said(word)]
            assert (row.result.caption if row else "") in allowed
        elsewhere = "".join(path.read_text() for pattern in ("*replaced", "*.txt") for path in Path().rglob(pattern))
        everything = elsewhere + "".join(row.result.caption for row in rows.values())
        assert [text for text in self.edits if text.split()[0] not in everything] == []


@pytest.mark.parametrize("to", ["out.csv", "out.jsonl", "out.txt", "out.parquet", "out/", "photos", "store"])
def test_every_caption_belongs_to_its_image_and_no_edit_is_gone(to, tmp_path, monkeypatch):
    (tmp_path / "start").mkdir(), monkeypatch.chdir(tmp_path / "start")
    examples = int(os.environ.get("EKPHRA_TEST_EXAMPLES", {"out.csv": 20, "photos": 30}.get(to, 4)))
    run_state_machine_as_test(lambda: Job(to), settings=settings(max_examples=examples, stateful_step_count=25))
