"""Opening whatever a run has saved: an output, a folder of sidecars or a store."""

from pathlib import Path

from ekphra.system.extras import require_extra
from ekphra_services.outputs.choose import STEM, SUFFIXES, format_of
from ekphra_services.outputs.formats import Text
from ekphra_services.outputs.results import PARTS
from ekphra_services.outputs.saved import Saved
from ekphra_services.outputs.saved_results import SavedResults
from ekphra_services.outputs.saved_sidecars import SavedSidecars
from ekphra_services.outputs.shards import RESULTS
from ekphra_services.store.manifest import MANIFEST

STARTS = {b"PAR1": "parquet", b"id,": "csv", Text.TITLE.encode(): "text"}  # for a file with another suffix


def open_saved(path: Path) -> Saved:
    """Raises `ValueError` if it is none of them."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(100)
        begun = next((form for own, form in STARTS.items() if start.startswith(own)), "jsonl")
        return SavedResults(path, format_of(path) or begun)
    if (path / MANIFEST).exists():
        require_extra("search", "A store")
        from ekphra_services.store.saved import SavedStore

        return SavedStore(path)
    if any(path.glob("part-*.parquet")):
        return SavedResults(path, PARTS)
    for name in (RESULTS, *(STEM + suffix for suffix in SUFFIXES.values())):
        if (path / name).is_file() and all(
            one.name.startswith((".", STEM)) or name == RESULTS for one in path.iterdir()
        ):
            return open_saved(path / name)
    if path.is_dir() and any((sidecars := SavedSidecars(path)).rows()):
        return sidecars
    raise ValueError(f"{path} isn't an output, a folder of images with sidecars, or a store")
