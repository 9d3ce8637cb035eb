"""The built-in slice: pictures and clips drawn from a seed, so that their answers are right by construction.

Blank backgrounds would flatter methods that merge equal patches, and large print those that shrink the picture. So a
picture has uneven light and grain, like a photo, and its print runs from small to large.
"""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from aim_tune.data.image import probe_image
from aim_tune.data.item import Item, Message, Slice
from aim_tune.data.media import Kind, Media
from aim_tune.data.notes import describe_metrics
from aim_tune.data.prompt import CHOOSE, SHORT_ANSWER, list_options
from aim_tune.data.scoring.options import LETTERS
from aim_tune.data.video import encode_video, probe_video

_SIDE = 512
_DEFAULT_ITEMS = {"image": 220, "video": 40}
_PRINT_PIXELS = (22, 40)
_CLIP_FRAMES, _CLIP_FPS = 16, 4

_COLOURS = {
    "red": "#e01010",
    "green": "#10a020",
    "blue": "#1040e0",
    "yellow": "#ffe000",
    "purple": "#8010b0",
    "orange": "#ff8800",
    "black": "#000000",
}
_WORD_LIST = (
    "anchor bakery basket bridge button camera candle carpet castle cheese circus coffee copper desert dragon engine "
    "falcon forest garden guitar hammer harbor helmet island jacket jungle kitten ladder lemon magnet market meadow "
    "mirror monkey museum needle ocean palace pencil pepper piano planet pocket rabbit river rocket saddle school "
    "shadow spider station summer temple ticket tiger tunnel turtle valley violin wallet window winter wizard zebra"
)
_WORDS = _WORD_LIST.split()
_INSTRUCTIONS = {"choice": CHOOSE, "count": "\nAnswer with a number.", "exact": SHORT_ANSWER}
_SHAPES = ("circle", "square", "triangle")


@dataclass(frozen=True)
class _Question:
    category: str
    text: str
    answer: str
    options: tuple[str, ...] = ()

    @property
    def metric(self) -> str:
        if self.options:
            return "choice"
        return "count" if self.category == "count" else "exact"

    @property
    def prompt(self) -> str:
        return self.text + list_options(self.options) + _INSTRUCTIONS[self.metric]


def demo_slice(kind: Kind, seed: int = 0, limit: int | None = None) -> Slice:
    """`limit` items, or those of 88 pictures or 20 clips. A smaller slice is the start of a larger one."""
    items = tuple(islice(_items(kind, seed), limit or _DEFAULT_ITEMS[kind]))
    note = "This is the built-in demo slice, drawn by code. Pass --data to tune for your own task."
    return Slice(items, f"demo {kind}s", (note, describe_metrics(items)), is_demo=True)


def _items(kind: Kind, seed: int) -> Iterator[Item]:
    rows = count(1)
    for number in count():
        rng = random.Random(f"{kind} {seed} {number}")
        media, questions = (_picture if kind == "image" else _clip)(rng, number)
        for question in questions:
            row = next(rows)
            answers = (LETTERS[question.options.index(question.answer)] if question.options else question.answer,)
            messages = (Message("user", (media, question.prompt)),)
            yield Item(f"demo-{row}", row, messages, answers, question.options, question.category, question.metric)


def _picture(rng: random.Random, number: int) -> tuple[Media, list[_Question]]:
    image = Image.new("RGB", (_SIDE, _SIDE), "white")
    scene = (_label, _shapes, _dots, _chart)[number % 4]
    questions = scene(ImageDraw.Draw(image), rng)
    file = io.BytesIO()
    _as_photographed(image, rng).save(file, "JPEG", quality=90)
    return probe_image(file.getvalue(), f"demo-{number}.jpg"), questions


