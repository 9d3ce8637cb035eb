"""The model and the slice that are to be measured, checked before any weights are loaded."""

from dataclasses import dataclass
from statistics import mean
from typing import Self

from aim_tune.config import AimConfig
from aim_tune.data import Slice
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.lengths import AnswerLengths
from aim_tune.evaluate.loading import LocalMachine, load_model, load_processor, local_machine
from aim_tune.evaluate.measurement_cache import MeasurementCache
from aim_tune.evaluate.measurements import Measurements, block_items
from aim_tune.evaluate.prompts import Prompts
from aim_tune.model_files import ModelFiles
from aim_tune.progress import Progress
from analytic.errors import InputError
from analytic.request import Request


@dataclass(frozen=True)
class Subject:
    files: ModelFiles
    data: Slice
    unreduced: AimConfig
    """The user's preprocessing, with no reduction."""
    machine: LocalMachine
    prompts: Prompts
    lengths: AnswerLengths

    @classmethod
    def of(
        cls,
        files: ModelFiles,
        data: Slice,
        unreduced: AimConfig,
        dtype: str | None = None,
        max_new_tokens: int | None = None,
    ) -> Self:
        kinds = {media.kind for item in data.items for media in item.media}
        if not kinds:
            raise InputError(f"No item of {data.name} has an image or a video, so there is nothing to reduce.")
        if unreduced.frames and "video" not in kinds:
            raise InputError(f"`frames` samples videos, and {data.name} has none. Leave it out.")
        machine = local_machine(files, dtype)
        prompts = Prompts(load_processor(files), files.shape)
        prompts.check(data.items, unreduced)
        return cls(files, data, unreduced, machine, prompts, AnswerLengths(prompts, max_new_tokens))

    @property
    def dtype(self) -> str:
        return self.machine.dtype

    def requests(self, preprocessing: AimConfig, text_tokens: int | None = None) -> list[Request]:
        return [self.prompts.request(item, preprocessing, text_tokens) for item in self.data.items]

    def measurements(self, cache: MeasurementCache | None = None, progress: Progress | None = None) -> Measurements:
        def load() -> Evaluator:
            return Evaluator(load_model(self.files, self.dtype), self.lengths, self.files.revision or self.files.source)

        block = block_items(mean(self.prompts.tokens(item, self.unreduced) for item in self.data.items))
        return Measurements(
            self.data.items, self.unreduced, self.lengths, load, block, cache or MeasurementCache(), progress
        )
