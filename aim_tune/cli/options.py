"""Flags that several commands share. Most come in groups, which are made from the library's own declarations."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from aim_tune import options as library
from aim_tune.config import AimConfig
from aim_tune.results.budget import Budget
from analytic.errors import InputError
from analytic.parameter import Parameter
from analytic.presets import PRESETS

if TYPE_CHECKING:
    from aim_tune.data import Slice

WORKLOAD = "Model and workload"
SETTING = "Setting"
BUDGET = "Budget (limits can be combined; the default is --max-drop 3)"
SERVING = "Where it will serve"
OUTPUT = "Output"

EXPORT_TARGETS = "transformers, vllm, sglang or llama.cpp"
_METRICS = "choice, yes-no, count, number, date, json, box, exact, free-form, vqa, relaxed, auto or FILE.py:FUNCTION"
_READING = [
    Parameter("The folder of images and videos, if they are not beside the data file.", name="media_dir", type=Path),
    Parameter(
        "Say what a column holds, as ROLE=NAME, such as question=text. Repeatable.", name="columns", type=list[str]
    ),
    Parameter(
        "The question, for data that have none. If it contains {question}, it wraps each row's own question.",
        name="prompt",
        type=str,
    ),
    Parameter(
        f"How answers are scored: {_METRICS}. By default, it is chosen from each category's right answers.",
        name="metric",
        type=str,
    ),
    Parameter("Leave out the rows that cannot be used, instead of stopping.", name="skip_bad_rows", type=bool),
    Parameter("Download the images and videos whose URLs are in the data.", name="allow_urls", type=bool),
]
_FLAGS = {each.name: f"budget_{each.name}" for each in Budget.parameters() if each.name not in ("max_drop", "speedup")}
_FLAGS["columns"] = "column"
_PER_DEVICE = {"device": " Repeat it to compare devices.", "price_per_hour": " Give one for each --device, in order."}

Given = dict[str, Any]


@dataclass(frozen=True, eq=False)
class FlagGroup:
    """Several flags that a command takes as one argument: a dict of the flags that were given, by name."""

    parameters: list[Parameter]
    panel: str
    read: Callable[[Given], Any] = dict
    """Makes the argument from those values."""


def for_each_device(given: Given) -> list[Given]:
    """The serving flags once for each --device, with the --price-per-hour that stands in the same place."""
    devices, prices = given.get("device", []), given.get("price_per_hour", [])
    count = max(len(devices), 1)
    if prices and len(prices) != count:
        raise InputError(
            "Give one --price-per-hour for each --device, in the same order, or no price at all. "
            f"Devices given: {len(devices)}. Prices given: {len(prices)}."
        )
    shared = {name: value for name, value in given.items() if name not in _PER_DEVICE}
    return [shared | {name: given[name][place] for name in _PER_DEVICE if name in given} for place in range(count)]


def for_one_device(given: Given) -> Given:
    if len(given.get("device", [])) > 1:
        raise InputError(
            "This command plans for one --device. To compare several, give them to `aim-tune cost`, "
            "or to `aim-tune select` after a search."
        )
    return for_each_device(given)[0]


def _serving_parameters(repeat_help: Mapping[str, str]) -> list[Parameter]:
    """Flags that belong to a device are read as lists, since the parser would otherwise keep only the last."""
    parameters = []
    for each in library.Serving.parameters():
        if each.name in _PER_DEVICE:
            each = replace(each, type=GenericAlias(list, each.type), help=each.help + repeat_help.get(each.name, ""))
        parameters.append(each)
    return parameters


SampleFlags = Annotated[Given, FlagGroup(library.Sample.parameters(), WORKLOAD)]
GenerationFlags = Annotated[Given, FlagGroup(library.Generation.parameters(), WORKLOAD)]
ReadingFlags = Annotated[Given, FlagGroup(_READING, "Reading the data")]
SettingFlags = Annotated[Given, FlagGroup(AimConfig.parameters(), SETTING)]
BudgetFlags = Annotated[Given, FlagGroup(Budget.parameters(), BUDGET)]
ServingFlags = Annotated[Given, FlagGroup(_serving_parameters({}), SERVING, for_one_device)]
ServingFlagsByDevice = Annotated[list[Given], FlagGroup(_serving_parameters(_PER_DEVICE), SERVING, for_each_device)]
SearchFlags = Annotated[Given, FlagGroup(library.Search.parameters(), "Search")]

Model = Annotated[
    str | None,
    Option(help=f"A Hugging Face Hub id, a folder, or the built-in {' or '.join(PRESETS)}.", rich_help_panel=WORKLOAD),
]
Data = Annotated[
    str | None,
    Option(help="Your questions about images or videos: a file, a folder or a Hub dataset.", rich_help_panel=WORKLOAD),
]
TextTokens = Annotated[
    int | None,
    Option(min=1, help="Predict costs as if each prompt had this many text tokens.", rich_help_panel=WORKLOAD),
]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder that a search wrote.")]
Images = Annotated[bool, Option(help="Put small copies of your images in report.html.", rich_help_panel=OUTPUT)]
Out = Annotated[Path | None, Option(help="Where to write.", rich_help_panel=OUTPUT)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.", rich_help_panel=OUTPUT)]


def flag(name: str) -> str:
    return "--" + _FLAGS.get(name, name).replace("_", "-")


def with_flags(message: str, known: Collection[str]) -> str:
    """The library names an argument as `batch_size`, which the user knows as --batch-size."""
    return re.sub(r"`(\w+)`", lambda name: flag(name[1]) if flag(name[1]) in known else name[0], message)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with an argument for each flag of each group."""
    groups: dict[str, FlagGroup] = {}
    flat = []
    for argument in inspect.signature(command).parameters.values():
        *_, group = get_args(argument.annotation) or [None]
        if isinstance(group, FlagGroup):
            groups[argument.name] = group
            flat += [_argument(parameter, group.panel) for parameter in group.parameters]
        else:
            flat.append(argument.replace(kind=argument.KEYWORD_ONLY))

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            own = {each.name: values.pop(each.name) for each in group.parameters}
            values[name] = group.read({key: value for key, value in own.items() if value is not None})
        command(**values)

    vars(run)["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def _argument(parameter: Parameter, panel: str) -> inspect.Parameter:
    name, text = flag(parameter.name), parameter.help
    if parameter.type is bool:
        name += f"/--no-{name[2:]}"
    if parameter.choices:
        text += f" One of {', '.join(parameter.choices)}."
    # A setting's default does not hold in a search, which tries what is not given.
    default = str(parameter.default) if parameter.default and panel != SETTING else False
    option = Option(name, help=text, rich_help_panel=panel, show_default=default)
    annotation = Annotated[parameter.type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(parameter.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def slice_from(data: str | None, sample: Given, reading: Given) -> "Slice | None":
    """The slice that --data names, or None without it."""
    if data is None:
        if reading:
            raise InputError(f"{flag(next(iter(reading)))} says how to read --data. Give that too.")
        return None
    from aim_tune.data import read_slice

    found = read_slice(data, **vars(library.Sample(**sample)), **reading)
    flags = [flag(each.name) for each in _READING]
    return replace(found, notes=tuple(with_flags(note, flags) for note in found.notes))
