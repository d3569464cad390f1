"""Which of the listed images a job takes: those of its shard that aren't excluded, each once."""

import hashlib
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from ekphra.datasets.entry import Place


class Shard(NamedTuple):
    number: int = 0
    among: int = 1

    def has(self, name: str) -> bool:
        """By name and not by position, so that an image stays in its shard when others are added."""
        if self.among == 1:
            return True
        digest = hashlib.blake2b(name.encode(errors="backslashreplace"), digest_size=8).digest()
        return int.from_bytes(digest) % self.among == self.number


WHOLE = Shard()


class Exclusions:
    """Patterns as .gitignore has them."""

    def __init__(self, patterns: Sequence[str]) -> None:
        lines = ["\\" * one.startswith("#") + one.removeprefix("./") for one in patterns]
        self._all = GitIgnoreSpec.from_lines(lines) if lines else None
        self._rooted = GitIgnoreSpec.from_lines(one for one in lines if "/" in one[:-1] and not one.startswith("**"))

    def match(self, name: str, path: str = "") -> bool:
        """`name` starts below the folder that the user gave, and `path` with it. Its parents' names don't count."""
        return self._all is not None and (self._all.match_file(name) or self._rooted.match_file(path))


class Seen:
    """Counts places in a temporary file, so that memory stays level however many there are."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("create table seen (place blob primary key, times integer) without rowid")

    def count(self, place: Place) -> int:
        """How often it came before."""
        key = hashlib.blake2b("\0".join(place).encode(errors="backslashreplace"), digest_size=16).digest()
        if self._database.execute("insert or ignore into seen values (?, 0)", [key]).rowcount:
            return 0
        self._database.execute("update seen set times = times + 1 where place = ?", [key])
        return self._database.execute("select times from seen where place = ?", [key]).fetchone()[0]

    def close(self) -> None:
        self._database.close()
