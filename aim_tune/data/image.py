"""Images and the pages of documents, as a person looking at them would see them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from aim_tune.data.limits import MAX_PAGES, MAX_PIXELS
from aim_tune.data.media import Media, Source, as_file, content_digest, first_bytes, joint_digest
from aim_tune.data.pages import is_pdf, pdf_page, pdf_page_count, tiff_pages
from analytic.errors import InputError

# Pillow opens more, but hands some (EPS) to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def probe_images(source: Source, name: str) -> tuple[Media, ...]:
    """Describe each page of a PDF or TIFF file, or the one image of any other file."""
    if is_pdf(source):
        count = pdf_page_count(source, name)
    else:
        with _opened(source, name) as image:
            count = len(tiff_pages(image)) if image.format == "TIFF" else 1
        if count == 1:
            return (probe_image(source, name),)
    if count > MAX_PAGES:
        raise InputError(f"{name} has more than the limit of {MAX_PAGES} pages; split it")
    file_digest = content_digest(source)
    return tuple(_probe(source, f"{name}, page {page}", page, file_digest) for page in range(1, count + 1))


def probe_image(source: Source, name: str, page: int | None = None) -> Media:
    """Describe an image, decoding it so that a damaged one is found before any model is loaded.

    Pages count from 1. Without one, a document is its first page.
    """
    return _probe(source, name, page, content_digest(source))


def _probe(source: Source, name: str, page: int | None, file_digest: str) -> Media:
    with _opened(source, name, page) as image:
        width, height = image.size
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (1, 1))  # reads every byte, but builds an eighth of each side
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
                width, height = height, width
            mime_type = "image/jpeg"
        else:
            width, height = ImageOps.exif_transpose(image).size
            mime_type = Image.MIME.get(str(image.format), "application/pdf")
    digest = joint_digest(file_digest, page) if page else file_digest
    return Media("image", digest, name, width, height, source, mime_type, page=page, file_digest=file_digest)


def load_image(media: Media) -> Image.Image:
    """The image upright and in 8-bit RGB, with white behind any transparency."""
    return decode_image(media.source, media.name, media.page)


def decode_image(source: Source, name: str, page: int | None = None) -> Image.Image:
    with _opened(source, name, page) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            image = _eight_bit(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def image_bytes(media: Media) -> tuple[bytes, str]:
    """The file itself where every server sees in it what we do, and else a PNG file of what we see."""
    with _opened(media.source, media.name, media.page) as image:
        is_plain = (
            media.mime_type in ("image/jpeg", "image/png")
            and image.mode in ("RGB", "L", "P", "1")
            and not image.has_transparency_data
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )
    if is_plain:
        return media.source if isinstance(media.source, bytes) else media.source.read_bytes(), media.mime_type
    file = io.BytesIO()
    load_image(media).save(file, "PNG")
    return file.getvalue(), "image/png"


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
def _opened(source: Source, name: str, page: int | None = None) -> Iterator[Image.Image]:
    try:
        with pdf_page(source, name, page or 1) if is_pdf(source) else _open(source) as image:
            if page and image.format == "TIFF":
                image.seek(tiff_pages(image, page)[page - 1])
            check_pixels(*image.size, name)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        known = ", ".join([*_FORMATS, "HEIC", "PDF"])
        raise InputError(f"{name} is damaged, or is not an image in a known format ({known})") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be decoded: {error}") from None


def _open(source: Source) -> Image.Image:
    formats: tuple[str, ...] = _FORMATS
    header = first_bytes(source, 32)
    if header[4:8] == b"ftyp" and any(brand in header for brand in _HEIF_BRANDS):
        try:  # transformers loads an export only if it has every library that is imported outside a `try`
            import pillow_heif
        except ImportError:
            raise InputError("Reading a HEIC file needs a library: pip install pillow-heif") from None
        pillow_heif.register_heif_opener()
        formats = ("HEIF",)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(as_file(source), formats=formats)