def _as_photographed(image: Image.Image, rng: random.Random) -> Image.Image:
    """With patches of tinted shade at three scales, and a sensor's grain."""
    noise = np.random.default_rng(rng.getrandbits(32))
    light = np.ones((_SIDE, _SIDE, 3))
    for cells, depth in ((3, 0.2), (12, 0.1), (48, 0.06)):
        shade = noise.integers(0, 160, (cells, cells, 1)) + noise.integers(0, 96, (cells, cells, 3))
        smooth = Image.fromarray(shade.astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
        light -= depth * np.asarray(smooth) / 255
    pixels = np.asarray(image) * light + noise.normal(0, 3, light.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _label(draw: ImageDraw.ImageDraw, rng: random.Random) -> list[_Question]:
    """A form with three fields."""
    fields = {"Name": rng.choice(_WORDS), "Number": str(rng.randint(102, 989)), "Password": rng.choice(_WORDS)}
    left, top = rng.randint(30, 150), rng.randint(50, 140)
    for line, (name, value) in enumerate(rng.sample(list(fields.items()), 3)):
        _write(draw, (left, top + 130 * line), f"{name}: {value}", rng.randint(*_PRINT_PIXELS), anchor="lm")
    return [_Question("read", f"What is the {name.lower()}?", value) for name, value in fields.items()]


def _shapes(draw: ImageDraw.ImageDraw, rng: random.Random) -> list[_Question]:
    """Three shapes in three colours, and a word."""
    *places, (x, y) = rng.sample([(x, y) for x in (130, 380) for y in (130, 380)], 4)
    colours = dict(zip(_SHAPES, rng.sample(list(_COLOURS), 3), strict=True))
    for (shape, colour), (cx, cy) in zip(colours.items(), places, strict=True):
        _shape(draw, shape, colour, cx + rng.randint(-50, 50), cy + rng.randint(-50, 50), rng.randint(40, 55))
    word = rng.choice(_WORDS)
    _write(draw, (x, y), word, rng.randint(*_PRINT_PIXELS))
    asked = [_Question("colour", f"What color is the {shape}?", colours[shape]) for shape in ("circle", "triangle")]
    return [*asked, _Question("read", "What word is written in the image?", word)]


def _dots(draw: ImageDraw.ImageDraw, rng: random.Random) -> list[_Question]:
    """A few circles of one colour."""
    total, colour = rng.randint(1, 5), rng.choice(list(_COLOURS))
    for x, y in rng.sample([(x, y) for x in (96, 256, 416) for y in (96, 256, 416)], total):
        _shape(draw, "circle", colour, x + rng.randint(-25, 25), y + rng.randint(-25, 25), 40)
    return [
        _Question("count", "How many circles are in the image?", str(total)),
        _Question("colour", "What color are the circles?", colour),
    ]


def _chart(draw: ImageDraw.ImageDraw, rng: random.Random) -> list[_Question]:
    """Three named bars, each with its value above it."""
    *names, title = rng.sample(_WORDS, 4)
    values = {name: level + rng.randint(0, 9) for name, level in zip(names, rng.sample((20, 50, 80), 3), strict=True)}
    _write(draw, (256, 36), title.capitalize(), 32)
    colour = _COLOURS[rng.choice(("blue", "green", "orange"))]
    for x, (name, value) in zip((106, 256, 406), values.items(), strict=True):
        draw.rectangle((x - 45, 450 - 3.6 * value, x + 45, 450), fill=colour)
        _write(draw, (x, 430 - 3.6 * value), str(value), 26)
        _write(draw, (x, 474), name, 26)
    draw.line((30, 450, 482, 450), fill="black", width=2)
    asked = rng.choice(names)
    return [
        _Question("chart", f"What is the value of {asked}?", str(values[asked])),
        _Question("chart", "Which category has the highest value?", max(names, key=values.__getitem__)),
    ]


def _clip(rng: random.Random, number: int) -> tuple[Media, list[_Question]]:
    """A shape crosses the picture, and a word shows for one quarter of the time, so one frame is not enough."""
    shape, colours, words = rng.choice(_SHAPES), rng.sample(list(_COLOURS), 4), rng.sample(_WORDS, 4)
    colour, word, quarter = rng.choice(colours), rng.choice(words), rng.randrange(4)
    (start, end), (shape_y, word_y) = rng.sample((80, 432), 2), rng.sample((140, 372), 2)
    word_x = rng.randint(130, 382)
    frames = [Image.new("RGB", (_SIDE, _SIDE), "white") for _ in range(_CLIP_FRAMES)]
    for index, frame in enumerate(frames):
        draw = ImageDraw.Draw(frame)
        _shape(draw, shape, colour, start + (end - start) * index // (_CLIP_FRAMES - 1), shape_y, 50)
        if 4 * index // _CLIP_FRAMES == quarter:
            _write(draw, (word_x, word_y), word, 48)
    media = probe_video(encode_video(frames, (_SIDE, _SIDE), _CLIP_FPS), f"demo-{number}.mp4")
    return media, [
        _Question("read", "Which word appears in the video?", word, tuple(words)),
        _Question("colour", f"What color is the moving {shape}?", colour, tuple(colours)),
    ]


def _shape(draw: ImageDraw.ImageDraw, shape: str, colour: str, x: int, y: int, radius: int) -> None:
    if shape == "circle":
        draw.circle((x, y), radius, fill=_COLOURS[colour])
    else:
        draw.regular_polygon((x, y, radius * 1.25), 4 if shape == "square" else 3, fill=_COLOURS[colour])


def _write(draw: ImageDraw.ImageDraw, at: tuple[float, float], text: str, size: int, anchor: str = "mm") -> None:
    draw.text(at, text, fill="black", font=ImageFont.load_default(size), anchor=anchor)
