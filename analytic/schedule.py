"""A setting: a value for each parameter of each step. The cost model and the runtime both obey it."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from analytic.errors import InputError
from analytic.steps.encode import Encoding
from analytic.steps.merge import Merging
from analytic.steps.preprocess import Preprocessing
from analytic.steps.prune import Pruning
from analytic.steps.step import Stage, Step, Values


@dataclass(frozen=True)
class _FirstFields:
    """The order of the positional arguments. Export ids always hold these, and other values only if they are set."""

    ratio: Any
    l1: Any
    l2: Any
    ranker: Any
    floor: Any
    frames: Any
    image_size: Any
    weighted: Any


@dataclass(frozen=True)
class Setting(Preprocessing, Encoding, Merging, Pruning, _FirstFields):  # type: ignore[misc]  # class variables differ
    """The steps are this class's bases, and a new step is registered by adding it to them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for step in self.steps():
            step.check(self)

    @classmethod
    @cache
    def steps(cls, first: Stage = Stage.PIXELS, last: Stage = Stage.LAYERS) -> list[type[Step]]:
        """Those of the stages from `first` to `last`, in the order in which a request meets them."""
        steps: list[Any] = [base for base in cls.__mro__ if Step in base.__bases__]
        return sorted((step for step in steps if first <= step.stage <= last), key=lambda step: step.stage)

    @classmethod
    def fixed_values(cls, target: str = "transformers", /, **given: Any) -> dict[str, Any]:
        """Check the values that a search is to keep. None is a value that was not given."""
        known = {parameter.name: parameter for parameter in cls.parameters()}
        if unknown := sorted(given.keys() - known):
            raise InputError(f"A setting has no `{unknown[0]}`. It has {', '.join(known)}.")
        fixed = {name: known[name].checked(value) for name, value in given.items() if value is not None}
        first = fixed.get("l1", 1)  # The search supplies the end of a schedule that was left out.
        prunes = any(map(fixed.get, Pruning.count_parameters))
        cls(**({"l1": first, "l2": first + 1} if prunes else {}) | fixed).check_target(target)
        return fixed

    def steps_on(self) -> list[type[Step]]:
        return [step for step in self.steps() if step.is_on(self)]

    @property
    def reduces(self) -> bool:
        """Whether the model itself runs differently."""
        return any(step.is_on(self) for step in self.steps(Stage.ENCODER))

    @property
    def shortens_prompt(self) -> bool:
        return any(step.is_on(self) for step in self.steps(Stage.PROMPT))

    @property
    def preprocessing(self) -> Self:
        """The same frames and image size, with no reduction. It decides a request's unreduced tokens."""
        return self.up_to(Stage.PIXELS)

    @property
    def encoding(self) -> Self:
        """The part that decides the encoder's features."""
        return self.up_to(Stage.ENCODER)

    def up_to(self, stage: Stage) -> Self:
        """This setting with the steps of later stages left off."""
        later = [step for step in self.steps() if step.stage > stage]
        return replace(self, **{each.name: each.default for step in later for each in step.parameters()})

    def key(self, stage: Stage = Stage.LAYERS) -> tuple[tuple[str, Any], ...]:
        """The values up to `stage` that are not defaults, by name, so that a new parameter changes no key.

        Settings with the same `key(Stage.PROMPT)` give the first layer the same input, and can share layers.
        """
        pairs = []
        for step in self.steps(last=stage):
            for each in step.parameters():
                if (value := getattr(self, each.name)) != each.default:
                    pairs.append((each.name, each.stored(value)))
        return tuple(sorted(pairs))

    def to_dict(self) -> dict[str, Any]:
        """Every value, as plain JSON."""
        return {each.name: each.stored(getattr(self, each.name)) for each in self.parameters()}

    def id_values(self) -> dict[str, Any]:
        """What an export's id is made of."""
        return {name: getattr(self, name) for name in _FirstFields.__annotations__} | dict(self.key())

    def agrees_with(self, fixed: Values) -> bool:
        """Whether it has the pinned values, wherever they make a difference."""
        differing = {name for name, value in fixed.items() if getattr(self, name) != value}
        return not differing or differing <= {name for step in self.steps() for name in step.unused(self)}

    def runs_on(self, target: str, model_type: str | None = None) -> bool:
        return all(target in step.targets_for(model_type) for step in self.steps_on())

    @classmethod
    def check_searchable(cls, target: str, model_type: str) -> None:
        if not any(target in step.targets_for(model_type) for step in cls.steps(Stage.ENCODER)):
            title = _TITLES.get(target, target)
            raise InputError(f"{title} cannot reduce the tokens of {model_type} models. Use `target` transformers.")

    def check_target(self, target: str, model_type: str | None = None) -> None:
        for step in self.steps():
            if target not in step.targets_for(model_type) and step.is_on(self):
                where = f" for {model_type} models" if target in step.targets else ""
                given = [f"`{each.name}`" for each in step.parameters() if getattr(self, each.name) != each.default]
                raise InputError(
                    f"{_TITLES.get(target, target)} cannot {step.action}{where}. "
                    f"Leave out {' and '.join(given)}, or use `target` {step.targets[0]}."
                )

    def describe(self, layers: int) -> str:
        """In plain words, for a model of so many layers."""
        words = [word for step in self.steps_on() for word in step.plain_words(self, layers)]
        return ", ".join(words) or "unreduced"

    def __str__(self) -> str:
        preprocessing, *others = self.steps()
        others = [step for step in others if step.stage == Stage.ENCODER or self.shortens_prompt]
        words = [word for step in others for word in step.words(self)] if self.reduces else ["unreduced"]
        return ", ".join(words + preprocessing.words(self))


_TITLES = {"vllm": "vLLM", "sglang": "SGLang"}
