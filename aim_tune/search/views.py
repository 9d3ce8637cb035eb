"""The other numbers of frames and image sizes that a run considers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median_low

from aim_tune.config import AimConfig
from aim_tune.data.limits import MAX_FRAMES
from aim_tune.evaluate.subject import Subject
from analytic.errors import InputError
from analytic.request import Request
from analytic.shapes import SplitImage

_SMALLER = (7 / 8, 3 / 4, 5 / 8, 1 / 2, 3 / 8, 1 / 4, 1 / 8, 1 / 16)
_MORE_FRAMES = (2, 4, 6)
_LEAST_PIXELS = 56


def views_of(subject: Subject, more_frames: bool, text_tokens: int | None) -> dict[AimConfig, Sequence[Request]]:
    """The slice's requests under the user's preprocessing, and then under each other that changes its tokens."""
    unreduced = subject.unreduced
    media = {each for item in subject.data.items for each in item.media}
    options: list[AimConfig] = []
    if videos := [each for each in media if each.kind == "video"]:
        frames = median_low(len(subject.prompts.frames(video, unreduced.frames)) for video in videos)
        counts = [round(frames * share) for share in (*_SMALLER, *(_MORE_FRAMES if more_frames else ()))]
        options += [
            replace(unreduced, frames=count) for count in counts if 1 <= count <= MAX_FRAMES and count != frames
        ]
    scheme = subject.files.shape.preprocessing
    longest = median_low(max(each.width, each.height) for each in media)
    sizes = [round(min(longest, unreduced.image_size or longest) * share) for share in _SMALLER]
    if isinstance(scheme, SplitImage):  # only whole tiles save anything
        sizes = list(range(scheme.tile_pixels, unreduced.image_size or scheme.longest_edge or 0, scheme.tile_pixels))
    options += [replace(unreduced, image_size=size) for size in sizes if size >= _LEAST_PIXELS]

    kept = {tuple(subject.requests(unreduced, text_tokens)): unreduced}
    for view in options:
        with suppress(InputError):  # too few frames for this model, or more tokens than its context
            subject.prompts.check(subject.data.items, view)
            kept.setdefault(tuple(subject.requests(view, text_tokens)), view)
    return {view: requests for requests, view in kept.items()}
