"""Which columns or keys name an image, and which hold its captions."""

import re
from collections.abc import Sequence

# Most telling first, without spaces, underscores or numbers.
IMAGE = """filename imagepath imagefile imagefilename imagename filepath image file path img photo picture imageid name
    id""".split()  # noqa: SIM905
CAPTION = "caption captions captiontext alttext alt text description descriptions sentence sentences comment".split()  # noqa: SIM905


def choose_columns(names: Sequence[str]) -> tuple[int, list[int]] | None:
    """The image's column and the captions', such as caption 1 and caption 2, if `names` has both."""
    plain = [re.sub(r"[\W\d_]", "", name.lower()) for name in names]
    image, caption = (next((name for name in known if name in plain), None) for known in (IMAGE, CAPTION))
    if not (image and caption):
        return None
    return plain.index(image), [column for column, name in enumerate(plain) if name == caption]
