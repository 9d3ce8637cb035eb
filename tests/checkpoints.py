"""The tiny models as checkpoints on disk, with real processors and a tokenizer of single characters."""

import io
import json
import string

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models

from aim_tune.data import Item, Message
from aim_tune.data.video import encode_video
from tests.tiny import VIDEO, tiny_model

_SPECIAL = [
    "<pad>", "<s>", "<end_of_utterance>", "<image>", "<video>", "<start>", "<end>", "<unk>",
    "<fake_token_around_image>", "<global-img>",
]  # fmt: skip
_TEMPLATE = (
    "{% for message in messages %}{{ message['role'][0] | upper }}:{% for part in message['content'] %}"
    "{% if part['type'] == 'text' %}{{ part['text'] }}{% elif part['type'] == 'image' %}IMAGE{% else %}VIDEO{% endif %}"
    "{% endfor %}{% endfor %}{% if add_generation_prompt %} A:{% endif %}"
)
_OWN_NAMES = {
    "glm": {"<fake_token_around_image>": "<|begin_of_video|>", "<global-img>": "<|end_of_video|>"},
    "gemma4": {"<video>": "<|video|>"},
}
"""The special tokens whose names a family's processor insists on."""


def _tokenizer(family=""):
    own = _OWN_NAMES.get("glm" if family.startswith("glm") else family, {})
    special = [own.get(token, token) for token in _SPECIAL]
    characters = string.printable[:97] + "äöüéèàçñßøåæ€"
    core = Tokenizer(models.BPE({token: n for n, token in enumerate([*special, *characters])}, [], unk_token="<unk>"))
    core.decoder = decoders.Fuse()
    core.add_special_tokens(special)
    names = dict.fromkeys(["image_token", "context_image_token"], "<image>") | {"video_token": special[VIDEO]}
    names |= dict.fromkeys(["vision_start_token", "start_image_token", "boi_token"], "<start>")
    names |= dict.fromkeys(["vision_end_token", "end_image_token", "eoi_token"], "<end>")
    if family == "gemma4":
        names |= dict.fromkeys(["audio_token", "boa_token", "eoa_token"], "<global-img>")
    ends = dict(pad_token="<pad>", bos_token="<s>", eos_token="<end_of_utterance>", unk_token="<unk>")
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=names, **ends)


