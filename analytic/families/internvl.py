"""InternVL: tiles that follow each other with no text between them."""

from typing import Any

from analytic.families.decoders import QWEN2
from analytic.families.family import Family, Numbers, TokenRun, Vision
from analytic.families.fields import Config, size
from analytic.families.towers import TowerType, read_vit
from analytic.tiling import CroppedImage

_TOWER = TowerType((24, 1024, 4096, 16, 448, 14), class_tokens=1, blocks_input="hidden_states")


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    vit, fold = read_vit(config), int(1 / config.get("downsample_ratio", 0.5))
    tower = vit.with_projector((vit.tower.hidden * fold**2, hidden), (hidden, hidden))
    tiles = size(image, "min_patches", 1), size(image, "max_patches", 12)
    return tower, CroppedImage(vit.patches, (vit.side // fold) ** 2, vit.pixels, *tiles)


def _frames(run: TokenRun, config: Any) -> Numbers:
    side = config.vision_config.image_size[0] // config.vision_config.patch_size[0]
    return run.every(int(side * config.downsample_ratio) ** 2)


# transformers ties embeddings by default, but not when the checkpoint holds its own head. Untied never understates.
INTERNVL = [Family("internvl", QWEN2, _TOWER, _read, _frames)]
