"""Show the model fewer frames or a smaller image. Its cost is in the requests, which are built for each value."""

from dataclasses import dataclass
from typing import Annotated

from analytic.parameter import POSITIVE, Parameter
from analytic.steps.step import Scope, Stage, Step, Values
from analytic.tiling import SplitImage, Tiling

_SMALLER = (7 / 8, 3 / 4, 5 / 8, 1 / 2, 3 / 8, 1 / 4, 1 / 8, 1 / 16)
_MORE_FRAMES = (2, 4, 6)
_LEAST_PIXELS = 56


@dataclass(frozen=True)
class Preprocessing(Step):
    """None is the model's own. These act before the model, so `prepare` applies them and `apply` does not."""

    frames: Annotated[int | None, Parameter("Frames to sample from each video.", *POSITIVE)] = None
    image_size: Annotated[int | None, Parameter("Longest side of an image, in pixels.", *POSITIVE)] = None

    stage = Stage.PIXELS
    action = "limit frames and image size"
    targets = ("transformers", "vllm", "sglang", "llama.cpp")

    def is_on(self) -> bool:
        return self.frames is not None or self.image_size is not None

    def words(self) -> list[str]:
        words = []
        if self.frames:
            words.append("1 frame" if self.frames == 1 else f"{self.frames} frames")
        if self.image_size:
            words.append(f"{self.image_size} px")
        return words

    def plain_words(self, layers: int) -> list[str]:
        return [f"images of {word}" if word.endswith("px") else word for word in Preprocessing.words(self)]

    def other_inputs(self, tiling: Tiling | None, frames: int, longest_side: int, more_frames: bool) -> list[Values]:
        """The values worth costing for a slice whose typical video has `frames` and image has `longest_side`."""
        shares = _SMALLER + _MORE_FRAMES if more_frames else _SMALLER
        counts = [round(frames * share) for share in shares]
        sizes = [round(min(longest_side, self.image_size or longest_side) * share) for share in _SMALLER]
        if isinstance(tiling, SplitImage):  # only whole tiles save anything
            sizes = list(range(tiling.tile_pixels, self.image_size or tiling.longest_edge or 0, tiling.tile_pixels))
        return [
            *({"frames": count} for count in counts if count not in (0, frames)),
            *({"image_size": size} for size in sizes if size >= _LEAST_PIXELS),
        ]

    @staticmethod
    def baselines(scope: Scope) -> dict[str, list[Values]]:
        own, *others = scope.preprocessings
        return {
            "fewer frames": [{"frames": each.frames} for each in others if each.image_size == own.image_size],
            "smaller image": [{"image_size": each.image_size} for each in others if each.image_size != own.image_size],
        }
