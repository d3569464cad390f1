"""Which of a store's images are really gone. A disk that isn't mounted looks much the same."""

import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from ekphra.datasets.entry import Place, is_remote
from ekphra.images.paths import path_id
from ekphra_services.outputs.records import Record, Records, read_place_key


def vanished(records: Records, paths: Sequence[str], damaged: Collection[str]) -> list[Record]:
    """Those under these paths that the run didn't meet. It raises `ValueError` if it can't be sure of them."""
    gone, is_empty = {}, cache(_is_empty)
    for path in paths:
        starts = _starts(path)
        under = (one for one in records if f"{_origin(one)}/".startswith(starts) or one.name.startswith(starts[0]))
        unmet, met = [], False
        for record in under:
            if record.place and records.has_met(record.place):
                met = True
            else:
                unmet.append(record)
        if unmet and not met:
            raise _refusal(path)
        for record in unmet:
            if _origin(record) not in damaged and _is_gone(record):
                if not is_remote(origin := _origin(record)) and is_empty(folder := _nearest_folder(origin)):
                    raise _refusal(folder)
                if link := _broken_link(record.name):
                    raise _refusal(link)
                gone[record.number] = record
    return list(gone.values())


def _starts(path: str) -> tuple[str, str]:
    """As the user spelled it, and as it really is."""
    real = path if is_remote(path) else os.path.realpath(path)
    return path_id(path).rstrip("/") + "/", real.rstrip("/") + "/"


def _origin(record: Record) -> str:
    return (read_place_key(record.place) if record.place else Place.of_file(record.name)).origin


def _is_gone(record: Record) -> bool:
    """A file that is still there was only left out of the listing."""
    if is_remote(origin := _origin(record)):
        return True
    try:
        os.stat(origin)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:
        raise _refusal(os.path.dirname(origin)) from error
    return bool(record.place and read_place_key(record.place).part)


def _nearest_folder(path: str) -> str:
    folder = os.path.dirname(path)
    return folder if os.path.isdir(folder) else _nearest_folder(folder)


def _broken_link(path: str) -> str | None:
    return next((str(one) for one in Path(path).parents if os.path.islink(one) and not os.path.exists(one)), None)


def _is_empty(folder: str) -> bool:
    try:
        return not os.listdir(folder)
    except OSError:
        return True


def _refusal(path: str) -> ValueError:
    return ValueError(
        f"nothing was pruned: the store has images under {path_id(path)}, which is now empty, missing or unreadable, "
        "as a disk is when it isn't mounted. If they are really gone, remove that folder and prune the one above it."
    )
