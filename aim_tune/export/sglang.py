"""SGLang's flags for frames and image size. It has no seam for AIM itself."""

import json
from typing import Any

from aim_tune.export.area import INSTEAD, held_out, most_pixels, native_scheme
from aim_tune.export.target import LOOPBACK, ExportJob, Package
from analytic.errors import InputError

_VIDEO_CELL_PIXELS = 28  # SGLang scales frames itself, before the model's processor sees them


def pack(job: ExportJob) -> Package:
    scheme, frames = native_scheme(job), job.manifest.config.frames
    options: dict[str, Any] = {}
    notes = []
    if images := held_out(job, "image"):
        most = most_pixels(job, images, scheme.token_pixels, scheme.image_pixels)
        options["image"] = {"size": {"shortest_edge": scheme.image_pixels[0], "longest_edge": most}}
    if videos := held_out(job, "video"):
        if frames is None or frames % 2 or any(video.frame_count < frames for video in videos):
            raise InputError(f"SGLang needs an even --frames that no video is shorter than. {INSTEAD}")
        least = scheme.image_pixels[0] if job.manifest.config.image_size is None else _VIDEO_CELL_PIXELS**2
        most = most_pixels(job, videos, _VIDEO_CELL_PIXELS, (least, scheme.video_pixels[1]))
        options["video"] = {"nframes": frames, "min_pixels": least, "max_pixels": most, "total_pixels": most * frames}
        notes.append("SGLang takes as many frames, but from first to last, so they are not the very ones measured.")
    return Package(
        serve=[
            *("python", "-m", "sglang.launch_server", "--model-path", *job.model_words(), *job.dtype_words()),
            *("--mm-process-config", json.dumps(options), *LOOPBACK),
        ],
        notes=notes,
        banner=str(job.manifest),
    )
