"""The pages of PDF and TIFF files."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import ExifTags, Image, ImageSequence

from aim_tune.data.limits import MAX_PAGES
from aim_tune.data.media import Source, first_bytes
from analytic.errors import InputError

PDF_DPI = 144
"""Small print stays legible, and an A4 page is 1191 × 1684 pixels."""
PDF_LONGEST_SIDE = 4096
"""In pixels. Posters, and scans that claim a page of one point for each pixel, are drawn at a lower resolution."""

_POINTS_PER_INCH = 72
_PDFIUM_LOCK = threading.Lock()  # PDFium crashes when two threads call it, even for different files
_PREVIEW_OR_MASK = 0b101  # bits of a TIFF image's NewSubfileType


def is_pdf(source: Source) -> bool:
    return first_bytes(source, 16).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-")


def pdf_page_count(source: Source, name: str) -> int:
    with _opened_pdf(source, name) as document:
        return len(document)


def pdf_page(source: Source, name: str, page: int) -> Image.Image:
    """A page, counted from 1, as a viewer shows it: on white, turned, and with its form fields filled in."""
    with _opened_pdf(source, name) as document:
        document.init_forms()
        sheet = document[page - 1]
        bitmap = sheet.render(scale=min(PDF_DPI / _POINTS_PER_INCH, PDF_LONGEST_SIDE / max(sheet.get_size())))
        image = bitmap.to_pil().copy()
        bitmap.close()
    return image


def tiff_pages(image: Image.Image, most: int = MAX_PAGES + 1) -> list[int]:
    """Which images of a TIFF file are its first pages. It may also hold thumbnails, masks and levels of zoom."""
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
