"""The names that a store has been told to forget, so that a late result doesn't bring one back."""

import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

KEPT_SECONDS = 30 * 24 * 3600


class Tombstones:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, stamps: Mapping[str, int]) -> None:
        now = int(time.time())
        with closing(self._connect()) as database, database:
            database.execute("DELETE FROM tombstones WHERE added < ?", (now - KEPT_SECONDS,))
            database.executemany(
                """INSERT INTO tombstones VALUES (?, ?, ?)
                ON CONFLICT DO UPDATE SET stamp = max(stamp, excluded.stamp), added = excluded.added""",
                ((name, stamp, now) for name, stamp in stamps.items()),
            )

    def stamps(self, names: Iterable[str]) -> dict[str, int]:
        if not self._path.exists():
            return {}
        with closing(self._connect()) as database:
            query = "SELECT name, stamp FROM tombstones WHERE name = ?"
            return dict(row for name in names for row in database.execute(query, (name,)))

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path)
        database.executescript(
            """CREATE TABLE IF NOT EXISTS tombstones (name TEXT PRIMARY KEY, stamp INTEGER, added INTEGER);
            CREATE INDEX IF NOT EXISTS by_age ON tombstones (added)"""
        )
        return database
