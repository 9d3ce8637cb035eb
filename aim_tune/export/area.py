"""Servers without our code limit an image's area, where the tuner limits its longest side.

The two agree only for some shapes of image, so a limit is exported only if it gives every held-out item the tokens
that it was measured with.
"""

from collections.abc import Sequence

from aim_tune.data import Media
from aim_tune.export.target import ExportJob
from aim_tune.results.holdout import load_holdout
from analytic.errors import InputError
from analytic.geometry import Visual, request_for
from analytic.tiling import NativeResolution
from analytic.tiling.native import native_grid

INSTEAD = "Export with `target` vllm or transformers, which resize as the tuner does."


def native_scheme(job: ExportJob) -> NativeResolution:
    scheme = job.run.costing.shape.preprocessing
    if not isinstance(scheme, NativeResolution):
        raise InputError(
            f"{job.manifest.target} has flags for the input size of Qwen-VL models only, and this one is "
            f"{job.manifest.model_type}. {INSTEAD}"
        )
    return scheme


def held_out(job: ExportJob, kind: str) -> list[Media]:
    return [media for item in load_holdout(job.run_folder).items for media in item.media if media.kind == kind]


def most_pixels(job: ExportJob, media: Sequence[Media], cell_pixels: int, area: tuple[int, int]) -> int:
    """The limit for a server that scales `media` to whole cells within `area`, which is the model's own."""
    shape, config = job.run.costing.shape, job.manifest.config
    if config.image_size is None:
        return area[1]
    visuals = {Visual(each.width, each.height, config.frames if each.kind == "video" else None) for each in media}
    measured = {visual: request_for(shape, [visual], 0, config.image_size).frames for visual in visuals}

    def served(visual: Visual, limit: int) -> tuple[int, ...]:
        rows, columns = native_grid(visual.width, visual.height, cell_pixels, (area[0], limit))
        return request_for(shape, [Visual(columns * cell_pixels, rows * cell_pixels, visual.frames)], 0, None).frames

    largest = max(frames[0] for frames in measured.values())
    for limit in (cells * cell_pixels**2 for cells in range(largest, 2 * largest + 2)):
        if all(served(visual, limit) == frames for visual, frames in measured.items()):
            return limit
    raise InputError(
        f"{job.manifest.target} limits an image's area, and for this data's mix of shapes no such limit gives the "
        f"tokens that a longest side of {config.image_size} px was measured with. {INSTEAD}"
    )
