"""The tokens that a server must show for an item if it runs a setting."""

from dataclasses import dataclass

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.results.costing import Costing
from analytic.errors import InputError
from analytic.geometry import Visual, request_for
from analytic.request import Request
from analytic.steps.merge import merged_count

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
        counts = [min(frames or 1, media.frame_count) if media.kind == "video" else None for media in item.media]
        visuals = [Visual(media.width, media.height, count) for media, count in zip(item.media, counts, strict=True)]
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
            merged=sum(merged_count(size, config.ratio) for size in each.frames),
            separators=each.text_tokens,
            slack=_SLACK_TOKENS + _SLACK_TOKENS_PER_FRAME * len(each.frames) * bool(longest),
        )
        for each in requests
    ]
