"""Random models with the shapes of two published ones, and processors for them, made with no network."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from aim_tune.evaluate.loading import DTYPES, best_device, choose_dtype
from analytic.geometry import Visual

_MARKS = {
    "pad_token": "<pad>",
    "eos_token": "<stop>",
    "image_token": "<image>",
    "video_token": "<video>",
    "vision_start_token": "<start>",
    "vision_end_token": "<end>",
}
_IDS = {f"{name}_id": number for number, name in enumerate(_MARKS)}
_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}MEDIA{% endif %}"
    "{% endfor %}{% endfor %}{% if add_generation_prompt %} assistant:{% endif %}"
)
_SMALL_TEXT = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=6, num_attention_heads=1, vocab_size=300)
_SMALL_VISION = dict(hidden_size=16, intermediate_size=16)


def _llava_onevision(small: bool) -> tuple[Any, Any]:
    text = dict(
        model_type="qwen2", num_hidden_layers=28, hidden_size=3584, intermediate_size=18944, num_attention_heads=28,
        num_key_value_heads=4, vocab_size=152128, max_position_embeddings=32768,
    )  # fmt: skip
    vision = dict(
        model_type="siglip_vision_model", num_hidden_layers=26, hidden_size=1152, intermediate_size=4304,
        num_attention_heads=16, image_size=384, patch_size=14, vision_use_head=False,
    )  # fmt: skip
    if small:
        text |= dict(_SMALL_TEXT, num_key_value_heads=1)
        vision |= dict(_SMALL_VISION, num_hidden_layers=1, num_attention_heads=1, image_size=56)
    config = hf.LlavaOnevisionConfig(
        text_config=text,
        vision_config=vision,
        image_token_index=_IDS["image_token_id"],
        video_token_index=_IDS["video_token_id"],
    )
    side = config.vision_config.image_size
    tiles = range(1, 3 if small else 7)
    config.image_grid_pinpoints = [[side * rows, side * columns] for rows in tiles for columns in tiles]
    size = {"height": side, "width": side}
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=config.image_grid_pinpoints),
        _tokenizer(),
        hf.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=(side // config.vision_config.patch_size) ** 2,
        vision_feature_select_strategy="full",
        chat_template=_TEMPLATE.replace("MEDIA", "<{{ part.type }}>"),
    )
    return config, processor


def _qwen3_vl(small: bool) -> tuple[Any, Any]:
    rope = dict(rope_type="default", rope_theta=5e6, mrope_section=[24, 20, 20], mrope_interleaved=True)
    text = dict(
        num_hidden_layers=36, hidden_size=4096, intermediate_size=12288, num_attention_heads=32, num_key_value_heads=8,
        head_dim=128, vocab_size=151936, max_position_embeddings=262144, rope_parameters=rope,
    )  # fmt: skip
    vision = dict(
        depth=27, hidden_size=1152, intermediate_size=4304, num_heads=16, patch_size=16, spatial_merge_size=2,
        temporal_patch_size=2, num_position_embeddings=2304, deepstack_visual_indexes=[8, 16, 24],
    )  # fmt: skip
    if small:
        text |= dict(_SMALL_TEXT, num_key_value_heads=1)
        vision |= dict(_SMALL_VISION, depth=2, num_heads=1, deepstack_visual_indexes=[0])
    marks = {name: number for name, number in _IDS.items() if name not in ("pad_token_id", "eos_token_id")}
    config = hf.Qwen3VLConfig(
        text_config=text, vision_config=dict(vision, out_hidden_size=text["hidden_size"]), **marks
    )
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 256**2, "longest_edge": 4096**2}),
        _tokenizer(),
        hf.Qwen3VLVideoProcessor(patch_size=16, size={"shortest_edge": 4096, "longest_edge": 25_165_824}),
        chat_template=_TEMPLATE.replace("MEDIA", "<start><{{ part.type }}><end>"),
    )
    return config, processor


@dataclass(frozen=True)
class RandomModel:
    describe: Callable[[bool], tuple[Any, Any]]
    """Its config and processor, at the published size or a small one."""
    video: Visual
    """What it is timed on."""

    def build(self, folder: Path, small: bool) -> Any:
        """Make the weights on the best device, and save everything else in `folder`."""
        config, processor = self.describe(small)
        config.save_pretrained(folder)
        processor.save_pretrained(folder)
        torch.manual_seed(0)
        with best_device():
            model = hf.AutoModelForImageTextToText.from_config(config, dtype=DTYPES[choose_dtype(None)])
        model.generation_config.update(eos_token_id=_IDS["eos_token_id"], pad_token_id=_IDS["pad_token_id"])
        _answer_with_a_letter(model.eval().requires_grad_(False), processor.tokenizer)
        return model


MODELS = {
    # The paper's workload of 6,272 visual tokens, and one of 6,400.
    "llava-onevision-7b": RandomModel(_llava_onevision, Visual(384, 384, 32)),
    "qwen3-vl-8b": RandomModel(_qwen3_vl, Visual(640, 640, 32)),
}


def _tokenizer() -> Any:
    """One token for each byte."""
    vocabulary = [*_MARKS.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({token: number for number, token in enumerate(vocabulary)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(list(_MARKS.values()))
    media = dict(_MARKS)
    ends = {name: media.pop(name) for name in ("pad_token", "eos_token")}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=media, **ends)


def _answer_with_a_letter(model: Any, tokenizer: Any) -> None:
    """Random weights never stop talking. These say one of four letters, and then the end token.

    Channel 0, which no layer writes to, tells the head that the last token was such a letter.
    """
    letters = tokenizer.convert_tokens_to_ids(list("ABCD"))
    for name, weight in model.get_decoder().named_parameters():
        if "o_proj" in name or "down_proj" in name:
            weight[0] = 0
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    embedding[:, 0] = 0
    embedding[letters, 0] = 1
    # Of two opposite rows one always scores above 0, which is what every other token gets.
    rows = torch.cat([head[:2], -head[:2]]) * 10
    head.zero_()
    head[letters] = rows
    head[tokenizer.eos_token_id, 0] = 2000
