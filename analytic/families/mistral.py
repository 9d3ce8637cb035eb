"""Mistral Small 3.1 and later, and Ministral 3: a Pixtral encoder, with a text token after each row of an image."""

from dataclasses import replace

from analytic.families.decoders import MISTRAL
from analytic.families.family import Family, Vision
from analytic.families.fields import Config, size
from analytic.families.towers import TowerType, read_tower
from analytic.tiling import LongestEdge


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    vision, fold = config["vision_config"], size(config, "spatial_merge_size", 2)
    tower, patch = read_tower(vision, (24, 1024, 4096, 16, 16))
    projector = ((tower.hidden * fold**2, tower.hidden), (tower.hidden, hidden), (hidden, hidden))
    longest_edge = size(image.get("size") or {}, "longest_edge", 1024 if image else size(vision, "image_size", 1024))
    tower = replace(tower, projector=projector, gated_mlp=True, rotary=True, joined=True)
    return tower, LongestEdge(patch, fold, longest_edge)


# transformers ties embeddings by default, but not when the checkpoint holds its own head, as Mistral Small's does.
MISTRAL3 = [Family("mistral3", MISTRAL, TowerType(layout="pixtral"), _read, split_rows=True, inherits_tie=True)]
