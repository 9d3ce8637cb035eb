"""vLLM's input side: the tuner's frames and image size, and one placeholder for each token that merging leaves."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from vllm.multimodal.media import MediaWithBytes
from vllm.multimodal.processing import PromptUpdateDetails
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoLoader

from aim_tune.data import load_frames_at
from aim_tune.data.video import probe_video
from aim_tune.export.manifest import Manifest
from aim_tune.export.plugin.seams import overrides
from aim_tune.inputs import VIDEO_FRAMES, sampled_frames, shrink
from analytic.families import FAMILIES, VLLM_FAMILIES
from analytic.families.family import Encoded
from analytic.geometry import shrunk
from analytic.tiling.square import split_grid

SIZE_FIELDS = {"image": ("image_grid_thw", "image_sizes"), "video": ("video_grid_thw",)}


def info_mixins(manifest: Manifest) -> list[type]:
    """For the family's processing info, which says how large media are."""
    family = FAMILIES[manifest.model_type]
    mixins: list[type] = [MergedBudget]
    if family.own_size:
        mixins.append(CountedTiles)
    elif manifest.config.image_size:
        mixins.append(FittedMedia)
    if VLLM_FAMILIES[manifest.model_type].video and not family.mrope:
        mixins.append(TunedDummyVideo)
    return mixins


def processor_mixins(manifest: Manifest) -> list[type]:
    """For the family's multimodal processor, which builds the prompt."""
    mixins: list[type] = [StartToken]
    if manifest.config.ratio < 1:
        mixins.append(MergedPlaceholders)
    if manifest.model_type.startswith("qwen3"):
        mixins.append(MarkedFrames)
    return mixins


class FittedMedia:
    manifest: Manifest

    @overrides
    def parse_mm_data(self, mm_data: Any, *, validate: bool = True) -> Any:
        """Only a request's media are validated. vLLM's own dummies are not, and they must keep their size.

        They decide the longest clip that the server takes, and Qwen3-VL's stands for it with two huge frames.
        """
        items = super().parse_mm_data(mm_data, validate=validate)  # type: ignore[misc]
        if validate and (image_size := self.manifest.config.image_size):
            for each in items.values():
                each.data = [_fitted(media, image_size) for media in each.data]
        return items


class MergedBudget:
    manifest: Manifest

    @overrides
    def get_mm_max_tokens_per_item(self, *args: Any, **kwargs: Any) -> dict[str, int] | None:
        """vLLM budgets the encoder in placeholders, and must profile as many items as fit after merging.

        Where a family gives no figures, vLLM counts the placeholders of its dummies, which are merged already.
        """
        stock = super().get_mm_max_tokens_per_item(*args, **kwargs)  # type: ignore[misc]
        if stock is None:
            return None
        return {modality: self.manifest.config.merged_count(tokens) for modality, tokens in stock.items()}


class TunedDummyVideo:
    """For a family whose frames all have one size, so that their number alone decides a video's tokens."""

    manifest: Manifest

    @overrides
    def get_num_frames_with_most_features(self, *args: Any, **kwargs: Any) -> int:
        stock = super().get_num_frames_with_most_features(*args, **kwargs)  # type: ignore[misc]
        return max(stock, self.manifest.config.frames or VIDEO_FRAMES)


class CountedTiles:
    ctx: Any

    @overrides
    def _get_image_feature_grid_size(
        self, *, image_width: int, image_height: int, processor: Any, mm_kwargs: Any
    ) -> tuple[int, int, int]:
        """Idefics3's tiles, rows and columns. vLLM counts too few if the size is no multiple of a tile's."""
        images = processor.image_processor
        size = self.ctx.get_merged_mm_kwargs(mm_kwargs).get("size", images.size)
        longest_edge = size["longest_edge"] if images.do_resize else None
        rows, columns = split_grid(image_width, image_height, longest_edge, images.max_image_size["longest_edge"])
        return (rows * columns + 1, rows, columns) if images.do_image_splitting and rows * columns > 1 else (0, 0, 0)


