"""Images, as a person looking at them would see them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from aim_tune.data.limits import MAX_PIXELS
from aim_tune.data.media import Media, Source, as_file, content_digest
from analytic.errors import InputError

# Pillow opens more, but hands some (EPS) to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def probe_image(source: Source, name: str) -> Media:
    """Describe an image, decoding it so that a damaged one is found before any model is loaded."""
    with _opened(source, name) as image:
        width, height = image.size
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (1, 1))  # reads every byte, but builds an eighth of each side
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
                width, height = height, width
            mime_type = "image/jpeg"
        else:
            width, height = ImageOps.exif_transpose(image).size
            mime_type = Image.MIME[str(image.format)]
    return Media("image", content_digest(source), name, width, height, source, mime_type)


def load_image(media: Media) -> Image.Image:
    """The image upright and in 8-bit RGB, with white behind any transparency."""
    return decode_image(media.source, media.name)


def decode_image(source: Source, name: str) -> Image.Image:
    with _opened(source, name) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            image = _eight_bit(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def check_pixels(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(name)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep greyscale down. Pillow's own conversion clips at 255, which turns most of it white."""
    pixels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    white = next((level for level in (1, 255, 65535) if pixels.max() <= level), pixels.max())
    return Image.fromarray((pixels.clip(min=0) * (255 / white)).round().astype(np.uint8))


def _too_large(name: str) -> InputError:
    return InputError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels; shrink it")


@contextmanager
def _opened(source: Source, name: str) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(as_file(source), formats=_FORMATS)
        with image:
            check_pixels(*image.size, name)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is damaged, or is not an image in a known format ({', '.join(_FORMATS)})") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} cannot be decoded: {error}") from None
