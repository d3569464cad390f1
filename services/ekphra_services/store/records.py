"""What a store remembers of each image, in the terms of any other output."""

from pathlib import Path
from typing import Any

from ekphra.datasets.entry import Place, is_remote
from ekphra_services.outputs.records import Record, find_file, place_key, time_stamp

COLUMNS = ("id", "stamp", "place", "image_stamp", "digest")
FROM_THUMBNAIL = "thumbnail"  # as an image's stamp, it makes the next `index` that finds the file encode that


def record_of(number: int, row: dict[str, Any], store: Path) -> Record:
    """An entry from Kafka or from format 1 has only its id and its time to go by."""
    place = row["place"] or find_file(row["id"], str(store.parent))
    place = place or (place_key(Place(row["id"])) if is_remote(row["id"]) else None)
    stamp = time_stamp(row["stamp"]) if row["image_stamp"] is None else row["image_stamp"]
    return Record(number, row["id"], place, stamp, "" if stamp == FROM_THUMBNAIL else row["digest"] or "")
