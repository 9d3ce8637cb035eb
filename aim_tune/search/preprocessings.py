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


def preprocessings_of(
    subject: Subject, more_frames: bool, text_tokens: int | None
) -> dict[AimConfig, Sequence[Request]]:
    """The slice's requests under the user's preprocessing, and then under each other that changes its tokens."""
    unreduced = subject.unreduced
    media = {each for item in subject.data.items for each in item.media}
    frames = [len(subject.prompts.frames(each, unreduced.frames)) for each in media if each.kind == "video"]
    longest_side = median_low(max(each.width, each.height) for each in media)
    others = unreduced.other_inputs(
        subject.files.shape.preprocessing, median_low(frames or [0]), longest_side, more_frames
    )

    kept = {tuple(subject.requests(unreduced, text_tokens)): unreduced}
    for other in (replace(unreduced, **values) for values in others if values.get("frames", 0) <= MAX_FRAMES):
        with suppress(InputError):  # too few frames for this model, or more tokens than its context
            subject.prompts.check(subject.data.items, other)
            kept.setdefault(tuple(subject.requests(other, text_tokens)), other)
    return {preprocessing: requests for requests, preprocessing in kept.items()}
