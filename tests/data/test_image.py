import io
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin

from aim_tune.data import load_image, media_bytes
from aim_tune.data.image import probe_image, probe_images
from analytic.errors import InputError


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


# How a camera stores an upright picture under each orientation of the EXIF standard.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, 3),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied(orientation, format):
    upright = np.zeros((32, 64, 3), np.uint8)
    upright[:16, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    media = probe_image(saved(Image.fromarray(STORED[orientation](upright).copy()), format, exif=exif), "x")
    assert (media.width, media.height, media.mime_type) == (64, 32, f"image/{format.lower()}")
    assert np.abs(np.asarray(load_image(media), int) - upright).mean() < 3


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (saved(Image.new("L", (8, 8), 90)), (90, 90, 90)),
        (saved(Image.new("1", (8, 8), 1)), (255, 255, 255)),
        (saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (saved(Image.new("I;16", (8, 8), 128 * 257)), (128, 128, 128)),
        (saved(Image.new("I;16B", (8, 8), 64 * 257), "TIFF"), (64, 64, 64)),
        (saved(Image.new("F", (8, 8), 0.2), "TIFF"), (51, 51, 51)),
        (saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), (255, 255, 255)),
        (saved(Image.new("RGBA", (8, 8), (255, 0, 0, 128)), "WEBP", lossless=True), (255, 127, 127)),
        (saved(Image.new("LA", (8, 8), (0, 0))), (255, 255, 255)),
        (saved(Image.new("P", (8, 8), 0), "GIF", transparency=0), (255, 255, 255)),
    ],
    ids=["grey", "bilevel", "cmyk", "16-bit", "big-endian", "float", "clear", "half-clear", "grey-clear", "palette"],
)
def test_every_mode_becomes_the_rgb_that_a_viewer_shows(content, colour):
    image = load_image(probe_image(content, "x"))
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx(colour, abs=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_file_cut_short_is_found_by_the_probe(format):
    noise = np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8)
    content = saved(Image.fromarray(noise), format)
    with pytest.raises(InputError, match="half"):
        probe_image(content[: len(content) // 2], "half")


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(InputError, match="175 megapixels"):
        probe_image(f"P4 {side} {side}\n".encode(), "huge")


def test_equal_content_is_one_medium(put_image):
    path = put_image("a.png")
    copies = {probe_image(path, "a"), probe_image(put_image("b/b.png"), "b"), probe_image(path.read_bytes(), "c")}
    assert len(copies) == 1
    assert probe_image(put_image("c.png", 17), "a") not in copies
    assert media_bytes(copies.pop()) == (path.read_bytes(), "image/png")


COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def document(format, size=(40, 60), **options):
    first, *others = (Image.new("RGB", size, colour) for colour in COLOURS)
    return saved(first, format, save_all=True, append_images=others, **options)


def colours_of(pages):
    return np.array([load_image(page).getpixel((5, 5)) for page in pages])


@pytest.mark.parametrize(("format", "size"), [("PDF", (80, 120)), ("TIFF", (40, 60))])
def test_a_document_is_an_image_for_each_page(format, size):
    content = document(format)
    pages = probe_images(content, "x")
    assert [(page.name, (page.width, page.height)) for page in pages] == [(f"x, page {n}", size) for n in (1, 2, 3)]
    assert colours_of(pages) == pytest.approx(np.array(COLOURS), abs=3)
    assert len({page.digest for page in pages}) == 3
    assert {page.file_digest for page in pages} == {probe_image(content, "x").digest}
    assert probe_image(content, "x", page=2) == pages[1]
    sent, mime_type = media_bytes(pages[2])
    assert (mime_type, Image.open(io.BytesIO(sent)).tobytes()) == ("image/png", load_image(pages[2]).tobytes())
    with pytest.raises(InputError):
        probe_image(content, "x", page=4)


@pytest.mark.parametrize("format", ["GIF", "MPO", "PNG", "WEBP"])
def test_an_animation_or_a_stereo_photo_is_one_image(format):
    assert colours_of(probe_images(document(format), "x")) == pytest.approx(np.array(COLOURS[:1]), abs=3)


def test_a_tiff_files_thumbnails_are_not_pages():
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for colour, subfile_type in zip(COLOURS, (2, 1, 2), strict=True):
            Image.new("RGB", (9, 9), colour).save(writer, "TIFF", tiffinfo={254: subfile_type})
            writer.newFrame()
        content = file.getvalue()
    assert colours_of(probe_images(content, "x")).tolist() == [[255, 0, 0], [0, 0, 255]]


def test_a_poster_is_drawn_at_a_lower_resolution():
    (page,) = probe_images(saved(Image.new("1", (100, 10)), "PDF", resolution=1), "x")
    assert (page.width, page.height) == (4096, 410)


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_too_many_pages_are_refused(format):
    page = Image.new("L", (1, 1))
    with pytest.raises(InputError, match="limit of 512 pages"):
        probe_images(saved(page, format, save_all=True, append_images=[page.copy() for _ in range(512)]), "x")


def test_a_damaged_pdf_is_explained():
    with pytest.raises(InputError, match="x is damaged or needs a password"):
        probe_images(document("PDF")[:200], "x")


@pytest.mark.parametrize("format", ["HEIF", "JPEG"])
def test_a_phones_photo_is_upright_for_us_and_for_a_server(format):
    pillow_heif.register_heif_opener()
    upright = np.zeros((64, 128, 3), np.uint8)
    upright[:32, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(Image.fromarray(STORED[6](upright).copy()), format, exif=exif.tobytes())
    media = probe_image(content, "x")
    assert (media.width, media.height) == (128, 64)
    sent, mime_type = media_bytes(media)
    assert mime_type == "image/png"
    for image in (load_image(media), Image.open(io.BytesIO(sent))):
        assert np.abs(np.asarray(image, int) - upright).mean() < 3
    with pytest.raises(InputError):
        probe_image(content[:-40], "cut")


def test_a_server_needs_the_pdf_and_heic_libraries_only_for_such_files(monkeypatch):
    from transformers.dynamic_module_utils import get_imports

    for library in ("pypdfium2", "pillow_heif"):
        assert library not in get_imports(sys.modules["aim_tune.data.image"].__file__)
        monkeypatch.setitem(sys.modules, library, None)
    assert len(probe_images(document("TIFF"), "x")) == 3
    for content, library in ((document("PDF"), "pypdfium2"), (b"\0\0\0\x18ftypheic", "pillow-heif")):
        with pytest.raises(InputError, match=f"pip install {library}"):
            probe_images(content, "x")
