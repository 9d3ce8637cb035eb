"""The user's images, made small enough to embed in the page."""

import base64
import io
from dataclasses import dataclass

from PIL import Image, ImageOps

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media, load_frames_at, load_image
from aim_tune.results.holdout import Holdout, TokenMap
from aim_tune.results.result import Result

MOST_THUMBNAILS = 48
_THUMBNAIL_PIXELS, _MAP_PIXELS = 144, 448


@dataclass(frozen=True)
class Mapped:
    """One item's token maps, each with its picture."""

    config: AimConfig
    item: Item
    panels: list[tuple[str, TokenMap]]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(run: Result, holdout: Holdout) -> dict[int, str]:
    """For the first changed answers, by their places: the first image, or the middle frame."""
    items = {(item.id, item.question, tuple(each.name for each in item.media)): item for item in holdout.items}
    changed = run.chosen.holdout.changed[:MOST_THUMBNAILS] if run.chosen.holdout else ()
    found = {place: items.get((each.id, each.question, each.media)) for place, each in enumerate(changed)}
    first = {place: item.media[0] for place, item in found.items() if item and item.media}
    small = {media: _picture(media, media.frame_count // 2, _THUMBNAIL_PIXELS) for media in set(first.values())}
    return {place: small[media] for place, media in first.items()}


def mapped_items(holdout: Holdout) -> list[Mapped]:
    return [
        Mapped(config, item, [(_picture(item.media[0], m.frame, _MAP_PIXELS, m.cropped), m) for m in maps])
        for config, by_place in holdout.maps.items()
        for place, maps in by_place.items()
        for item in [holdout.items[place]]
    ]


def _picture(media: Media, frame: int, pixels: int, cropped: bool = False) -> str:
    image = load_image(media) if media.kind == "image" else load_frames_at(media, [frame]).frames[0]
    if cropped:
        image = ImageOps.fit(image, (pixels, pixels))
    image.thumbnail((pixels, pixels))
    # A new image has none of the original's comments or metadata.
    Image.frombytes("RGB", image.size, image.tobytes()).save(file := io.BytesIO(), "jpeg", quality=80)
    return data_url(file.getvalue(), "jpeg")