def _processor(family):
    marks = ["<image>", "<video>"]
    if family.startswith("qwen"):
        marks = [f"<start>{mark}<end>" for mark in marks]
    if family == "gemma3":
        marks[0] = "<start>"
    if family == "gemma4":
        marks[1] = "<|video|>"
    if family.startswith("glm"):
        marks = ["<start><image><end>", "<|begin_of_video|><video><|end_of_video|>"]
    template = _TEMPLATE.replace("IMAGE", marks[0]).replace("VIDEO", marks[1])
    common = dict(tokenizer=_tokenizer(family), chat_template=template)
    square, crop = {"height": 16, "width": 16}, dict(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    large = dict(size={"height": 32, "width": 32})
    grid = dict(image_grid_pinpoints=[[16, 32], [32, 16], [32, 32]])
    clip = dict(common, patch_size=4, vision_feature_select_strategy="default", num_additional_image_tokens=1)
    tiles = dict(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    native = dict(patch_size=4, size={"shortest_edge": 64, "longest_edge": 80 * 64})
    match family:
        case "llava":
            return hf.LlavaProcessor(hf.CLIPImageProcessor(**crop), **clip)
        case "llava_next":
            return hf.LlavaNextProcessor(hf.LlavaNextImageProcessor(**crop, **grid), **clip)
        case "llava_next_video":
            parts = hf.LlavaNextVideoVideoProcessor(**crop), hf.LlavaNextImageProcessor(**crop, **grid)
            return hf.LlavaNextVideoProcessor(*parts, **clip)
        case "llava_onevision":
            return hf.LlavaOnevisionProcessor(
                hf.LlavaOnevisionImageProcessor(size=square, **grid),
                video_processor=hf.LlavaOnevisionVideoProcessor(size=square),
                num_image_tokens=16,
                vision_feature_select_strategy="full",
                **common,
            )
        case "idefics3":
            return hf.Idefics3Processor(hf.Idefics3ImageProcessor(**tiles), image_seq_len=16, **common)
        case "smolvlm":
            video = hf.SmolVLMVideoProcessor(**tiles, num_frames=6, fps=1)
            return hf.SmolVLMProcessor(
                hf.SmolVLMImageProcessor(**tiles), video_processor=video, image_seq_len=16, **common
            )
        case "internvl":
            images, video = hf.GotOcr2ImageProcessor(**large, max_patches=2), hf.InternVLVideoProcessor(**large)
            return hf.InternVLProcessor(images, video_processor=video, image_seq_length=16, **common)
        case "gemma3":
            return hf.Gemma3Processor(hf.Gemma3ImageProcessor(**large), image_seq_length=16, **common)
        case "gemma4":
            budget = dict(patch_size=4, pooling_kernel_size=2, max_soft_tokens=70)
            images, video = hf.Gemma4ImageProcessor(**budget), hf.Gemma4VideoProcessor(**budget, num_frames=6)
            return hf.Gemma4Processor(hf.Gemma4AudioFeatureExtractor(), images, video_processor=video, **common)
        case "glm4v" | "glm4v_moe":
            images, video = hf.Glm4vImageProcessor(**native), hf.Glm4vVideoProcessor(**native)
            return hf.Glm4vProcessor(images, video_processor=video, **common)
        case "glm46v":
            images, video = hf.Glm46VImageProcessor(**native), hf.Glm46VVideoProcessor(**native)
            return hf.Glm46VProcessor(images, video_processor=video, **common)
        case "mistral3":
            images = hf.PixtralImageProcessor(size={"longest_edge": 64}, patch_size=4)
            names = dict(image_token="<image>", image_break_token="<start>", image_end_token="<end>")
            return hf.PixtralProcessor(images, patch_size=4, spatial_merge_size=2, **names, **common)
        case "lfm2_vl":
            sizes = dict(encoder_patch_size=4, tile_size=32, min_image_tokens=4, max_image_tokens=16, max_tiles=2)
            return hf.Lfm2VlProcessor(hf.Lfm2VlImageProcessor(**sizes, max_pixels_tolerance=3.0), **common)
        case "qwen2_vl" | "qwen2_5_vl":
            kind = hf.Qwen2VLProcessor if family == "qwen2_vl" else hf.Qwen2_5_VLProcessor
            return kind(
                hf.Qwen2VLImageProcessor(**native), video_processor=hf.Qwen2VLVideoProcessor(**native), **common
            )
    video = hf.Qwen3VLVideoProcessor(**native)
    return hf.Qwen3VLProcessor(hf.Qwen2VLImageProcessor(**native), video_processor=video, **common)


def _end_answers(model):
    """Random weights babble for ever. These answer with one letter of each of three sets, and then the end token.

    Four channels, which no layer writes to, say which set the last token was from. The head rules out all but the next.
    """
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    if embedding is head:
        return
    tokenizer = _tokenizer()
    sets = [tokenizer.convert_tokens_to_ids(list(letters)) for letters in ("BCDFGHJK", "bcdfghjk", "lmpqrvwz")]
    for name, weight in model.get_decoder().named_parameters():
        if "o_proj" in name or "out_proj" in name or "down_proj" in name:
            weight.movedim(-2, 0)[:4] = 0
    embedding[:, :4], head[:, :4] = torch.tensor([0.1, 0, 0, 0]), -1000
    for place, tokens in enumerate(sets):
        embedding[tokens, :4] = 0.1 * torch.eye(4)[place + 1]
        head[tokens, place] = 0
    head[tokenizer.eos_token_id, 3] = 0


def save_checkpoint(family, folder):
    model = tiny_model(family)
    _end_answers(model)
    model.generation_config.eos_token_id = _tokenizer().eos_token_id
    model.save_pretrained(folder)
    _processor(family).save_pretrained(folder)
    return folder


def asking(*parts, row=1, **fields):
    """An item of one turn, from its media and text."""
    return Item(str(row), row, (Message("user", parts),), **fields)


def noise_image(seed, size=(80, 60)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)).resize(size)


def noise_png(seed, size=(80, 60)):
    noise_image(seed, size).save(file := io.BytesIO(), "png")
    return file.getvalue()


def noise_video(seed):
    return encode_video((noise_image([seed, frame], (64, 48)) for frame in range(16)), (64, 48), 4)


def save_slice(folder, media=12, kind="image", labelled=True):
    """Two short questions for each image or clip. A random model gets them wrong, so it is tuned on agreement."""
    folder.mkdir(exist_ok=True, parents=True)
    rows = []
    for number in range(media):
        name = f"{number}.png" if kind == "image" else f"{number}.mp4"
        (folder / name).write_bytes((noise_png if kind == "image" else noise_video)(number))
        for question, answer in (("Is it red?", "yes"), ("Is it a <b>cat</b>?", "no")):
            rows.append(
                {kind: name, "question": question, "category": answer} | ({"answer": answer} if labelled else {})
            )
    (folder / "slice.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "slice.jsonl"
