"""vLLM's own model class for a family, with the steps inside its vision encoder and before its language model."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.logger import init_logger

from aim_tune.config import AimConfig
from aim_tune.export.manifest import Manifest
from aim_tune.export.plugin.encoder.patch import reduce_encoder
from aim_tune.export.plugin.positions import KeptPositions
from aim_tune.export.plugin.prompts import SIZE_FIELDS, info_mixins, processor_mixins, register_video_loader
from aim_tune.export.plugin.seams import TESTED_RELEASE, extended, installed_version, overrides
from aim_tune.export.plugin.server import architecture, check_server
from aim_tune.runtime.tokens import merge_prompt
from analytic.families import FAMILIES, VLLM_FAMILIES
from analytic.families.family import Encoded, Numbers, join_frames


class TunedModel(torch.nn.Module):
    """Mixed into the family's model."""

    manifest: Manifest
    config: Any

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        check_server(self.manifest, vllm_config)
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        config, media = self.manifest.config, vllm_config.model_config.multimodal_config
        # With no media allowed, vLLM builds no vision encoder.
        if config.encoder_ratio < 1 and any(map(media.get_limit_per_prompt, SIZE_FIELDS)):
            reduce_encoder(self, config.encoder_ratio, config.encoder_method)

        logger, version = init_logger("vllm.aim"), installed_version()
        logger.info_once("%s", str(self.manifest))
        if not version.startswith(f"{TESTED_RELEASE}."):
            untested = "This AIM export was tested on vLLM %s, and this is %s. Check it with `aim-tune verify`."
            logger.warning_once(untested, TESTED_RELEASE, version)


class MergingModel(torch.nn.Module):
    """Mixed into the family's model, if the setting merges tokens."""

    manifest: Manifest
    config: Any

    @overrides
    def embed_multimodal(self, **fields: Any) -> tuple[Tensor, ...]:
        """vLLM encodes one modality at a time. All its items are merged in one call."""
        stock: Any = super()
        embeddings = [each.flatten(0, -2) for each in stock.embed_multimodal(**fields)]
        modality = "video" if "pixel_values_videos" in fields else "image"
        sizes = next((fields[name] for name in SIZE_FIELDS[modality] if name in fields), None)
        items = [
            Encoded(modality, len(e), () if sizes is None else sizes[n].tolist()) for n, e in enumerate(embeddings)
        ]
        layouts = [VLLM_FAMILIES[self.manifest.model_type].frames(item, self.config) for item in items]
        frames = join_frames(layouts)[None]

        # Past the language model's width lie Qwen3-VL's deepstack features, which follow the same matching.
        features, width = torch.cat(embeddings)[None], self.config.get_text_config().hidden_size
        extras = features[..., width:] if features.shape[-1] > width else None
        live, config = features.new_ones(features.shape[:2], dtype=torch.bool), self.manifest.config
        tokens, (merged,) = merge_prompt(features[..., :width], extras, frames, live, live, config)
        if isinstance(self, KeptPositions):
            digits = torch.from_numpy(self.spare_channels(items)).to(merged)
            merged = torch.cat([merged, digits[tokens.column[0]]], dim=1)
        return merged.split([_merged_length(layout, config) for layout in layouts])


def tuned_model(manifest: Manifest) -> type:
    family = VLLM_FAMILIES[manifest.model_type]
    module, name = family.stock.split(".")
    stock = getattr(import_module(f"vllm.model_executor.models.{module}"), name)
    factories = stock._processor_factory

    # Some families pick these classes by the model's config, so they are known only from an instance.
    def build_info(context: Any) -> Any:
        own = type(factories.info(context))
        info = extended(f"Aim{own.__name__}", own, info_mixins(manifest), manifest=manifest)(context)
        if family.video:
            register_video_loader(manifest, info)
        return info

    def build_processor(info: Any, dummy_inputs: Any) -> Any:
        own = type(factories.processor(info, dummy_inputs))
        return extended(f"Aim{own.__name__}", own, processor_mixins(manifest))(info, dummy_inputs)

    mixins: list[type] = [TunedModel]
    if manifest.config.ratio < 1:
        mixins += [MergingModel, KeptPositions] if FAMILIES[manifest.model_type].mrope else [MergingModel]
    tuned_factories = replace(factories, info=build_info, processor=build_processor)
    return extended(architecture(manifest), stock, mixins, manifest=manifest, _processor_factory=tuned_factories)


def _merged_length(frames: Numbers, config: AimConfig) -> int:
    sizes = np.bincount(frames[frames >= 0]).tolist()
    return sum(config.merged_count(size) for size in sizes) + int(np.count_nonzero(frames < 0))
