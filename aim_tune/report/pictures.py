"""The page's pictures: small copies of the user's images, and overlays that show what each step did to them."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media, load_frames_at, load_image
from aim_tune.results.holdout import TokenMap

THUMBNAIL_PIXELS, MAP_PIXELS = 144, 448
PATCH_SHADES = {1: (0, 0, 0, 0), 2: (43, 140, 214, 110), 4: (20, 60, 150, 185)}
"""Over a patch whose group has at least so many, as RGBA."""
PRUNED_SHADE = (128, 128, 128, 245)
"""Grey, since black would not show on a dark picture."""


@dataclass(frozen=True)
class Photo:
    """The page holds it once, however often it is shown."""

    number: int
    url: str
    width: int
    height: int


@dataclass
class Album:
    photos: dict[tuple[Media, int, int, bool], Photo] = field(default_factory=dict)

    def photo(self, media: Media, frame: int, pixels: int, cropped: bool = False) -> Photo:
        key = (media, frame, pixels, cropped)
        if key not in self.photos:
            image = load_image(media) if media.kind == "image" else load_frames_at(media, [frame]).frames[0]
            if cropped:
                image = ImageOps.fit(image, (pixels, pixels))
            image.thumbnail((pixels, pixels))
            self.photos[key] = Photo(len(self.photos), _data_url(np.asarray(image), "jpeg"), *image.size)
        return self.photos[key]


@dataclass(frozen=True)
class Panel:
    step: str
    """`input`, `encoder`, `downscale`, `merge` or `prune`. The legend has an entry for each that is shown."""
    title: str
    counts: str
    overlay: str | None = None
    """A picture with one pixel for each token or patch."""
    lines: Sequence[tuple[str, str]] = ()
    """Each a class of line, and an SVG path on the unit square."""
    scale: float = 1.0
    """Of the picture's sides."""


@dataclass(frozen=True)
class Strip:
    """One image or frame after each step."""

    part: str
    """Which part of the item it is, if the item has several."""
    photo: Photo
    panels: list[Panel]


def strips_of(item: Item, maps: Sequence[TokenMap], config: AimConfig, layers: int, album: Album) -> list[Strip]:
    media, strips = item.media[0], []
    reached = np.concatenate([np.ravel(each.last_layer) for each in maps])
    for each in maps:
        words = [f"frame {each.frame + 1} of {media.frame_count}"] if media.kind == "video" else []
        sizes = [np.size(other.survivor) for other in maps if other.frame == each.frame]
        if np.size(each.survivor) < max(sizes):
            words.append("the whole picture, which the model also gets")
        elif each.tile and (tiles := len(np.unique(each.tile))) > 1:
            words.append(f"cut into {tiles} tiles, each encoded on its own")
        if each.cropped:
            words.append("the central square, which is all that the model sees")
        photo = album.photo(media, each.frame, MAP_PIXELS, each.cropped)
        strips.append(
            Strip("; ".join(words).capitalize(), photo, _panels(each, config, _telling_layers(reached, layers)))
        )
    return strips


def _panels(tokens: TokenMap, config: AimConfig, shown_layers: Sequence[int]) -> list[Panel]:
    survivor, last_layer = np.array(tokens.survivor), np.array(tokens.last_layer)
    cells = [("cells", _edges(np.arange(survivor.size).reshape(survivor.shape)))]
    tiles = [("tiles", _edges(np.array(tokens.tile)))] if tokens.tile else []
    panels = [Panel("input", "Input", f"{survivor.size:,} tokens", lines=cells + tiles)]
    if config.encoder_ratio < 1:
        panels.append(_encoder_panel(tokens, config, tiles))

    merged = len(np.unique(survivor))
    if config.ratio < 1:
        counts = f"{survivor.size:,} tokens become {merged:,}"
        panels.append(Panel("merge", "Merging", counts, _data_url(_group_colours(survivor), "png"), tiles))
    for layer in shown_layers:
        left = len(np.unique(survivor[last_layer >= layer]))
        shade = np.where((last_layer < layer)[..., None], PRUNED_SHADE, 0)
        counts = f"Layer {layer} gets {left:,} of {merged:,} tokens"
        panels.append(Panel("prune", "Pruning", counts, _data_url(shade, "png"), tiles))
    return panels


def _encoder_panel(tokens: TokenMap, config: AimConfig, tiles: Sequence[tuple[str, str]]) -> Panel:
    if tokens.patches is None:
        return Panel("input", "Encoder", "Its patches were not recorded", scale=0)
    counts = f"{tokens.patches:,} patches become {tokens.kept_patches:,}"
    if tokens.patch_group_size is None:
        return Panel("downscale", "Encoder", counts, scale=math.sqrt(config.encoder_ratio))
    shade = np.array(list(PATCH_SHADES.values()))[np.digitize(tokens.patch_group_size, list(PATCH_SHADES)) - 1]
    return Panel("encoder", "Encoder", counts, _data_url(shade, "png"), tiles)


def _telling_layers(last_layer: NDArray[np.int64], layers: int) -> list[int]:
    """Of the layers that get fewer tokens than the one before: the middle one, and the last that still gets some."""
    cuts = [int(layer) + 1 for layer in np.unique(last_layer) if layer < layers]
    with_tokens = [layer for layer in cuts if layer <= last_layer.max()]
    if not with_tokens:
        return cuts
    return sorted({with_tokens[(len(with_tokens) - 1) // 2], with_tokens[-1]})


def _group_colours(survivor: NDArray[np.int64]) -> NDArray[np.uint8]:
    """RGBA: a colour for each group of merged tokens, and none for a token that stayed alone."""
    _, group, sizes = np.unique(survivor, return_inverse=True, return_counts=True)
    # Steps of the golden ratio keep the hues of neighbouring groups far apart.
    hsv = np.stack([group * 0.618034 % 1 * 255, 255 - 70 * (group % 2), 255 - 55 * (group % 3)], axis=-1)
    colours = Image.frombytes("HSV", survivor.shape[::-1], hsv.astype(np.uint8).tobytes()).convert("RGB")
    return np.dstack([np.asarray(colours), np.where(sizes[group] > 1, 150, 0)]).astype(np.uint8)


def _edges(table: NDArray[np.int64]) -> str:
    """Lines between the rows, and the columns, whose numbers differ."""
    rows, columns = table.shape
    across = [f"M0 {(n + 1) / rows:.4f}H1" for n in np.flatnonzero(np.diff(table[:, 0]))]
    down = [f"M{(n + 1) / columns:.4f} 0V1" for n in np.flatnonzero(np.diff(table[0]))]
    return "".join(across + down)


def _data_url(pixels: NDArray[np.integer], kind: str) -> str:
    """Made from bare pixels, it has none of the original's comments or metadata."""
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
