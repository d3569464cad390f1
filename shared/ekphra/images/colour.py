"""From any depth, transparency and colour space to 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def eight_bit(values: np.ndarray) -> np.ndarray:
    """Instruments store 8 to 12 bits unscaled in 16, and floats often end at 1."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind in "fb":
        values = np.nan_to_num(values.astype(np.float32, copy=False), posinf=0, neginf=0)
        if values.max() < 2:
            values = (values * 255).round().clip(max=255)
    bits = max(int(values.max()).bit_length(), 8)
    if 12 < bits < 16:
        bits = 16
    return (values.clip(min=0) // 2 ** (bits - 8)).astype(np.uint8)


def from_array(values: np.ndarray) -> Image.Image:
    """(height, width) or (height, width, channels): grey or RGB, and then perhaps alpha."""
    if values.ndim == 2 or values.shape[2] == 1:
        return Image.fromarray(eight_bit(values.reshape(values.shape[:2])))
    colours = 1 if values.shape[2] == 2 else 3
    if values.dtype == np.uint8 or values.shape[2] == colours:
        return Image.fromarray(eight_bit(values))
    return Image.fromarray(np.dstack([eight_bit(values[..., :colours]), eight_bit(values[..., colours])]))


def without_deep_grey(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    grey = from_array(values := np.asarray(image))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def opaque(image: Image.Image, ground: str) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB") if image.mode == "P" else image
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    page = Image.new("RGB", image.size, ground)
    page.paste(image, mask=image)
    return page


@lru_cache(maxsize=8)
def srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile changes nothing, or is unusable: viewers ignore such a profile too."""
    if mode not in ("RGB", "CMYK"):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
