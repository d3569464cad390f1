"""Reading an image as the encoder does, and comparing the pixels."""

import io

import numpy as np
import pillow_heif
import pytest

from ekphra import ImageError
from ekphra.images.decode import read_pixels

SIDE = 224


def read(source):
    return read_pixels(source, SIDE)


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


def failure(source):
    with pytest.raises(ImageError) as caught:
        read(source)
    return caught.value


def heic(image, **options):
    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=90, **options)
    return buffer.getvalue()
