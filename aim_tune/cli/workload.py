"""The requests that `aim-tune cost` prices: a slice's, a preset's, or one made from the flags."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aim_tune.model_files import ModelFiles, question_tokens
from analytic.errors import InputError
from analytic.geometry import MAX_FRAMES, Visual, request_for
from analytic.request import Request
from analytic.steps.preprocess import Preprocessing

if TYPE_CHECKING:
    from aim_tune.data import Media, Slice

TEXT_TOKENS = 100
IMAGE_PIXELS = 1024
FRAME_PIXELS = 448


@dataclass(frozen=True)
class Workload:
    requests: list[Request]
    visuals: Mapping[Request, list[Visual]]
    """The media of each request."""
    description: str
    notes: tuple[str, ...] = ()


def from_flags(model: ModelFiles, sizes: Preprocessing, text_tokens: int | None, frame_tokens: int | None) -> Workload:
    """One square image, or with `frames` one square video."""
    preset = model.preset
    text_tokens = text_tokens or (preset.paper_text_tokens if preset else TEXT_TOKENS)
    visuals, notes = [], []
    if frame_tokens:
        if (count := sizes.frames or 1) > MAX_FRAMES:
            raise InputError(f"--frames must be at most {MAX_FRAMES:,}, not {count:,}.")
        request, what = Request((frame_tokens,) * count, text_tokens), f"{count} × {frame_tokens} features"
        notes.append("With --frame-tokens there are no pixels, so the vision encoder is left out.")
    elif preset and (sizes.frames or not sizes.image_size):
        count = sizes.frames or preset.paper_frames
        request, visuals = preset.request_with(count, text_tokens), [preset.video(count)]
        what = f"{count} frames" if count > 1 else "one image"
    elif model.shape.tower is None:
        if sizes.frames or sizes.image_size:
            raise InputError(f"{model.source} is text-only. To cost it behind some encoder, give --frame-tokens.")
        request, what = Request((), text_tokens), "text"
        notes.append("This model is text-only. To cost it behind some encoder, give --frame-tokens and --frames.")
    else:
        side = sizes.image_size or (FRAME_PIXELS if sizes.frames else IMAGE_PIXELS)
        visuals = [Visual(side, side, sizes.frames)]
        request = request_for(model.shape, visuals, text_tokens, sizes.image_size)
        what = f"{f'{sizes.frames} frames' if sizes.frames else 'one image'} of {side}×{side}"
    tokens = f"{sum(request.frames):,} visual and {request.text_tokens:,} text tokens"
    return Workload([request], {request: visuals}, f"{what}: {tokens}", tuple(notes))


def from_slice(model: ModelFiles, sizes: Preprocessing, text_tokens: int | None, data: "Slice") -> Workload:
    from aim_tune.data import visuals_of

    preset, count = model.preset, len(data.items)
    text_tokens = text_tokens or (preset.paper_text_tokens if preset else None)
    chats = ["\n".join(message.text for message in item.messages) for item in data.items]
    texts = [text_tokens] * count if text_tokens else question_tokens(model, chats)
    notes: tuple[str, ...] = ()
    if texts is None:
        texts = [TEXT_TOKENS] * count
        notes = (f"The model has no tokenizer.json, so each question counts {TEXT_TOKENS} tokens (--text-tokens).",)
    videos = {media for item in data.items for media in item.media if media.kind == "video"}
    frames = _frame_counts(model, videos, sizes.frames or (preset.paper_frames if preset else None))
    visuals = [visuals_of(item.media, frames.get) for item in data.items]
    requests = [request_for(model.shape, *item, sizes.image_size) for item in zip(visuals, texts, strict=True)]
    visual, text = sum(sum(each.frames) for each in requests), sum(each.text_tokens for each in requests)
    means = f"{visual / count:,.0f} visual and {text / count:,.0f} text tokens"
    description = f"{count:,} items of {data.name}, with a mean of {means}"
    return Workload(requests, dict(zip(requests, visuals, strict=True)), description, notes)


def _frame_counts(model: ModelFiles, videos: set["Media"], frames: int | None) -> dict["Media", int]:
    from aim_tune.data import frame_indices

    if frames or not videos:
        return {video: len(frame_indices(video, frames or 1)) for video in videos}
    # Only the processor knows how many frames it would take, and loading it imports torch.
    from aim_tune.evaluate.loading import load_processor
    from aim_tune.inputs import sampled_frames

    try:
        processor = load_processor(model)
    except InputError as error:
        raise InputError(f"Give --frames, since the model's own sampling is not known. {error}") from error
    return {video: len(sampled_frames(processor, video, None)) for video in videos}
