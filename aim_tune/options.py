"""Groups of options. `tune` takes them as keywords, and each command takes whole groups as flags."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from analytic.cost import STATISTICS
from analytic.deployment import TARGETS, Deployment
from analytic.devices import find_device
from analytic.parameter import POSITIVE, Parameter, Parameters

Group = TypeVar("Group", bound=Parameters)

MAX_TRIALS = 2000
MAX_NEW_TOKENS = 131_072
_SEED = ("a whole number from 0 to 2³² − 1", lambda seed: 0 <= seed < 2**32)
_TRIALS = (f"from 1 to {MAX_TRIALS}", lambda trials: 1 <= trials <= MAX_TRIALS)
_TOKENS = (f"from 1 to {MAX_NEW_TOKENS:,}", lambda tokens: 1 <= tokens <= MAX_NEW_TOKENS)
_PASSES = ("from 1 to 100", lambda passes: 1 <= passes <= 100)
_SECONDS = ("in seconds, above 0", lambda seconds: seconds > 0)
_PRICE = ("a price above 0", lambda price: price > 0)
_DTYPES = ("bfloat16", "float16", "float32")


@dataclass(frozen=True)
class Sample(Parameters):
    limit: Annotated[int | None, Parameter("Use a seeded sample of this many items.", *POSITIVE)] = None
    seed: Annotated[int, Parameter("Seed of every random choice.", *_SEED)] = 0


@dataclass(frozen=True)
class Generation(Parameters):
    dtype: Annotated[
        str | None,
        Parameter("The number format in which the model runs here. By default, the fastest.", choices=_DTYPES),
    ] = None
    max_new_tokens: Annotated[
        int | None, Parameter("The longest answer to generate. By default, the model ends its own answers.", *_TOKENS)
    ] = None


@dataclass(frozen=True)
class Serving(Parameters):
    device: Annotated[
        str,
        Parameter("The GPU to plan for: a name from `aim-tune devices`, a file, or local for this machine.", "text"),
    ] = "a100"
    target: Annotated[str, Parameter("What will serve the model.", choices=TARGETS)] = Deployment.target
    batch_size: Annotated[int, Parameter("Requests that are served together.", *POSITIVE)] = Deployment.batch_size
    weight_bits: Annotated[int, Parameter("Precision of the LLM's weights: 16, 8 or 4.", "16, 8 or 4")] = 16
    answer_tokens: Annotated[
        int | None, Parameter("Tokens in an answer. By default, as many as a search sees, and otherwise 64.", *POSITIVE)
    ] = None
    price_per_hour: Annotated[
        float | None,
        Parameter("What the device costs an hour, in any currency, to show the cost of 1,000 requests.", *_PRICE),
    ] = None
    statistic: Annotated[
        str, Parameter("With data, cost the mean request or the 95th percentile.", choices=STATISTICS)
    ] = "mean"

    def deployment(self) -> Deployment:
        device, answer_tokens = find_device(self.device), self.answer_tokens or Deployment.answer_tokens
        return Deployment(device, self.target, self.batch_size, self.weight_bits, answer_tokens, self.price_per_hour)


@dataclass(frozen=True)
class Search(Parameters):
    search_inputs: Annotated[
        bool | None, Parameter("Fewer frames and smaller images are searched by default. Given, more frames are too.")
    ] = None
    trials: Annotated[
        int | None, Parameter("Ways of merging and pruning to try: 32, or fewer on a small slice.", *_TRIALS)
    ] = None
    passes: Annotated[
        float, Parameter("How much work the search may do, in plain runs of the model over the data.", *_PASSES)
    ] = 2.0
    time_limit: Annotated[
        float | None, Parameter("Stop after about so many seconds, with the best so far.", *_SECONDS)
    ] = None
    storage: Annotated[str | None, Parameter("Keep the Optuna study in the database at this URL.", "text")] = None


def take(group: type[Group], options: dict[str, Any]) -> Group:
    """Move the group's keywords out of `options`. None is a value that was not given."""
    given = {each.name: options.pop(each.name, None) for each in group.parameters()}
    return group(**{name: value for name, value in given.items() if value is not None})
