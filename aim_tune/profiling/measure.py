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
from aim_tune.evaluate.clock import hardware_name, now_ms
from aim_tune.evaluate.loading import load_model, load_processor
from aim_tune.inputs import prepare
from aim_tune.model_files import ModelFiles
from aim_tune.runtime.patch import apply
from analytic.errors import InputError
from analytic.geometry import Visual, request_for
from analytic.request import Request

DECODE_STEPS = 4
_STRIDE = DECODE_STEPS + 1
"""Prompts that differ by this many tokens share no length, even while they are answered."""


@dataclass(frozen=True)
class Timing:
    """Measured, with the meanings that `Cost` gives these names."""

    vision_ms: float
    prefill_ms: float
    ttft_ms: float
    decode_ms_per_token: float


class LocalModel:
    """A model loaded on this machine. Time does not depend on what media show, so it is timed on made-up ones."""

    def __init__(self, files: ModelFiles, model: Any = None) -> None:
        """`model` stands in for the weights in `files`."""
        self.shape, self.processor = files.shape, load_processor(files)
        self.model = load_model(files, None) if model is None else model
        self.hardware = hardware_name(self.model.device, self.model.dtype)

    def time(
        self,
        visuals: Sequence[Visual],
        text_tokens: int,
        configs: Sequence[AimConfig],
        batch_size: int = 1,
        repeats: int = 3,
    ) -> tuple[Request, list[Timing]]:
        """The median request, with `text_tokens` of text if it can, and its timings. All use the first's image size."""
        # H.264 stores only even sides.
        visuals = [
            replace(v, width=v.width + v.width % 2, height=v.height + v.height % 2) if v.frames else v for v in visuals
        ]
        preprocessing = replace(configs[0], frames=max(visual.frames or 1 for visual in visuals))
        request = request_for(self.shape, visuals, 0, preprocessing.image_size)
        content = [*map(_made_up, visuals), {"type": "text", "text": "Say"}]
        inputs = prepare(self.processor, [{"role": "user", "content": content}], preprocessing)
        inputs = inputs.to(self.model.device, self.model.dtype)
        least_text = inputs["input_ids"].shape[1] - sum(request.frames) + _STRIDE * (repeats - 1) // 2
        try:
            batch = {key: torch.cat([value] * batch_size) for key, value in inputs.items() if torch.is_tensor(value)}
            timings = time_requests(self.model, _lengthened(batch, max(0, text_tokens - least_text)), configs, repeats)
        except torch.OutOfMemoryError as error:
            raise InputError("This machine ran out of memory. Lower `batch_size`, `frames` or `image_size`.") from error
        return replace(request, text_tokens=max(text_tokens, least_text)), timings


def time_requests(model: Any, inputs: Mapping[str, Any], configs: Sequence[AimConfig], repeats: int) -> list[Timing]:
    """The medians of `repeats` calls to `generate()` for each config. The configs take turns, after a warm-up.

    Real prompts differ in length, and some kernels do slow work once for each new shape. So every round has a length
    of its own. The warm-up is the longest, which leaves the memory for the others allocated, and `inputs` come last.
    """
    prompts = [_lengthened(inputs, _STRIDE * number) for number in reversed(range(repeats + 1))]
    rounds = [[_phases(model, prompt, config) for config in configs] for prompt in prompts]
    return [Timing(*phases) for phases in np.median(rounds[1:], axis=0).tolist()]


def _lengthened(inputs: Mapping[str, Any], tokens: int) -> dict[str, Any]:
    """The prompt with its last token, which is text, said `tokens` more times."""
    longer = dict(inputs)
    for name, value in inputs.items():
        if value.shape == inputs["input_ids"].shape:
            longer[name] = torch.cat([value, value[:, -1:].expand(-1, tokens)], dim=1)
    return longer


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
