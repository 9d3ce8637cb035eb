"""Put the encoder step into a stock model's vision tower, and take it out again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from aim_tune.runtime.encoder.glm import GlmTower
from aim_tune.runtime.encoder.gridded import GriddedTower
from aim_tune.runtime.encoder.layouts import LAYOUTS
from aim_tune.runtime.encoder.packed import PackedTower
from aim_tune.runtime.encoder.tiled import TiledTower
from aim_tune.runtime.undo import Forward, wrap
from analytic.families import family_of
from analytic.families.towers import TowerType


@contextmanager
def reduced_encoder(model: Any, ratio: float, method: str) -> Iterator[None]:
    """Run the blocks of the model's vision encoder on the share `ratio` of the patches, until the block ends."""
    with ExitStack() as undo:
        if ratio < 1:
            tower, kind = model.get_encoder("image"), family_of(model).tower_type(model.config.vision_config.to_dict())
            patcher = _patcher(kind)
            install = {"merge": patcher.merge, "downscale": patcher.downscale}[method]
            install(undo, tower, ratio)
            wrap(undo, tower, "forward", partial(_with_named_outputs, tower))
        yield


def _patcher(kind: TowerType) -> TiledTower | GriddedTower | PackedTower:
    if kind.sizes:
        return TiledTower(kind)
    if kind.layout in LAYOUTS:
        return GriddedTower(LAYOUTS[kind.layout])
    return GlmTower() if kind.layout == "glm" else PackedTower()


def _with_named_outputs(tower: Any, forward: Forward, kwargs: dict[str, Any]) -> Any:
    """The step finds the tower's outputs by name, also for a caller who wants a tuple."""
    outputs = forward(**kwargs | {"return_dict": True})
    return outputs.to_tuple() if kwargs.get("return_dict", tower.config.return_dict) is False else outputs
