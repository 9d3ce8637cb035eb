"""Time the phases of real requests to the patched model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from aim_tune.config import AimConfig
from aim_tune.data.video import encode_video
from aim_tune.evaluate.loading import DTYPES, choose_dtype, load_model, load_processor
from aim_tune.inputs import prepare
from aim_tune.model_files import ModelFiles
from aim_tune.profiling.clock import hardware_name, now_ms
from aim_tune.runtime.patch import apply
from analytic.errors import InputError
from analytic.geometry import Visual, request_for
from analytic.request import Request

DECODE_STEPS = 4


@dataclass(frozen=True)
class Timing:
    """Measured, with the meanings that `Cost` gives these names."""

    vision_ms: float
    prefill_ms: float
    ttft_ms: float
    decode_ms_per_token: float


class LocalModel:
    """A model loaded on this machine. Time does not depend on what media show, so it is timed on made-up ones."""

    def __init__(self, files: ModelFiles) -> None:
        dtype = choose_dtype(None)
        self.shape, self.processor, self.model = files.shape, load_processor(files), load_model(files, dtype)
        self.hardware = hardware_name(self.model.device, DTYPES[dtype])

    def time(
        self,
        visuals: Sequence[Visual],
        text_tokens: int,
        configs: Sequence[AimConfig],
        batch_size: int = 1,
        repeats: int = 3,
    ) -> tuple[Request, list[Timing]]:
        """The request as it ran, with about `text_tokens` of text, and its timings. All use the first's image size."""
        # H.264 stores only even sides.
        visuals = [
            replace(v, width=v.width + v.width % 2, height=v.height + v.height % 2) if v.frames else v for v in visuals
        ]
        preprocessing = replace(configs[0], frames=max(visual.frames or 1 for visual in visuals))
        request = request_for(self.shape, visuals, 0, preprocessing.image_size)
        media = [_made_up(visual) for visual in visuals]

        def inputs_with(words: int) -> Any:
            content = [*media, {"type": "text", "text": "Say" + " more" * words}]
            return prepare(self.processor, [{"role": "user", "content": content}], preprocessing)

        def text_in(inputs: Any) -> int:
            return inputs["input_ids"].shape[1] - sum(request.frames)

        inputs = inputs_with(max(0, text_tokens - text_in(inputs_with(0)))).to(self.model.device, self.model.dtype)
        batch = {key: torch.cat([value] * batch_size) for key, value in inputs.items() if torch.is_tensor(value)}
        try:
            timings = time_requests(self.model, batch, configs, repeats)
        except torch.OutOfMemoryError as error:
            raise InputError("This machine ran out of memory. Lower `batch_size`, `frames` or `image_size`.") from error
        return replace(request, text_tokens=text_in(inputs)), timings


def time_requests(model: Any, inputs: Mapping[str, Any], configs: Sequence[AimConfig], repeats: int) -> list[Timing]:
    """The medians of `repeats` calls to `generate()` for each config. The configs take turns, after a warm-up."""
    rounds = [[_phases(model, inputs, config) for config in configs] for _ in range(repeats + 1)]
    return [Timing(*phases) for phases in np.median(rounds[1:], axis=0).tolist()]


def _phases(model: Any, inputs: Mapping[str, Any], config: AimConfig) -> list[float]:
    entered: list[float] = []
    answered: list[float] = []
    tokens = DECODE_STEPS + 1
    with ExitStack() as undo, torch.inference_mode():
        if config.reduces:
            undo.enter_context(apply(model, config))
        decoder, head = model.get_decoder(), model.get_output_embeddings()
        undo.enter_context(decoder.register_forward_pre_hook(lambda *_: entered.append(now_ms(model.device))))
        undo.enter_context(head.register_forward_hook(lambda *_: answered.append(now_ms(model.device))))
        start = now_ms(model.device)
        model.generate(**inputs, do_sample=False, use_cache=True, min_new_tokens=tokens, max_new_tokens=tokens)
    return [entered[0] - start, answered[0] - entered[0], answered[0] - start, float(np.median(np.diff(answered)))]


def _made_up(visual: Visual) -> dict[str, Any]:
    """A part of a chat message: blotches of colour."""
    blotches = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    image = Image.fromarray(blotches).resize((visual.width, visual.height))
    if visual.frames is None:
        return {"type": "image", "image": image}
    return {"type": "video", "video": encode_video([image] * visual.frames, image.size, fps=1)}
