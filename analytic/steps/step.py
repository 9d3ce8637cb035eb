"""What a step declares. Settings, costs, the search's space, cache keys and export checks are derived from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from analytic.deployment import Deployment
from analytic.families import FAMILIES
from analytic.kernels import Amount, Work
from analytic.parameter import Parameters
from analytic.request import Request
from analytic.shapes import ModelShape

Values = Mapping[str, Any]
"""Some of a setting's values, by name."""
Counts = NDArray[np.int64]
"""[layers, settings]: the visual tokens that each layer receives."""


class Stage(IntEnum):
    """Where in a request a step acts."""

    PIXELS = 0
    ENCODER = 1
    PROMPT = 2
    LAYERS = 3


@dataclass
class Tally:
    """One request's costs outside the LLM's layers, for the steps to change. An amount may differ by setting."""

    request: Request
    visual: Counts
    vision: Work
    vision_bytes: Amount
    merging: Work = field(default_factory=Work)
    merging_bytes: Amount = 0.0
    ranking_ms: Amount = 0.0
    ranking_bytes: Amount = 0.0


@dataclass
class StepCost:
    """A step's effect under many settings at once, on requests of up to `most_tokens`. By default it has none."""

    settings: Sequence[Any]
    shape: ModelShape
    deployment: Deployment
    most_tokens: int

    def tokens_left(self, frames: tuple[int, ...], visual: Counts) -> Counts:
        """The counts after this step, from the sizes of the unreduced frames and the counts before it."""
        return visual

    def add_to(self, tally: Tally) -> None:
        pass


@dataclass(frozen=True)
class Scope:
    """What a step may consult when it chooses the values to search."""

    shape: ModelShape
    target: str
    fixed: Values
    """The values that the user has pinned."""
    is_timed: bool
    """A time is limited, or is to be made short."""
    preprocessings: Sequence[Any]
    """Settings with each number of frames and image size that is costed. The first is the user's."""
    times_encoder: bool = False
    """The vision encoder is part of a cost that matters."""

    def options(self, name: str, usual: Sequence[Any]) -> Sequence[Any]:
        return [self.fixed[name]] if name in self.fixed else usual


@dataclass(frozen=True)
class Step(Parameters):
    """A frozen dataclass of parameters, and a base of `Setting`, which calls each step's own version of a method."""

    stage: ClassVar[Stage]
    action: ClassVar[str]
    """Ends the sentence "vLLM cannot ..."."""
    targets: ClassVar[tuple[str, ...]] = ("transformers",)
    cost: ClassVar[type[StepCost]] = StepCost
    count_parameters: ClassVar[tuple[str, ...]] = ()
    """Those that act only through the token counts, so that values with equal counts are one setting."""
    fine_parameters: ClassVar[tuple[str, ...]] = ()
    """Where this step is the last that is on, a search keeps one value of these for each band of cost."""

    @classmethod
    def targets_for(cls, model_type: str | None) -> tuple[str, ...]:
        """vLLM runs a step inside the model only through our plugin, which does not serve every family."""
        family = FAMILIES.get(model_type or "")
        if cls.stage == Stage.PIXELS or family is None or family.vllm:
            return cls.targets
        return tuple(target for target in cls.targets if target != "vllm")

    def is_on(self) -> bool:
        raise NotImplementedError

    def words(self) -> list[str]:
        """The step's part of a setting's name."""
        raise NotImplementedError

    def plain_words(self, layers: int) -> list[str]:
        """What the step does to a model of so many layers, for someone who does not know its parameters."""
        return self.words()

    def check(self) -> None:
        """Refuse values that do not go together."""

    def cautions(self, shape: ModelShape) -> list[str]:
        """What the user should be told about these values on this model."""
        return []

    def unused(self, counts: Sequence[int] | None = None) -> tuple[str, ...]:
        """The parameters that change nothing in this setting, or on a request whose layers get `counts` tokens."""
        return ()

    @staticmethod
    def search_values(scope: Scope, later: Values) -> list[Values]:
        """The values worth trying beside those of the `later` steps. No values leave the step off."""
        return [{}]

    @staticmethod
    def baselines(scope: Scope) -> dict[str, list[Values]]:
        """What a user would try without a search, by label. Of each list, the costliest that fits is run."""
        return {}


@lru_cache(maxsize=4096)
def exact(share: float) -> tuple[int, int]:
    """A share's numerator and denominator: 0.29 of 100 tokens is 29, where floats give 28."""
    return Fraction(float(share)).limit_denominator(1_000_000).as_integer_ratio()


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def distinct(values: Sequence[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values, and the place of each of `values` among them."""
    places: dict[Any, int] = {}
    index = np.array([places.setdefault(value, len(places)) for value in values], np.intp)
    return list(places), index
