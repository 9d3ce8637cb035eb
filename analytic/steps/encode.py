"""Run the vision encoder's blocks on fewer patches. Their output is made whole again, so no later count changes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np

from analytic.kernels import Amount, Work, passes
from analytic.memory import block_bytes, embedding_bytes, pixel_bytes, vision_activation_bytes
from analytic.parameter import SHARE, Parameter
from analytic.request import Request
from analytic.shapes import Tower
from analytic.steps.merge import merged_count, runs_at_a_time
from analytic.steps.step import Scope, Stage, Step, StepCost, Tally, Values, distinct, percent
from analytic.tiling import NativeResolution
from analytic.tiling.any_size import AnySize
from analytic.vision import encode
from analytic.ward import ENCODER_PACE, shares_gram, ward_bytes, ward_rounds, ward_work

ENCODER_METHODS = ("merge", "downscale")
ENCODER_RATIOS = tuple(parts / 32 for parts in (28, 24, 22, 20, 18, 16, 15, 14, 13, 12, 11, 10))
"""These leave a tile a round number of patches, on which matrix kernels are fastest. A search has to encode its
items once for each that it tries, so it picks among these."""
_RESIZE_CALLS = 30
_PLACING_CALLS = 16
"""Gathering some runs of patches, and putting their survivors in place."""


def scaled_side(side: int, ratio: float) -> int:
    """What is left of a grid's side when its area is scaled to the share `ratio`, to the nearest whole number."""
    return max(1, math.floor(side * math.sqrt(ratio) + 0.5))


@dataclass(frozen=True)
class _Tile:
    """One tile or frame as the encoder's blocks get it."""

    class_tokens: int
    windows: tuple[tuple[int, int], ...]
    """Each length of a window of patches, and how many have it. Without windowed layers, all are one window."""

    @property
    def length(self) -> int:
        return self.class_tokens + sum(length * count for length, count in self.windows)


