"""Token counts against transformers' real processors, which are built small and with a toy tokenizer."""

import numpy as np
import pytest
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.video_utils import VideoMetadata

from aim_tune.model_files import read_model
from analytic.errors import InputError
from analytic.geometry import Visual, request_for, shrunk
from analytic.presets import PRESETS
from tests.tiny import CONFIGS, FAMILIES

CANVASES = [[16 * rows, 16 * cols] for rows in range(1, 5) for cols in range(1, 5)]
OVERRIDES = {"llava_onevision": {"image_grid_pinpoints": CANVASES, "vision_aspect_ratio": "anyres_max_4"}}
MARKS = {
    "image_token": "<image>", "video_token": "<video>", "boi_token": "<boi>", "eoi_token": "<eoi>",
    "start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<image>",
    "vision_start_token": "<start>", "vision_end_token": "<end>", "boa_token": "<boa>", "eoa_token": "<eoa>",
}  # fmt: skip
NO_VIDEO = ("llava", "llava_next", "idefics3", "gemma3", "mistral3", "lfm2_vl")


def toy_tokenizer():
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?", model_specific_special_tokens=MARKS)


def small_processor(family):
    tokenizer, square = toy_tokenizer(), {"height": 16, "width": 16}
    clip = {"size": {"shortest_edge": 16}, "crop_size": square}
    llava = {"patch_size": 4, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    tiled = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    qwen = {"patch_size": 4, "size": {"shortest_edge": 600, "longest_edge": 9000}}
    anyres = hf.LlavaNextImageProcessor(**clip, image_grid_pinpoints=CONFIGS["llava_next"]["image_grid_pinpoints"])
    match family:
        case "llava":
            return hf.LlavaProcessor(hf.CLIPImageProcessor(**clip), tokenizer, **llava)
        case "llava_next":
            return hf.LlavaNextProcessor(anyres, tokenizer, **llava)
        case "llava_next_video":
            return hf.LlavaNextVideoProcessor(hf.LlavaNextVideoVideoProcessor(**clip), anyres, tokenizer, **llava)
        case "llava_onevision":
            images = hf.LlavaOnevisionImageProcessor(size=square, image_grid_pinpoints=CANVASES)
            videos = hf.LlavaOnevisionVideoProcessor(size=square)
            return hf.LlavaOnevisionProcessor(images, tokenizer, videos, 16, "full", vision_aspect_ratio="anyres_max_4")
        case "idefics3":
            return hf.Idefics3Processor(hf.Idefics3ImageProcessor(**tiled), tokenizer, image_seq_len=16)
        case "smolvlm":
            images, videos = hf.SmolVLMImageProcessor(**tiled), hf.SmolVLMVideoProcessor(**tiled)
            return hf.SmolVLMProcessor(images, tokenizer, videos, image_seq_len=16)
        case "internvl":
            size = {"height": 32, "width": 32}
            images = hf.GotOcr2ImageProcessor(size=size, max_patches=9)
            return hf.InternVLProcessor(images, tokenizer, hf.InternVLVideoProcessor(size=size), image_seq_length=16)
        case "gemma3":
            images = hf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
            return hf.Gemma3Processor(images, tokenizer, image_seq_length=16)
        case "gemma4":
            sizes = {"patch_size": 4, "pooling_kernel_size": 2}
            images, videos = hf.Gemma4ImageProcessor(**sizes, max_soft_tokens=140), hf.Gemma4VideoProcessor(**sizes)
            return hf.Gemma4Processor(hf.Gemma4AudioFeatureExtractor(), images, tokenizer, videos)
        case "glm4v" | "glm4v_moe":
            return hf.Glm4vProcessor(hf.Glm4vImageProcessor(**qwen), tokenizer, hf.Glm4vVideoProcessor(**qwen))
        case "glm46v":
            return hf.Glm46VProcessor(hf.Glm46VImageProcessor(**qwen), tokenizer, hf.Glm46VVideoProcessor(**qwen))
        case "mistral3":
            images = hf.PixtralImageProcessor(size={"longest_edge": 100}, patch_size=4)
            return hf.PixtralProcessor(images, tokenizer, patch_size=4, spatial_merge_size=2, image_token="<image>")
        case "lfm2_vl":
            sizes = {"encoder_patch_size": 4, "tile_size": 48, "min_image_tokens": 9, "max_image_tokens": 40}
            return hf.Lfm2VlProcessor(hf.Lfm2VlImageProcessor(**sizes), tokenizer)
        case "qwen2_vl" | "qwen2_5_vl":
            kind = hf.Qwen2VLProcessor if family == "qwen2_vl" else hf.Qwen2_5_VLProcessor
            cap = {"cap_pixels_per_frame": family == "qwen2_vl", "max_video_tokens": 150}
            return kind(hf.Qwen2VLImageProcessor(**qwen), tokenizer, hf.Qwen2VLVideoProcessor(**qwen, **cap))
    cap = {"cap_pixels_per_frame": family == "qwen3_5", "max_video_tokens": 20}
    return hf.Qwen3VLProcessor(hf.Qwen2VLImageProcessor(**qwen), tokenizer, hf.Qwen3VLVideoProcessor(**qwen, **cap))


@pytest.fixture(scope="module", params=FAMILIES)
def saved(request, tmp_path_factory):
    """A processor, and the shape that is read from its saved files."""
    family, folder = request.param, tmp_path_factory.mktemp("model")
    processor = small_processor(family)
    processor.save_pretrained(folder)
    hf.AutoConfig.for_model(family, **CONFIGS[family] | OVERRIDES.get(family, {})).save_pretrained(folder)
    return processor, read_model(str(folder)).shape


def run(processor, shape, visuals, **options):
    """The placeholders that the processor writes, and the patches that it makes."""
    image_mark = "<boi>" if shape.model_type == "gemma3" else "<image>"
    media = {"images": [[Image.new("RGB", (v.width, v.height), "red") for v in visuals]]}
    if frames := visuals[0].frames:
        metadata = [VideoMetadata(frames, 1.0, frames_indices=list(range(frames)))]
        video = np.full((frames, visuals[0].height, visuals[0].width, 3), 200, np.uint8)
        media = {"videos": [[video]], "video_metadata": metadata, "do_sample_frames": False}
    video_mark = "<|video|>" if shape.model_type == "gemma4" else "<video>"
    text = (video_mark if frames else image_mark) * len(visuals)
    inputs = processor(text=[text], return_tensors="pt", **media, **options)
    marks = [processor.tokenizer.convert_tokens_to_ids(mark) for mark in ("<image>", video_mark)]
    pixels = inputs["pixel_values" if "pixel_values" in inputs else "pixel_values_videos"]
    return int(np.isin(inputs["input_ids"], marks).sum()), pixels.numel() // shape.tower.patch_values


def predicted(shape, visuals, image_size=None):
    request = request_for(shape, visuals, 0, image_size)
    newlines = request.text_tokens if shape.model_type.startswith("llava") else 0  # they carry the image's token id
    class_tokens = len(request.patches) * (shape.model_type in ("llava", "llava_next", "llava_next_video", "internvl"))
    return sum(request.frames) + newlines, sum(request.patches) - class_tokens


sides = st.integers(5, 260)


@given(visuals=st.lists(st.builds(Visual, sides, sides), min_size=1, max_size=2))
def test_images_give_the_processors_counts(saved, visuals):
    processor, shape = saved
    (tokens, patches), (real_tokens, real_patches) = predicted(shape, visuals), run(processor, shape, visuals)
    assert tokens == real_tokens
    # These pad the images of a batch to one number of tiles or one size, and the model drops the padding.
    assert patches == real_patches or (len(visuals) > 1 and shape.model_type.startswith(("llava_next", "mistral3")))


@given(video=st.builds(Visual, sides, sides, st.integers(2, 9)))
def test_videos_give_the_processors_counts(saved, video):
    processor, shape = saved
    given_as = [Visual(video.width, video.height)] * video.frames if shape.model_type in NO_VIDEO else [video]
    assert predicted(shape, [video]) == run(processor, shape, given_as)


@pytest.mark.parametrize("saved", ["idefics3", "smolvlm"], indirect=True)
@given(image=st.builds(Visual, sides, sides), size=st.integers(8, 200))
def test_image_size_is_the_longest_edge_of_idefics(saved, image, size):
    processor, shape = saved
    assert predicted(shape, [image], size) == run(processor, shape, [image], size={"longest_edge": size})


def test_real_qwen_and_internvl_settings_give_the_processors_counts(shared_data):
    for name in ("Qwen2.5-VL-7B-Instruct", "Qwen3-VL-30B-A3B-Instruct", "InternVL3-8B-hf"):
        folder = shared_data / "configs" / name
        images, shape = hf.AutoImageProcessor.from_pretrained(folder), read_model(str(folder)).shape
        options = {"crop_to_patches": True} if shape.model_type == "internvl" else {}
        for width, height in [(40, 30), (640, 427), (1080, 1920)]:
            pixels = images(Image.new("RGB", (width, height)), return_tensors="pt", **options)["pixel_values"]
            assert predicted(shape, [Visual(width, height)])[1] == pixels.numel() // shape.tower.patch_values


@pytest.mark.real_model
@pytest.mark.parametrize("visual", [Visual(640, 427), Visual(300, 900), Visual(320, 240, 4)])
def test_smolvlms_separators_and_timestamps_are_counted(visual):
    files = read_model("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    processor = hf.AutoProcessor.from_pretrained(files.source)
    frames = np.full((visual.frames or 1, visual.height, visual.width, 3), 200, np.uint8)

    def chat(*media):
        return processor.apply_chat_template([{"role": "user", "content": [*media, {"type": "text", "text": "What?"}]}])

    if visual.frames:
        metadata = [VideoMetadata(4, 1.0, duration=4, frames_indices=[0, 1, 2, 3])]
        text = chat({"type": "video"})
        inputs = processor(text=[text], videos=[[frames]], video_metadata=metadata, do_sample_frames=False)
    else:
        inputs = processor(text=[chat({"type": "image"})], images=[[frames[0]]])
    request = request_for(files.shape, [visual], len(processor.tokenizer.encode(chat())), None)
    assert sum(request.frames) + request.text_tokens == len(inputs["input_ids"][0])


def test_media_shrink_and_never_grow():
    assert shrunk(1000, 333, 500) == (500, 166)
    assert shrunk(100, 50, 500) == shrunk(100, 50, None) == (100, 50)
    assert shrunk(5000, 1, 100) == (100, 1)
    shape = PRESETS["llava-ov-7b"].shape
    assert request_for(shape, [Visual(2000, 1000)], 9, 700) == request_for(shape, [Visual(700, 350)], 9, None)


@pytest.mark.parametrize("sizes", [(0, 5), (5, 5, 0), (5, 5, 10**9)])
def test_impossible_media_are_refused(sizes):
    with pytest.raises(InputError):
        Visual(*sizes)
