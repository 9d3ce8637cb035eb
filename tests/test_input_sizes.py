import weakref

import pytest
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoProcessor

from aim_tune import inputs
from aim_tune.config import AimConfig
from aim_tune.data import load_image
from aim_tune.inputs import prepare
from tests.checkpoints import noise_image, noise_png, noise_video


def asking(kind, *sources):
    parts = [{"type": kind, kind: source} for source in sources]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}]


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def stock(processor, images, **options):
    chat = dict(add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt")
    return processor.apply_chat_template(asking("image", *images), **chat, processor_kwargs=options)


@pytest.mark.parametrize("backend", ["torchvision", "pil"])
@pytest.mark.parametrize("family", ["idefics3", "smolvlm", "llava", "gemma3"])
def test_scaling_each_image_early_gives_the_stock_processors_pixels(checkpoint, family, backend):
    processor = AutoProcessor.from_pretrained(checkpoint(family))
    processor.image_processor = AutoImageProcessor.from_pretrained(checkpoint(family), backend=backend)
    sizes = [(301, 199), (97, 403), (200, 199), (11, 7), (64, 64), (500, 3)]
    images = [noise_image(seed, size) for seed, size in enumerate(sizes)]
    images += [images[0].convert("L"), images[1].convert("RGBA")]
    assert_same(prepare(processor, asking("image", *images), AimConfig()), stock(processor, images))
    if family in ("idefics3", "smolvlm"):
        ours = prepare(processor, asking("image", *images), AimConfig(image_size=97))
        assert_same(ours, stock(processor, images, images_kwargs={"size": {"longest_edge": 97}}))


@pytest.mark.parametrize(("family", "image_size"), [("smolvlm", None), ("llava", None), ("qwen2_vl", 32)])
def test_a_prompts_originals_are_not_held_together(checkpoint, monkeypatch, family, image_size):
    originals, held = [], []

    def counted(media):
        held.append(sum(original() is not None for original in originals))
        originals.append(weakref.ref(image := load_image(media)))
        return image

    monkeypatch.setattr(inputs, "load_image", counted)
    photos = [noise_png(seed, (300, 200)) for seed in range(4)]
    prepare(
        AutoProcessor.from_pretrained(checkpoint(family)), asking("image", *photos), AimConfig(image_size=image_size)
    )
    assert held == [0] * 4


def test_a_videos_frames_are_not_held_together_at_full_size(checkpoint, monkeypatch):
    originals, held, shrink = [], [], inputs.shrink

    def counted(frame, image_size):
        held.append(sum(original() is not None for original in originals))
        originals.append(weakref.ref(frame))
        return shrink(frame, image_size)

    monkeypatch.setattr(inputs, "shrink", counted)
    processor = AutoProcessor.from_pretrained(checkpoint("qwen2_vl"))
    prepare(processor, asking("video", noise_video(0)), AimConfig(image_size=16, frames=6))
    assert held == [0] * 6


def test_a_documents_path_gives_its_pages(checkpoint, tmp_path):
    processor = AutoProcessor.from_pretrained(checkpoint("llava"))
    pages = [Image.new("RGB", (40, 30), colour) for colour in ("red", "blue")]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert_same(prepare(processor, asking("image", str(tmp_path / "a.tif")), AimConfig()), stock(processor, pages))