@dataclass
class EncodingCost(StepCost):
    def __post_init__(self) -> None:
        self.variants, self.variant_of = distinct([(each.encoder_ratio, each.encoder_method) for each in self.settings])
        self.runs = np.array([each.encoder_ratio < 1 for each in self.settings])
        self.costs = lru_cache(maxsize=1)(self._costs)

    def add_to(self, tally: Tally) -> None:
        if self.shape.tower and tally.request.patches and self.runs.any():
            work, peak_bytes = self.costs(replace(tally.request, text_tokens=0))
            tally.vision = tally.vision * ~self.runs + work
            tally.vision_bytes = np.where(self.runs, peak_bytes, tally.vision_bytes)

    def _costs(self, request: Request) -> tuple[Work, Amount]:
        works, peaks = zip(*(self._cost(request, *variant) for variant in self.variants), strict=True)
        return Work.stack(works).take(self.variant_of), np.take(peaks, self.variant_of)

    def _cost(self, request: Request, ratio: float, method: str) -> tuple[Work, float]:
        if ratio == 1:
            return Work(), 0.0
        return self._merged(request, ratio) if method == "merge" else self._downscaled(request, ratio)

    def _merged(self, request: Request, ratio: float) -> tuple[Work, float]:
        tower, deployment = self.shape.tower, self.deployment
        assert tower is not None
        device, batch, patches = deployment.device, deployment.batch_size, sum(request.patches)
        whole, merged = self._tiles(request, 1), Counter[_Tile]()
        for tile, count in whole.items():
            windows = tuple((merged_count(length, ratio), number) for length, number in tile.windows)
            merged[replace(tile, windows=windows)] += count
        shorter = _with_tiles(request, merged, tower)

        work = encode(tower, shorter, deployment, patches if tower.padded else _patches(whole), request)
        # Gathering the patches, and giving each its survivor's output.
        work += passes(device, batch * patches * tower.hidden * (12.0 + 4 * tower.deepstack), _PLACING_CALLS)
        merging_bytes = 0.0
        for length, count in _windows(whole).items():
            runs, step = batch * count, runs_at_a_time(length * tower.hidden, device.kind)
            keep, chunks = merged_count(length, ratio), math.ceil(runs / step)
            work += ward_work(device, runs, length, keep, tower.hidden, tower.hidden, ENCODER_PACE, chunks)
            work += passes(device, 0, _PLACING_CALLS * chunks)
            gram = shares_gram(ward_rounds(length, keep, ENCODER_PACE))
            merging_bytes = max(merging_bytes, min(runs, step) * ward_bytes(length, tower.hidden, gram) / batch)
        # The embeddings and positions of all the patches, and the survivors, stay alive until the blocks are done.
        held_bytes = tower.hidden * patches * (12.0 if tower.interpolates_positions else 6.0)
        later_bytes = held_bytes + max(merging_bytes, block_bytes(tower, sum(shorter.patches)))
        return work, patches * pixel_bytes(tower) + max(embedding_bytes(tower, patches), later_bytes)

    def _downscaled(self, request: Request, ratio: float) -> tuple[Work, float]:
        tower, deployment = self.shape.tower, self.deployment
        assert tower is not None
        patches, small = sum(request.patches), self._tiles(request, ratio)
        shorter = _with_tiles(request, small, tower)
        embedded = _patches(small)
        if tower.padded or tower.joined:  # these embed the whole image first, and the step then replaces that
            embedded = patches + sum(shorter.patches)
        # Shrinking in float32, one axis at a time, and enlarging each output.
        moved = patches * (18.0 * tower.patch_values + 8 * tower.hidden * (1 + tower.deepstack))
        resizing = passes(deployment.device, deployment.batch_size * moved, _RESIZE_CALLS)
        resizing_bytes = patches * max(12.0 * tower.patch_values, 6 * tower.hidden)
        peak = patches * pixel_bytes(tower) + max(vision_activation_bytes(tower, shorter), resizing_bytes)
        return encode(tower, shorter, deployment, embedded, request) + resizing, peak

    def _tiles(self, request: Request, scale: float) -> Counter[_Tile]:
        """The request's tiles or frames, with their area scaled to the share `scale`."""
        tiling, tiles = self.shape.preprocessing, Counter[_Tile]()
        if isinstance(tiling, NativeResolution):
            for (rows, columns), count in Counter(request.token_grids).items():
                tiles[_Tile(0, tiling.windows(scaled_side(rows, scale), scaled_side(columns, scale)))] += count
            return tiles
        if isinstance(tiling, AnySize):
            assert self.shape.tower is not None
            # A packed encoder needs whole tokens, and the others take any grid of patches.
            unit = tiling.fold if self.shape.tower.packed else 1
            for grid, count in Counter(request.grids).items():
                rows, columns = (unit * scaled_side(side * tiling.fold // unit, scale) for side in grid)
                tiles[_Tile(0, ((rows * columns, 1),))] += count
            return tiles
        for length, count in Counter(request.patches).items():
            side = math.isqrt(length)  # A tile is square, and what is left over is its class token.
            tiles[_Tile(length - side**2, ((scaled_side(side, scale) ** 2, 1),))] += count
        return tiles


def _windows(tiles: Counter[_Tile]) -> Counter[int]:
    windows = Counter[int]()
    for tile, count in tiles.items():
        for length, number in tile.windows:
            windows[length] += count * number
    return windows


def _patches(tiles: Counter[_Tile]) -> int:
    return sum(count * (tile.length - tile.class_tokens) for tile, count in tiles.items())


def _with_tiles(request: Request, tiles: Counter[_Tile], tower: Tower) -> Request:
    lengths = tuple(length for tile, count in tiles.items() for length in [tile.length] * count)
    if tower.padded:
        lengths = (max(lengths),) * len(lengths)
    return replace(request, patches=lengths, windows=tuple(_windows(tiles).items()) if request.windows else ())


@dataclass(frozen=True)
class Encoding(Step):
    encoder_ratio: Annotated[
        float,
        Parameter("Share of a tile's patches that the encoder runs on.", *SHARE),
    ] = 1.0
    encoder_method: Annotated[str, Parameter("How the encoder's patches are reduced.", choices=ENCODER_METHODS)] = (
        "merge"
    )

    stage = Stage.ENCODER
    action = "reduce patches inside the vision encoder"
    targets = ("transformers", "vllm")
    cost = EncodingCost

    def is_on(self) -> bool:
        return self.encoder_ratio < 1

    def words(self) -> list[str]:
        return [f"encoder {self.encoder_method} {self.encoder_ratio:g}"] if self.encoder_ratio < 1 else []

    def plain_words(self, layers: int) -> list[str]:
        how = "merged" if self.encoder_method == "merge" else "downscaled"
        return [f"encoder patches {how} to {percent(self.encoder_ratio)}"]

    def unused(self, counts: Sequence[int] | None = None) -> tuple[str, ...]:
        return () if self.encoder_ratio < 1 else ("encoder_method",)

    @staticmethod
    def search_values(scope: Scope, later: Values) -> list[Values]:
        ratios = scope.options("encoder_ratio", (1.0, *ENCODER_RATIOS) if scope.times_encoder else [1.0])
        found: list[Values] = [{}] if 1 in ratios else []
        for method in scope.options("encoder_method", ENCODER_METHODS):
            found += [{"encoder_ratio": ratio, "encoder_method": method} for ratio in ratios if ratio < 1]
        return found
