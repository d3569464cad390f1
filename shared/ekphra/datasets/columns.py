"""Which columns name an image, and which hold its captions."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ekphra.datasets.entry import is_remote
from ekphra.images.paths import has_image_suffix

# Most telling first, without spaces, underscores or numbers.
IMAGE = """filename imagepath imagefile imagefilename imagename imageurl imageuri imagesrc imagelink photourl pictureurl
    filepath image file path img photo picture jpg url uri src""".split()  # noqa: SIM905
IMAGE_ID = ["imageid", "name", "id"]  # these may well be something else
CAPTION = """caption captions captiontext imagealttext alttext alt text txt prompt description descriptions sentence
    sentences comment""".split()  # noqa: SIM905


def named(wanted: str, names: Iterable[str]) -> str | None:
    """The column that an option names. Letter case counts only where it tells two apart."""
    near = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return wanted if wanted in near else next(iter(near), None)


def known(usual: Sequence[str], names: Iterable[str]) -> list[str]:
    """The columns with the most telling of the usual names, such as caption 1 and caption 2."""
    plain = {name: re.sub(r"[\W\d_]", "", name.lower()) for name in names}
    best = next((one for one in usual if one in plain.values()), None)
    return [name for name, one in plain.items() if one == best]


def names_an_image(cell: Any) -> bool:
    """By its suffix. A URL's query, and the #0 of Flickr's caption files, don't count."""
    if not isinstance(cell, str):
        return False
    name = cell.strip().strip('"')
    return has_image_suffix(re.split("[?#]", name)[0] if is_remote(name) else re.sub(r"#\d+$", "", name))


def may_name_an_image(cell: Any) -> bool:
    return isinstance(cell, str) and (is_remote(cell.strip()) or names_an_image(cell))


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:30]) + ", ..." * (len(names) > 30) or "none"
