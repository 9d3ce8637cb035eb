"""Set the tokens that a server shows beside those that the setting must give."""

from dataclasses import dataclass

from aim_tune.config import AimConfig
from aim_tune.data import Item, visuals_of
from aim_tune.results.costing import Costing
from aim_tune.verify.client import Reply
from aim_tune.verify.endpoint import Endpoint, Probe
from analytic.errors import InputError
from analytic.geometry import request_for
from analytic.request import Request

# Media can change how the text next to them is tokenized, and a timestamp's length depends on its digits.
_SLACK_TOKENS = 2
_SLACK_TOKENS_PER_FRAME = 2
_MOST_DEFAULT_FRAMES = 768


@dataclass(frozen=True)
class Expected:
    """One item's media. Separators are never reduced."""

    visual: int
    merged: int
    separators: int
    slack: int

    def added(self, is_merged: bool) -> int:
        """What the media add to `usage.prompt_tokens`, on a server that counts after merging or before it."""
        return self.separators + (self.merged if is_merged else self.visual)


def expectations(item: Item, config: AimConfig, costing: Costing) -> list[Expected]:
    """One, unless the model's processor chose the number of frames: then one for each that the run's requests fit."""

    def request(frames: int | None) -> Request:
        visuals = visuals_of(item.media, lambda video: min(frames or 1, video.frame_count))
        return request_for(costing.shape, visuals, 0, config.image_size)

    longest = max((media.frame_count for media in item.media if media.kind == "video"), default=0)
    if config.frames or not longest:
        requests = [request(config.frames)]
    else:
        known, requests = {each.frames for each in costing.requests(config.preprocessing)}, []
        for frames in range(min(2, longest), min(longest, _MOST_DEFAULT_FRAMES) + 1):
            if (each := request(frames)).frames in known:
                requests.append(each)
        if not requests:
            raise InputError(f"The frames of row {item.row} cannot be worked out. Run the search with `frames`.")
    return [
        Expected(
            visual=sum(each.frames),
            merged=sum(map(config.merged_count, each.frames)),
            separators=each.text_tokens,
            slack=_SLACK_TOKENS + (_SLACK_TOKENS_PER_FRAME * len(each.frames) if longest else 0),
        )
        for each in requests
    ]


@dataclass(frozen=True)
class Count:
    """The tokens that an item's media added to the prompt, by the server's own count."""

    measured: int
    predicted: int
    unreduced: int
    """Predicted, at the same frames and image size."""
    slack: int

    def is_near(self, tokens: int) -> bool:
        return abs(self.measured - tokens) <= self.slack


@dataclass(frozen=True)
class Layers:
    """The visual tokens that each layer received."""

    measured: tuple[int, ...]
    predicted: tuple[int, ...]


@dataclass(frozen=True)
class TokenCheck:
    endpoint: Endpoint
    config: AimConfig
    costing: Costing

    def count(self, item: Item, reply: Reply) -> Count:
        """The same question without its media gives the text's tokens, so no tokenizer is needed here."""
        text_only = self.endpoint.server.complete(**self.endpoint.request(item, 1, with_media=False))
        added = reply.prompt_tokens - text_only.prompt_tokens
        expected = self._nearest(item, added)
        return Count(added, expected.added(self._counts_merged), expected.added(False), expected.slack)

    def layers(self, item: Item, count: Count, probe: Probe) -> Layers:
        expected = self._nearest(item, count.measured)
        measured = tuple(length - (probe.prompt_tokens - expected.visual) for length in probe.tokens_per_layer)
        return Layers(measured, tuple(self.config.tokens_per_layer(expected.merged, self.costing.shape.layers)))

    @property
    def _counts_merged(self) -> bool:
        return self.endpoint.target == "vllm"

    def _nearest(self, item: Item, added: int) -> Expected:
        choices = expectations(item, self.config, self.costing)
        return min(choices, key=lambda each: abs(each.added(self._counts_merged) - added))
