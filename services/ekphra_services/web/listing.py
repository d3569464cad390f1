"""The rows of an output in the order of review, with what is needed to filter them without reading it again."""

import bisect
import sys
import threading
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ekphra_services.outputs.saved import Conflict, Mark, Row, Saved, marked

UNREVIEWED, ERROR = "not_reviewed", "error"  # they filter as flags do
OFFERED_TAGS = 300


class Summary(NamedTuple):
    text: str
    tags: tuple[str, ...]
    flags: tuple[str, ...]

    @classmethod
    def of(cls, row: Row) -> "Summary":
        result = row.result
        tags = {*(one.label for one in result.objects), *(one.word for one in result.attributes)}
        state = (ERROR,) if result.error else () if row.mark else (UNREVIEWED,)
        text = f"{result.id}\n{result.error.message if result.error else result.caption}"
        return cls(text.casefold(), tuple(sys.intern(tag.casefold()) for tag in tags), (*result.flags, *state))


@dataclass(frozen=True)
class Filter:
    text: str = ""  # each of its words must be there
    tag: str = ""
    flag: str = ""


class Listing:
    """Any thread may call it. It reads the output again when something else has written to it."""

    def __init__(self, saved: Saved) -> None:
        self.saved, self._lock = saved, threading.Lock()
        self._version: str | None = None
        self._refresh()

    def __len__(self) -> int:
        return len(self._keys)

    def page(self, wanted: Filter, after: str, count: int) -> dict[str, Any]:
        """It starts after a key and not at a number, as edits take rows out of a filter."""
        with self._lock:
            self._refresh()
            places = self._matching(wanted)
            start = bisect.bisect(places, self._places.get(after, -1))
            keys = [self._keys[place] for place in places[start : start + count]]
            return {
                "rows": [row for key in keys if (row := self._current(key))],
                "next": keys[-1] if start + count < len(places) else None,
                "matching": len(places),
                "total": len(self),
                "reviewed": len(self) - self._flags[UNREVIEWED] - self._flags[ERROR],
                "flags": dict((+self._flags).most_common()),
                "tags": self._tags,
            }

    def save(self, key: str, seen: tuple[str, Mark | None], caption: str, mark: Mark | None) -> Row:
        """Raises `Conflict` unless the row's caption and mark are still those `seen`, and `KeyError`."""
        with self._lock:
            self._refresh()
            now = self.saved.row(key)
            try:
                row = self.saved.save(replace(now, result=marked(now.result, seen[1], caption=seen[0])), caption, mark)
            except Conflict as conflict:
                if ((row := conflict.current).result.caption, row.mark) != (caption, mark):  # else it is a repeat
                    raise
            self._note(row)
            return row

    def _matching(self, wanted: Filter) -> list[int]:
        tag, summaries = wanted.tag.strip().casefold(), self._summaries
        places = [
            place
            for place, one in enumerate(summaries)
            if (not wanted.flag or wanted.flag in one.flags) and (not tag or tag in one.tags)
        ]
        for word in set(wanted.text.casefold().split()):
            places = [place for place in places if word in summaries[place].text]
        return places

    def _current(self, key: str) -> Row | None:
        try:
            return self._note(self.saved.row(key))
        except KeyError:  # its sidecar has just been deleted
            return None

    def _note(self, row: Row) -> Row:
        place, summary = self._places[row.key], Summary.of(row)
        self._flags.subtract(self._summaries[place].flags)
        self._flags.update(summary.flags)
        self._summaries[place] = summary
        return row

    def _refresh(self) -> None:
        if (version := self.saved.version()) == self._version:
            return
        # The least confident come first, then those whose confidence isn't known, and last those with no caption.
        ranked = sorted(
            (bool(row.result.error), row.result.confidence or 2, number, row.key, Summary.of(row))
            for number, row in enumerate(self.saved.rows())
        )
        self._keys, self._summaries = [one[-2] for one in ranked], [one[-1] for one in ranked]
        self._places = {key: place for place, key in enumerate(self._keys)}
        self._flags = Counter(flag for one in self._summaries for flag in one.flags)
        tags = Counter(tag for one in self._summaries for tag in one.tags)
        self._tags, self._version = [tag for tag, _ in tags.most_common(OFFERED_TAGS)], version
