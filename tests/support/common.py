"""Sample photos, and running the command."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

REPOSITORY = Path(__file__).parents[2]
PHOTOS = Path(skimage.data.data_dir)
CAT, COFFEE, ASTRONAUT, MOTORCYCLE = (
    PHOTOS / name for name in ("chelsea.png", "coffee.png", "astronaut.png", "motorcycle_left.png")
)


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def photo(path=CAT):
    with Image.open(path) as image:
        return image.convert("RGB")


def command(*arguments):
    return [sys.executable, "-m", "ekphra_services", *map(str, arguments)]


def run(*arguments, status=0, stdin=b"", **options):
    done = subprocess.run(command(*arguments), input=stdin, capture_output=True, timeout=600, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def program(name):
    return shutil.which(name) or pytest.skip(f"it needs {name}")
