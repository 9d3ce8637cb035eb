"""Answer lmms-eval's requests with the tuner's own loading, preprocessing and runtime."""

from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from lmms_eval.api.instance import GenerationResult, TokenCounts
from lmms_eval.api.model import lmms
from lmms_eval.protocol import ChatMessages
from loguru import logger
from tqdm import tqdm

from aim_tune.config import AimConfig
from aim_tune.data.video import probe_video
from aim_tune.evaluate.loading import end_tokens, load_model, load_processor
from aim_tune.export.points import load_chosen
from aim_tune.inputs import prepare
from aim_tune.model_files import ModelFiles, read_model, tuned_model
from aim_tune.results.result import folder_of
from aim_tune.runtime.patch import apply
from analytic.errors import InputError

_MAX_NEW_TOKENS = 1024


class AimChatModel(lmms):
    """`run=FOLDER` takes a run's model and choice, and with `unreduced=true` its baseline.

    `pretrained=MODEL` takes any model, with the fields of `AimConfig` as further arguments.
    """

    is_simple = False

    def __init__(
        self,
        run: str | None = None,
        pretrained: str | None = None,
        unreduced: bool = False,
        dtype: str | None = None,
        batch_size: int | str = 1,
        device: str | None = None,
        **setting: Any,
    ) -> None:
        super().__init__()
        if str(batch_size) != "1" or device is not None:
            raise InputError("The aim model takes one request at a time, on the best device. Leave out those flags.")
        files, self.config = _model_and_config(run, pretrained, unreduced, setting)
        self.accelerator = Accelerator()
        self.processor, self.model = load_processor(files), load_model(files, dtype)
        self.device = self.model.device
        logger.info("AIM setting: {}; {} at {}", self.config, files.source, files.revision)

    def generate_until(self, requests: list[Any]) -> list[GenerationResult]:
        with apply(self.model, self.config), torch.inference_mode():
            return [self._answer(*each.args) for each in tqdm(requests, "Answering", disable=self.rank != 0)]

    def generate_until_multi_round(self, requests: list[Any]) -> list[str]:
        raise NotImplementedError("The aim model runs single-round generation tasks only.")

    def loglikelihood(self, requests: list[Any]) -> list[tuple[float, bool]]:
        raise NotImplementedError("The aim model runs single-round generation tasks only.")

    def _answer(
        self, context: str, to_messages: Any, options: dict[str, Any], doc_id: int, task: str, split: str
    ) -> GenerationResult:
        chat = ChatMessages(messages=to_messages(self.task_dict[task][split][doc_id])).to_hf_messages()
        messages = [{**message, "content": [_part(part) for part in message["content"]]} for message in chat]
        inputs = prepare(self.processor, messages, self.config).to(self.device, self.model.dtype)
        samples = options.get("do_sample", True) and (options.get("temperature") or 0) > 0
        sequence = self.model.generate(
            **inputs,
            max_new_tokens=options.get("max_new_tokens", _MAX_NEW_TOKENS),
            num_beams=options.get("num_beams", 1),
            repetition_penalty=options.get("repetition_penalty", 1.0),
            do_sample=samples,
            use_cache=True,
            eos_token_id=end_tokens(self.model, self.processor),
            **{name: options[name] for name in ("temperature", "top_p", "top_k") if samples and name in options},
        )[0, inputs["input_ids"].shape[1] :]
        text = self.processor.tokenizer.decode(sequence, skip_special_tokens=True).lstrip()
        # A blank line is lmms-eval's default stop, which would cut reasoning short. Its Qwen models ignore it too.
        stops = options.get("until") or []
        for stop in {*([stops] if isinstance(stops, str) else stops)} - {"", "\n\n"}:
            text = text.partition(stop)[0]
        return GenerationResult(text.rstrip(), TokenCounts(output_tokens=len(sequence)))


def _part(part: dict[str, Any]) -> dict[str, Any]:
    """A task may ask about a part of a video, and may hold images in any mode."""
    kind = part["type"]
    if kind == "audio":
        raise InputError("The aim model takes no audio.")
    if kind == "image" and hasattr(part["image"], "convert"):
        return {"type": kind, kind: part["image"].convert("RGB")}
    if kind == "video":
        about = part | part["video"] if isinstance(part["video"], dict) else part | {"path": part["video"]}
        path = about.get("path") or about["url"]
        span = (about.get("video_start") or 0.0, about.get("video_end") or float("inf"))
        return {"type": kind, kind: probe_video(Path(path), str(path), span)}
    return part


def _model_and_config(
    run: str | None, pretrained: str | None, unreduced: bool, setting: dict[str, Any]
) -> tuple[ModelFiles, AimConfig]:
    if unknown := sorted(setting.keys() - AimConfig().to_dict().keys()):
        raise InputError(f"The aim model has no argument {unknown[0]!r}.")
    if run is None and pretrained is not None:
        config = AimConfig(**setting)
        return read_model(str(pretrained)), config.preprocessing if unreduced else config
    if run is None or pretrained is not None or setting:
        raise InputError("Give --model_args either run=FOLDER, or pretrained=MODEL with a setting such as ratio=0.25.")
    result = load_chosen(Path(str(run)))
    files = tuned_model(result.model, result.provenance.get("revision"), folder_of(str(run)))
    return files, (result.baseline if unreduced else result.chosen).config
