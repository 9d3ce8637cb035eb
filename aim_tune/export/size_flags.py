"""The servers' own flags for frames and image size. They are all that SGLang and llama.cpp can take of a setting.

Most limit an image's area, where the tuner limits its longest side. The two agree only for some shapes of image, so a
limit is exported only if it gives every held-out item the tokens that it was measured with.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aim_tune.data import Media, visuals_of
from aim_tune.export.target import LOOPBACK, ExportJob, Package
from analytic.errors import InputError
from analytic.geometry import Visual, request_for
from analytic.tiling import NativeResolution, SplitImage
from analytic.tiling.native import native_grid

_VIDEO_CELL_PIXELS = 28  # SGLang scales frames itself, before the model's processor sees them
_INSTEAD = "Export with `target` vllm or transformers, which resize as the tuner does."


class _NoSuchLimit(InputError):
    pass


def pack_sglang(job: ExportJob) -> Package:
    scheme, frames = _native_scheme(job), job.manifest.config.frames
    options: dict[str, Any] = {}
    notes = []
    if job.held_out("image"):
        options["image"] = {"size": _image_area(job, scheme)}
    if videos := job.held_out("video"):
        if frames is None or frames % 2 or any(video.frame_count < frames for video in videos):
            raise InputError(f"SGLang needs an even number of `frames` that no video is shorter than. {_INSTEAD}")
        least = scheme.image_pixels[0] if job.manifest.config.image_size is None else _VIDEO_CELL_PIXELS**2
        most = _most_pixels(job, videos, _VIDEO_CELL_PIXELS, (least, scheme.video_pixels[1]))
        options["video"] = {"nframes": frames, "min_pixels": least, "max_pixels": most, "total_pixels": most * frames}
        notes.append("SGLang takes as many frames, but from first to last, so they are not the very ones measured.")
    return Package(
        serve=[
            *("python", "-m", "sglang.launch_server", "--model-path", *job.model_words(), *job.dtype_words()),
            *("--mm-process-config", json.dumps(options)),
            *(*job.template_words("--default-chat-template-kwargs"), *LOOPBACK),
        ],
        notes=notes,
        banner=str(job.manifest),
    )


def pack_llama_cpp(job: ExportJob) -> Package:
    scheme = _native_scheme(job)
    if job.held_out("video"):
        raise InputError(f"The run was measured on videos, and only image sizes are exported to llama.cpp. {_INSTEAD}")
    area = _image_area(job, scheme).values()
    least_tokens, most_tokens = (max(1, pixels // scheme.token_pixels**2) for pixels in area)
    return Package(
        serve=[
            *("llama-server", "--image-min-tokens", str(least_tokens), "--image-max-tokens", str(most_tokens)),
            *(*job.template_words("--chat-template-kwargs"), *LOOPBACK),
        ],
        notes=[f"Add --model and --mmproj: GGUF files of {job.manifest.model}, whose accuracy was not measured."],
        banner=str(job.manifest),
    )


def vllm_size_options(job: ExportJob) -> dict[str, Any] | None:
    """The options with which stock vLLM shows the model what the run did, or None if it has no such options."""
    scheme, config = job.run.costing.shape.preprocessing, job.manifest.config
    if config.frames or job.held_out("video"):  # vLLM can take as many frames, but it takes other ones
        return None
    if config.image_size is None:
        return {}
    # At other sizes than whole tiles, vLLM counts too few tiles.
    if isinstance(scheme, SplitImage) and config.image_size % scheme.tile_pixels == 0:
        return {"mm_processor_kwargs": {"size": {"longest_edge": config.image_size}}}
    if isinstance(scheme, NativeResolution):
        with suppress(_NoSuchLimit):
            return {"mm_processor_kwargs": {"images_kwargs": {"size": _image_area(job, scheme)}}}
    return None


def _image_area(job: ExportJob, scheme: NativeResolution) -> dict[str, int]:
    """The least and the most pixels of an image, under the names that transformers has for them."""
    most = _most_pixels(job, job.held_out("image"), scheme.token_pixels, scheme.image_pixels)
    return {"shortest_edge": scheme.image_pixels[0], "longest_edge": most}


def _native_scheme(job: ExportJob) -> NativeResolution:
    scheme = job.run.costing.shape.preprocessing
    if not isinstance(scheme, NativeResolution):
        raise InputError(
            f"{job.manifest.target} has flags for the input size of Qwen-VL models only, and this one is "
            f"{job.manifest.model_type}. {_INSTEAD}"
        )
    return scheme


def _most_pixels(job: ExportJob, media: Sequence[Media], cell_pixels: int, area: tuple[int, int]) -> int:
    """The limit for a server that scales `media` to whole cells within `area`, which is the model's own."""
    shape, config = job.run.costing.shape, job.manifest.config
    if config.image_size is None:
        return area[1]
    visuals = visuals_of(media, lambda video: config.frames)
    measured = {visual: request_for(shape, [visual], 0, config.image_size).frames for visual in visuals}

    def served(visual: Visual, limit: int) -> tuple[int, ...]:
        rows, columns = native_grid(visual.width, visual.height, cell_pixels, (area[0], limit))
        return request_for(shape, [Visual(columns * cell_pixels, rows * cell_pixels, visual.frames)], 0, None).frames

    largest = max(frames[0] for frames in measured.values())
    for limit in (cells * cell_pixels**2 for cells in range(largest, 2 * largest + 2)):
        if all(served(visual, limit) == frames for visual, frames in measured.items()):
            return limit
    raise _NoSuchLimit(
        f"{job.manifest.target} limits an image's area, and for this data's mix of shapes no such limit gives the "
        f"tokens that a longest side of {config.image_size} px was measured with. {_INSTEAD}"
    )