class MarkedFrames:
    @staticmethod
    @overrides
    def _expands_only_video_token(hf_processor: Any) -> bool:
        """Qwen3-VL's frames bring their own marks. vLLM's older transformers keeps a second pair around the video."""
        return False


class StartToken:
    info: Any

    @overrides
    def _postprocess_prompt(self, prompt: list[int]) -> list[int]:
        """transformers begins a chat with the tokenizer's start token if the template has none. vLLM does not."""
        prompt, tokenizer = super()._postprocess_prompt(prompt), self.info.get_tokenizer()  # type: ignore[misc]
        start = [tokenizer.bos_token_id]
        is_missing = prompt[:1] != start and tokenizer.encode("", add_special_tokens=True) == start
        return start + prompt if is_missing else prompt


class MergedPlaceholders:
    info: Any

    @overrides
    def _get_mm_prompt_updates(self, mm_items: Any, hf_processor_mm_kwargs: Any, out_mm_kwargs: Any) -> Any:
        def shortened(update: Any) -> Any:
            fields = out_mm_kwargs[update.modality][update.item_idx]
            sizes = (fields[name].data.tolist() for name in SIZE_FIELDS[update.modality] if name in fields)
            return update.with_content(self._merged(update.content, update.modality, next(sizes, [])))

        updates = super()._get_mm_prompt_updates(mm_items, hf_processor_mm_kwargs, out_mm_kwargs)  # type: ignore[misc]
        return {modality: [[*map(shortened, item)] for item in items] for modality, items in updates.items()}

    def _merged(self, content: Any, modality: str, size: list[int]) -> Any:
        """Placeholders are all alike, so it does not matter which of a frame's are dropped."""
        manifest, ids = self.info.manifest, np.array(content.full)
        slots = np.arange(len(ids)) if content.is_embed is None else np.flatnonzero(content.is_embed(content.full))
        frames = VLLM_FAMILIES[manifest.model_type].frames(
            Encoded(modality, len(slots), size), self.info.get_hf_config()
        )
        if len(frames) != len(slots):
            raise ValueError(f"vLLM makes {len(slots)} tokens of this {modality}, and transformers {len(frames)}.")
        order = np.argsort(frames, kind="stable")[np.count_nonzero(frames < 0) :]
        members = np.split(slots[order], np.bincount(frames[order]).cumsum()[:-1])
        dropped = np.concatenate([each[manifest.config.merged_count(len(each)) :] for each in members])
        return PromptUpdateDetails(np.delete(ids, dropped).tolist(), content.is_embed)


def register_video_loader(manifest: Manifest, info: Any) -> None:
    """vLLM's own loaders spread frames differently, so videos are decoded by the tuner's."""

    @VIDEO_LOADER_REGISTRY.register(manifest.id)
    class TunedFrames(VideoLoader):
        @classmethod
        def load_bytes(cls, data: bytes, **ignored: Any) -> tuple[np.ndarray, dict[str, Any]]:
            video = probe_video(data, "the video")
            clip = load_frames_at(video, sampled_frames(info.get_hf_processor(), video, manifest.config.frames))
            return np.stack([np.asarray(frame) for frame in clip.frames]), {
                "total_num_frames": video.frame_count,
                "fps": clip.fps,
                "duration": clip.duration,
                "frames_indices": clip.indices,
                "video_backend": "pyav",
                "do_sample_frames": False,
            }


def _fitted(media: Any, image_size: int) -> Any:
    """Shrink an image or a video inside whatever vLLM has wrapped it in."""
    match media:
        case None:  # the client named it by a UUID, and it is in vLLM's cache
            return None
        case MediaWithBytes():
            return replace(media, media=_fitted(media.media, image_size))
        case (frames, dict() as metadata):
            return _fitted(frames, image_size), metadata
        case Image.Image():
            return shrink(media, image_size)
        case np.ndarray(shape=(*_, height, width, 3)):
            if shrunk(width, height, image_size) == (width, height):
                return media
            if media.ndim == 3:
                return np.asarray(shrink(Image.fromarray(media), image_size))
            return np.stack([_fitted(frame, image_size) for frame in media])
    raise ValueError(f"A {type(media).__name__} cannot be given the tuned image size. Pass PIL images or RGB arrays.")
