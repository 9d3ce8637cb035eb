"""Read images and the pages of documents as a viewer would show them: upright, in RGB and on a white background."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from aim_tune.data.limits import MAX_PAGES, MAX_PIXELS
from aim_tune.data.media import Media, Source, as_file, content_digest, first_bytes, joint_digest
from analytic.errors import InputError

# Pillow can open more formats, but it runs outside programs for some of them, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
PDF_DPI = 144
"""Small print stays legible, and an A4 page is 1191 × 1684 pixels."""
PDF_LONGEST_SIDE = 4096
"""In pixels. Posters, and scans that claim a page of one point for each pixel, are drawn at a lower resolution."""

_POINTS_PER_INCH = 72
_PDFIUM_LOCK = threading.Lock()  # PDFium crashes when two threads call it, even for different files
_PREVIEW_OR_MASK = 0b101  # bits of a TIFF image's NewSubfileType


def probe_images(source: Source, name: str) -> tuple[Media, ...]:
    """Describe each page of a PDF or TIFF file, or the one image of any other file."""
    if _is_pdf(source):
        with _opened_pdf(source, name) as document:
            count = len(document)
    else:
        with _opened(source, name) as image:
            count = len(_tiff_pages(image)) if image.format == "TIFF" else 1
        if count == 1:
            return (probe_image(source, name),)
    if count > MAX_PAGES:
        raise InputError(f"{name} has more than the limit of {MAX_PAGES} pages; split it")
    file_digest = content_digest(source)
    return tuple(probe_image(source, f"{name}, page {page}", page, file_digest) for page in range(1, count + 1))


def probe_image(source: Source, name: str, page: int | None = None, file_digest: str = "") -> Media:
    """Describe an image, decoding it so that a damaged one is found before any model is loaded.

    Pages count from 1. Without one, a document is its first page.
    """
    file_digest = file_digest or content_digest(source)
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
    """A file to send to a server, and its MIME type.

    That is the original if every server would decode it to the same pixels as we do, and otherwise a PNG of our pixels.
    """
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
    """Scale greyscale of 16 or 32 bits to 8. Pillow's own conversion clips at 255, which turns most of it white."""
    pixels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    white = next((level for level in (1, 255, 65535) if pixels.max() <= level), pixels.max())
    return Image.fromarray((pixels.clip(min=0) * (255 / white)).round().astype(np.uint8))


def _too_large(name: str) -> InputError:
    return InputError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels; shrink it")


@contextmanager
def _opened(source: Source, name: str, page: int | None = None) -> Iterator[Image.Image]:
    try:
        with _pdf_page(source, name, page or 1) if _is_pdf(source) else _open(source) as image:
            if page and image.format == "TIFF":
                image.seek(_tiff_pages(image, page)[page - 1])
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


def _is_pdf(source: Source) -> bool:
    return first_bytes(source, 16).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-")


def _pdf_page(source: Source, name: str, page: int) -> Image.Image:
    """A page, counted from 1, as a viewer shows it: on white, turned, and with its form fields filled in."""
    with _opened_pdf(source, name) as document:
        document.init_forms()
        sheet = document[page - 1]
        bitmap = sheet.render(scale=min(PDF_DPI / _POINTS_PER_INCH, PDF_LONGEST_SIDE / max(sheet.get_size())))
        image = bitmap.to_pil().copy()
        bitmap.close()
    return image


def _tiff_pages(image: Image.Image, most: int = MAX_PAGES + 1) -> list[int]:
    """The indices of a TIFF file's first `most` pages, skipping its thumbnails, masks and reduced copies."""
    pages: list[int] = []
    for index, frame in enumerate(ImageSequence.Iterator(image)):
        tags = frame.getexif()
        is_preview = tags.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK
        if not is_preview and tags.get(ExifTags.Base.SubfileType) != 2:  # the older tag for a reduced copy
            pages.append(index)
        if len(pages) == most:
            break
    return pages or [0]


@contextmanager
def _opened_pdf(source: Source, name: str) -> Iterator[Any]:
    try:  # transformers loads an export only if it has every library that is imported outside a `try`
        import pypdfium2
    except ImportError:
        raise InputError("Reading a PDF file needs a library: pip install pypdfium2") from None
    try:
        with _PDFIUM_LOCK, pypdfium2.PdfDocument(source) as document:
            yield document
    except pypdfium2.PdfiumError as error:
        raise InputError(f"{name} is damaged or needs a password: {error}") from None
